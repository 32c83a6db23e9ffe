"""Starts the two processes that spare the stages of a flow run their imports.

One forks each stage, and the other keeps the run's pool of workers. Importing Great Expectations
and torch for each dataset would be most of a small run. DVC still runs each stage's command, which
hands its work over and ends with the fork's status.
"""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from batchwright.stages import STAGES
from batchwright.tasks.runner import SOCKET_VARIABLE
from batchwright.work.machine import socket_folder
from batchwright.work.parallel import SCHEDULER_VARIABLE, worker_count
from batchwright.work.shared_pool import POOL_VARIABLE

_OPEN: ContextVar[dict[str, str]] = ContextVar("forking_stages")
# On Ctrl-C a stage's command ends, and with it its work. Seeking garbage would slow the imports.
_PROGRAM = (
    "import gc, signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); gc.disable(); "
    "import {module} as module; module.{function}(*sys.argv[1:])"
)


@contextmanager
def forking_stages() -> Iterator[dict[str, str]]:
    """Yields the environment variables that lead a stage's command here."""
    if started := _OPEN.get(None):
        yield started
        return
    with forking_process() as variables:
        yield variables


@contextmanager
def preparing_stages() -> Iterator[None]:
    """Starts the processes now, so that they do their imports while Prefect's server starts."""
    workers = 0 if os.environ.get(SCHEDULER_VARIABLE) else worker_count()
    with forking_process(STAGES[:2], workers) as variables:
        token = _OPEN.set(variables)
        try:
            yield
        finally:
            _OPEN.reset(token)


@contextmanager
def forking_process(expected: Sequence[str] = (), workers: int = 0) -> Iterator[dict[str, str]]:
    """A new one with a pool. They get ready for the `expected` stages and that many `workers`."""
    if sys.platform != "linux":  # macOS's own libraries do not survive a fork.
        yield {}
        return
    with tempfile.TemporaryDirectory(prefix="batchwright-", dir=socket_folder()) as folder:
        stages, pool = f"{folder}/stages", f"{folder}/pool"
        with (
            _serving(stages, "batchwright.tasks.stage_parent", "serve_stages", *expected),
            _serving(pool, "batchwright.work.pool_keeper", "keep_pool", workers),
        ):
            yield {SOCKET_VARIABLE: stages, POOL_VARIABLE: pool}


@contextmanager
def _serving(address: str, module: str, function: str, *arguments: object) -> Iterator[None]:
    """The function gets the descriptor of a socket at `address`, our id, and the arguments."""
    program = _PROGRAM.format(module=module, function=function)
    # The process is killed, which leaves its semaphores for multiprocessing to remove.
    python = [sys.executable, "-P", "-W", "ignore:resource_tracker", "-c", program]
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        process = subprocess.Popen(
            [*python, *map(str, (listener.fileno(), os.getpid(), *arguments))],
            stdin=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
        )
    with process:
        try:
            yield
        finally:
            process.kill()
