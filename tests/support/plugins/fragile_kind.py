"""The text kind with a decoder that misbehaves as a file's name tells it to.

It appends the id of each sample that it decodes to the file named by `<source>.log`.
"""

import ctypes
import errno
import os
import signal
import time
from pathlib import Path

from batchwright_text.kind import TextKind


class FragileKind(TextKind):
    name = "fragile"

    def detect(self, source, given):
        return super().detect(source, given) if given.get("kind") == self.name else None

    def measure(self, sample, context):
        log = Path(f"{context.source}.log")
        is_first_try = not log.exists() or sample.id not in log.read_text().splitlines()
        with log.open("a") as file:
            file.write(f"{sample.id}\n")
        fault = Path(sample.id).stem.partition("-")[0]
        if fault == "crash":
            ctypes.string_at(0)
        elif fault == "hang":
            time.sleep(600)
        elif fault == "slow":
            time.sleep(0.1)
        elif fault == "bug":
            raise ZeroDivisionError("a mistake of the kind's")
        elif fault == "killed" and is_first_try:
            os.kill(os.getpid(), signal.SIGKILL)
        elif fault == "flaky" and is_first_try:
            raise OSError(errno.EIO, os.strerror(errno.EIO), sample.id)
        elif fault == "edited" and is_first_try:
            (context.root / sample.id).write_text("Edited while it was being read.")
        elif fault == "blocked":
            while Path(f"{context.source}.block").exists():
                time.sleep(0.05)
        return super().measure(sample, context)


KIND = FragileKind()


def __getattr__(name):
    if name != "DATASET":
        raise AttributeError(name)
    from batchwright_text import DATASET

    return DATASET
