"""Runs the installed commands as a user does, in an environment that is not activated."""

import atexit
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
import pytest

from batchwright.testing import configure
from batchwright.work.shared_pool import POOL_VARIABLE
from batchwright.workspace import scripts_folder
from batchwright.workspace.scaffold import create_workspace
from tests.support.texts import TEXT, write_texts

SCRIPTS = Path(scripts_folder())


@cache
def own_places():
    """Variables that keep caches, profiles and what a killed run leaves in a temporary folder."""
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(), ignore_errors=True)
    names = ("XDG_CACHE_HOME", "DVC_SITE_CACHE_DIR", "PREFECT_HOME")
    users = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    models = os.environ.get("HF_HOME", f"{users}/huggingface")  # They are downloaded only once.
    return {"TMPDIR": folder, "HF_HOME": models, **{name: f"{folder}/{name}" for name in names}}


def environment(**more):
    folders = [f for f in os.environ["PATH"].split(os.pathsep) if Path(f) != SCRIPTS]
    people = {f"GIT_{role}_NAME": "Test" for role in ("AUTHOR", "COMMITTER")}
    addresses = {f"GIT_{role}_EMAIL": "test@example.com" for role in ("AUTHOR", "COMMITTER")}
    path = os.pathsep.join(folders)
    inherited = {name: text for name, text in os.environ.items() if name != POOL_VARIABLE}
    return {**inherited, **own_places(), "PATH": path, **people, **addresses, **more}


def _argv(words):
    program = SCRIPTS / words[0]
    return [str(program if program.exists() else words[0]), *map(str, words[1:])]


def call(folder, *words, status=0, **variables):
    """Runs a command to its end, and checks its exit status unless that is None."""
    result = subprocess.run(
        _argv(words), cwd=folder, env=environment(**variables), capture_output=True, text=True
    )
    result.output = result.stdout + result.stderr
    assert status in (None, result.returncode), result.output
    return result


def start(folder, *words, **variables):
    """In a process group of its own. Its output goes to the file `process.log`."""
    log = Path(folder).parent / f"{words[0]}-{time.monotonic_ns()}.log"
    with log.open("wb") as file:
        process = subprocess.Popen(
            _argv(words),
            cwd=folder,
            env=environment(STARTED_BY_TEST_IN=str(folder), **variables),
            stdout=file,
            stderr=file,
            start_new_session=True,
            # A shell's background jobs, and so their children, ignore Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    process.log = log
    return process


def left_running(folder):
    """The processes that came of `start` in this folder."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("STARTED_BY_TEST_IN") == str(folder):
                found.append(process)
    return found


def end_all(folder):
    for process in left_running(folder):
        with suppress(psutil.Error):
            process.kill()


def eventually(condition, seconds=240):
    """Its first true value. The limit only keeps a broken test from hanging."""
    deadline, pause = time.monotonic() + seconds, 0.05
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause := min(pause * 1.2, 0.7))  # Asking often would slow what we wait for.
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def new_workspace(root, files=12, **settings):
    """A real git and DVC workspace, with a dataset `t` whose source is `raw`."""
    create_workspace(root)
    write_texts(root / "raw", files)
    with (root / ".gitignore").open("a") as file:
        file.write("/raw*\n")
    return configure(root, "t", **{**TEXT, **settings})


def commit(root):
    call(root, "git", "add", "-A")
    call(root, "git", "commit", "-qm", "A version")


_PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount"]


def require_private_mounts():
    """Such a mount ends with the last process that sees it, so there is none to clean up."""
    if not shutil.which(_PRIVATE_MOUNTS[0]):
        pytest.skip("needs Linux's unshare, to mount a file system that only the test sees")
    with tempfile.TemporaryDirectory() as folder:
        for probe in (on_own_disk(Path(folder), 4096, "true"), read_only(folder, "true")):
            if (result := subprocess.run(probe, capture_output=True, text=True)).returncode:
                pytest.skip(f"this user cannot mount a file system: {result.stderr.strip()}")


def on_own_disk(folder, nbytes, *words):
    """A command line that runs `words` with a small file system at `folder`, seen by it alone."""
    folder.mkdir(parents=True, exist_ok=True)
    script = f'mount -t tmpfs -o size={nbytes} tmpfs "$0" && exec "$@"'
    return [*_PRIVATE_MOUNTS, "sh", "-c", script, str(folder), *_argv(words)]


def read_only(folder, *words):
    """A command line that runs `words` in `folder`, which not even root can write to."""
    script = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && cd "$0" && exec "$@"'
    return [*_PRIVATE_MOUNTS, "sh", "-c", script, str(folder), *_argv(words)]
