"""Follows pages of the manual as a reader would: `python -m tests.manual.following PAGE...`.

It saves each block that has a file name after its language, as in ```` ```python train.py ````,
and types each command of the `console` blocks. Then it prints, as JSON, what every command said.
A page starts in the clone, with the folder that HOME names as the reader's home.

The commands are the real ones, but each is a fork of this process and all share one Prefect
server, which spares them their imports.
"""

import json
import multiprocessing
import os
import re
import runpy
import shlex
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from batchwright import cli
from tests.pipeline.quick_runs import in_fork, quick_runs, status_of
from tests.support import REPOSITORY


def follow(page, start_run):
    """What each command said, and the old and new text of each file that a block replaced."""
    os.chdir(REPOSITORY)
    text, steps, replaced = (REPOSITORY / page).read_text(encoding="utf-8"), [], {}
    for language, name, block in re.findall(r"^```(\w+) ?(\S*)\n(.*?)^```", text, re.M | re.S):
        if name:
            if Path(name).exists():
                replaced[name] = Path(name).read_text(encoding="utf-8"), block
            Path(name).write_text(block, encoding="utf-8")
        elif language == "console":
            for line, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.M):
                status, said = _captured(line, start_run)
                steps.append({"command": line, "shown": shown, "said": said, "status": status})
    return {"steps": steps, "replaced": replaced}


def _captured(line, start_run):
    with tempfile.TemporaryFile("w+", encoding="utf-8") as output:
        terminal = os.dup(2)
        os.dup2(output.fileno(), 2)
        try:
            status = _typed(line, start_run)
        finally:
            os.dup2(terminal, 2)
            os.close(terminal)
        output.seek(0)
        return status, output.read()


def _typed(line, start_run):
    words = [re.sub("^~", str(Path.home()), word) for word in shlex.split(line, comments=True)]
    match words:
        case ["cd", folder]:
            os.chdir(folder)
            return 0
        case ["batchwright", "run"]:
            process, stages = start_run()
            with stages:
                return status_of(process)
        case ["batchwright", *arguments]:
            return status_of(in_fork(lambda: _flushed(cli.main, arguments)))
        case ["python", script]:
            return status_of(in_fork(lambda: _flushed(_as_a_script, script)))
    return subprocess.run(line, shell=True, stdout=2).returncode


def _flushed(work, argument):
    try:
        return work(argument)
    finally:
        sys.stdout.flush()


def _as_a_script(path):
    """Its workers are spawned, as on macOS, and so they import it again."""
    multiprocessing.set_start_method("spawn", force=True)
    runpy.run_path(str(Path(path).resolve()), run_name="__main__")
    # A fork exits abruptly, and a loader's queue threads may still be removing their semaphores.
    for thread in threading.enumerate():
        if thread.name == "QueueFeederThread":
            thread.join()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, quick_runs(Path(folder)) as start_run:
        pages = {page: follow(page, start_run) for page in sys.argv[1:]}
    print(json.dumps(pages))
