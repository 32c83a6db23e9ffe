"""Runs one stage as the whole work of a process, and turns its failure into an exit status."""

import atexit
import gc
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from batchwright import terminal
from batchwright.context import Context
from batchwright.errors import BatchwrightError, UsageError, explained, unknown
from batchwright.stages import STAGES
from batchwright.store.outcome import remember_failure
from batchwright.tasks.running import run_stage
from batchwright.work.lifetime import end_with
from batchwright.workspace import Workspace

FAILURE_VARIABLE = "BATCHWRIGHT_STAGE_FAILURE"
"""Names a file that takes a failure's message in place of the terminal, for the flow to report."""


def run_here(arguments: Sequence[str], caller: int) -> int:
    """Gives the stage's exit status. `caller` is the process that started its command."""
    if len(arguments) != 2:
        terminal.say("Usage: batchwright-stage STAGE DATASET. DVC runs it; use `batchwright run`.")
        return 2
    stage, name = arguments
    if "DVC_STAGE" in os.environ:
        end_with(*_drivers(caller))  # Nobody would record our work.
    # Looking for garbage among imported modules, during the run and at exit, costs seconds.
    gc.set_threshold(200_000, 5, 20)
    atexit.register(gc.freeze)
    try:
        with explained():
            _run(stage, name)
    except BatchwrightError as error:
        try:
            Path(os.environ[FAILURE_VARIABLE]).write_text(json.dumps(str(error)))
        except FileNotFoundError:
            pass  # The flow was stopped, and that is why the stage failed.
        except (KeyError, OSError):
            terminal.say(error.about(name))
        return error.exit_code
    return 0


def _run(stage: str, name: str) -> None:
    if stage not in STAGES:
        raise unknown("stage", stage, STAGES)
    context = Context.load(Workspace.find(), name)
    try:
        with explained(context.folder):
            run_stage(context, stage)
    except UsageError as error:
        remember_failure(context.workspace, context.name, error)
        raise


def _drivers(caller: int) -> list[int]:
    """DVC, and the shell between it and us if there is one."""
    pids = [caller]
    with suppress(psutil.Error):
        if (parent := psutil.Process(caller)).name().endswith("sh"):
            pids.append(parent.ppid())
    return [pid for pid in pids if pid]  # A parent outside our container has the id 0.
