"""The tensors that Ovis's own code gives."""

from functools import cache

import pytest
import torch

import batchwright as bw
from batchwright.kinds.conversations import ConversationDataset
from batchwright.kinds.conversations.media.geometry import choose_frames, ovis_size
from batchwright.kinds.conversations.profiles import make_encoder
from batchwright.kinds.conversations.settings import ConversationSettings
from batchwright.testing import build
from tests.conversations.helpers import read, sha256
from tests.support import real_data

IMPORTED = {"role_user", "image_empty_list"}


def golden(name):
    return real_data("conversations/golden") / name


@cache
def golden_dataset(profile):
    return ConversationDataset(
        golden("manifest.json"),
        tokenizer=golden("tokenizer.json"),
        media_root=golden("media"),
        pad_token="<|endoftext|>",
        **read(golden("settings.json"))["profiles"][profile],
    )


def assert_golden(tensors, expected):
    for key in ("input_ids", "labels", "grid_thws"):
        assert (None if tensors[key] is None else tensors[key].tolist()) == expected[key], key
        assert tensors[key] is None or tensors[key].dtype == torch.int64
    assert tensors["attention_mask"].dtype == torch.bool
    if expected["pixel_values"] is None:
        assert tensors["pixel_values"] is None
    else:
        assert list(tensors["pixel_values"].shape) == expected["pixel_values"]["shape"]
        assert sha256(tensors["pixel_values"]) == expected["pixel_values"]["sha256"]


def assert_real(item, expected):
    if "input_ids_sha256" not in expected:  # Upstream crashes on it.
        assert len(item["pixel_values"]) == item["grid_thws"].prod()
        return
    assert sha256(item["input_ids"]) == expected["input_ids_sha256"], expected["id"]
    assert sha256(item["labels"]) == expected["labels_sha256"], expected["id"]
    assert item["grid_thws"].tolist() == expected["grid_thws"], expected["id"]
    if "upstream_bug" not in expected:
        assert sha256(item["pixel_values"]) == expected["pixel_sha256"], expected["id"]


def test_every_golden_record():
    for index, expected in enumerate(read(golden("expected.json"))):
        dataset = golden_dataset(expected["profile"])
        assert dataset.ids[index] == expected["id"]
        if expected["id"] in IMPORTED:
            assert (dataset[index]["labels"] != -100).any()
        elif "refusal" in expected:
            with pytest.raises(bw.Rejected, match=expected["id"]) as refusal:
                dataset[index]
            assert refusal.value.code == expected["refusal"]
        else:
            item = dataset[index]
            assert type(item) is dict and len(item) == 5
            assert_golden(item, expected)
            assert item["attention_mask"].all()


def test_the_encoder_refuses_what_the_importer_mends():
    settings = ConversationSettings(kind="conversations", source=".")
    encoder = make_encoder(settings, golden("tokenizer.json").read_bytes())
    refusals = {one["id"]: one.get("refusal") for one in read(golden("expected.json"))}
    for raw in (one for one in read(golden("manifest.json")) if one["id"] in IMPORTED):
        record = {"turns": [[turn["from"], turn["value"]] for turn in raw["conversations"]]}
        record |= {"images": raw["image"]} if "image" in raw else {}
        with pytest.raises(bw.Rejected) as refusal:
            encoder.encode(record, golden("media"), {})
        assert refusal.value.code == refusals[raw["id"]]


def test_golden_batches():
    dataset = golden_dataset("small")
    for expected in read(golden("batch.json")):
        indices = [list(dataset.ids).index(name) for name in expected["ids"]]
        for items in ([dataset[i] for i in indices], [dataset.draw(i, (0, 0, 0)) for i in indices]):
            batch = dataset.collate(items)
            assert_golden(batch, expected)
            assert batch["attention_mask"].int().tolist() == expected["attention_mask"]


def test_golden_sizes_and_frames():
    for case in read(golden("resize.json")):
        budget = (case["factor"], case["min_pixels"], case["max_pixels"])
        assert ovis_size((case["h"], case["w"]), *budget) == (case["out_h"], case["out_w"]), case
    for case in read(golden("frames.json")):
        assert choose_frames(case["n"], case["min_frames"], case["max_frames"]) == case["indices"]


@pytest.mark.parametrize("name", ["nlvr", "media"])
def test_real_records_through_the_pipeline_and_two_workers(tmp_path, name):
    real = real_data("conversations/real")
    expected = {one["id"]: one for one in read(real / f"{name}.expected.json")}
    settings = {"tokenizer": golden("tokenizer.json"), "split": {"valid": 0}}
    build(tmp_path, name, kind="conversations", source=real / f"{name}.json", **settings)

    table = bw.sample_table(name, workspace=tmp_path)
    refused = {name: one["refusal"] for name, one in expected.items() if "refusal" in one}
    assert dict(table[table["status"] == "rejected"][["id", "code"]].values) == refused
    seen = []
    for batch in bw.create_loader(bw.open_dataset(name, "train", tmp_path), 1, num_workers=2):
        item = {**batch, **{key: batch[key][0, :-1] for key in ("input_ids", "labels")}}
        assert_real(item, expected[batch.ids[0]])
        seen += batch.ids
    assert sorted(seen) == sorted(expected.keys() - refused.keys())
