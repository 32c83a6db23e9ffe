"""Tokenizers, settings, boxes, and the fixes that change the text."""

import pytest
from tokenizers import Tokenizer

import batchwright as bw
from batchwright.errors import UsageError
from batchwright.kinds.conversations import ConversationDataset
from tests.conversations.helpers import assert_same, noise, record, write_lines


def text_of(ids, tokenizer):
    return Tokenizer.from_file(str(tokenizer)).decode(ids[ids >= 0].tolist(), False)


def test_the_fix_for_control_tokens_keeps_the_text_and_the_turn(dataset_of, tokenizer):
    row = record("Say <|endoftext|>.", "It is <|im_end|>.")
    item = dataset_of(row, fixes={"control_tokens": True})[0]
    end = Tokenizer.from_file(str(tokenizer)).token_to_id("<|im_end|>")
    assert (item["input_ids"] == end).sum() == 2
    assert text_of(item["labels"], tokenizer) == "It is <|im_end|>.<|im_end|>"
    assert "Say <|endoftext|>.<|im_end|>\n" in text_of(item["input_ids"], tokenizer)


@pytest.mark.parametrize("profile", ["ovis2.5", "qwen2-vl"])
def test_shrinking_keeps_every_visual_and_the_answer(tmp_path, dataset_of, tokenizer, profile):
    noise(0, 640, 480).save(tmp_path / "a.png")
    row = record("<image> <image>", image=["a.png"] * 2)
    settings = {
        "profile": profile,
        "multimodal_max_length": 200,
        "multiple_image_max_pixels": 10**6,
    }
    assert dataset_of(row, **settings)[0]["pixel_values"] is None
    item = dataset_of(row, **settings, fixes={"shrink_to_fit": True})[0]
    assert 160 < len(item["input_ids"]) <= 200
    assert text_of(item["labels"], tokenizer) == "Hi.<|im_end|>"


def test_a_record_may_have_a_budget_of_its_own(tmp_path, dataset_of):
    noise(0, 128, 128).save(tmp_path / "a.png")
    rows = [record("<image>", image="a.png", **own) for own in ({}, {"max_pixels": 4096})]
    assert [item["grid_thws"].tolist() for item in dataset_of(*rows)] == [[[1, 8, 8]], [[1, 4, 4]]]


def test_a_budget_of_its_own_is_still_within_the_limit(tmp_path, dataset_of):
    noise(0).save(tmp_path / "a.png")
    with pytest.raises(bw.Rejected, match=r"limits\.pixels"):
        dataset_of(record("<image>", image="a.png", min_pixels=10**11, max_pixels=10**11))[0]


def test_a_mismatch_says_how_many_and_where(tmp_path, dataset_of):
    noise(0).save(tmp_path / "a.png")
    with pytest.raises(bw.Rejected, match=r"1 image.*2 <image> in turn 1, 1 <image> in turn 2"):
        dataset_of(record("<image><image>", "<image>", image="a.png"), profile="qwen2-vl")[0]


def boxed(**objects):
    objects = {"ref": ["cat"], "bbox": [[50, 20, 150, 100]], **objects}
    return record("<image>", "<ref-object><bbox>", image="a.png", objects=objects)


@pytest.mark.parametrize(
    ("profile", "objects", "written"),
    [
        ("ovis2.5", {}, "<ref>cat</ref><box>(0.250,0.200),(0.750,0.999)</box>"),
        ("ovis2.5", {"bbox": [[0.5, 0.25]], "bbox_type": "norm1"}, "<point>(0.500,0.250)</point>"),
        ("qwen2-vl", {}, "cat<|object_ref_end|><|box_start|>(250,200),(750,999)<|box_end|>"),
        ("qwen2.5-vl", {}, "<|box_start|>(42,17),(126,84)<|box_end|>"),  # Resized to 168x84.
    ],
)
def test_boxes_follow_the_profile(tmp_path, dataset_of, tokenizer, profile, objects, written):
    noise(0, 200, 100).save(tmp_path / "a.png")
    item = dataset_of(boxed(**objects), profile=profile)[0]
    assert f"{written}<|im_end|>" in text_of(item["labels"], tokenizer)


@pytest.mark.parametrize(
    ("objects", "said"),
    [
        ({"bbox": [[50, 20, 150, 120]]}, "outside its image of 200x100"),
        ({"bbox": [[50, 20, 10, 30]]}, "two corners"),
        ({"bbox": [[1, 2, 3]]}, "is not"),
        ({"bbox": [[1, 2, 3, float("nan")]]}, "is not"),
        ({"bbox": [[1, 2], [3, 4]]}, "The text has 1 <bbox>"),
        ({"ref": [4]}, "names"),
        ({"image_id": [1]}, "image 1, and there are 1"),
        ({"bbox_type": "norm1"}, "outside"),
        ({"bbox_type": "cm"}, "'cm'"),
    ],
)
def test_a_wrong_box_is_rejected(tmp_path, dataset_of, objects, said):
    noise(0, 200, 100).save(tmp_path / "a.png")
    with pytest.raises(bw.Rejected, match=f"bad_box.*{said}"):
        dataset_of(boxed(**objects))[0]


def test_the_fix_for_control_tokens_spares_the_markup_of_boxes(tmp_path, tokenizer):
    noise(0, 200, 100).save(tmp_path / "a.png")
    marks = [f"<|{name}_{end}|>" for name in ("object_ref", "box") for end in ("start", "end")]
    like_qwens = Tokenizer.from_file(str(tokenizer))
    like_qwens.add_special_tokens(marks)
    like_qwens.save(str(tmp_path / "tokenizer.json"))
    rows = [boxed(), boxed(ref=["<|im_end|>"]), record(answer="".join(marks))]
    manifest = write_lines(tmp_path / "a.jsonl", rows)
    plain, fixed = (
        ConversationDataset(manifest, tokenizer=tmp_path, profile="qwen2-vl", fixes=fixes)
        for fixes in ({}, {"control_tokens": True})
    )
    assert_same(fixed[0], plain[0])
    for index, counts in ((1, [1, 1, 1, 1, 1]), (2, [0, 0, 0, 0, 1])):
        labels = fixed[index]["labels"].tolist()
        assert [labels.count(like_qwens.token_to_id(t)) for t in (*marks, "<|im_end|>")] == counts


def test_a_tokenizer_in_a_folder_that_was_saved_with_truncation(tmp_path, dataset_of, tokenizer):
    saved = Tokenizer.from_file(str(tokenizer))
    saved.enable_truncation(2)
    saved.enable_padding(length=50)
    saved.save(str(tmp_path / "tokenizer.json"))
    expected = dataset_of(record())[0]
    assert_same(ConversationDataset(tmp_path / "manifest.jsonl", tokenizer=tmp_path)[0], expected)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"tokenizer": None}, "`tokenizer` is not set"),
        ({"tokenizer": "lost/tokenizer.json"}, "does not exist"),
        ({"tokenizer": "."}, "has no tokenizer.json"),
        ({"tokenizer": "a.jsonl"}, "not a Hugging Face tokenizer"),
        ({"tokenizer": "plain.json"}, r"no token <\|im_start\|>"),
        ({"pad_token": "<|im_end|>"}, "cannot pad"),
        ({"pad_token": "<pad>"}, "cannot pad"),
        ({"media_root": "lost"}, "not a folder"),
        ({"temporal_patch_size": 2}, "must be 1"),
        ({"min_frames": 9}, "exceeds max_frames"),
        ({"patchsize": 9}, "Did you mean 'patch_size'"),
        ({"profile": "processor"}, "`model` together"),
        ({"profile": "processor", "model": "m", "patch_size": 2}, "decides patch_size"),
        ({"profile": "processor", "model": "m"}, "tokenizer does not apply"),
        ({"pixels": "half"}, "uint8"),
    ],
)
def test_a_wrong_setting_names_its_remedy(tmp_path, tokenizer, monkeypatch, settings, said):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "a.jsonl", [record()])
    (tmp_path / "plain.json").write_text(tokenizer.read_text().replace("im_start", "other"))
    with pytest.raises(UsageError, match=said):
        ConversationDataset("a.jsonl", **{"tokenizer": tokenizer, **settings})
