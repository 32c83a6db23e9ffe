"""A pool of child processes that outlives the death of any of them."""

import multiprocessing
import os
import signal
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from importlib import import_module
from multiprocessing.context import ForkServerContext
from multiprocessing.synchronize import RLock
from multiprocessing.util import get_temp_dir
from typing import Protocol, TypeVar

from pebble import ProcessPool

from batchwright.work.lifetime import end_with
from batchwright.work.machine import socket_folder

T = TypeVar("T")
_PRELOADED = "batchwright.work.preloading"
PRELOADS = (_PRELOADED,)
FOR_MANY_STAGES = ("pyarrow.parquet", "batchwright.validation.preloading")
"""These repay their import only in a process that forks the workers of many stages."""


class AnyPool(Protocol):
    def submit(self, call: Callable[[], T]) -> Future[T]:
        """Its future fails with pebble's `ProcessExpired` if the worker dies."""

    def close(self) -> None:
        """Once it returns, no call is running."""


def choose_socket_folder(folder: str | None) -> None:
    """multiprocessing keeps its sockets in the first temporary folder that it is given."""
    usual, tempfile.tempdir = tempfile.tempdir, folder
    try:
        get_temp_dir()
    finally:
        tempfile.tempdir = usual


class _KeepingLocks(ForkServerContext):
    """Pebble drops its locks before it ends the workers, and one still starting opens them."""

    def __init__(self) -> None:
        self.locks: list[RLock] = []

    def RLock(self) -> RLock:
        self.locks.append(lock := super().RLock())
        return lock


class OwnPool:
    """Its workers are forked from one process, which imports the modules in `preloads` for all."""

    def __init__(self, count: int, preloads: Sequence[str] = ()) -> None:
        choose_socket_folder(socket_folder())
        # Plain fork would copy locks that pyarrow's and our own threads hold.
        self._context = context = _KeepingLocks()
        context.set_forkserver_preload([*PRELOADS, *preloads])
        ours = {key: text for key, text in os.environ.items() if key.startswith("BATCHWRIGHT_")}
        self._pool = ProcessPool(
            count, initializer=_prepare_worker, initargs=[ours], context=context
        )

    def start(self) -> bool:
        """Starts the workers, unless they are running. False if the pool is broken."""
        return self._pool.active

    def submit(self, call: Callable[[], T]) -> Future[T]:
        return self._pool.schedule(call)

    def close(self) -> None:
        self._pool.stop()
        self._pool.join()
        self._context.locks.clear()


def _prepare_worker(variables: dict[str, str]) -> None:
    os.environ.update(variables)  # The fork server may be older than our stage.
    import_module(_PRELOADED)  # The program may have started the fork server before we did.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    if (parent := multiprocessing.parent_process()) and parent.pid:
        end_with(parent.pid)
