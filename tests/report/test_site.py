import csv
import shutil
import subprocess
import sys

import pandas as pd
import pytest

from batchwright.errors import BatchwrightError, SourceError, UsageError
from batchwright.report import findings
from batchwright.report.site import write_reports
from batchwright.report.status import note_run
from batchwright.testing import artifact_hashes, build, configure
from batchwright.testing.building import file_hashes
from batchwright.workspace import Workspace
from tests.report.support import ODD_NAMES, text_of
from tests.support.texts import TEXT, write_texts


@pytest.fixture
def root(plain, tmp_path):
    no_reports = shutil.ignore_patterns("reports")
    return shutil.copytree(plain.root, tmp_path, ignore=no_reports, dirs_exist_ok=True)


def verdict(root, name="t", failure=None):
    if failure:
        note_run(Workspace(root), name, failure)
    write_reports(Workspace(root), [name], root / "out")
    return text_of(root / "out" / f"{name}.html", "verdict")


def test_the_page_gives_the_numbers_of_the_build(odd):
    page = odd.reports / "t.html"
    assert text_of(page, "verdict").startswith("Ready to train Passed 6 samples (13.6%) failed")
    assert "Read 44 Accepted 38 86.4% Rejected 6 13.6%" in text_of(page, "verdict")
    longest = len((odd.root / "raw/29.txt").read_text())
    assert f"Rejected characters at least 1 0 to {longest} 5 of 43" in text_of(page, "expectations")
    assert "min 1" in text_of(page, "distributions")
    assert "train 100% 38 38 5" in text_of(page, "splits")
    assert "<b>common</b> 78.9% 50% =rare 21.1% 50%" in text_of(page, "training")
    assert "\\x1b[31m" in text_of(page, "previews")
    assert "No build of t is committed" in text_of(page, "changes")


def test_the_full_tables_hold_every_row_and_no_formula(odd):
    with (odd.reports / "t.samples.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["id"].removeprefix("'") for row in rows} >= set(ODD_NAMES) and len(rows) == 44
    cells = {cell for row in rows for cell in row.values()}
    assert {"'=1+1.txt", "'=rare"} <= cells and not any(cell[:1] == "=" for cell in cells)
    assert "'=1+1.txt" in set(pd.read_csv(odd.reports / "t.findings.csv")["id"])
    assert "=1+1.txt" in set(pd.read_parquet(odd.reports / "t.samples.parquet")["id"])


def test_a_flood_of_findings_is_capped_without_hiding_rare_codes(odd, tmp_path, monkeypatch):
    monkeypatch.setattr(findings, "MOST_LISTED", 11)
    write_reports(odd, ["t"], tmp_path)
    said, total = (
        text_of(tmp_path / "t.html", "findings"),
        len(pd.read_csv(tmp_path / "t.findings.csv")),
    )
    assert f"searches 11 of {total}. The full table" in said and "latin.txt" in said


def test_a_failed_validation_leads_with_its_cause_and_hides_the_older_build(root):
    assert "Ready to train" in verdict(root) and not (root / "out/t.findings.csv").exists()
    write_texts(root / "raw", {"bad.txt": b"\xff"})
    with pytest.raises(BatchwrightError) as failure:
        build(root, "t")
    said = verdict(root, failure=failure.value)
    assert said.startswith("Validation failed") and said.count("as in bad.txt") == 1
    assert "What the model sees" not in text_of(root / "out/t.html")
    assert "0 of 1 dataset ready" in text_of(root / "out/index.html")

    (root / "raw/bad.txt").unlink()
    assert "Ready to train" in verdict(build(root, "t"))
    assert not (root / "out/t.findings.csv").exists()


def test_a_dataset_of_which_nothing_could_be_read_has_a_page(tmp_path):
    write_texts(tmp_path / "raw", {"bad.txt": b"\xff"})
    assert "Accepted 0 0% Rejected 1 100%" in verdict(build(tmp_path, "t", "validate", **TEXT))


def test_a_later_failure_is_named(root):
    with pytest.raises(UsageError) as failure:
        build(root, "t", **TEXT, weights={"method": "column", "column": "id"})
    assert "weights stage is missing" in verdict(root)
    assert "Failed weights.column: id is" in verdict(root, failure=failure.value)


def test_a_missing_source_is_noted_and_a_failed_scan_does_not_pass(root):
    shutil.rmtree(root / "raw")
    assert "Ready to train" in (said := verdict(root)) and "source, raw, is missing" in said
    assert "Failed It is gone." in verdict(root, failure=SourceError("It is gone."))


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("new", TEXT, "Not built yet"),
        ("t", {**TEXT, "max_length": 9}, "Out of date"),
        ("t", {**TEXT, "max_lenght": 9}, "Did you mean 'max_length'"),
        ("new", {}, "kind is missing"),
    ],
)
def test_settings_that_are_not_built_never_show_as_passed(root, name, settings, expected):
    said = verdict(configure(root, name, **settings), name)
    assert expected in said and "Passed" not in said


def test_damaged_artifacts_do_not_show_as_passed(root):
    (root / "data/built/t/weights/weights.npy").unlink()
    assert "weights stage is missing" in verdict(root)
    (root / "data/built/t/validate/samples.parquet").write_bytes(b"cut")
    assert "Not validated" in verdict(root)


def test_the_index_lists_every_dataset_with_a_page_even_one_named_index(root):
    configure(configure(root, "index", **TEXT), "unreported", **TEXT)
    verdict(root)
    index = write_reports(Workspace(root), ["index"], root / "out")
    assert "1 of 2 datasets" in text_of(index) and 'href="index.report.html"' in index.read_text()
    assert "Not built yet" in text_of(root / "out/index.report.html")


def test_files_of_the_user_are_never_replaced_or_removed(root):
    write_texts(root / "out", {"t.html": "mine", "other.html": "mine"})
    with pytest.raises(UsageError, match=r"t\.html, which Batchwright did not write"):
        verdict(root)
    (root / "out/t.html").rename(root / "out/moved.html")
    verdict(root)
    (root / "out/t.samples.csv").write_text("mine")
    shutil.rmtree(root / "data/built")
    verdict(root)
    assert not (root / "out/t.samples.parquet").exists()
    for name in ("moved.html", "other.html", "t.samples.csv"):
        assert (root / "out" / name).read_text() == "mine"


def test_what_is_unchanged_is_skipped_and_what_is_lost_comes_back_the_same(root):
    before = artifact_hashes(root)
    verdict(root)
    written = file_hashes(root / "out")
    code = (
        "import sys; from batchwright.cli import main; main(['report', '--out', 'out']); "
        "print({'great_expectations', 'torch', 'pandas', 'dvc'} & set(sys.modules))"
    )
    again = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)
    assert again.stdout.splitlines() == [str(root / "out/index.html"), "set()"], again.stderr
    for name in ("t.html", "t.data-docs.html"):
        (root / "out" / name).unlink()
    verdict(root)
    assert file_hashes(root / "out") == written and artifact_hashes(root) == before


def test_the_command_opens_the_page_and_explains_wrong_arguments(root, cli, monkeypatch):
    monkeypatch.setattr("webbrowser.open", (opened := []).append)
    assert "Found no browser" in cli("report", "t", "--open")
    assert opened == [(root / ".batchwright/reports/t.html").as_uri()]
    assert "Did you mean 't'" in cli("report", "tt", status=2)
    assert "Name a folder" in cli("report", "--out", "params.yaml", status=2)


def test_the_explorers_server_leaves_torch_to_its_workers():
    code = "import sys, batchwright.report.server; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
