"""No page says more than is true now, whatever has happened since it was written."""

import json
import shutil
from datetime import UTC, datetime

import pytest

import batchwright as bw
from batchwright.errors import BatchwrightError, SourceError
from batchwright.report.gate import all_results
from batchwright.report.runs import renew_reports, withdraw_stale_reports
from batchwright.store.outcome import Outcome
from batchwright.testing import build
from batchwright.workspace import Workspace
from batchwright.workspace.params import dataset_entries
from tests.report.support import ask, follow, said, shown_ids, text_of
from tests.support.commands import call, new_workspace
from tests.support.texts import TEXT, write_texts


@pytest.fixture
def page(serve, plain):
    (page := serve(plain)).goto("t.html")
    assert "Ready to train" in said(page, "#verdict")
    return page


@pytest.fixture
def root(page, server):
    return server.root


def now_said(page, selector="#verdict"):
    page.reload()
    return said(page, selector)


def test_a_page_says_when_its_dataset_was_built(page, root):
    built = (root / "data/built/t/loader/record.json").stat().st_mtime
    shown = datetime.fromisoformat(page.locator(".lead time").get_attribute("datetime"))
    assert shown == datetime.fromtimestamp(int(built), UTC)


def test_a_run_that_stops_before_validation_ends_leaves_no_page_that_passes(page, root):
    write_texts(root / "raw", {"new.txt": "New"})
    build(root, "t", "manifest")
    with pytest.raises(BatchwrightError):
        bw.open_dataset("t", "train", root)
    withdraw_stale_reports(workspace := Workspace(root))
    assert text_of(workspace.reports / "t.html", "verdict").startswith("Not validated Unfinished")
    assert "0 of 1 dataset ready" in text_of(workspace.reports / "index.html")
    assert not list(workspace.reports.glob("t.*.*"))
    assert "does not open for training" in now_said(page)
    assert page.goto("t.explore").status == 409 and "has not been validated" in said(page)

    renew_reports(Workspace(build(root, "t")), ["t"], {})
    assert "Ready to train" in text_of(workspace.reports / "t.html", "verdict")


def test_a_broken_params_file_shows_on_every_page_until_it_is_mended(page, root, cli, monkeypatch):
    whole = (root / "params.yaml").read_text()
    (root / "params.yaml").write_text("datasets: [")
    monkeypatch.chdir(root)
    cli("report", status=2)
    assert "is not valid YAML" in text_of(root / ".batchwright/reports/t.html", "verdict")
    for address in ("/", "t.html", "t.explore", "t.sample?id=000.txt"):
        assert page.goto(address).ok
        assert "is not valid YAML" in said(page) and "eady to train" not in said(page)
    (root / "params.yaml").write_text(whole)
    page.goto("t.html")
    assert "Ready to train" in said(page, "#verdict")


def test_ready_to_train_means_that_items_can_be_read(serve, demo, server):
    page = serve(demo)
    entry = dataset_entries(demo)["conversations"]
    build(server.root, "conversations", **entry, store="source")
    shutil.rmtree(server.root / "data/demo/conversations")
    with pytest.raises(BatchwrightError):
        list(bw.open_dataset("conversations", "train", server.root))
    page.goto("conversations.html")
    assert said(page, "#verdict").startswith("It cannot be trained on now")
    page.goto("/")
    assert "2 of 3 datasets ready" in said(page)


def test_a_failure_that_leaves_no_artifact_is_remembered_until_a_run_passes(page, root):
    renew_reports(Workspace(root), ["t"], {"t": SourceError("The share is gone.")})
    assert "The last run failed Failed The share is gone. The last build still" in now_said(page)
    renew_reports(Workspace(root), ["t"], {})
    assert "Ready to train" in now_said(page)


def test_edited_files_never_hide_a_failed_gate(page, root, server, capsys):
    reports = root / ".batchwright/reports"
    for file in ("t.samples.csv", "index.html"):
        (reports / file).write_text("My notes")
    write_texts(root / "raw", {"bad.txt": b"\xff"})
    with pytest.raises(BatchwrightError) as failure:
        build(root, "t")
    renew_reports(Workspace(root), ["t"], {"t": failure.value})
    assert "t.samples.csv has been edited" in capsys.readouterr().err
    assert text_of(reports / "t.html", "verdict").startswith("Validation failed")
    assert "t.samples.csv has been edited" in now_said(page) and "(CSV)" in said(page)
    assert not page.get_by_role("link", name="All samples (CSV)").count()
    assert ask(server.url, "/t.samples.csv").status == 409
    assert "0 of 1 dataset ready" in ask(server.url).text
    assert {(reports / file).read_text() for file in ("t.samples.csv", "index.html")} == {
        "My notes"
    }

    (reports / "t.samples.csv").rename(root / "notes.csv")
    assert "bad.txt" in ask(server.url, "/t.samples.csv").text


def test_a_fault_in_drawing_a_page_leaves_its_verdict(page, root, monkeypatch, capsys):
    monkeypatch.setattr("batchwright.report.page.finding_groups", lambda *_: 1 / 0)
    write_texts(root / "raw", {"bad.txt": b"\xff"})
    renew_reports(Workspace(build(root, "t", "validate")), ["t"], {})
    verdict = text_of(root / ".batchwright/reports/t.html", "verdict")
    assert verdict.startswith("Validation failed") and "division by zero" in verdict
    assert "could not all be renewed" in capsys.readouterr().err


def test_unreadable_samples_and_the_gate_are_expectations_in_data_docs(serve, demo, server):
    page = serve(demo)
    (server.root / "songs").mkdir()
    for song in sorted((server.root / "data/demo/midi/ballad").glob("ballad*"))[:9]:
        shutil.copy(song, server.root / "songs")
    write_texts(server.root / "songs", {f"junk{n}.mid": b"\xff junk" * n for n in (1, 2, 3)})
    build(server.root, "songs", "validate", kind="midi", source="songs")
    page.goto("songs.html")
    assert "Failed status at most 5% rejected 25% 3 of 12" in said(page, "#expectations")
    assert "b'" not in said(page) and "(s)" not in said(page)
    follow(page.get_by_role("link", name="Data Docs"))
    page.get_by_label("Failed only").check()
    docs = said(page, ".gx")
    assert "Status: Failed" in docs and docs.count("3 unexpected values found") == 2, docs
    # The gate, the junk, and the ballads' tempo_drift: Great Expectations has no warnings.
    assert "Unsuccessful Expectations 3" in docs and docs.count("unexpected values found") == 3
    assert "unreadable" in docs and "at least 95 % of the time" in docs
    assert "junk3.mid" in page.text_content(".gx")


def test_the_gate_names_only_the_samples_that_count_toward_it(tmp_path):
    write_texts(write_texts(tmp_path / "raw", 12), {"a.txt": "Same", "b.txt": "Same", "c.txt": ""})
    rules = {"severity": {"duplicate": "reject"}}
    workspace = Workspace(build(tmp_path, "t", "validate", **TEXT, validate=rules))
    verdict = Outcome.read(workspace, "t").verdict
    gate = all_results(verdict, workspace.built / "t/validate")[0]
    assert (verdict["rejected"], gate["unexpected"], gate["evaluated"]) == (2, 1, 14)
    assert [example["id"] for example in gate["examples"]] == ["c.txt"]


def test_a_rejected_sample_with_a_warning_is_not_said_to_be_trained_on(page, root):
    write_texts(root / "raw", {"empty.txt": ""})
    (root / "labels.csv").write_text("id,a\n" + "".join(f"{n:03}.txt,1\n" for n in range(12)))
    build(root, "t", **TEXT, metadata={"file": "labels.csv"}, validate={"max_rejected": 0.5})
    assert "Ready to train" in now_said(page) and "no_metadata" not in said(page, "#verdict")
    page.locator("#code-no_metadata summary b").click()
    warned = said(page, "#code-no_metadata")
    assert "1 sample, 1 rejected" in warned and "empty.txt Rejected as too_short" in warned


def test_the_pages_of_a_removed_dataset_and_an_outdated_preview_are_gone(
    page, root, server, cli, monkeypatch
):
    monkeypatch.chdir(root)
    cli("preview", "t", "003.txt")
    assert "003.txt" in ask(server.url, "/t.preview.html").text
    build(root, "t", **TEXT, exclude={"ids": ["003.txt"]})
    assert ask(server.url, "/t.preview.html").status == 404

    (root / "params.yaml").write_text("datasets: {}")
    for address in ("t.html", "t.samples.csv", "t.data-docs.html", "t.explore"):
        assert page.goto(address).status == 404
    assert not list((root / ".batchwright/reports").glob("t.*"))


def test_changes_since_the_previous_build_need_no_commit(page, root):
    write_texts(root / "raw", {"new.txt": "New", "newer.txt": "Newer", "001.txt": "Other"})
    (root / "raw/002.txt").unlink()
    for _ in range(2):  # A run that changes nothing is no new build.
        build(root, "t", **TEXT, max_length=64)
    changes = now_said(page, "#since-previous")
    assert (
        "Added 2 samples Removed 1 sample Changed 1 sample" in changes and "max_length" in changes
    )
    follow(page.locator("#since-previous").get_by_role("link", name="2 samples"))
    assert shown_ids(page) == ["new.txt", "newer.txt"]

    (root / ".batchwright/history/t/earlier/validate/samples.parquet").write_bytes(b"Damaged")
    page.goto("t.html")
    assert "Delete .batchwright/history/t" in said(page, "#since-previous")
    shutil.rmtree(root / ".batchwright/history/t")
    assert "no earlier build" in now_said(page, "#changes")


def test_a_lock_that_is_committed_before_the_rest_still_gives_the_changes(serve, server, tmp_path):
    call(template := build(new_workspace(tmp_path / "w"), "t"), "dvc", "commit", "-fq")
    page, root = serve(Workspace(template)), server.root
    call(root, "git", "add", "dvc.lock")
    call(root, "git", "commit", "-qm", "The lock alone", "dvc.lock")
    write_texts(root / "raw", {"new.txt": "New"})
    build(root, "t", "validate")
    for _ in range(2):
        page.goto("t.html")
        assert "Added 1 sample" in said(page, "#since-commit")
        assert "Setting" not in said(page, "#since-commit")
        call(root, "git", "add", "-A")
        call(root, "git", "commit", "--allow-empty", "-qm", "The rest")
    follow(page.locator("#since-commit").get_by_role("link", name="1 sample"))
    assert shown_ids(page) == ["new.txt"]


def test_a_record_is_drawn_at_its_length_before_cutting(serve, demo, server):
    page, entry = serve(demo), dataset_entries(demo)["conversations"]
    turns = [
        [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "x " * n}] for n in (1, 900)
    ]
    records = "\n".join(json.dumps({"conversations": one}) for one in turns)
    (server.root / "long.jsonl").write_text(records)
    settings = {"source": "long.jsonl", "profile": {"text_max_length": 64}}
    table = bw.sample_table("long", build(server.root, "long", "validate", **{**entry, **settings}))
    page.goto("long.html")
    chart = page.locator(".chart").first
    uncut = table["tokens"].max() + table["cut_tokens"].max()
    assert f"to {uncut:,} tokens" in chart.text_content() and uncut > 900
    assert "max 64" in chart.text_content()
    follow(chart.locator(".bar").last)
    assert shown_ids(page) == ["1"]
