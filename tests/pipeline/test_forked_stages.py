"""A stage that the flow has forked ends as its own process would, and shares the run's workers."""

from contextlib import suppress
from functools import partial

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


def serving(function, earlier):
    def found():
        for child in psutil.Process().children():
            with suppress(psutil.Error):  # Other tests' children come and go.
                if function in " ".join(child.cmdline()) and child not in earlier:
                    return child

    return eventually(found, 60)


def pooled_workers(earlier):
    children = serving("keep_pool", earlier).children()
    (parent,) = [child for child in children if "forkserver" in " ".join(child.cmdline())]
    return parent.children()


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
        (fork,), workers = serving("serve_stages", earlier).children(), pooled_workers(earlier)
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


def test_stages_share_their_workers_and_get_others_if_those_are_killed(root, earlier):
    def validate_another(name):
        write_texts(root / "raw", {name: name})
        for stage in ("manifest", "validate"):
            call(root, "batchwright-stage", stage, "t", **forking)
        assert name in decoded(root)
        return set(pooled_workers(earlier))

    (root / "raw.block").unlink()
    with forking_stages() as forking:
        first = validate_another("a.txt")
        assert first and first == validate_another("b.txt")
        for worker in first:
            worker.kill()
        eventually(lambda: all(map(has_ended, first)))
        second = validate_another("c.txt")
        assert second and not second & first
    eventually(lambda: all(map(has_ended, second)), 60)


def test_a_mistake_keeps_its_status_and_message(root):
    with forking_stages() as forking:
        result = call(root, "batchwright-stage", "manifest", "nothing", status=2, **forking)
    assert "Unknown dataset 'nothing'" in result.stderr


def test_a_stage_runs_by_itself_once_those_processes_are_lost(root, earlier):
    (root / "raw.block").unlink()
    with forking_stages() as forking:
        for function in ("serve_stages", "keep_pool"):
            (lost := serving(function, earlier)).kill()
            eventually(partial(has_ended, lost))
        for stage in ("manifest", "validate"):
            call(root, "batchwright-stage", stage, "t", **forking)
    assert (root / "data/built/t/validate/verdict.json").exists()
