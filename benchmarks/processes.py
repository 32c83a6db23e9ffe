"""Times whole commands, and watches the memory of all the processes that they start."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks import REPOSITORY

_SECONDS_BETWEEN_LOOKS = 0.25


class Run(NamedTuple):
    seconds: float
    megabytes: float
    """The peak of all its processes together, without mapped files, which the system can evict."""
    largest_megabytes: float
    """The peak resident size of its largest process."""
    output: str


def timed(
    command: list[Any], cwd: Path = REPOSITORY, proportional: bool = False, **variables: str
) -> Run:
    """With `proportional`, memory is the sum of proportional set sizes, which is slower to read."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "DVC_NO_ANALYTICS": "1", **variables}
    peaks, ended = [0], threading.Event()

    def size(member: psutil.Process) -> int:
        if proportional:
            return member.memory_full_info().pss
        return (found := member.memory_info()).rss - found.shared

    def watch() -> None:
        while not ended.wait(_SECONDS_BETWEEN_LOOKS):
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peaks.append(sum(map(size, family)))

    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = psutil.Popen(command, cwd=cwd, env=environment, stdout=log, stderr=log)
        threading.Thread(target=watch, daemon=True).start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        ended.set()
        log.seek(0)
        if status:
            raise subprocess.SubprocessError(f"{command} failed:\n{log.read()}")
        return Run(seconds, max(peaks) / 1e6, usage.ru_maxrss / 1e3, log.read())


def new_workspace(root: Path, source: Path, *settings: str) -> Path:
    """With one dataset, named `data`, not yet built."""
    timed(["batchwright", "init", root])
    options = [word for setting in settings for word in ("--set", setting)]
    timed(["batchwright", "add", "data", source, *options], root)
    return root
