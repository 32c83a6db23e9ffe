"""Forks the stages of one flow run from a process that has imported their libraries.

Importing Great Expectations and torch for each dataset would be most of a small run. DVC still runs
each stage's command, which hands its work over and ends with the fork's status.
"""

import gc
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from batchwright.stages import STAGES
from batchwright.tasks.runner import SOCKET_VARIABLE
from batchwright.work.lifetime import end_with
from batchwright.work.machine import socket_folder

_OPEN: ContextVar[dict[str, str]] = ContextVar("forking_stages")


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
    """Starts the process now, so that it does its imports while Prefect's server starts."""
    with forking_process(STAGES[:2]) as variables:
        token = _OPEN.set(variables)
        try:
            yield
        finally:
            _OPEN.reset(token)


@contextmanager
def forking_process(expected: Sequence[str] = ()) -> Iterator[dict[str, str]]:
    """A new one, which begins with the imports of the `expected` stages."""
    if sys.platform != "linux":  # macOS's own libraries do not survive a fork.
        yield {}
        return
    with tempfile.TemporaryDirectory(prefix="batchwright-", dir=socket_folder()) as folder:
        address = f"{folder}/stages"
        with socket.create_server(address, family=socket.AF_UNIX) as listener:
            arguments = [str(listener.fileno()), str(os.getpid()), *expected]
            parent = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, *arguments],
                stdin=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
            )
        with parent:
            try:
                yield {SOCKET_VARIABLE: address}
            finally:
                parent.kill()


def _main(descriptor: str, flow: str, *expected: str) -> None:
    end_with(int(flow))
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C the command ends, and so its fork.
    gc.disable()
    from batchwright.tasks.stage_parent import StageParent

    StageParent(socket.socket(fileno=int(descriptor))).serve(expected)


if __name__ == "__main__":
    _main(*sys.argv[1:])
