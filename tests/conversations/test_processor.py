"""The processor profile, against calling the processor directly."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import batchwright as bw
from batchwright.errors import UsageError
from batchwright.kinds.conversations import ConversationDataset
from batchwright.kinds.conversations.profiles import processor as encoding
from batchwright.kinds.conversations.profiles.choosing import choose_profile
from batchwright.kinds.conversations.profiles.model_files import model_content
from batchwright.kinds.conversations.settings import ConversationSettings
from batchwright.kinds.conversations.stored.processed import narrowed, outputs_in, to_bytes
from batchwright.testing import build
from tests.conversations.helpers import assert_same, findings_of, noise, record, write_lines

pytest.importorskip("transformers")
from tests.conversations import processors
from tests.conversations.chat_models import trained_runs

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
    return processor.apply_chat_template(
        batch,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        processor_kwargs={"padding": True, "padding_side": "right"},
    )


@pytest.mark.parametrize("family", ["llava", "llava_next", "gemma3", "mistral3", "llama4"])
def test_a_batch_equals_the_processors_with_loss_on_the_answers(tmp_path, tokenizer, family):
    if family in ("mistral3", "llama4"):
        pytest.importorskip("torchvision", reason="transformers has these processors only with it")
    end = "<end_of_turn>" if family == "gemma3" else "</s>"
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


def test_answers_are_found_where_an_image_among_others_has_fewer_tokens(tmp_path, tokenizer):
    theirs = processors.save_onevision(tmp_path / "model", tokenizer)
    for name, image in IMAGES.items():
        image.save(tmp_path / name)
    manifest = write_lines(tmp_path / "a.jsonl", [LONG])
    item = ConversationDataset(
        manifest, profile={"name": "processor", "model": tmp_path / "model"}
    )[0]
    answers = [run.strip() for run in trained_runs(item["labels"], theirs)]
    assert answers == ["Hello.</s>", "Hi.</s>", "What is it?</s>"]


def test_a_torchvision_that_does_not_import_is_named_as_the_cause(tmp_path, monkeypatch):
    (tmp_path / "torchvision.py").write_text("raise RuntimeError('no such operator')")
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "tokenizer_config.json").write_text("{")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torchvision", raising=False)
    manifest = write_lines(tmp_path / "a.jsonl", [record()])
    with pytest.raises(UsageError, match=r"does not import \(no such operator.*same package index"):
        ConversationDataset(manifest, profile={"name": "processor", "model": tmp_path / "model"})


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


@pytest.mark.parametrize("compact", [False, True])
def test_the_outputs_kept_while_encoding_are_those_of_rendering(tmp_path, tokenizer, compact):
    profile = saved(tmp_path, tokenizer, "llava_next")[1] | {"compact_pixels": compact}
    settings = ConversationSettings(kind="conversations", source=".", profile=profile)
    encoder, kept = encoding.ProcessorEncoder(settings, model_content(settings, Path)), []
    row = {"turns": TURNS, "images": list(IMAGES)}
    encoder.encode(row, tmp_path, dict.fromkeys(IMAGES, "0"), lambda *given: kept.append(given))
    [(visual, _, array)] = kept
    assert np.array_equal(array, encoder.render(visual, IMAGES.values()))


def test_options_reach_the_image_processor(tmp_path, tokenizer):
    _, profile = saved(tmp_path, tokenizer, "gemma3")
    noise(0, 120, 30).save(tmp_path / "0.png")
    manifest = write_lines(tmp_path / "a.jsonl", ROWS[2:])
    # Gemma's processor class has defaults of its own for these, which must not win.
    tiling = {"do_pan_and_scan": True, "pan_and_scan_min_crop_size": 30}
    for options, shape in (
        ({"size": {"height": 8, "width": 8}}, (1, 3, 8, 8)),
        (tiling, (5, 3, 32, 32)),
    ):
        dataset = ConversationDataset(manifest, profile=profile, processor_options=options)
        assert dataset[0]["pixel_values"].shape == shape
    with pytest.raises(UsageError, match="Did you mean 'do_pan_and_scan'"):
        ConversationDataset(manifest, profile=profile, processor_options={"pan_and_scan": True})


@pytest.mark.parametrize(
    ("family", "change"), [("llava", "to 28x28"), ("llava_next", "by the processor")]
)
def test_a_point_on_a_resized_or_tiled_picture_is_flagged(tmp_path, tokenizer, family, change):
    _, profile = saved(tmp_path, tokenizer, family)
    manifest = write_lines(tmp_path / "a.jsonl", [record("<image>", "(50, 20)", image="0.png")])
    with pytest.warns(UserWarning, match=f"from 60x30 {change}.*set profile.boxes"):
        ConversationDataset(manifest, profile=profile)[0]


def test_compact_pixels_take_a_quarter_of_the_bytes_and_give_the_same_items(tmp_path, tokenizer):
    _, profile = saved(tmp_path, tokenizer, "gemma3")
    settings = {"kind": "conversations", "source": write_lines(tmp_path / "a.jsonl", ROWS)}
    chosen = choose_profile({"tokenizer": profile["model"]}, Path).settings["profile"]
    datasets = []
    for name, given in {"plain": profile, "compact": chosen}.items():
        root = build(tmp_path / "work", name, **settings, profile=given, split={"valid": 0})
        datasets.append(bw.open_dataset(name, "train", root))
    for item, expected in zip(*datasets, strict=True):
        assert_same(item, expected)
    plain, compact = (dataset.built.info["pixel_bytes"] for dataset in datasets)
    assert plain == 4 * compact


def test_pixels_that_torchvision_may_have_resized_are_not_reused(tmp_path, tokenizer, monkeypatch):
    _, profile = saved(tmp_path, tokenizer, "llava")
    settings = ConversationSettings(kind="conversations", source=".", profile=profile)
    recipes = set()
    for found in (None, "torchvision"):
        monkeypatch.setattr(encoding, "find_spec", {"torchvision": found}.get)
        recipes.add(encoding.ProcessorEncoder(settings, model_content(settings, Path)).recipe)
    assert len(recipes) == 2


def test_a_pair_scores_its_answers_after_the_image(tmp_path, tokenizer):
    processor, profile = saved(tmp_path, tokenizer, "gemma3")
    sides = {key: {"from": "gpt", "value": key} for key in ("chosen", "rejected")}
    row = {"conversations": [{"from": "human", "value": "<image>?"}], "image": "0.png", **sides}
    manifest = write_lines(tmp_path / "a.jsonl", [row])
    dataset = ConversationDataset(manifest, profile=profile, objective="preference")
    batch = dataset.collate([dataset[0]])
    scored = [processor.tokenizer.decode(labels[labels >= 0]) for labels in batch["labels"]]
    assert scored == [f"<start_of_turn>model\n{key}<end_of_turn>\n" for key in sides]
    assert torch.equal(*batch["pixel_values"])


@pytest.mark.parametrize("axes", [(0, 3, 1, 2), (0, 1, 2, 3)], ids=["by channel", "by pixel"])
@pytest.mark.parametrize("shape", [None, (8, -1)], ids=["pictures", "patches"])
def test_pixels_are_stored_as_bytes_and_come_back_exactly(axes, shape):
    rng, mean, std = np.random.default_rng(0), [0.48, 0.45, 0.4], [0.26, 0.25, 0.27]
    pixels = ((rng.integers(0, 256, (8, 64, 64, 3)) / 255 - mean) / std).astype(np.float32)
    pixels[-1] = 0  # Padding.
    pixels = pixels.transpose(axes)
    outputs = {"pixels": pixels.reshape(shape or pixels.shape), "mask": np.ones((8, 64, 64), int)}
    smooth = {"pixels": outputs["pixels"] + rng.normal(0, 1e-4, outputs["pixels"].shape)}
    for given, most_bytes in ((outputs, 1.15), (smooth, 8.01)):
        content = to_bytes(narrowed(given, 1 / 255, mean, std))
        assert len(content) < most_bytes * sum(values.size for values in given.values())
        for key, values in outputs_in(content).items():
            assert values.dtype == given[key].dtype and np.array_equal(values, given[key])


def test_smolvlm_gets_its_own_tensors(tmp_path):
    import transformers

    name, options = "HuggingFaceTB/SmolVLM-256M-Instruct", {"size": {"longest_edge": 600}}
    for file, image in IMAGES.items():
        image.save(tmp_path / file)
    manifest = write_lines(tmp_path / "a.jsonl", [record("<image>What?", image="0.png")])
    profile = {"name": "processor", "model": name, "processor_options": options}
    dataset = ConversationDataset(manifest, profile=profile)
    processor = transformers.AutoProcessor.from_pretrained(name)
    processor.image_processor = transformers.AutoImageProcessor.from_pretrained(
        name, backend="pil", **options
    )
    question = [{"type": "image", "image": IMAGES["0.png"]}, {"type": "text", "text": "What?"}]
    messages = [
        {"role": "user", "content": question},
        {"role": "assistant", "content": [{"type": "text", "text": "Hi."}]},
    ]
    theirs = processor.apply_chat_template(
        messages, tokenize=True, return_dict=True, return_tensors="pt"
    )
    batch = dataset.collate([dataset[0]])
    for key, value in theirs.items():
        assert torch.equal(batch[key].to(value.dtype), value), key


def test_a_models_own_code_never_runs(tmp_path, tokenizer):
    _, profile = saved(tmp_path, tokenizer, "llava")
    (tmp_path / "model" / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = tmp_path / "model" / "processor_config.json"
    own = {"processor_class": "Own", "auto_map": {"AutoProcessor": "own.Own"}}
    config.write_text(json.dumps(json.loads(config.read_text()) | own))
    with pytest.raises(UsageError, match="never runs a model's own code"):
        ConversationDataset(write_lines(tmp_path / "a.jsonl", ROWS), profile=profile)
    assert not (tmp_path / "ran").exists()
