"""Conversations through the real stages."""

import base64
import io
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import batchwright as bw
from batchwright.context import Context
from batchwright.display import Passage
from batchwright.findings import evaluate
from batchwright.kinds.conversations import KIND, ConversationDataset
from batchwright.kinds.conversations.duplicates import links, sketch_of
from batchwright.kinds.conversations.manifests.writing import DIALECTS
from batchwright.testing import build
from batchwright.validation.judge import judge_frame
from batchwright.workspace import Workspace
from tests.conversations.helpers import (
    SMALL,
    assert_same,
    findings_of,
    noise,
    png,
    read,
    record,
    write_lines,
)
from tests.conversations.videos import write_video

PROFILE = SMALL | {"multimodal_max_length": 400, "multiple_image_min_pixels": 16384}
EMBEDDED = f"data:image/png;base64,{base64.b64encode(png(noise(9))).decode()}"
GOOD = {
    "text": record(topic="greeting"),
    "image": record("<image>What is it?", image="0.png"),
    "copy of its image": record("<image>And now?", image="0.bmp"),
    "embedded": record("<image>", image=EMBEDDED),
    "frames": record("<video>", video_frames=["1.png", "lost.png", *["2.png"] * 15][::-1]),
    "video": record("<video>", video="a.mp4"),
    "fractions": record("<image>", "[0.1, 0.2, 0.5, 1.0]", image="odd.png"),
    "boxed": record("<image>", "<bbox>", image="odd.png", objects={"bbox": [[1, 2, 30, 40]]}),
}
WARNED = {
    "duplicate": record("<image>What is it?", image="0.bmp"),
    "exif_ignored": record("<image>", image="turned.jpg"),
    "alpha_discarded": record("<image>", image="clear.png"),
    "sixteen_bit_clipped": record("<image>", image="deep.png"),
    "video_ignored": record("<image>", image="3.png", video="lost.mp4"),
    "control_token": record("<|im_end|>"),
    "box_coordinates": record("<image>", "At [10, 20, 30, 40].", image="odd.png"),
    "truncated": record("<image>", "x" * 500, image="4.png"),
    "visuals_truncated": record("Draw.", "x" * 500 + "<image>", image="4.png"),
    "over_budget": record("<image><image>", image=["odd.png"] * 2),
    "under_budget": record("<image><image>", image=["wide.png"] * 2),
}
REJECTED = {
    "no_trained_tokens": record("x" * 500 + "<image>", image="5.png"),
    "mixed_placeholders": record("<video>", "<image>", video="a.mp4"),
    "placeholder_mismatch": record("<image>"),
    "pad_token_in_text": record("<|endoftext|>"),
    "non_finite_pixels": record("<image>", image="nan.tiff"),
    "unreadable_media": record("<image>", image="lost.png"),
    "zero_size": record("<image>", image="thin.png"),
    "unsupported_content": record("<video><video>", videos=["a.mp4"] * 2),
    "outside_media_root": record("<image>", image="../0.png"),
    "unknown_role": {"conversations": [{"from": "narrator", "value": "So."}]},
    "bad_record": {},
}


@pytest.fixture(scope="module")
def settings(tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("it's $ö")
    for seed in range(6):
        noise(seed).save(folder / f"{seed}.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    noise(6).save(folder / "turned.jpg", exif=exif)
    others = {
        **{"0.bmp": noise(0), "odd.png": noise(7, 70, 50), "wide.png": noise(8, 500, 200)},
        **{"clear.png": Image.new("LA", (64, 64)), "deep.png": Image.new("I;16", (64, 64), 999)},
        **{"nan.tiff": Image.new("F", (64, 64), np.nan), "thin.png": Image.new("L", (3000, 2))},
    }
    for name, image in others.items():
        image.save(folder / name)
    write_video(folder / "a.mp4", 20)
    rows = [row | {"id": name} for name, row in (GOOD | WARNED | REJECTED).items()]
    return {
        **{"kind": "conversations", "source": write_lines(folder / "all.jsonl", rows)},
        **{"tokenizer": tokenizer, "profile": PROFILE, "split": {"valid": 0}},
        "validate": {"max_rejected": 1},
    }


@pytest.fixture(scope="module")
def root(tmp_path_factory, settings):
    return build(tmp_path_factory.mktemp("work"), "all", **settings)


@pytest.fixture(scope="module")
def dataset(root):
    return bw.open_dataset("all", "train", root)


def by_id(dataset):
    return dict(zip(dataset.ids, dataset, strict=True))


def test_each_fault_gets_its_code_and_good_records_get_none(root, settings):
    found, table = findings_of(root, "all"), bw.sample_table("all", root).set_index("id")
    assert not found.keys() & GOOD.keys()
    for code in WARNED:
        assert code in found[code] and table["status"][code] == "accepted"
    assert dict(table["code"].dropna()) == {code: code for code in REJECTED}
    assert table["group"]["image"] == table["group"]["copy of its image"] != table["group"]["video"]
    assert table["topic"]["text"] == "greeting"
    assert len(list((root / "data/built/all/validate/thumbnails").iterdir())) > 10


@pytest.mark.parametrize(
    ("code", "column", "value"),
    [
        ("token_out_of_range", "highest_id", 10**6),
        ("token_out_of_range", "lowest_id", -305),
        ("too_long", "tokens", 401),
        ("patch_mismatch", "patch_rows", 15),
        ("placeholder_mismatch", "video_placeholders", 1),
    ],
)
def test_a_corrupted_table_fails_its_expectation(root, code, column, value):
    context = Context.load(Workspace(root), "all").at("validate")
    table = context.table().query("id == 'image'").reset_index(drop=True).assign(**{column: value})
    rules = [rule for rule in KIND.constraints(context) if rule.column == column]
    assert list(judge_frame(table, rules, KIND.all_codes())["code"]) == [code]


@pytest.mark.parametrize(
    ("code", "key", "damage"),
    [
        ("non_finite_pixels", "pixel_values", lambda rows: rows / 0),
        ("patch_mismatch", "pixel_values", lambda rows: rows[1:]),
        ("patch_mismatch", "grid_thws", lambda grids: grids + 2),
        ("token_out_of_range", "input_ids", lambda ids: ids + 10**6),
    ],
)
def test_a_damaged_batch_fails_its_check(dataset, code, key, damage):
    batch, rules = dataset.collate([dataset[0], dataset[1]]), KIND.batch_constraints(dataset.built)
    assert not evaluate(rules, dataset.measure_batch(batch))
    damaged = dataset.measure_batch(batch | {key: damage(batch[key])})
    assert code in {finding.code for finding in evaluate(rules, damaged)}


def test_stored_items_equal_direct_ones_and_pixels_are_stored_once(dataset, settings):
    direct = ConversationDataset(settings["source"], tokenizer=settings["tokenizer"], **PROFILE)
    for index, item in enumerate(pickle.loads(pickle.dumps(dataset))):
        assert_same(item, direct[list(direct.ids).index(dataset.ids[index])])
        assert len(item["input_ids"]) == dataset.lengths[index]
        assert item["input_ids"].max() < dataset.vocab_size
    rows = [list(dataset.ids).index(name) for name in ("fractions", "boxed", "over_budget")]
    parts = dataset.built.tables["visual_part"][dataset.built.arrays["first_visual"][rows]]
    assert parts[0] == parts[1] != parts[2]


def test_bytes_normalise_to_the_same_floats(root, dataset):
    in_bytes = bw.open_dataset("all", "train", root, pixels="uint8")
    batch, expected = (one.collate(list(one)) for one in (in_bytes, dataset))
    assert batch["pixel_values"].dtype == torch.uint8
    assert_same(batch | {"pixel_values": in_bytes.normalize(batch["pixel_values"])}, expected)


def test_a_transform_may_change_the_pixels(root, dataset):
    def darken(item, rng):
        return (
            item
            if item["pixel_values"] is None
            else item | {"pixel_values": item["pixel_values"] - 1}
        )

    changed = bw.open_dataset("all", "train", root, transform=darken)
    ours, plain = (
        next(iter(bw.create_loader(one, 8, shuffle=False))) for one in (changed, dataset)
    )
    assert torch.equal(ours["pixel_values"], plain["pixel_values"] - 1)


def test_a_preview_shows_the_pixels_and_marks_the_answer(dataset):
    passage, picture = dataset.preview(list(dataset.ids).index("image"))
    assert isinstance(passage, Passage)
    assert [text for text, is_trained in passage.spans if is_trained] == ["Hi.<|im_end|>"]
    assert "<image>[4 x <visual>]</image>What is it?" in passage.spans[0][0]
    assert np.array_equal(Image.open(io.BytesIO(picture.png)), noise(0))
    modalities, _ = KIND.report_tables(dataset.built)
    assert {row[0]: row[1] for row in modalities.rows}["video"] == 2


def test_opening_and_batching_import_nothing_heavy(root):
    script = (
        "import sys, batchwright as bw\n"
        "next(iter(bw.create_loader(bw.open_dataset('all', 'train', sys.argv[1]))))\n"
        "heavy = {'pydantic', 'pandas', 'pyarrow', 'numba', 'PIL', 'av', 'tokenizers'}\n"
        "print(heavy & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script, root], text=True) == "set()\n"


def test_store_source_gives_the_same_tensors_and_refuses_a_changed_file(
    tmp_path, settings, dataset
):
    more = {"store": "source", "dummy_image": True, "weights": {"method": "trained_tokens"}}
    lean = bw.open_dataset("a", "train", build(tmp_path, "a", **settings, **more))
    for item, stored in zip(lean, dataset, strict=True):
        assert_same(item, stored)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.shard")) < 64 * 64 * 3 * 4
    trained = np.array([(item["labels"] != -100).sum() for item in dataset])
    assert lean.weights == pytest.approx(trained / trained.sum())
    batch = lean.collate_packed([[lean[0]]], lean.lengths[0])
    assert batch["input_ids"][0, -3:].tolist() == [-301, -300, -302]
    assert not evaluate(
        KIND.batch_constraints(lean.built), lean.measure_batch(lean.collate([lean[0]]))
    )

    for name, file in (("image", "0.png"), ("video", "a.mp4")):
        content = (path := settings["source"].with_name(file)).read_bytes()
        try:
            path.write_bytes(content + b" ")
            with pytest.raises(bw.BatchwrightError, match=f"{file} has changed since it was valid"):
                lean[list(lean.ids).index(name)]
        finally:
            path.write_bytes(content)


@pytest.mark.parametrize("dialect", [None, *DIALECTS])
def test_an_export_gives_the_same_tensors(tmp_path, root, settings, dataset, dialect):
    KIND.export(Context.load(Workspace(root), "all"), "train", tmp_path, dialect)
    again = ConversationDataset(tmp_path, tokenizer=settings["tokenizer"], **PROFILE)
    assert again.ids == dataset.ids
    for item, original in zip(again, dataset, strict=True):
        assert_same(item, original)
    first = json.loads((tmp_path / "train.jsonl").read_text().partition("\n")[0])
    assert first["topic"] == "greeting" and (dialect or "conversations" in first)
    if dialect in ("messages", "sharegpt", "alpaca"):
        entry = read(tmp_path / "dataset_info.json")["all_train"]
        assert entry["file_name"] == "train.llamafactory.jsonl"  # It has both forms of video.
        assert {"images", "videos"} < set(entry["columns"].values()) <= {*first, "images", "videos"}


def test_the_demo_builds_and_its_export_builds_again_with_its_splits(tmp_path):
    own = KIND.write_demo(tmp_path / "demo")
    KIND.write_demo(tmp_path / "again")
    files = [path for path in (tmp_path / "demo").rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 300_000
    for path in files:
        assert (
            path.read_bytes()
            == (tmp_path / "again" / path.relative_to(tmp_path / "demo")).read_bytes()
        )
    own |= {key: tmp_path / "demo" / own[key] for key in ("source", "tokenizer")}
    root = build(tmp_path / "work", "demo", kind="conversations", **own)
    assert bw.sample_table("demo", root)["code"].count() == 3

    (out := tmp_path / "out").mkdir()
    for split in ("train", "valid"):
        KIND.export(Context.load(Workspace(root), "demo"), split, out, "messages")
    build(root, "again", kind="conversations", **own | {"source": out})
    assert set(bw.sample_table("again", root)["status"]) == {"accepted"}
    for split in ("train", "valid"):
        first, second = (by_id(bw.open_dataset(name, split, root)) for name in ("demo", "again"))
        assert first and first.keys() == second.keys()
        for name, item in first.items():
            assert_same(item, second[name])


def test_given_splits_that_leak_are_reported(tmp_path, tokenizer):
    for split, question in (("train", "<image>One?"), ("test", "<image>Two?")):
        write_lines(tmp_path / "parts" / f"{split}-00000.jsonl", [record(question, image="a.png")])
    noise(0).save(tmp_path / "parts" / "a.png")
    settings = {"source": tmp_path / "parts", "tokenizer": tokenizer, "profile": SMALL}
    root = build(tmp_path / "work", "a", "validate", kind="conversations", **settings)
    assert list(bw.sample_table("a", root)["split"]) == ["test", "train"]
    assert "same picture as test-" in findings_of(root, "a")["train-00000.jsonl:0"]["split_leak"]


def test_a_picture_in_most_records_joins_none_of_them():
    def sketch(number, *pictures):
        row = {"turns": [["human", str(number)]], "images": list(pictures)}
        return sketch_of(row, {name: name.encode().ljust(16) for name in pictures})

    warnings = []
    found = links([sketch(n, "logo", f"photo {n // 2}") for n in range(20)], warnings.append)
    assert [link[:2] for link in found] == [(n, n + 1) for n in range(0, 20, 2)]
    assert len(warnings) == 1 and "20 of 20 records" in warnings[0]
    chain = [sketch(n, f"photo {n}", f"photo {n + 1}") for n in range(20)]
    assert not list(links(chain, warnings.append)) and len(warnings) == 2
