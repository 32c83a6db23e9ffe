"""The process that `forking` starts. It imports what the stages need, and forks one at a time."""

import gc
import json
import multiprocessing
import os
import socket
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from batchwright.registry import kind_module
from batchwright.tasks.stage_process import run_here
from batchwright.work.lifetime import end_with
from batchwright.workspace import Workspace
from batchwright.workspace.checking import load_settings


class _Request(NamedTuple):
    """As `runner` sends it."""

    stage: str
    name: str
    environment: dict[str, str]
    folder: str
    command: int
    caller: int


class StageParent:
    """Its preparations only save time. A fork meets any trouble again, and explains it."""

    def __init__(self, listener: socket.socket) -> None:
        self._listener, self._pid = listener, os.getpid()
        self._folder = Path(listener.getsockname()).parent
        self._outputs: list[int] = []
        """The standard output and error of the command that is waiting."""

    def serve(self, expected: Iterable[str]) -> None:
        for stage in expected:
            self._import_for(stage)
        while True:
            with self._listener.accept()[0] as connection, connection.makefile() as lines:
                self._outputs = socket.recv_fds(connection, 1, 2)[1]
                if (line := lines.readline()).endswith("\n"):
                    status = self._fork(_Request(*json.loads(line)))
                    with suppress(OSError):
                        connection.sendall(b"%d\n" % (status if status >= 0 else 128 - status))
                for descriptor in self._outputs:
                    os.close(descriptor)

    def _fork(self, request: _Request) -> int:
        os.chdir(request.folder)
        with suppress(Exception):
            kind_module(load_settings(Workspace.find(), request.name).kind)
        self._import_for(request.stage)
        fork = multiprocessing.get_context("fork").Process(target=self._run, args=[request])
        fork.start()
        if request.stage in ("encode", "index"):  # They leave a core idle for part of their time.
            self._import_for("loader")
        fork.join()
        return fork.exitcode or 0

    def _import_for(self, stage: str) -> None:
        with suppress(Exception):
            import_module(f"batchwright.tasks.stages.{stage}")
            for module in self._imports_of(stage).read_text().split():
                import_module(module)
        gc.freeze()

    def _imports_of(self, stage: str) -> Path:
        """Lists the modules that the stage's last fork had to import for itself."""
        return self._folder / f"{stage}.imports"

    def _run(self, request: _Request) -> None:
        end_with(request.command, self._pid)
        self._listener.close()
        for number, descriptor in enumerate(self._outputs, 1):
            os.dup2(descriptor, number)
        os.environ.update(request.environment)
        gc.enable()
        before = set(sys.modules)
        if not (status := run_here([request.stage, request.name], request.caller)):
            new = [name for name in list(sys.modules) if name not in before]
            with suppress(OSError):
                self._imports_of(request.stage).write_text(" ".join(filter(_is_shared, new)))
        sys.exit(status)


def serve_stages(descriptor: str, flow: str, *expected: str) -> None:
    end_with(int(flow))
    StageParent(socket.socket(fileno=int(descriptor))).serve(expected)


def _is_shared(module: str) -> bool:
    """Whether it is known to do no harm to a process that forks."""
    return module.startswith(("batchwright.", "scipy.", "numba.", "pyarrow.", "pandas."))
