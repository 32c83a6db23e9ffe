"""Editing params.yaml leaves the user's values as they were written."""

import pickle

from batchwright.workspace import Workspace
from batchwright.workspace.params import save_dataset


def test_adding_a_dataset_respells_nothing(tmp_path):
    ids = "123_45, 20210105_001, +5, 007, 1.10, .5, 1e3, 0x1f, 1_0.5, 2021-01-05, 2021-1-5T1:00:00Z"
    text = (
        f"seed: &seed 1_2\nsize: &size 3  # Rows.\n4: four\ndatasets:\n  a:\n    exclude:\n"
        f"      ids: [{ids}]\n    split: {{seed: *seed, valid: *size}}\n"
    )
    (tmp_path / "params.yaml").write_text(text)
    save_dataset(Workspace(tmp_path), "b", {"kind": "midi"})
    assert (tmp_path / "params.yaml").read_text() == f"{text}  b:\n    kind: midi\n"


def test_a_worker_with_another_home_reads_the_same_source(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "mine"))
    sent = pickle.dumps(Workspace(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path / "theirs"))
    assert pickle.loads(sent).resolve("~/songs") == tmp_path / "mine/songs"
    assert pickle.loads(sent).resolve("~songs") == tmp_path / "~songs"
