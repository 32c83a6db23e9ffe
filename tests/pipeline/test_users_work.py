"""A run never costs users the outputs of their own stages, or a DVC command its lock."""

import errno
import fcntl
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import chdir

import pytest
from dvc.repo import Repo

from batchwright import terminal
from batchwright.dvc_adapter import holders, open_graph
from batchwright.errors import BatchwrightError
from batchwright.workspace import Workspace
from batchwright.workspace.params import read_yaml
from tests.support.commands import call, end_all, eventually, start

HOLD = """
import sys, dvc.repo
with dvc.repo.Repo(".").lock:
    print(flush=True)
    sys.stdin.read()
"""


def add_stage(root, text):
    with (root / "dvc.yaml").open("a") as file:
        file.write(text)


def stale_steps(root):
    with open_graph(Workspace(root)) as graph:
        return [step.name for step in graph.plan(["t"], True) if graph.is_stale(step)]


def use_hard_links(root):
    with Repo(str(root)) as repo, repo.config.edit() as config:
        config["core"]["hardlink_lock"] = True


def holder_of_dvcs_lock(root):
    (root / ".dvc/tmp/lock").unlink()  # DVC cannot make a hard link where its other lock was.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    holder = subprocess.Popen([sys.executable, "-c", HOLD], cwd=root, **pipes)
    assert holder.stdout.readline()
    return holder


@pytest.fixture
def root(recorded):
    add_stage(recorded, "  download:\n    cmd: echo notes > raw-song\n    outs: [raw-song]\n")
    with chdir(recorded), Repo() as repo:
        repo.reproduce("download")
    yield recorded
    end_all(recorded)


def test_an_unfinished_merge_is_refused_and_left_as_it_is(root):
    assert stale_steps(root) == ["manifest@t"]
    content = (root / "dvc.lock").read_text() + "<<<<<<< HEAD\n=======\n>>>>>>> theirs\n"
    (root / "dvc.lock").write_text(content)
    with pytest.raises(BatchwrightError, match="unfinished git merge"):
        stale_steps(root)
    assert (root / "dvc.lock").read_text() == content


def test_a_lock_file_torn_at_any_place_is_restored(root):
    stale_steps(root)
    whole = (root / "dvc.lock").read_bytes()
    download = whole.index(b"  download:")
    in_hash, after_line = whole.rindex(b"md5: ") + 9, whole.index(b"    outs:", download)
    for torn in (b"", bytes(4096), whole[:1000], whole[:in_hash], whole[:after_line]):
        (root / "dvc.lock").write_bytes(torn)
        assert stale_steps(root) == ["manifest@t"]
        assert (root / "dvc.lock").read_bytes() == whole


def test_a_copy_that_lacks_the_users_stage_is_not_restored_and_the_remedy_works(root):
    (root / "dvc.lock").write_text("")
    with pytest.raises(BatchwrightError, match=r"your stage download.*`dvc commit -f download`"):
        stale_steps(root)
    assert (root / "dvc.lock").read_text() == ""
    (root / "dvc.lock").unlink()
    call(root, "dvc", "commit", "-f", "download")
    assert "download" not in stale_steps(root)


def test_a_live_dvc_command_keeps_its_lock_and_records_its_stage(root):
    command = "touch raw-began; until test -e raw-go; do sleep 0.1; done; echo w > raw-model"
    add_stage(root, f"  train:\n    cmd: {command}\n    outs: [raw-model]\n")
    training = start(root, "python", "-m", "dvc", "repro", "train")
    eventually((root / "raw-began").exists)
    with open_graph(Workspace(root)):
        pass
    (root / "raw-go").touch()
    assert training.wait() == 0, training.log.read_text()
    assert "train" in read_yaml(root / "dvc.lock")["stages"]


def test_only_locks_that_are_surely_stale_are_cleared(root):
    unknown = 2**22 + 1  # Above any process id.
    claims = {
        str(root / "model"): {"pid": unknown, "cmd": "dvc repro on-another-machine"},
        str(root / "data/built/t/encode"): {"pid": unknown + 1, "cmd": "batchwright run"},
        str(root / "raw-song"): {"pid": os.getppid(), "cmd": "dvc repro before-a-reboot"},
    }
    (path := root / ".dvc/tmp/rwlock").write_text(json.dumps({"write": claims}))
    os.utime(path, (0, 0))
    assert stale_steps(root) == ["manifest@t"]
    assert list(json.loads(path.read_text())["write"]) == [str(root / "model")]


def when_told(monkeypatch, news, act):
    """Calls `act` when the run says `news`, and adds that line to the list that it returns."""

    def say(line):
        if news in line:
            told.append(line)
            act()
        assert told, line

    told = []
    monkeypatch.setattr(terminal, "say", say)
    return told


@pytest.mark.parametrize("hard_links", [False, True])
def test_waiting_for_dvc_names_the_holder_and_ends_with_its_death(root, monkeypatch, hard_links):
    if hard_links:
        use_hard_links(root)
    with holder_of_dvcs_lock(root) as holder:
        news = f"DVC command to end: process {holder.pid} on {socket.gethostname()}"
        told = when_told(monkeypatch, news, lambda: (holder.kill(), holder.wait()))
        assert stale_steps(root) == ["manifest@t"] and told


def test_a_lock_that_another_machine_may_hold_is_left_for_the_user(root, monkeypatch):
    use_hard_links(root)
    monkeypatch.setattr(holders, "_LOCAL_FILE_SYSTEMS", ())
    with holder_of_dvcs_lock(root) as holder:
        holder.kill()
    lock = root / ".dvc/tmp/lock"
    told = when_told(monkeypatch, f"delete {lock}", lock.unlink)
    assert stale_steps(root) == ["manifest@t"] and told


def test_a_dvc_command_may_hold_the_lock_whatever_its_targets_are_called(tmp_path):
    (tmp_path / "dvc").write_text("print(flush=True); input()")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    words = [sys.executable, "dvc", "add", "batchwright-data"]
    with subprocess.Popen(words, cwd=tmp_path, **pipes) as holder:
        assert holder.stdout.readline()
        assert list(holders.possible_holders(tmp_path, time.time())) == [holder.pid]
        holder.kill()


def test_a_killed_stage_of_the_users_is_not_retried_and_keeps_what_it_wrote(recorded, run_flow):
    command = "echo . >> raw-tries; cp raw-tries raw-model; kill -9 $$"
    add_stage(recorded, f"  train:\n    cmd: {command}\n    outs: [raw-model]\n")
    result = run_flow(recorded, status=1)
    assert "train: Its command ended with status -9" in result.stderr
    assert (recorded / "raw-tries").read_text() == (recorded / "raw-model").read_text() == ".\n"


def test_waiting_for_another_run_names_it(root):
    with Workspace(root).exclusive():
        waiting = start(root, "batchwright", "clean")
        eventually(lambda: f"to end: process {os.getpid()} on" in waiting.log.read_text())
    assert waiting.wait() == 0


def test_a_file_system_without_flock_gets_remedies_that_work(root, tmp_path, monkeypatch):
    def flock(file, operation, real=fcntl.flock):
        descriptor = file if isinstance(file, int) else file.fileno()
        if any(os.path.samestat(os.fstat(descriptor), p.lstat()) for p in root.rglob("*")):
            raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
        real(file, operation)

    def run():
        with Workspace(root).exclusive():
            return stale_steps(root)

    monkeypatch.setattr(fcntl, "flock", flock)
    with pytest.raises(BatchwrightError, match=r"no file locks.*make \.batchwright a link"):
        run()
    (root / ".batchwright").symlink_to((root / ".batchwright").rename(tmp_path / "local"))
    with pytest.raises(BatchwrightError, match=r"no file locks.*core\.hardlink_lock true"):
        run()
    use_hard_links(root)
    assert run() == ["manifest@t"]
