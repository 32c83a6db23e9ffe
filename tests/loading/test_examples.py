import re
import shlex
from statistics import mean

import pretty_midi
import pytest

from batchwright.cli import main
from tests.loading.support import example
from tests.support import REPOSITORY

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def falls(losses):
    return mean(losses[-3:]) < 0.9 * mean(losses[:3])


def test_the_midi_example_learns_and_writes_a_piece(midi_demo, tmp_path):
    path = tmp_path / "piece.mid"
    assert falls(example("train_midi").main([str(midi_demo), "--steps=30", f"--out={path}"]))
    assert sum(len(one.notes) for one in pretty_midi.PrettyMIDI(str(path)).instruments) > 10


def test_the_conversations_example_learns(conversations_demo):
    assert falls(example("train_conversations").main([str(conversations_demo), "--steps=20"]))


@pytest.mark.parametrize(
    ("name", "until"),
    [("trainer", "--steps=20"), ("lightning", "--steps=20"), ("accelerate", "--epochs=1")],
)
def test_each_trainers_example_learns(name, until, midi_demo, tmp_path):
    arguments = [str(midi_demo), until, f"--out={tmp_path / 'out'}"]
    assert falls(example(f"train_with_{name}").main(arguments))


def test_the_manuals_snippets_run(midi_demo, monkeypatch):
    monkeypatch.chdir(midi_demo)
    page, names = (REPOSITORY / "docs" / "loaders.md").read_text(encoding="utf-8"), {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, names)
        else:
            assert main(shlex.split(code)[1:]) == 0
    first = names["batch"]["position_ids"][0, 1:].tolist().index(0) + 1
    assert names["may_attend"][0, first - 1 : first + 1].sum(-1).tolist() == [first, 1]
