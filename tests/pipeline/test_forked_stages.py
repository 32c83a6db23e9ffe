"""A stage that the flow has forked ends as its own process would."""

from contextlib import suppress

import psutil
import pytest

from batchwright.tasks.forking import forking_stages
from batchwright.testing import configure
from tests.support.commands import call, end_all, eventually, start
from tests.support.texts import FRAGILE, decoded, write_texts


@pytest.fixture
def root(tmp_path, monkeypatch):
    write_texts((root := tmp_path / "w") / "raw", {"blocked.txt": "Blocked"})
    (root / "raw.block").touch()
    monkeypatch.chdir(configure(root, "t", **FRAGILE))
    yield root
    end_all(root)


@pytest.fixture
def earlier():
    """Other tests share a forking process of their own."""
    return psutil.Process().children()


def forking_process(earlier):
    def found():
        for child in psutil.Process().children():
            with suppress(psutil.Error):  # Other tests' children come and go.
                if "batchwright.tasks.forking" in child.cmdline() and child not in earlier:
                    return child

    return eventually(found, 60)


def worker_parent(parent):
    (found,) = [c for c in parent.children() if "forkserver" in " ".join(c.cmdline())]
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_fork_and_its_command_end_together(root, earlier):
    def blocked_stage():
        (log := root / "raw.log").unlink(missing_ok=True)
        command = start(root, "batchwright-stage", "validate", "t", **forking)
        eventually(log.exists)
        parent = forking_process(earlier)
        (fork,) = [child for child in parent.children() if child.cmdline() == parent.cmdline()]
        workers = worker_parent(parent).children()
        assert workers
        return command, fork, workers

    with forking_stages() as forking:
        call(root, "batchwright-stage", "manifest", "t", **forking)
        command, fork, workers = blocked_stage()
        fork.kill()
        assert command.wait() == 137
        eventually(lambda: all(map(has_ended, workers)), 60)

        command, fork, workers = blocked_stage()
        command.kill()
        eventually(lambda: all(map(has_ended, [fork, *workers])), 60)


def test_stages_share_one_parent_of_workers_and_get_another_if_it_is_killed(root, earlier):
    def validate_another(name):
        write_texts(root / "raw", {name: name})
        for stage in ("manifest", "validate"):
            call(root, "batchwright-stage", stage, "t", **forking)
        assert name in decoded(root)
        return worker_parent(forking_process(earlier))

    (root / "raw.block").unlink()
    with forking_stages() as forking:
        first = validate_another("a.txt")
        assert first == validate_another("b.txt")
        first.kill()
        eventually(lambda: has_ended(first))
        second = validate_another("c.txt")
        assert second != first
    eventually(lambda: has_ended(second), 60)


def test_a_mistake_keeps_its_status_and_message(root):
    with forking_stages() as forking:
        result = call(root, "batchwright-stage", "manifest", "nothing", status=2, **forking)
    assert "Unknown dataset 'nothing'" in result.stderr


def test_a_stage_runs_by_itself_once_the_forking_process_is_lost(root, earlier):
    with forking_stages() as forking:
        (lost := forking_process(earlier)).kill()
        eventually(lambda: has_ended(lost))
        call(root, "batchwright-stage", "manifest", "t", **forking)
    assert (root / "data/built/t/manifest/samples.parquet").exists()
