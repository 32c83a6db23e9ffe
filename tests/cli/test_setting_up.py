import re
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from PIL import Image

from batchwright import __version__
from batchwright.cli import COMMANDS
from batchwright.stages import STAGES
from batchwright.workspace.params import read_yaml
from tests.support import REPOSITORY
from tests.support.commands import call
from tests.support.texts import write_texts


@pytest.mark.parametrize("command", [name for names in COMMANDS.values() for name in names])
def test_each_command_has_an_example(cli, command):
    assert f"batchwright {command}" in cli(command, "--help").partition("Example")[2]


def test_help_imports_nothing_heavy(cli):
    script = "import sys, batchwright.cli as c; c.main(['--help']); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "pandas", "pydantic", "prefect", "dvc", "torch"} & set(imported)
    assert cli("--version").strip() == __version__


def test_init_keeps_what_a_repository_has_and_can_be_repeated(cli, tmp_path):
    call(tmp_path, "git", "init")
    call(tmp_path, "dvc", "init")
    theirs = {
        "dvc.yaml": "stages:\n  train:  # Mine\n    cmd: echo ${rate}\n",
        "params.yaml": "# Tuned\nrate: 1e-3\n",
        ".gitignore": "*.ckpt",
    }
    write_texts(tmp_path, theirs)
    cli("init")
    once = {name: (tmp_path / name).read_text() for name in theirs}
    assert all(once[name].startswith(text) for name, text in theirs.items())
    assert list(read_yaml(tmp_path / "dvc.yaml")["stages"]) == ["train", *STAGES]
    cli("init")
    assert {name: (tmp_path / name).read_text() for name in theirs} == once
    assert "1e-3" in (tmp_path / "params.yaml").read_text()
    assert "0.001" in call(tmp_path, "dvc", "repro").stdout


@pytest.mark.parametrize(
    "files", [{"dvc.yaml": "stages: {validate: {cmd: ls}}"}, {"params.yaml": "datasets: [a, b]"}]
)
def test_init_changes_nothing_when_a_name_is_taken(cli, tmp_path, files):
    write_texts(tmp_path, files)
    assert "Rename yours" in cli("init", status=2)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


def test_init_refuses_a_repository_in_which_dvc_tracks_all_of_data(cli, tmp_path):
    (tmp_path / "data.dvc").touch()
    assert "subfolder" in cli("init", status=2) and not (tmp_path / "dvc.yaml").exists()


@pytest.mark.parametrize("ignored", [False, True])
def test_init_works_in_a_subfolder_of_a_repository(cli, tmp_path, ignored):
    call(tmp_path, "git", "init")
    (tmp_path / ".gitignore").write_text("sub/\n" if ignored else "")
    cli("init", "sub")
    assert (tmp_path / "sub" / ".git").exists() == ignored
    staged = call(tmp_path / "sub", "git", "show", ":./.dvc/config").stdout.lower()
    assert "analytics = false" in staged and "check_update = false" in staged
    call(tmp_path / "sub", "dvc", "status")


def test_add_detects_keeps_comments_and_takes_paths_from_where_one_stands(
    cli, tmp_path, monkeypatch
):
    cli("init")
    params = tmp_path / "params.yaml"
    params.write_text(
        "# Top\ndatasets:\n  old: {kind: text, source: x}  # Keep\nother: no  # End\n"
    )
    write_texts(tmp_path / "in" / "my ${texts}", 3)
    write_texts(tmp_path / "in", {"m.csv": "id\n000\n"})
    monkeypatch.chdir(tmp_path / "in")
    settings = ["split.valid=1e-1", "metadata.file=m.csv", "exclude.ids=[a, b]"]
    printed = cli("add", "new", "my ${texts}", *(w for one in settings for w in ("--set", one)))
    assert "new (text)" in printed and "3 text files" in printed
    assert read_yaml(params)["datasets"]["new"] == {
        "kind": "text",
        "source": "in/my ${texts}",
        "split": {"valid": 0.1, "near_duplicates": True},
        "metadata": {"file": "in/m.csv"},
        "exclude": {"ids": ["a", "b"]},
    }
    assert all(text in params.read_text() for text in ("# Top", "# Keep", "other: no", "# End"))
    assert "manifest@new" in call(tmp_path, "dvc", "stage", "list").stdout


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("add t nowhere", "nowhere does not exist"),
        ("add t empty", "is empty"),
        ("add t other", "Found no known kind of data"),
        ("add t raw --kind midi", "Found no midi data"),
        ("add t raw --kind mdi", "Did you mean 'midi'"),
        ("add 2024 raw", "cannot name a dataset"),
        ("add a.b raw", "cannot name a dataset"),
        ("add OLD raw", "named old already"),
        ("add t raw --set split.vaild=0.2", "Did you mean 'valid'"),
        ("add t raw --set split.valid=2", "less than or equal to 1"),
        ("add t raw --set split.valid", "KEY=VALUE"),
        ("add t raw --set weights.method=unifrom", "Did you mean 'uniform'"),
        ("add t raw --set validate.severity.unreadable=warn", "cannot be `warn`"),
        ("add t ~no-such-user", "does not exist"),
        ("add t raw --set kind=[a]", "Unknown kind"),
        ("add t raw --set metadata.file=no.csv", "no.csv, which does not exist"),
        ("add t raw --set validate.expectations=[{type: a},{type: a,severity: warn}]", "`code`"),
        ("add t raw --set validate.expectations=[{type: a,code: duplicate}]", "Batchwright's own"),
        ("init raw/a.txt/sub", "Not a directory"),
        ("run", "Run `batchwright init`"),
        ("add t", "batchwright add --help"),
        ("run odl", "Did you mean 'old'"),
        ("run --workers 0", "--workers"),
        ("rejects new", "Unknown dataset"),
        ("staus", "status"),
    ],
)
def test_a_mistake_gets_its_cause_and_changes_nothing(cli, tmp_path, words, cause):
    files = {"dvc.yaml": "", "params.yaml": "datasets: {old: {kind: text, source: raw}}"}
    write_texts(tmp_path, {**files, "raw/a.txt": "A", "other/a.bin": "A"})
    (tmp_path / "empty").mkdir()
    assert cause in cli(*re.split("(?<!:) ", words), status=2)
    assert (tmp_path / "params.yaml").read_text() == files["params.yaml"]


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ("datasets:\n  t:\n\tkind: text", "line 3 is not valid YAML"),
        ("datasets:", "`datasets: {}`"),
        ("datasets: {}", "batchwright add"),
        ("datasets: {t: {source: raw}}", "datasets.t.kind is missing"),
        ("datasets: {t: {kind: text}}", "datasets.t.source is missing"),
        ("datasets: {t: {kind: text, source: r, split.valid: 0}}", "put `valid:` under `split:`"),
        ("datasets: {t: {kind: text, source: r, n_merge: 3}}", "Did you mean 'n_merges'"),
        ("datasets: {7: {kind: text, source: r}}", "cannot name a dataset"),
    ],
)
def test_run_explains_wrong_settings_before_it_starts(cli, tmp_path, params, cause):
    write_texts(tmp_path, {"dvc.yaml": "", "params.yaml": params})
    assert cause in cli("run", status=2)


def test_outside_a_workspace_the_remedy_is_init(cli):
    assert "batchwright init" in cli("status", status=2)


def test_completion_is_installed_in_the_home_folder(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    cli("--install-completion", "--shell", "bash")
    (script,) = tmp_path.rglob("completions/batchwright")
    assert "--workers" in script.read_text() and str(script) in (tmp_path / ".bashrc").read_text()


def test_add_does_not_send_the_user_to_a_run_that_is_sure_to_stop(cli, tmp_path):
    cli("init")
    demo = REPOSITORY / "data" / "demo"
    assert cli("add", "sound", demo / "change").endswith("Next: batchwright run sound\n")
    for number, folder in product(range(3), ("A", "B", "label")):
        (tmp_path / "pairs" / folder).mkdir(parents=True, exist_ok=True)
        levels = np.resize(np.array([0, 7, 90], np.uint8), (32, 32))
        Image.fromarray(levels).save(tmp_path / "pairs" / folder / f"{number}.png")
    (tmp_path / "a.jsonl").write_text('{"prompt": "Q", "completion": "A"}\n')
    for words in (["pairs", "pairs"], ["chats", "a.jsonl", "--set", "tokenizer=a.jsonl"]):
        *_, warning, step = cli("add", *words).splitlines()
        assert "unlikely to build it" in warning and step == f"Then: batchwright run {words[0]}"
