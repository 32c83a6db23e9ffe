"""`batchwright-stage STAGE DATASET`, the command that dvc.yaml runs."""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

import psutil

from batchwright import terminal
from batchwright.context import Context
from batchwright.errors import BatchwrightError, explained, unknown
from batchwright.tasks.running import run_stage
from batchwright.workspace import STAGES, Workspace

FAILURE_VARIABLE = "BATCHWRIGHT_STAGE_FAILURE"
"""Names a file that takes a failure's message in place of the terminal, for the flow to report."""


def main() -> int:
    if len(sys.argv) != 3:
        terminal.say("Usage: batchwright-stage STAGE DATASET. DVC runs it; use `batchwright run`.")
        return 2
    stage, name = sys.argv[1:]
    threading.Thread(target=_end_with_driver, daemon=True).start()
    try:
        with explained():
            if stage not in STAGES:
                raise unknown("stage", stage, STAGES)
            run_stage(Context.load(Workspace.find(), name), stage)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BatchwrightError as error:
        if file := os.environ.get(FAILURE_VARIABLE):
            Path(file).write_text(json.dumps([error.exit_code, str(error)]))
        else:
            terminal.say(f"{name}: {error}")
        return error.exit_code
    return 0


def _end_with_driver() -> None:
    """Exits if DVC, or the shell between it and us, is killed. Nobody would record our work."""
    try:
        watched = [psutil.Process(os.getppid())]
        if watched[0].name().endswith("sh"):
            watched.append(psutil.Process(watched[0].ppid()))
        while all(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in watched):
            time.sleep(0.25)
    except psutil.Error:
        pass
    if "DVC_STAGE" in os.environ:
        os._exit(1)
