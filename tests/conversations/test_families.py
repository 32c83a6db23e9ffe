"""Qwen3-VL and transformers' Ovis2.5, against their processors and models."""

import hashlib
import json
import warnings

import av
import numpy as np
import pytest
import torch

import batchwright as bw
from batchwright.kinds.conversations import ConversationDataset
from batchwright.kinds.conversations.measure import Judge
from batchwright.kinds.conversations.media.visuals import unpatched
from batchwright.kinds.conversations.settings import ConversationSettings
from tests.conversations.chat_models import chat, hf, save_tokenizer, shipped_template, trained_runs
from tests.conversations.helpers import assert_same, noise, record, write_lines
from tests.conversations.test_templates import TOOLS, WITH_TOOLS, call
from tests.conversations.videos import write_video


@pytest.fixture
def qwen3(tmp_path, tokenizer):
    """A model's folder, with the configuration of the released Qwen3-VL models."""
    folder = tmp_path / "model"
    save_tokenizer(folder, tokenizer, shipped_template("qwen3_vl"), pad_token="<|endoftext|>")
    shared = {"patch_size": 16, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    shared["processor_class"] = "Qwen3VLProcessor"
    for file, kind, least, most in (
        ("preprocessor", {"image_processor_type": "Qwen2VLImageProcessorFast"}, 65536, 16777216),
        ("video_preprocessor", {"video_processor_type": "Qwen3VLVideoProcessor"}, 4096, 25165824),
    ):
        size = {"size": {"shortest_edge": least, "longest_edge": most}}
        (folder / f"{file}_config.json").write_text(json.dumps(shared | kind | size))
    return folder


def test_qwen3_vl_equals_its_processor_on_images_and_tools(tmp_path, qwen3):
    noise(0, 300, 200).save(tmp_path / "0.png")
    noise(1, 40, 90).save(tmp_path / "1.png")
    both = {
        "role": "assistant",
        "content": "Both.",
        "tool_calls": [call(n, n, a="é") for n in ("add", "total")],
    }
    results = [{"role": "tool", "tool_call_id": n, "content": n.upper()} for n in ("add", "total")]
    rows = [
        chat("<image>What?", "It.", "And <image>", "Hi.", images=["0.png", "1.png"]),
        {"messages": WITH_TOOLS, "tools": TOOLS},
        {"messages": [WITH_TOOLS[1], both, *results, WITH_TOOLS[4]], "tools": TOOLS},
    ]
    manifest = write_lines(tmp_path / "a.jsonl", rows)
    ours = ConversationDataset(manifest, tokenizer=qwen3, profile="qwen3-vl")
    theirs = ConversationDataset(manifest, profile={"name": "processor", "model": qwen3})
    for item, expected in zip(ours, theirs, strict=True):
        assert_same({key: item[key] for key in expected}, expected)


@pytest.mark.parametrize(("count", "most"), [(47, 25165824), (3, 25165824), (60, 40000)])
def test_qwen3_vl_equals_its_processor_on_video(tmp_path, qwen3, count, most):
    pytest.importorskip("torchvision", reason="transformers' video processors need it")
    write_video(tmp_path / "a.mp4", count)
    manifest = write_lines(
        tmp_path / "a.jsonl", [chat("See:<video>What?", "It.", videos=["a.mp4"])]
    )
    dataset = ConversationDataset(
        manifest, tokenizer=qwen3, profile="qwen3-vl", video_max_pixels=most
    )
    processor = hf.AutoProcessor.from_pretrained(qwen3)
    with av.open(str(tmp_path / "a.mp4")) as video:
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])
    question = [
        {"type": "text", "text": "See:"},
        {"type": "video"},
        {"type": "text", "text": "What?"},
    ]
    theirs = processor(
        text=processor.apply_chat_template(chat(question, "It.")["messages"]),
        videos=[frames],
        video_metadata=[{"fps": 10, "total_num_frames": count}],
        videos_kwargs={"size": {"shortest_edge": 4096, "longest_edge": most}},
        return_tensors="pt",
    )
    batch = dataset.collate([dataset[0]])
    for key in ("input_ids", "mm_token_type_ids", "video_grid_thw"):
        assert torch.equal(batch[key], theirs[key]), key
    assert torch.equal(batch["pixel_values_videos"], theirs["pixel_values_videos"])


def test_qwen3_vl_resizes_frames_as_torchvision_does_without_it(tmp_path, qwen3):
    (frame := noise(0, 150, 100)).save(tmp_path / "0.png")
    manifest = write_lines(tmp_path / "a.jsonl", [chat("<video>?", "It.", videos=[["0.png"] * 4])])
    item = ConversationDataset(manifest, tokenizer=qwen3, profile="qwen3-vl", pixels="uint8")[0]
    first = item["pixel_values_videos"].reshape(2, 60, 3, 2, 256)[0, :, :, 0].numpy()
    digest = hashlib.sha256(unpatched(first, 96, 160, 16, 2).tobytes()).hexdigest()
    assert (
        digest[:16] == "be89140e1115c078"
    )  # Of what torchvision 0.28's `resize` makes of the frame.
    assert not np.array_equal(unpatched(first, 96, 160, 16, 2), frame.resize((160, 96)))


def test_a_point_is_flagged_only_if_the_processor_resizes_its_picture(tmp_path, qwen3):
    noise(0, 320, 256).save(tmp_path / "0.png")
    noise(0, 330, 256).save(tmp_path / "1.png")
    rows = [chat("<image>?", '{"point_2d": [300, 90]}', images=[f"{n}.png"]) for n in (0, 1)]
    manifest = write_lines(tmp_path / "a.jsonl", rows)
    dataset = ConversationDataset(manifest, profile={"name": "processor", "model": qwen3})
    with warnings.catch_warnings(action="error"):
        dataset[0]
    with pytest.warns(UserWarning, match="from 330x256 to 320x256.*box_coordinates"):
        dataset[1]


def test_qwen3_vl_gives_the_time_of_each_pair_of_frames(tmp_path, qwen3):
    write_video(tmp_path / "a.mp4", 26)  # At 2 a second, the frames 0, 6, 12, 19 and 25.
    manifest = write_lines(tmp_path / "a.jsonl", [chat("<video>What?", "It.", videos=["a.mp4"])])
    item = ConversationDataset(manifest, tokenizer=qwen3, profile="qwen3-vl")[0]
    block = f"<|vision_start|>{'<|video_pad|>' * 8}<|vision_end|>"
    video = "".join(f"<{second} seconds>{block}" for second in ("0.3", "1.5", "2.5"))
    theirs = hf.AutoTokenizer.from_pretrained(qwen3)
    assert theirs.decode(item["input_ids"]).startswith(f"<|im_start|>user\n{video}What?")
    assert trained_runs(item["labels"], theirs) == ["It.<|im_end|>"]

    cut = ConversationDataset(
        manifest, tokenizer=qwen3, profile="qwen3-vl", multimodal_max_length=40
    )
    assert cut[0]["video_grid_thw"] is None and not cut[0]["mm_token_type_ids"].any()


def test_transformers_ovis_takes_its_batches(tmp_path, dataset_of):
    noise(0).save(tmp_path / "0.png")
    write_video(tmp_path / "a.mp4", 9)
    rows = [record("<image>What?", image="0.png"), record(), record("<video>", video="a.mp4")]
    ids = {"image": [1001, 1000, 1002], "video": [1004, 1003, 1005]}
    dataset = dataset_of(*rows, profile="ovis2.5-hf", visual_token_ids=ids)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = hf.Ovis2_5Config(
        text_config={"model_type": "qwen3", "vocab_size": dataset.vocab_size, **sizes}
        | {"num_hidden_layers": 2, "num_key_value_heads": 1, "initializer_range": 0.5},
        vision_config={"num_hidden_layers": 1, "vocab_size": 16, **sizes},
        **{
            f"{kind}{part}_token_id": id
            for kind in ids
            for part, id in zip(("_start", "", "_end"), ids[kind], strict=True)
        },
    )
    model, items = hf.Ovis2_5ForConditionalGeneration(config), list(dataset)
    loss = model(**dataset.collate(items)).loss
    loss.backward()
    assert all(
        weights.grad is not None for weights in model.model.multi_modal_projector.parameters()
    )
    packed = dataset.collate_packed([items], sum(len(item["labels"]) for item in items) + 5)
    assert model(**packed).loss.item() == pytest.approx(loss.item(), rel=1e-5)

    original = dataset_of(*rows)
    assert torch.equal(original[0]["pixel_values"], items[0]["pixel_values"])
    assert torch.equal(original[2]["labels"], items[2]["labels"])
    assert original.collate_packed([list(original)], 256)["attention_mask"] is None


def test_qwen2_5_vl_writes_tools_as_qwen2_5_does(tmp_path, tokenizer, dataset_of):
    theirs, _ = save_tokenizer(tmp_path / "model", tokenizer, shipped_template("qwen2_5"))
    item = dataset_of({"messages": WITH_TOOLS, "tools": TOOLS}, profile="qwen2.5-vl")[0]
    expected = theirs.apply_chat_template(WITH_TOOLS, tools=TOOLS)
    assert item["input_ids"].tolist() == expected["input_ids"]


@pytest.mark.parametrize("profile", ["ovis2.5", "qwen2-vl"])
def test_a_family_with_no_format_for_tools_rejects_them(dataset_of, profile):
    with pytest.raises(bw.Rejected) as refusal:
        dataset_of({"messages": WITH_TOOLS, "tools": TOOLS}, profile=profile)[0]
    assert refusal.value.code == "unsupported_tools"


@pytest.mark.parametrize(
    ("answer", "is_flagged"),
    [
        ('[{"point_2d": [180, 90]}]', True),
        ("<point>(180,90)</point>", True),
        ("<point>180, 90</point>", True),
        ('<points x1="180" y1="90">cat</points>', True),
        ("pyautogui.click(x=180, y=90)", True),
        ("(180, 90)", True),
        ("<point>180 90</point>", True),
        ("The cat is at (180, 90).", True),
        ("[96, 54, 190, 100]", True),
        ("<point>(0.9,0.5)</point>", False),
        ("The roots are (3, 4).", False),
    ],
)
def test_pixel_coordinates_on_a_resized_image_are_flagged(tmp_path, tokenizer, answer, is_flagged):
    noise(0, 200, 100).save(tmp_path / "0.png")
    settings = ConversationSettings(kind="conversations", source=".", profile="qwen2.5-vl")
    spec = {"turns": [["human", "<image>"], ["gpt", answer]], "images": ["0.png"]}
    findings = Judge(settings, tokenizer.read_bytes()).encoded(spec, tmp_path).findings
    assert [finding.code for finding in findings] == ["box_coordinates"] * is_flagged


@pytest.mark.parametrize(
    ("options", "grid"),
    [
        ({"max_pixels": 50176}, [1, 12, 20]),
        ({"resized_height": 280, "resized_width": 420}, [1, 20, 30]),
    ],
)
def test_an_image_may_ask_for_its_own_size(tmp_path, tokenizer, options, grid):
    noise(0, 960, 540).save(tmp_path / "0.png")
    row = chat([{"type": "image", "image": "0.png", **options}], "Hi.")
    manifest = write_lines(tmp_path / "a.jsonl", [row])
    dataset = ConversationDataset(manifest, tokenizer=tokenizer, profile="qwen2.5-vl")
    assert dataset[0]["image_grid_thw"].tolist() == [grid]
