"""Runs what the general pages show. Each kind tests its own page."""

import re
import shlex
import sys
from pathlib import Path

import pretty_midi
import pytest

import batchwright as bw
from batchwright.cli import main
from batchwright.kinds.midi import Tokenizer
from batchwright.store.table import finding_table
from batchwright.testing import build, configure
from batchwright.workspace.params import parse_yaml
from batchwright.workspace.scaffold import template
from tests.midi.smf import song, write_files
from tests.support import REPOSITORY
from tests.support.commands import call

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")])


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)


def type_in(lines, monkeypatch):
    for line in lines.splitlines():
        words = [re.sub("^~", str(Path.home()), word) for word in shlex.split(line, comments=True)]
        if words[0] == "cd":
            monkeypatch.chdir(words[1])
        elif words[0] == "batchwright":
            assert main(words[1:]) == 0, line
        else:
            call(Path.cwd(), *words)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path / "midi", {f"{k}.mid": song(k) for k in range(20)})
    return tmp_path


def test_versions_and_sharing(home, monkeypatch):
    type_in("batchwright init w\ncd w", monkeypatch)
    Path("params.yaml").write_text(blocks("docs/workspaces.md", "yaml")[0])
    call(Path.cwd(), "dvc", "repro")
    expected = bw.open_dataset("songs").fingerprint
    type_in("".join(blocks("docs/workspaces.md", "sh")), monkeypatch)
    assert bw.open_dataset("songs", workspace=home / "clone").fingerprint == expected


def test_the_recipes_of_validation(home, monkeypatch):
    genres = ["jazz", "pop"] * 9 + ["ringtone"] * 2
    rows = "".join(f"{k}.mid;artist {k % 10};{genre}\n" for k, genre in enumerate(genres))
    (home / "songs.csv").write_text(f"file;artist;genre\n{rows}")
    (home / "unlicensed.txt").write_text("2.mid\n")
    write_files(home / "midi", {"z copy.mid": song(0)})
    write_files(home / "bench", {f"{k}.mid": song(k) for k in range(4, 9)})
    configure(home, "benchmark", kind="midi", source="bench")

    def rejected_by(recipe):
        build(home, "songs", kind="midi", source="midi", **parse_yaml(recipe, "the page"))
        return dict(bw.sample_table("songs").dropna(subset="code")[["id", "code"]].to_numpy())

    copies, metadata, exclusions, checks, against = blocks("docs/validation.md", "yaml")
    assert rejected_by(copies) == {"z copy.mid": "duplicate"}
    assert rejected_by(metadata) == {}
    assert bw.sample_table("songs").groupby("artist")["split"].nunique().max() == 1
    assert "genre" in bw.open_dataset("songs")[0]
    assert rejected_by(checks.replace("20", "20000")) == {}
    assert list(finding_table("songs")["code"]).count("few_notes") == 21
    assert rejected_by(exclusions) == {f"{k}.mid": "excluded" for k in (1, 2, 18, 19)}
    assert set(rejected_by(against).values()) == {"benchmark_leak"}
    type_in("".join(blocks("docs/validation.md", "sh")), monkeypatch)
    assert (home / "exported/train.txt").read_text().splitlines()


@pytest.mark.parametrize("page", ["reference", "api"])
def test_the_generated_pages_are_current(page, tmp_path):
    call(REPOSITORY, sys.executable, f"scripts/write_{page}.py", tmp_path / "page.md")
    current = (REPOSITORY / "docs" / f"{page}.md").read_text()
    assert (tmp_path / "page.md").read_text() == current, "run `make docs`"


def test_the_page_on_writing_a_kind_quotes_the_example():
    files = (REPOSITORY / "examples" / "text_kind").rglob("*")
    example = "".join(path.read_text() for path in files if path.suffix in (".py", ".toml"))
    quoted = [*blocks("docs/kinds.md", "python"), *blocks("docs/kinds.md", "toml")]
    assert quoted and [block for block in quoted if block not in example] == []


def test_the_repository_is_a_workspace_like_any_other():
    assert (REPOSITORY / "dvc.yaml").read_text() == template("dvc.yaml")
    assert (REPOSITORY / ".dvc/batchwright.sh").read_text() == template("batchwright.sh")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for file, heading in re.findall(r"""(?:\]\(|src=")(?!https:)([^)#"]*)#?([^)"]*)""", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


def test_the_tokens_of_one_note():
    piece = pretty_midi.PrettyMIDI()
    piece.instruments = [pretty_midi.Instrument(0)]
    piece.instruments[0].notes = [pretty_midi.Note(velocity=82, pitch=60, start=0, end=0.5)]
    names = map(Tokenizer().token_name, Tokenizer().encode(piece))
    assert list(names) == blocks("docs/midi-tokens.md", "text")[0].split()
