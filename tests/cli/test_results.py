import csv
import json
import shutil

import pytest

import batchwright as bw
from batchwright.testing import build, configure
from tests.support.texts import TEXT, write_texts

BAD = ["\x1b[2J[bold]x.txt", "=1+1.txt", "caf\xe9;=2.txt"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("results")
    write_texts(root / "raw", 20)
    write_texts(root / "raw", dict.fromkeys(BAD, b"\xff"))
    return build(
        root, "t", **TEXT, max_length=40, validate={"max_rejected": 1}, split={"valid": 0.3}
    )


@pytest.fixture(autouse=True)
def root(built, tmp_path):
    return shutil.copytree(built, tmp_path, dirs_exist_ok=True)


def test_status_as_json(cli):
    (entry,) = json.loads(cli("status", "--json"))["datasets"].values()
    assert len(entry.pop("fingerprint")) == 32
    assert entry == {"kind": "text", "state": "fresh", "read": 23, "accepted": 20, "rejected": 3}


def test_rejected_names_stay_text_in_json_terminals_and_spreadsheets(cli, root):
    rows = json.loads(cli("rejects", "t", "--json"))
    assert [(row["id"], row["code"]) for row in rows] == [(name, "unreadable") for name in BAD]
    assert "Save it as UTF-8" in rows[0]["message"]
    shown = cli("rejects", "t")
    assert "\\x1b[2J[bold]x.txt" in shown and "\x1b" not in shown
    cli("rejects", "t", "--csv", "out/r.csv")
    with (root / "out/r.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["id"] for row in csv.DictReader(file)] == [BAD[0], "'=1+1.txt", BAD[2]]
    assert cli("rejects", "t", "--csv", "-").startswith('"id","code","message"\n')


def test_export_lists_each_split_with_the_weight_of_each_sample(cli, root):
    cli("export", "t", "--out", "out")
    cli("export", "t", "--out", "out")
    assert "no dialects" in cli("export", "t", "--out", "out", "--dialect", "alpaca", status=2)
    table, dataset = bw.sample_table("t"), bw.open_dataset("t")
    for split in ("train", "valid"):
        expected = list(table["id"][table["split"] == split])
        assert (root / f"out/{split}.txt").read_text().splitlines() == expected
    names, weights = (
        (root / "out" / f).read_text().split() for f in ("train.txt", "train.weights.txt")
    )
    windows = [sum(item.startswith(name) for item in dataset.ids) for name in names]
    assert list(map(float, weights)) == pytest.approx([n / len(dataset) for n in windows])


def test_export_overwrites_nothing_of_the_users(cli, root):
    write_texts(root, {"mine/train.txt": "Mine"})
    for out in ("raw", "raw/sub", "."):
        assert "sources are never changed" in cli("export", "t", "--out", out, status=2)
    assert "no export wrote" in cli("export", "t", "--out", "mine", status=2)
    assert (root / "mine/train.txt").read_text() == "Mine"


def test_a_stale_dataset_is_not_exported(cli, root):
    write_texts(root / "raw", {"new.txt": "New"})
    assert "t is stale" in cli("export", "t", "--out", "out", status=1)


def test_clean_shows_sizes_and_changes_no_result(cli, root):
    cache = root / ".batchwright/cache/measurements.sqlite"
    assert "Measurements: " in cli("clean", "--dry-run", "--all") and cache.exists()
    assert "now 0 bytes" in cli("clean", "--all") and not cache.exists()
    assert "fresh" in cli("status")


def test_rejects_replaces_only_a_list_of_its_own(cli, root):
    write_texts(root, {"t.csv": "id,artist\n"})
    assert "holds something else" in cli("rejects", "t", "--csv", "t.csv", status=2)
    assert (root / "t.csv").read_text() == "id,artist\n"
    assert all("Wrote 3" in cli("rejects", "t", "--csv", "r.csv") for _ in range(2))
    assert "Is a directory" in cli("rejects", "t", "--csv", "raw", status=2)


def test_a_renamed_dataset_no_longer_opens_under_its_old_name(cli, root):
    (root / "params.yaml").write_text("datasets:\n  # t: {}\n  at: {kind: text, source: raw}\n")
    for opening in (bw.open_dataset, bw.sample_table):
        with pytest.raises(bw.BatchwrightError, match="Unknown dataset 't'"):
            opening("t")
    assert "data/built/t belongs to no dataset" in cli("status")


def test_status_gives_each_dataset_its_own_reason(cli, root):
    configure(root, "u", **TEXT, exclude={"file": "skip.lst"})
    shown = cli("status")
    assert "t (text): fresh" in shown and "u (text): failed\n  exclude.file names" in shown
    write_texts(root, {"skip.lst": ""})
    build(root, "u", through="manifest")
    write_texts(root, {"skip.lst": "000.txt"})
    assert "Its exclude.file has changed" in cli("status", "u")
