"""What `add` finds out about a manifest, writes and says."""

import json
import shutil
from pathlib import Path

import pytest

import batchwright as bw
from batchwright.errors import SourceError
from batchwright.kinds.conversations import KIND, ConversationDataset
from batchwright.testing import build
from tests.conversations.chat_models import save_tokenizer
from tests.conversations.helpers import noise, record, write_lines
from tests.conversations.reading import assistant, chat, samples_in, user
from tests.support import real_data


@pytest.fixture
def detect(tmp_path):
    noise(0).save(tmp_path / "a.png")
    return lambda *rows, **given: KIND.detect(write_lines(tmp_path / "a.jsonl", rows), given)


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        ([chat()], {}),
        ([{"prompt": "Q", "completion": "A"}], {}),
        ([chat(rejected_response="B.")], {"objective": "preference"}),
        ([chat(label=True), chat(label=False)], {"objective": "unpaired"}),
        ([chat(label=True)], {}),
        ([chat(label=0), chat(label=1)], {"validate.severity.disliked_answer": "reject"}),
        ([chat(label=0), chat(label=2)], {}),
        ([record(answer="False", label=False)], {}),
        ([{"text": "Plums."}], {"objective": "text"}),
        ([chat(assistant())], {"objective": "text"}),
        ([record(image="a.png")], {"fixes.missing_placeholders": True}),
        ([record("What does <video> do?")], {"fixes.literal_tags": True}),
        (
            [record("Is <image> red?", image_path="a.png")],
            {"validate.severity.ambiguous_key": "reject"},
        ),
    ],
)
def test_add_sets_what_the_records_need(detect, rows, settings):
    assert detect(*rows).settings == settings


def test_add_guards_the_records_that_it_does_not_read(detect):
    rows = [*[chat()] * 5000, chat(label=0)]
    codes = ("ambiguous_key", "disliked_answer")
    assert detect(*rows).settings == {f"validate.severity.{code}": "reject" for code in codes}
    assert not detect(*rows, validate={"severity": dict.fromkeys(codes, "warn")}).settings


def test_add_leaves_what_was_given(detect):
    assert not detect(record(image="a.png"), fixes={"missing_placeholders": False}).settings
    validate = {"severity": {"disliked_answer": "warn"}}
    assert not detect(chat(label=False), objective="sft", validate=validate).settings


@pytest.mark.parametrize(
    ("row", "key", "meaning"),
    [
        ({"instruction": "Sum up.", "context": "Text.", "response": "So."}, "context", "input"),
        ({"prompt": "Sum up.", "input": "Text.", "output": "So."}, "prompt", "instruction"),
        (record(system_prompt="Be brief."), "system_prompt", "system"),
    ],
)
def test_add_does_not_guess_what_a_key_means(detect, row, key, meaning):
    found = detect(row)
    assert found.settings == {"validate.severity.ambiguous_key": "reject"}
    assert f"as ambiguous_key. a.jsonl, line 1: It has `{key}`" in "".join(found.notes)
    for name in (meaning, f"unused_{key}"):
        assert not detect(row, rename={"keys": {key: name}}).settings


@pytest.mark.parametrize("form", ["zip", "tar", "gztar"])
def test_an_archive_of_manifests_is_read_in_place(tmp_path, form):
    (folder := tmp_path / "data").mkdir()
    (folder / "a.csv").write_text("title\ninstruction,output\nQ?,A.\n")
    packed = Path(shutil.make_archive(tmp_path / "chats", form, folder))
    assert KIND.detect(packed, {}).summary.startswith("1 record ")
    assert samples_in(packed) == samples_in(folder)
    for number in range(5):
        (folder / f"{number}.mid").write_bytes(b"MThd")
    assert KIND.detect(Path(shutil.make_archive(tmp_path / "songs", form, folder)), {}) is None


def test_add_says_what_run_will_refuse(detect, tokenizer):
    rows = [chat(), chat(audios=["a.wav"]), chat(user())]
    notes = "\n".join(detect(*rows, tokenizer=str(tokenizer)).notes)
    assert "1 of the 3 records read, as unsupported_audio. a.jsonl, line 2: " in notes
    assert "1 of the 2 records tried, as no_trained_tokens. a.jsonl, line 3: " in notes
    assert "prompt-only" in notes and notes.count("`run` will stop") == 1
    assert "Ovis2.5" in notes
    assert "reject" not in "".join(detect(chat(), tokenizer=str(tokenizer)).notes)


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ({"question": "Q?", "answer": "A."}, r"keys \['question', 'answer'\].*rename\.keys"),
        ({"dialogue": [user(), assistant()]}, "{dialogue: messages}"),
        ({"prompt": [user()]}, "Prompt-only"),
        ({"prompt": "Q", "completions": ["a"], "labels": [True]}, "stepwise"),
    ],
)
def test_a_file_or_folder_that_nothing_fits_is_explained(tmp_path, tokenizer, row, said):
    path = write_lines(tmp_path / "a.jsonl", [row])
    for source in (path, tmp_path):
        with pytest.raises(SourceError, match=f"a.jsonl, line 1: .*{said}"):
            KIND.detect(source, {})
    with pytest.raises(SourceError, match=said):
        ConversationDataset(tmp_path, tokenizer=tokenizer)


def test_captions_among_other_files_are_not_taken_for_documents(tmp_path):
    write_lines(tmp_path / "captions.jsonl", [{"file": "0.mid", "text": "A waltz."}])
    for number in range(9):
        (tmp_path / f"{number}.mid").touch()
    assert KIND.detect(tmp_path, {}) is None
    write_lines(tmp_path / "train.jsonl", [chat()])
    found = KIND.detect(tmp_path, {})
    assert found.summary.startswith("1 record") and "9 .mid files" in found.summary
    assert "captions.jsonl" in found.notes[0]


def test_a_text_file_is_claimed_only_for_a_model(tmp_path, tokenizer):
    (path := tmp_path / "wiki.txt").write_text("Plums ripen late.\nPears do too.\n")
    assert KIND.detect(path, {}) is None
    found = KIND.detect(path, {"tokenizer": str(tokenizer)})
    assert found.settings == {"objective": "text"} and found.summary.startswith("2 records")


def test_an_edit_of_dataset_info_is_noticed(tmp_path, tokenizer):
    source = write_lines(tmp_path / "data/a.jsonl", [{"q": "Hello.", "a": "Hi.", "b": "Hi. Hi."}])
    lengths = []
    for column in "ab":
        entry = {"file_name": "a.jsonl", "columns": {"prompt": "q", "response": column}}
        source.with_name("dataset_info.json").write_text(json.dumps({"a": entry}))
        settings = {"source": source, "tokenizer": tokenizer, "split": {"valid": 0}}
        root = build(tmp_path / "work", "a", "validate", kind="conversations", **settings)
        lengths.append(bw.sample_table("a", root)["trained_tokens"][0])
    assert lengths[0] < lengths[1]


def test_every_shipped_file_is_read_but_for_its_urls():
    objectives = {"dpo_en_demo": "preference", "v1_dpo_demo": "preference"}
    objectives |= {"kto_en_demo": "unpaired", "swift_pre": "text"}
    paths = sorted(real_data("conversations/shipped").glob("*/*"))
    assert len(paths) == 22
    for path in paths:
        if path.name != "dataset_info.json":
            objective = KIND.detect(path, {}).settings.get("objective", "sft")
            assert objective == objectives.get(path.stem, "sft"), path.name
            codes = {
                code for one in samples_in(path, objective=objective) for code, _ in one.findings
            }
            assert codes == ({"remote_media"} if "multi_modal" in path.name else set()), path.name


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("{", "cannot be read"),
        (
            json.dumps({k: {"file_name": "a.jsonl", "columns": {"system": k}} for k in "ab"}),
            "more than once",
        ),
    ],
)
def test_a_dataset_info_that_cannot_decide_is_reported(tmp_path, detect, content, said):
    (tmp_path / "dataset_info.json").write_text(content)
    assert said in detect(chat()).notes[0]


def test_shrinking_is_advised_only_where_it_can_be_set(detect, tmp_path, tokenizer):
    _, profile = save_tokenizer(tmp_path / "model", tokenizer)
    profile["model"] = str(profile["model"])
    for given, can_shrink in (({"profile": profile}, False), ({"tokenizer": str(tokenizer)}, True)):
        notes = "".join(detect(chat(user()), **given).notes)
        assert "maximum length" in notes and ("shrink_to_fit" in notes) == can_shrink
