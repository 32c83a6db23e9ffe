import json
import random
import re
import shlex
import shutil
from itertools import count

import pandas as pd
import pytest
from scipy.stats import ks_2samp

from batchwright.report.changes import compare_tables
from batchwright.report.table_file import TableFile
from batchwright.testing import build, configure
from tests.report.support import text_of
from tests.support import REPOSITORY
from tests.support.commands import call, commit, new_workspace
from tests.support.texts import TEXT, write_texts

LENIENT = {**TEXT, "validate": {"max_rejected": 0.5}}


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Tags v1 and v2, in a subfolder of a repository. HEAD is v1, and the disk has v2."""
    top = tmp_path_factory.mktemp("history")
    call(top, "git", "init", "-q")
    raw = (root := new_workspace(top / "w", files=0)) / "raw"
    first = {name: f"Text of {name}" for name in ("same", "edited", "gone", "spoilt")}
    first = {f"train/{name}.txt": text for name, text in first.items()}
    write_texts(raw, first | {"train/mended.txt": "", "free.txt": "Has no given split"})
    build(root, "t", **LENIENT, split={"valid": 0})
    record(root, "v1")

    (raw / "train/gone.txt").unlink()
    edits = {"edited": "Longer " * 9, "spoilt": b"\xff", "mended": "Fine", "\x1b[1m<b>": "New"}
    write_texts(raw, {f"train/{name}.txt": text for name, text in edits.items()})
    build(root, "t", **LENIENT, split={"valid": 0.999})
    record(root, "v2")
    call(root, "git", "reset", "-q", "v1")
    return root


def record(root, tag):
    call(root, "dvc", "commit", "-fq")
    commit(root)
    call(root, "git", "tag", tag)


@pytest.fixture
def run(history, cli, monkeypatch):
    monkeypatch.chdir(history)
    return cli


@pytest.fixture
def copy(history, run, tmp_path, monkeypatch):
    no_reports = shutil.ignore_patterns("reports")
    root = shutil.copytree(history.parent, tmp_path / "copy", ignore=no_reports) / "w"
    monkeypatch.chdir(root)
    return root


def test_every_sort_of_change_is_found_between_commits_and_against_the_workspace(run):
    found = json.loads(run("diff", "v1", "v2", "--json"))
    assert json.loads(run("diff", "--json")) == found
    changes = found["datasets"]["t"]
    samples = {
        sort: {row["id"].removeprefix("train/"): row["detail"] for row in rows}
        for sort, rows in changes["samples"].items()
    }
    assert samples == {
        "added": {"\x1b[1m<b>.txt": "train"},
        "removed": {"gone.txt": "was train"},
        "changed": {"edited.txt": "train", "mended.txt": "train", "spoilt.txt": "rejected"},
        "renumbered": {},
        "newly_rejected": {"spoilt.txt": "unreadable"},
        "newly_accepted": {"mended.txt": "was too_short"},
        "moved": {"free.txt": "train to valid"},
    }
    assert changes["settings"] == {"split.valid": {"before": 0, "after": 0.999}}
    assert changes["totals"]["valid"] == {"before": 0, "after": 1}
    assert [shift["column"] for shift in changes["shifts"]] == ["characters"]


def test_the_terminal_and_the_report_say_the_same(run, history):
    printed = run("diff")
    assert "1 moved between splits\n    free.txt  (train to valid)" in printed
    assert "split.valid: 0.0 -> 0.999" in printed and "\x1b" not in printed
    run("report")
    said = text_of(history / ".batchwright/reports/t.html", "changes")
    assert "Moved between splits 1 sample free.txt train to valid" in said
    assert "split.valid 0.0 0.999" in said and "\\x1b[1m<b>.txt" in said


def test_a_commit_renews_the_report(run, copy):
    run("report")
    commit(copy)
    assert run("diff").endswith("t: unchanged\n")
    run("report")
    assert "are the same" in text_of(copy / ".batchwright/reports/t.html", "changes")


def test_datasets_that_come_and_go_are_named(run, copy):
    (copy / "params.yaml").unlink()
    configure(build(copy, "u", "validate", **LENIENT), "later", **TEXT)
    datasets = json.loads(run("diff", "--json"))["datasets"]
    states = {name: found["state"] for name, found in datasets.items()}
    assert states == {"u": "added", "later": "not_built", "t": "removed"}
    assert len(datasets["u"]["samples"]["added"]) == len(datasets["t"]["samples"]["removed"]) == 6


def test_diff_reads_a_pushed_version_from_the_remote_and_the_report_does_not(run, copy, tmp_path):
    call(copy, "dvc", "remote", "add", "--local", "-d", "store", tmp_path / "store")
    (copy / ".dvc/cache").rename(tmp_path / "away")
    assert "dvc fetch" in run("diff", status=1)
    (tmp_path / "away").rename(tmp_path / "store")
    run("report")
    assert "dvc fetch" in text_of(copy / ".batchwright/reports/t.html", "changes")
    assert "1 newly rejected" in run("diff")


def test_wrong_arguments_are_explained(run, tmp_path, monkeypatch):
    assert "use --dataset" in run("diff", "t", status=2)
    assert "Did you mean 't'" in run("diff", "--dataset", "tt", status=2)
    monkeypatch.chdir(configure(tmp_path / "new", "t", **TEXT))
    assert "Nothing is committed" in run("diff", status=2)


def test_the_commands_of_the_manual_work(run, copy):
    manual = (REPOSITORY / "docs/reports.md").read_text(encoding="utf-8")
    printed = {}
    for line in "".join(re.findall(r"```sh\n(.*?)```", manual, re.DOTALL)).splitlines():
        if "--serve" in line:  # It ends only at Ctrl-C, and test_server.py runs it.
            continue
        line = line.replace("bach/846.mid", "free.txt").replace("songs", "t")
        program, *words = (w for w in shlex.split(line, comments=True) if w != "--open")
        said = run(*words) if program == "batchwright" else call(copy, program, *words).stdout
        printed[" ".join(words[:2])] = said
    assert re.search(r"index\.json +valid_items +0 +1 +1", printed["metrics diff"])
    assert '"samples": "1"' in (copy / "dvc_plots/index.html").read_text()


@pytest.fixture
def table(tmp_path):
    numbers = count()

    def write(ids, digests, **columns):
        fixed = {"status": "accepted", "code": None, "split": "train"}
        frame = pd.DataFrame({"id": list(ids), "digest": list(digests), **fixed, **columns})
        frame.to_parquet(path := tmp_path / f"it's [{next(numbers)}]", row_group_size=3)
        return TableFile(path)

    return write


def test_an_inserted_record_does_not_make_all_later_ones_changed(table):
    samples = compare_tables(table("0123", "abbc"), table("01234", "xabbc"), limit=1).samples
    assert samples["added"] == (1, [("0", "train")])
    assert samples["renumbered"] == (3, [("1", "was 0")])
    assert not samples["changed"].count and not samples["removed"].count


@pytest.mark.parametrize("seed", range(4))
def test_samples_are_matched_as_a_plain_search_would_in_any_portions(seed, table, monkeypatch):
    monkeypatch.setattr("batchwright.report.matching._ROWS_AT_ONCE", 7)
    monkeypatch.setattr("batchwright.report.changes._LISTED_AT_ONCE", 4)
    rng = random.Random(seed)
    old, new = (
        {f"id {n}": f"digest {rng.randrange(25)}" for n in rng.sample(range(60), 40)} for _ in "ab"
    )
    new |= dict(list(old.items())[:9])
    samples = compare_tables(table(old, old.values()), table(new, new.values()), None).samples
    left, fresh, pairs = dict(old), dict(new), {}
    for sort, key in (("same", slice(2)), ("renumbered", slice(1, 2)), ("changed", slice(1))):
        pairs[sort] = []
        for one in list(fresh.items()):
            if partner := next((was for was in left.items() if was[key] == one[key]), None):
                del left[partner[0]], fresh[one[0]]
                pairs[sort].append((one[0], f"was {partner[0]}" if key.start else "train"))
    assert pairs["renumbered"] and pairs["changed"]
    assert list(samples["renumbered"].examples) == pairs["renumbered"]
    assert list(samples["changed"].examples) == pairs["changed"]
    assert list(samples["added"].examples) == [(name, "train") for name in fresh]
    assert list(samples["removed"].examples) == [(name, "was train") for name in left]


def test_shifts_are_measured_for_numbers_and_categories(table):
    old, new = [1, 2, 2, 9], [2, 3, 9, 9, 20]
    before = table("abcd", "abcd", size=old, genre=list("jjjr"), same=1, flag=True, none=None)
    after = table("abcde", "abcde", size=new, genre=list("jrrrp"), same=1, flag=False, none=None)
    assert [tuple(shift) for shift in compare_tables(before, after, None).shifts] == [
        ("flag", 1, "share of False", 0, 1),
        ("genre", pytest.approx(0.55), "share of j", 0.75, 0.2),
        ("size", pytest.approx(ks_2samp(old, new).statistic), "mean", 3.5, 8.6),
    ]
