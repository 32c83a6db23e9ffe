"""The flow and plain `dvc repro`, through the installed commands."""

import json
import re
import shutil
import time

import pytest

import batchwright as bw
from batchwright.stages import STAGES
from batchwright.store.file_index import CLOCK_TICK_NS
from batchwright.testing import artifact_hashes, configure
from batchwright.workspace.params import read_yaml, write_yaml
from tests.support.commands import call, commit, eventually, new_workspace
from tests.support.texts import FRAGILE, TEXT, write_texts


def stages_run(result):
    return set(re.findall(r"Running stage '(.*?)'", result.output))


def workspace(root):
    new_workspace(root, n_merges=5)
    write_texts(root / "raw-other", 3)
    return configure(root, "other", kind="text", source="raw-other", n_merges=0)


@pytest.fixture(scope="module")
def by_flow(tmp_path_factory):
    root = workspace(tmp_path_factory.mktemp("flow") / 'it\'s a "$HOME" f\xf6lder')
    result = call(root / "raw", "batchwright", "run", "--workers", "1")
    commit(root)
    return root, result


@pytest.fixture
def root(by_flow, tmp_path):
    return shutil.copytree(by_flow[0], tmp_path / "w")


def test_a_run_is_quiet_and_ends_with_python_that_works(by_flow, tmp_path):
    result = by_flow[1]
    assert "t: built\n  12 read, 12 accepted, 0 rejected" in result.stdout
    assert not re.search("INFO|WARNING|Traceback|Calculating Metrics|Error", result.output)
    assert re.search(r"time: manifest [\d.]+ s, validate [\d.]+ s, gate", result.stdout)
    spawn = "import multiprocessing\nmultiprocessing.set_start_method('spawn', force=True)\n"
    snippet = result.stdout[result.stdout.index("import batchwright") :]
    (tmp_path / "train.py").write_text(f"{spawn}{snippet}    print(list(next(iter(t_loader))))\n")
    assert "input_ids" in call(tmp_path, "python", "train.py").stdout


def test_both_drivers_give_the_same_bytes_and_share_staleness(by_flow, tmp_path, forking):
    by_dvc, scans = workspace(tmp_path / "w"), {"manifest@t", "manifest@other"}
    call(by_dvc, "dvc", "repro", "loader@t")  # As a user runs it, with no process to fork from.
    call(by_dvc, "dvc", "repro", **forking)
    assert artifact_hashes(by_dvc) == artifact_hashes(by_flow[0])
    assert read_yaml(by_dvc / "dvc.lock") == read_yaml(by_flow[0] / "dvc.lock")

    assert stages_run(call(by_flow[0], "dvc", "repro", **forking)) == scans
    assert call(by_flow[0], "git", "status", "--short").stdout == ""
    written = (by_dvc / "dvc.lock").stat().st_mtime_ns
    (by_dvc / "raw" / "000.txt").touch()
    settled = time.time_ns() + CLOCK_TICK_NS
    again = call(by_dvc, "batchwright", "run", "--verbose")
    assert stages_run(again) == scans and "t: fresh" in again.stdout
    assert (by_dvc / "dvc.lock").stat().st_mtime_ns == written
    eventually(lambda: time.time_ns() > settled)
    call(by_dvc, "batchwright", "status")  # Its scan finds the touched file settled.
    idle = call(by_dvc, "batchwright", "run")
    assert "t: fresh" in idle.stdout and not idle.stderr
    assert set(json.loads(call(by_dvc, "dvc", "status", "--json").stdout)) == scans


def test_a_setting_reruns_what_follows_it_and_git_brings_the_old_version_back(root, forking):
    before = bw.open_dataset("t", "train", root).fingerprint
    configure(root, "t", **{**TEXT, "n_merges": 6})
    status = json.loads(call(root, "batchwright", "status", "--json").stdout)["datasets"]
    assert {name: entry["state"] for name, entry in status.items()} == {
        "t": "stale",
        "other": "fresh",
    }
    expected = {f"{stage}@t" for stage in ("manifest", *STAGES[3:])} | {"manifest@other"}
    assert stages_run(call(root, "dvc", "repro", **forking)) == expected
    assert bw.open_dataset("t", "train", root).fingerprint != before
    shown = call(root, "dvc", "metrics", "show").stdout
    assert all(word in shown for word in ("read", "accepted", "rejected", "effective_sample_size"))

    call(root, "git", "checkout", ".")
    call(root, "dvc", "checkout")
    assert bw.open_dataset("t", "train", root).fingerprint == before


def test_failed_datasets_are_explained_and_the_others_still_build(root, run_flow):
    write_texts(root / "raw", {"bad.txt": b"\xff", "\x1b[31m=evil.txt": b"\xfe"})
    write_texts(root / "raw-flaky", {"flaky.txt": "An input/output error, the first time."})
    configure(root, "gone", **{**TEXT, "source": "nowhere"})
    configure(root, "flaky", **{**FRAGILE, "source": "raw-flaky"})
    result = run_flow(root, "t", "gone", "flaky", status=1)
    assert "t failed validation. 2 of 14 samples were rejected" in result.stderr
    assert re.search("gone: The source .*nowhere does not exist", result.stderr)
    assert "flaky: Input/output error" in result.stderr and "flaky: built" in result.stdout
    assert "Traceback" not in result.output and "\x1b" not in result.output
    assert (root / "raw-flaky.log").read_text().split() == ["flaky.txt"] * 2

    status = json.loads(call(root, "batchwright", "status", "--json").stdout)["datasets"]
    states = {name: entry["state"] for name, entry in status.items()}
    assert states == {"t": "failed", "other": "fresh", "gone": "no_source", "flaky": "fresh"}
    assert (status["t"]["rejected"], status["t"]["fingerprint"]) == (2, None)


def test_verify_names_silent_damage_and_a_run_repairs_it(root, run_flow):
    expected = artifact_hashes(root)
    assert "t: intact" in call(root, "batchwright", "verify").stdout
    (shard,) = root.glob("data/built/t/encode/*.shard")
    weights, content = root / "data/built/other/weights/weights.npy", shard.read_bytes()
    (cached,) = [
        p for p in root.glob(".dvc/cache/files/*/*/*") if p.read_bytes() == weights.read_bytes()
    ]
    for path in (shard, weights, cached):
        times = shutil.copy2(path, root.parent / "times")
        path.chmod(0o644)
        path.write_bytes(b"?" + path.read_bytes()[1:])
        shutil.copystat(times, path)
        times.unlink()
    assert shard.read_bytes() != content
    found = call(root, "batchwright", "verify", status=1).stdout
    assert f"{shard.name} does not match" in found and "weights.npy does not match" in found
    run_flow(root)
    assert artifact_hashes(root) == expected


def test_the_flow_runs_a_stage_of_ones_own_before_the_scan(root, run_flow):
    pipeline = read_yaml(root / "dvc.yaml", editable=True)
    command = "mkdir raw-made && echo Made > raw-made/a.txt"
    pipeline["stages"]["download"] = {"cmd": command, "outs": ["raw-made"]}
    pipeline["stages"]["manifest"]["do"]["deps"] = ["raw-made"]
    pipeline["stages"]["after"] = {"cmd": "exit 3", "deps": ["data/built/other/loader"]}
    write_yaml(root / "dvc.yaml", pipeline)
    configure(root, "other", **{**FRAGILE, "source": "raw-made"})
    result = run_flow(root, status=1)
    assert list(bw.open_dataset("other", "train", root).ids) == ["a.txt#0"]
    assert "other: built" in result.stdout and "t: fresh" in result.stdout
    assert "after: Its command ended with status 3" in result.stderr
