"""`batchwright run --at-once`."""

import json
import signal
import threading

import pytest

from batchwright.dvc_adapter import open_graph
from batchwright.flows.lanes import run_in_lanes
from batchwright.testing import artifact_hashes, build, configure
from batchwright.workspace import Workspace
from batchwright.workspace.params import read_yaml, write_yaml
from tests.pipeline.conftest import RUN_WITH_SHARED_FORKS
from tests.support.commands import call, eventually, left_running, new_workspace, start
from tests.support.texts import FRAGILE, write_texts


def test_datasets_overlap_stop_together_and_keep_their_bytes(
    tmp_path, run_flow, prefect_server, forking
):
    root = new_workspace(tmp_path / "w", {"blocked.txt": "One."}, **FRAGILE)
    for name, file in (("u", "blocked.txt"), ("broken", "bug.txt"), ("later", "a.txt")):
        write_texts(root / f"raw-{name}", {file: f"The text of {name}."})
        configure(root, name, **{**FRAGILE, "source": f"raw-{name}"})
    pipeline = read_yaml(root / "dvc.yaml", editable=True)
    pipeline["stages"]["after"] = {"cmd": "touch after", "deps": ["data/built/u/loader"]}
    write_yaml(root / "dvc.yaml", pipeline)
    for source in ("raw", "raw-u"):
        (root / f"{source}.block").touch()

    process = start(root, *RUN_WITH_SHARED_FORKS, "--at-once", "2", **prefect_server, **forking)
    eventually(lambda: (root / "raw.log").exists() and (root / "raw-u.log").exists())
    process.send_signal(signal.SIGTERM)
    assert process.wait(120) in (128 + signal.SIGTERM, -signal.SIGTERM)
    assert "Traceback" not in process.log.read_text()
    eventually(lambda: not left_running(root), 60)
    assert not (root / "raw-later.log").exists()

    for block in root.glob("*.block"):
        block.unlink()
    result = run_flow(root, "--at-once", "3", status=1)
    assert all(f"{name}: built" in result.stdout for name in ("t", "u", "later"))
    assert "a mistake of the kind's" in result.stderr and (root / "after").exists()
    stale = json.loads(call(root, "dvc", "status", "--json").stdout)
    assert all(name.startswith("manifest@") or name.endswith("@broken") for name in stale)

    alone = new_workspace(tmp_path / "alone", {"blocked.txt": "One."}, **FRAGILE)
    expected = artifact_hashes(build(alone, "t"))
    assert expected and expected.items() <= artifact_hashes(root).items()


def test_a_lane_that_waits_to_retry_lets_the_others_work_and_stops_with_them(recorded):
    is_waiting, resumed = threading.Event(), []

    def run_step(step, forking, pause):
        if step == "waits":
            is_waiting.set()
            resumed.append(pause(3600))
        while not is_waiting.is_set():
            pause(0.01)
        raise ZeroDivisionError

    with open_graph(Workspace(recorded)) as graph, pytest.raises(ZeroDivisionError):
        run_in_lanes(graph, [["waits"], ["fails"]], run_step, {}, 2)
    assert not resumed


def test_a_thread_that_cannot_lock_the_repository_passes_the_turn_on(recorded):
    def fill_the_disk():
        raise OSError(28, "No space left on device")

    with open_graph(Workspace(recorded)) as graph, graph.taking_turns() as turn:
        with pytest.MonkeyPatch.context() as patch:
            with pytest.raises(OSError, match="No space"), turn, turn.given_up():
                patch.setattr(turn._lock, "lock", fill_the_disk)
            assert not turn._turn.locked()
            with pytest.raises(OSError, match="No space"), turn:
                pass
        assert not turn._turn.locked()
