"""The processor profile, against calling the processor directly."""

import json

import pytest
import torch

import batchwright as bw
from batchwright.errors import UsageError
from batchwright.kinds.conversations import ConversationDataset
from batchwright.testing import build
from tests.conversations.helpers import assert_same, findings_of, noise, record, write_lines

pytest.importorskip("transformers")
from tests.conversations import processors

IMAGES = {"0.png": noise(0, 60, 30), "1.png": noise(1, 60, 60)}
# The question repeats the answers, so that a search for their tokens would find the wrong ones.
TURNS = [
    ("human", "Say Hi. or Hello."),
    ("gpt", "Hello."),
    ("human", "<image>Hi."),
    ("gpt", " Hi. "),
    ("human", "Again."),
    ("ignored_gpt", "What?"),
    ("human", "And <image> Hi."),
    ("gpt", "What is it?"),
]
LONG = {"conversations": [{"from": a, "value": b} for a, b in TURNS], "image": list(IMAGES)}
ROWS = [LONG, record(), record("<image>", image="0.png")]


def saved(folder, tokenizer, family):
    processor = getattr(processors, family)(tokenizer)
    processor.save_pretrained(folder / "model")
    for name, image in IMAGES.items():
        image.save(folder / name)
    return processor, {"name": "processor", "model": str(folder / "model")}


def directly(processor, conversations):
    images, batch = iter([*IMAGES.values(), IMAGES["0.png"]]), []
    for row in conversations:
        batch.append([])
        for turn in row["conversations"]:
            before, tag, after = turn["value"].partition("<image>")
            parts = [{"type": "text", "text": before}]
            if tag:
                parts += [{"type": "image", "image": next(images)}, {"type": "text", "text": after}]
            role = "user" if turn["from"] == "human" else "assistant"
            batch[-1].append({"role": role, "content": parts})
    processor.tokenizer.padding_side = "right"
    return processor.apply_chat_template(
        batch,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        processor_kwargs={"padding": True},
    )


@pytest.mark.parametrize(
    ("family", "end"), [("llava", "</s>"), ("llava_next", "</s>"), ("gemma3", "<end_of_turn>")]
)
def test_a_batch_equals_the_processors_with_loss_on_the_answers(tmp_path, tokenizer, family, end):
    processor, profile = saved(tmp_path, tokenizer, family)
    dataset = ConversationDataset(write_lines(tmp_path / "a.jsonl", ROWS), profile=profile)
    batch, theirs = dataset.collate(list(dataset)), directly(processor, ROWS)
    assert batch.keys() == {*theirs, "labels"}
    for key, value in theirs.items():
        assert torch.equal(batch[key].to(value.dtype), value), key

    labels = batch["labels"][0]
    starts = (torch.diff((labels >= 0).int()) != 0).nonzero().flatten() + 1
    runs = labels.tensor_split(starts)[1::2]
    answers = [processor.tokenizer.decode(run).strip() for run in runs]
    assert answers == [f"Hello.{end}", f"Hi.{end}", f"What is it?{end}"]
    before = processor.tokenizer.decode(batch["input_ids"][0, : starts[2]])
    assert before.rstrip().endswith(("ASSISTANT:", "model"))


def test_the_pipeline_works_with_a_processor(tmp_path, tokenizer):
    _, profile = saved(tmp_path, tokenizer, "gemma3")
    faulty = {
        "processor_refused": record(system="Be brief."),
        "unsupported_content": record("<video>", video_frames=["0.png"]),
        "placeholder_mismatch": record("<image><image>", image="0.png"),
        "too_long": record("x" * 300 + "<image>", image="0.png"),
        "bad_box": record("<image>", "<bbox>", image="0.png", objects={"bbox": [[1, 2]]}),
    }
    cut = record("<image>", "x" * 300, image="0.png")
    rows = [*ROWS, cut, *(row | {"id": code} for code, row in faulty.items())]
    profile["multimodal_max_length"] = 250
    settings = {"kind": "conversations", "source": write_lines(tmp_path / "a.jsonl", rows)}
    settings |= {"profile": profile, "split": {"valid": 0}, "validate": {"max_rejected": 1}}
    direct = ConversationDataset(settings["source"], profile=profile)
    for store in ("source", "pixels"):
        root = build(
            tmp_path / "work", "a", **settings, store=store, weights={"method": "modality"}
        )
        dataset = bw.open_dataset("a", "train", root)
        assert dataset.ids == ["0", "1", "2", "3"] and len(dataset[3]["input_ids"]) == 250
        for index, item in enumerate(dataset):
            assert_same(item, direct[index])
    found = findings_of(root, "a")
    assert all(code in found[code] for code in faulty) and "truncated" in found["3"]
    assert dataset.built.info["distinct_visuals"] == 2
    assert dataset.weights.tolist() == pytest.approx([1 / 3, 1 / 3, 1 / 6, 1 / 6])
    assert sum(type(block).__name__ == "Picture" for block in dataset.preview(0)) == 2
    with pytest.raises(UsageError, match="no bytes to give"):
        bw.open_dataset("a", "train", root, pixels="uint8")
    with pytest.raises(UsageError, match="grouped"):
        dataset.collate_packed([[dataset[0]]], 512)


def test_a_models_own_code_never_runs(tmp_path, tokenizer):
    _, profile = saved(tmp_path, tokenizer, "llava")
    (tmp_path / "model" / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = tmp_path / "model" / "processor_config.json"
    own = {"processor_class": "Own", "auto_map": {"AutoProcessor": "own.Own"}}
    config.write_text(json.dumps(json.loads(config.read_text()) | own))
    with pytest.raises(UsageError, match="never runs a model's own code"):
        ConversationDataset(write_lines(tmp_path / "a.jsonl", ROWS), profile=profile)
    assert not (tmp_path / "ran").exists()
