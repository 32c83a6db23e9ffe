"""Lets all the stages of a run fork their workers from one process, which imports only once.

Each stage still has workers of its own. So they end with it, however it ends, and what they hold in
memory is freed before the next stage starts.
"""

import multiprocessing
from collections.abc import Iterable
from multiprocessing import forkserver
from types import MethodType
from typing import cast

from batchwright.work.guarded import PRELOADS, choose_socket_folder


def keep_worker_parent(folder: str, modules: Iterable[str]) -> None:
    """Starts it, unless it is running. Its socket goes in `folder`, and it ends with its users."""
    choose_socket_folder(folder)
    multiprocessing.get_context("forkserver").set_forkserver_preload(
        [*PRELOADS, "pyarrow.parquet", *modules]
    )
    forkserver.ensure_running()


def use_kept_worker_parent() -> None:
    """For a fork of the process that keeps it.

    multiprocessing would check on it with `waitpid`, which only that process may call.
    """
    server = cast(MethodType, forkserver.ensure_running).__self__
    vars(server)["ensure_running"] = lambda: None
