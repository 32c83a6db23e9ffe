import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchwright.settings import Split
from batchwright.store.outcome import Outcome
from batchwright.testing import configure
from batchwright.validation.chunked_table import ChunkedTable
from batchwright.validation.collecting import POSITIONAL
from batchwright.validation.grouping import Grouper, hashes
from batchwright.validation.sides import NAMES, split_numbers
from batchwright.validation.splits import assign_splits
from batchwright.workspace import Workspace
from tests.support.texts import TEXT, findings, validated, write_texts


def splits_of(groups, **settings):
    names = {"id": groups, "digest": "", POSITIONAL: False, "given_split": None}
    frame, settings = pd.DataFrame({**names, **settings.pop("columns", {})}), Split(**settings)
    everyone = np.ones(len(frame), bool)
    with ChunkedTable(len(frame)) as table, Grouper(table, everyone, settings) as grouper:
        table.put_frame(frame)
        given = split_numbers(table, "given_split")
        numbers, _ = assign_splits(table, grouper.groups([]), given, settings)
    return pd.Series([NAMES[number] for number in numbers])


def test_the_hash_that_decides_splits_never_changes():
    # printf '0:song.mid' | sha256sum, the first eight bytes read as little-endian
    assert hashes(["song.mid"], 0)[0] / 2**64 == pytest.approx(
        int.from_bytes(bytes.fromhex("90c7324b5f77485f"), "little") / 2**64
    )


def test_shares_are_kept_and_a_seed_changes_the_choice():
    groups = [f"g{n}" for n in range(20_000)]
    splits = splits_of(groups, valid=0.1, test=0.2)
    shares = splits.value_counts(normalize=True).to_dict()
    assert shares == pytest.approx({"train": 0.7, "valid": 0.1, "test": 0.2}, abs=0.01)
    assert (splits != splits_of(groups, valid=0.1, test=0.2, seed=1)).mean() > 0.4
    assert (splits == "test").equals(splits_of(groups, valid=0.3, test=0.2) == "test")


@given(st.lists(st.text(min_size=1), max_size=30))
def test_adding_groups_moves_no_other(added):
    groups = [f"g{n}" for n in range(20)]
    assert splits_of(groups + added, valid=0.3)[:20].equals(splits_of(groups, valid=0.3))


def test_every_stratum_gets_its_share():
    genres = np.repeat(["rare", "common"], [10, 190])
    groups = [f"g{n}" for n in range(200)]
    splits = splits_of(groups, valid=0.2, stratify="genre", columns={"genre": genres})
    assert (splits == "valid").groupby(genres).sum().to_dict() == {"common": 38, "rare": 2}


def test_the_largest_group_trains_when_the_shares_leave_none(tmp_path):
    files = {"a.txt": "Same", "b.txt": "same", "c.txt": "Other"}
    table = validated(tmp_path, files, split={"valid": 0.9999})
    assert list(table["split"]) == ["train", "train", "valid"]
    assert "largest group" in Outcome.read(Workspace(tmp_path), "t").warnings[0]


def test_copies_share_a_split_and_can_be_rejected(tmp_path):
    files = {f"{copy}{n}.txt": f"Text {n}" for n in range(15) for copy in "ab"}
    table = validated(tmp_path, files, split={"valid": 0.5})
    assert list(table["split"][:15]) == list(table["split"][15:])
    assert set(table["split"]) == {"train", "valid"}
    assert "a3.txt" in findings(tmp_path, "duplicate")["b3.txt"]
    table = validated(tmp_path, validate={"severity": {"duplicate": "reject"}})
    assert list(table["status"]) == ["accepted"] * 15 + ["rejected"] * 15
    assert Outcome.read(Workspace(tmp_path), "t").verdict["failures"] == []


def test_given_splits_are_kept_and_their_leaks_named(tmp_path):
    files = {"train/a.txt": "Leak", "train/b.txt": "B", "val/c.txt": "C", "test/d.txt": "leak"}
    table = validated(tmp_path, files)
    assert list(table["split"]) == ["test", "train", "train", "valid"]
    assert "test/d.txt in test" in findings(tmp_path, "split_leak")["train/a.txt"]
    table = validated(tmp_path, validate={"severity": {"split_leak": "reject"}})
    assert table["code"].dropna().to_dict() == {"train/a.txt": "split_leak"}


def test_training_samples_that_are_in_a_benchmark_are_found_as_it_changes(tmp_path):
    write_texts(tmp_path / "bench", {"q.txt": "the ANSWER"})
    configure(tmp_path, "bench", **{**TEXT, "source": "bench"}, validate={"against": ["t"]})
    checks = {"against": ["bench"], "severity": {"benchmark_leak": "reject"}}
    files = {"train/a.txt": "The answer", "train/b.txt": "Later", "train/c.txt": "Never"}
    table = validated(tmp_path, files, validate=checks)
    assert table["code"].dropna().to_dict() == {"train/a.txt": "benchmark_leak"}
    assert "q.txt of bench" in table.loc["train/a.txt", "message"]
    write_texts(tmp_path / "bench", {"r.txt": "later"})
    assert list(validated(tmp_path, validate=checks)["code"].notna()) == [True, True, False]
