"""`dummy_image` under a processor, and in a mix of images and videos."""

import pytest
import torch

import batchwright as bw
from batchwright.errors import UsageError
from batchwright.kinds.conversations import ConversationDataset
from batchwright.testing import build
from tests.conversations.chat_models import hf, save_tokenizer
from tests.conversations.helpers import SMALL, assert_same, noise, record, write_lines
from tests.conversations.test_processor import ROWS, saved


def tiny_gemma(tokenizer):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    sizes["num_attention_heads"] = 2
    text = {"vocab_size": len(tokenizer), "num_key_value_heads": 1, "head_dim": 16}
    config = hf.Gemma3Config(
        text_config={**sizes, **text, "initializer_range": 0.5},
        vision_config={**sizes, "image_size": 32, "patch_size": 16},
        mm_tokens_per_image=4,
        image_token_index=tokenizer.image_token_id,
    )
    hf.set_seed(0)
    return hf.Gemma3ForConditionalGeneration(config)


def test_a_processors_dummy_reaches_the_vision_tower_and_leaves_the_loss(tmp_path, tokenizer):
    processor, profile = saved(tmp_path, tokenizer, "gemma3")
    manifest = write_lines(tmp_path / "a.jsonl", [record(), record("What?", "It is."), ROWS[2]])
    plain, direct = (
        ConversationDataset(manifest, profile=profile, dummy_image=on) for on in (False, True)
    )
    settings = {"kind": "conversations", "source": manifest, "split": {"valid": 0}}
    root = build(tmp_path / "work", "a", **settings, profile=profile, dummy_image=True)
    built, model = bw.open_dataset("a", "train", root), tiny_gemma(processor.tokenizer)
    batch = built.collate([built[0], built[1]])
    assert_same(batch, direct.collate([direct[0], direct[1]]))
    (loss := model(**batch).loss).backward()
    assert loss.item() == pytest.approx(model(**plain.collate([plain[0], plain[1]])).loss.item())
    assert model.model.vision_tower.embeddings.patch_embedding.weight.grad is not None
    assert_same(built.collate([built[0], built[2]]), plain.collate([plain[0], plain[2]]))
    assert [len(built.collate([item])["labels"][0]) for item in built] == built.lengths.tolist()


def test_a_model_that_reads_no_images_has_no_dummy(tmp_path, tokenizer):
    _, profile = save_tokenizer(tmp_path / "model", tokenizer)
    manifest = write_lines(tmp_path / "a.jsonl", [record()])
    with pytest.raises(UsageError, match=r"reads no images.*Remove dummy_image"):
        ConversationDataset(manifest, profile=profile, dummy_image=True)


def test_a_mix_of_images_and_videos_has_both_in_every_batch(tmp_path, tokenizer):
    noise(0).save(tmp_path / "0.png")
    media = {
        "images": record("<image>", image="0.png"),
        "videos": record("<video>", videos=[["0.png"] * 2]),
    }
    profile, built, direct = {"name": "qwen2.5-vl", **SMALL}, [], []
    for name, row in media.items():
        source = write_lines(tmp_path / f"{name}.jsonl", [row, record(name)])
        settings = {"tokenizer": tokenizer, "profile": profile, "dummy_image": True}
        direct.append(ConversationDataset(source, **settings))
        settings |= {"kind": "conversations", "source": source, "split": {"valid": 0}}
        built.append(bw.open_dataset(name, "train", build(tmp_path / "work", name, **settings)))
    mixture = bw.mix(dict.fromkeys(built, 1))
    assert [len(mixture.collate([item])["labels"][0]) for item in mixture] == list(mixture.lengths)
    packing = {"batching": "packed", "pack_length": int(mixture.lengths.max())}
    batches = [*bw.create_loader(mixture, 1, 0, **packing)]
    batches += bw.create_loader(bw.mix(dict.fromkeys(direct[::-1], 1)), 1, 0)
    assert len(batches) >= 6
    for batch in batches:
        assert all(map(torch.is_tensor, (batch["pixel_values"], batch["pixel_values_videos"])))
    assert built[0].collate([built[0][0]])["pixel_values_videos"] is None
