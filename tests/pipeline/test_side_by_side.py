"""`batchwright run --at-once`."""

import json
import signal

from batchwright.testing import artifact_hashes, build, configure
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
