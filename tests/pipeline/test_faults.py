"""Runs that are killed, interrupted or out of room. Set BATCHWRIGHT_TEST_KILLS for more kills."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from collections import Counter

import pytest

import batchwright as bw
from batchwright.testing import artifact_hashes
from batchwright.work.measuring import measurement_cache
from batchwright.workspace import Workspace
from tests.pipeline.conftest import RUN_WITH_SHARED_FORKS
from tests.support.commands import (
    SCRIPTS,
    call,
    end_all,
    environment,
    eventually,
    left_running,
    new_workspace,
    start,
)
from tests.support.texts import FRAGILE, decoded, write_texts

KILLS = int(os.environ.get("BATCHWRIGHT_TEST_KILLS", 3))
KILLS_A_BUILD = 3
FILES = {f"{n:02}.txt": f"Text {n}. " * 500 for n in range(60)} | {"40/blocked.txt": "Blocked"}


def workspace(folder):
    return new_workspace(folder / "w", FILES, **FRAGILE)


def begin(root, command=("batchwright", "run"), **variables):
    """Starts a run, and returns once Prefect has started and DVC is at work."""
    process = start(root, *command, **variables)
    eventually(lambda: "scanning" in process.log.read_text() or process.poll() is not None)
    return process


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, prefect_server):
    root = workspace(tmp_path_factory.mktemp("unbroken"))
    process, started = begin(root, **prefect_server), time.monotonic()
    assert process.wait() == 0, process.log.read_text()
    return artifact_hashes(root), time.monotonic() - started, root


@pytest.fixture
def root(tmp_path):
    yield (root := workspace(tmp_path))
    end_all(root)


def first_item_or_refusal(root):
    try:
        return bw.open_dataset("t", "train", root)[0]["input_ids"].tolist()
    except bw.BatchwrightError:
        return None


@pytest.mark.parametrize("seed", range(-(-KILLS // KILLS_A_BUILD)))
def test_runs_killed_at_random_moments_end_in_the_bytes_of_an_unbroken_one(
    unbroken, root, seed, prefect_server, run_flow
):
    (expected, seconds, whole), rng = unbroken, random.Random(seed)
    for number in range(KILLS_A_BUILD):
        kill = rng.choice([os.kill, os.killpg])
        # The first has a temporary server, which must end with it.
        process = begin(root, **(prefect_server if number else {}))
        time.sleep(rng.uniform(0, seconds * 0.6))
        if process.poll() is None:
            kill(process.pid, signal.SIGKILL)
        print("status", process.wait(), "after", process.log.read_text().splitlines()[-1])
        assert process.returncode in (0, -signal.SIGKILL)
        eventually(lambda: not left_running(root), 60)
        assert first_item_or_refusal(root) in (None, first_item_or_refusal(whole))
    run_flow(root)
    assert artifact_hashes(root) == expected
    assert list(json.loads(call(root, "dvc", "status", "--json").stdout)) == ["manifest@t"]


def test_stopped_runs_leave_nothing_running_and_two_at_once_queue(
    unbroken, root, prefect_server, forking
):
    (block := root / "raw.block").touch()
    log, tries = root / "raw.log", Counter()
    for number in (signal.SIGINT, signal.SIGTERM):
        process = begin(root)
        eventually(lambda: log.exists() and "blocked" in log.read_text())
        with measurement_cache(Workspace(root)) as measured:
            eventually(measured.__len__)
        process.send_signal(number)
        assert process.wait(120) in (128 + number, -number)
        assert "Traceback" not in process.log.read_text()
        eventually(lambda: not left_running(root), 60)
        tries.update(decoded(root))

    first = begin(root, RUN_WITH_SHARED_FORKS, **prefect_server, **forking)
    second = start(root, *RUN_WITH_SHARED_FORKS, **prefect_server, **forking)
    eventually(lambda: "Waiting for another run" in second.log.read_text())
    block.unlink()
    assert (first.wait(), second.wait()) == (0, 0)
    assert artifact_hashes(root) == unbroken[0]
    assert "validating" not in second.log.read_text()
    assert (tries + Counter(decoded(root)))["00.txt"] == 1


def test_a_full_disk_and_torn_dvc_files_need_no_repair_by_hand(unbroken, tmp_path, run_flow):
    root = shutil.copytree(unbroken[2], tmp_path / "w")
    for path in [*root.glob("data/built/t/encode/*"), *root.glob("data/built/t/weights/*")]:
        path.unlink()
    shutil.rmtree(root / ".dvc" / "cache")
    full = subprocess.run(
        [SCRIPTS / "batchwright-stage", "encode", "t"],
        cwd=root,
        env=environment(),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    assert full.returncode == 1 and "The disk is full" in full.stderr
    assert "Traceback" not in full.stderr

    stranger = {"pid": os.getpid(), "cmd": "dvc repro train@t"}
    (root / ".dvc/tmp/rwlock").write_text(
        json.dumps({"write": {str(root / "data"): stranger}, "read": {}})
    )
    os.utime(root / ".dvc/tmp/rwlock", (0, 0))  # Its id was another process's then.
    (root / "dvc.lock").write_text("")
    run_flow(root)
    assert artifact_hashes(root) == unbroken[0]


def test_settings_edited_during_a_run_never_pass_as_fresh(root, forking):
    (block := root / "raw.block").touch()
    process = start(root, "dvc", "repro", **forking)
    eventually(lambda: (root / "raw.log").exists())
    params = root / "params.yaml"
    params.write_text(
        params.read_text().replace('"n_merges": 0', '"min_characters": 9, "n_merges": 0')
    )
    write_texts(root / "raw", {"late.txt": "Added during the run"})
    block.unlink()
    assert process.wait() != 0
    assert "changed during the run" in process.log.read_text()
    assert "stale" in call(root, "batchwright", "status").stdout
