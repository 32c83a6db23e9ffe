"""The README and the walk-throughs work as they are written, and print what they show."""

import json
import re
import sys

import pytest

from batchwright.workspace.params import parse_yaml
from tests.support import REPOSITORY
from tests.support.commands import call

KINDS = ("midi", "change", "conversations")
WALKTHROUGHS = [f"docs/walkthrough-{kind}.md" for kind in KINDS]
README = (REPOSITORY / "README.md").read_text(encoding="utf-8")
PROMISES = {
    "Bad samples are found before training.": [
        "batchwright/testing/kind_tests.py::test_every_sample_is_accounted_for",
        "tests/manual/test_walkthroughs.py::test_every_command_works_and_prints_what_is_shown",
    ],
    "Copies do not leak between splits.": [
        "tests/validation/test_splits.py::test_copies_share_a_split_and_can_be_rejected",
        "tests/validation/test_near_copies.py::test_near_copies_share_a_split_when_asked",
        "tests/validation/test_splits.py::test_given_splits_are_kept_and_their_leaks_named",
    ],
    "The same inputs give the same bytes.": [
        "batchwright/testing/kind_tests.py::test_another_folder_and_worker_count_give_the_same",
        "tests/pipeline/test_drivers.py::test_a_setting_reruns_what_follows_it_and_git_brings",
    ],
    "Training resumes exactly.": [
        "tests/loading/test_resume.py::test_resuming_at_any_step_on_other_hardware_continues",
        "tests/loading/test_distributed.py::test_a_torchrun_job_killed_mid_epoch_resumes",
    ],
}


def shows(shown, said):
    """`...` stands for any lines where it is alone on one, and otherwise for any part of a line."""
    lines = (
        r"(.*\n)*?" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"
        for line in shown.splitlines()
    )
    return bool(re.fullmatch("".join(lines), said))


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    home = tmp_path_factory.mktemp("home").resolve()
    command = [sys.executable, "-m", "tests.manual.following", "README.md", *WALKTHROUGHS]
    return json.loads(call(REPOSITORY, *command, HOME=str(home)).stdout)


@pytest.mark.parametrize("page", ["README.md", *WALKTHROUGHS])
def test_every_command_works_and_prints_what_is_shown(followed, page):
    steps = followed[page]["steps"]
    wrong = [step for step in steps if step["status"] or not shows(step["shown"], step["said"])]
    assert not wrong, "\n".join("$ {command}\n{said}".format_map(step) for step in wrong)
    commands = [step["command"] for step in steps]
    assert "batchwright run" in commands and commands[-1] == "python train.py"


@pytest.mark.parametrize("page", WALKTHROUGHS)
def test_the_reader_only_has_to_add_to_what_add_wrote(followed, page):
    def holds(whole, part):
        if not isinstance(part, dict):
            return whole == part
        return all(holds(whole.get(key, {}), value) for key, value in part.items())

    written, shown = (parse_yaml(text, page) for text in followed[page]["replaced"]["params.yaml"])
    assert holds(shown, written) and shown != written


def test_other_output_than_a_page_shows_is_noticed():
    assert shows("...\n  2 rejected, ...\n", "songs\n  2 rejected, 1 warning\n")
    assert not shows("...\n  2 rejected, ...\n", "songs\n  3 rejected, 1 warning\n")
    assert not shows("songs\n", "songs\n  and more\n")


def test_each_promise_of_the_readme_has_its_tests():
    assert re.findall(r"^- \*\*(.*?)\*\*", README.partition("\n## ")[0], re.M) == list(PROMISES)
    for file, _, name in (test.partition("::") for tests in PROMISES.values() for test in tests):
        assert f"def {name}" in (REPOSITORY / file).read_text(encoding="utf-8"), name
