"""However a build is cut into slices, partitions and chunks, its results are the same."""

import json
import random
import shutil

import pandas as pd
import pytest

import batchwright as bw
from batchwright.context import Context
from batchwright.kinds.conversations import KIND, listing
from batchwright.store import manifest, shard_writer
from batchwright.store.built import Built
from batchwright.tasks.cleaning import trim_caches
from batchwright.tasks.running import run_stage
from batchwright.testing import artifact_hashes, build
from batchwright.validation import chunked_table
from batchwright.workspace import Workspace
from tests.conversations.helpers import SMALL, noise, record, write_lines
from tests.conversations.reading import samples_in

WORDS = ["north", "river", "stone", "paper", "window", "garden", "silver", "market", "letter"]


def records(count):
    """With repeated ids, copies, given splits, bad records and columns of changing types."""
    rng, made = random.Random(0), []
    for number in range(count):
        one = record(" ".join(rng.choices(WORDS, k=12)), f"Answer {number}.")
        if number % 11 == 10:
            one = record() if number % 22 == 10 else {"conversations": "none"}
        if number % 3:
            one["id"] = rng.choice(["a", "a#2", "7", f"r{number}", f"s{number}", f"t{number}"])
        one |= {"topic": f"T{number % 40}"} if number % 4 == 0 else {}
        one |= {"score": number if number < 150 else number / 2} if number % 5 else {}
        one |= {"late": number} if number > 180 else {}
        one |= {"split": rng.choice(["train", "test"])} if number % 7 == 0 else {}
        made.append(one)
    return made


def cut_small(monkeypatch):
    monkeypatch.setattr(listing, "SLICE_BYTES", 3000)
    monkeypatch.setattr(manifest, "PARTITION_ROWS", 24)
    monkeypatch.setattr(chunked_table, "CHUNK_ROWS", 64)
    monkeypatch.setattr(chunked_table, "CHUNKS_AT_ONCE", 2)


def settings_for(source, tokenizer, **more):
    common = {"kind": "conversations", "source": str(source), "tokenizer": str(tokenizer)}
    return common | {"validate": {"max_rejected": 1}} | more


def cached(root, folder):
    return {path: path.stat().st_ino for path in root.glob(f".batchwright/cache/{folder}")}


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r\r\n"])
def test_slices_list_what_one_reading_does(tmp_path, tokenizer, monkeypatch, ending):
    cut_small(monkeypatch)
    lines = [json.dumps(one, ensure_ascii=False) for one in records(120)]
    lines[30:30], lines[70:70] = ["", " ", "{broken"], ["\ufeff" + json.dumps(record("é\u2028"))]
    (source := tmp_path / "a.jsonl").write_bytes(("\ufeff" + ending.join(lines)).encode())
    root = build(tmp_path / "w", "d", through="manifest", **settings_for(source, tokenizer))
    for _ in ("cached", "read"):
        batches = KIND.scan_batches(context := Context.load(Workspace(root), "d").at("manifest"))
        listed = [one for batch in batches for one in manifest.samples_in(batch)]
        assert len(cached(root, "listings/d/*.listed")) > 5
        for one, whole in zip(listed, samples_in(source), strict=True):
            whole.digest = manifest.content_digest(whole)
            assert (one, one.origin) == (whole, whole.origin)
        assert any("more than once" in warning for warning in context.warnings)
        shutil.rmtree(root / ".batchwright/cache")


def test_chunks_give_the_tables_and_the_verdict_of_the_whole(tmp_path, tokenizer, monkeypatch):
    def between(mostly, **more):
        kwargs = {"column": "score", "max_value": 120, "mostly": mostly, **more}
        kind = "expect_column_values_to_be_between"
        return {"type": kind, "kwargs": kwargs, "severity": "warn", "code": f"c{len(kwargs)}"}

    unique = {"type": "expect_column_values_to_be_unique", "kwargs": {"column": "topic"}}
    columns = {"type": "expect_table_column_count_to_be_between", "kwargs": {"min_value": 20}}
    condition = {"row_condition": 'split=="train"', "condition_parser": "pandas"}
    rules = [between(0.8), between(0.95), between(0.95, **condition), columns]
    settings = settings_for(
        write_lines(tmp_path / "a.jsonl", records(240)),
        tokenizer,
        validate={"max_rejected": 1, "expectations": [*rules, {**unique, "severity": "warn"}]},
        split={"group_by": ["topic"], "test": 0.2, "near_duplicates": True},
        exclude={"ids": ["a#3"], "where": [{"column": "late", "op": ">", "value": 230}]},
        metadata={"fields": ["score", "late"]},
    )
    whole = build(tmp_path / "whole", "d", **settings)
    cut_small(monkeypatch)
    cut = build(tmp_path / "cut", "d", **settings)
    assert len(manifest.partition_rows(Context.load(Workspace(cut), "d").manifest)) > 5
    for table in (bw.sample_table, bw.finding_table):
        pd.testing.assert_frame_equal(table("d", cut), table("d", whole))
    hashes, expected = artifact_hashes(cut, "d"), artifact_hashes(whole, "d")
    same = [name for name in expected if name.endswith((".npy", ".shard", "verdict.json"))]
    assert [name for name in same if hashes[name] != expected[name]] == []
    verdict = json.loads((cut / "data/built/d/validate/verdict.json").read_text())
    assert [one["success"] for one in verdict["expectations"][-5:]] == [
        True,
        False,
        True,
        False,
        False,
    ]


def test_one_more_record_redoes_one_partition_and_lost_caches_cost_only_time(
    tmp_path, tokenizer, monkeypatch
):
    cut_small(monkeypatch)
    monkeypatch.setattr(shard_writer, "MEAN_SHARD_BYTES", 8000)
    made = [record(f"Question {number}?", id=number) for number in range(200)]
    settings = settings_for(write_lines(tmp_path / "a.jsonl", made), tokenizer)
    root = build(tmp_path / "w", "d", **settings)
    before = cached(root, "partitions/*.columns")
    write_lines(tmp_path / "a.jsonl", [*made[:90], record("New?", id="new"), *made[90:]])
    expected = artifact_hashes(build(root, "d"))
    now = cached(root, "partitions/*.columns")
    assert len(before) > 5 and before.items() < now.items() and len(now) - len(before) <= 2
    trim_caches(Workspace(root), everything=False)
    assert len(cached(root, "partitions/*.columns")) <= len(before) + 1

    cold = build(tmp_path / "cold", "d", through="bpe", **settings)
    for number, path in enumerate(sorted(cached(cold, "partitions/*"))):
        if number % 2:
            path.write_bytes(path.read_bytes()[:-9] + b"\1" * 9)
    assert artifact_hashes(build(cold, "d")) == expected


def test_an_image_is_decoded_once_and_again_only_if_its_pixels_were_lost(tmp_path, tokenizer):
    for number in range(3):
        noise(number).save(tmp_path / f"{number}.png")
    made = [record("<image>", image=f"{number}.png") for number in range(3)]
    settings = settings_for(write_lines(tmp_path / "a.jsonl", made), tokenizer, profile=SMALL)
    once, twice = (build(tmp_path / name, "d", through="bpe", **settings) for name in "ab")
    shutil.rmtree(Context.load(Workspace(twice), "d").early_parts.folder)
    original = (tmp_path / "1.png").read_bytes()
    (tmp_path / "1.png").write_bytes(b"no longer an image")
    run_stage(Context.load(Workspace(once), "d"), "encode")
    with pytest.raises(bw.BatchwrightError, match=r"1\.png changed during the run"):
        run_stage(Context.load(Workspace(twice), "d"), "encode")
    # A worker that measures its partition again must not cache what the changed file shows.
    noise(9, 96).save(tmp_path / "1.png")
    next(twice.glob(".batchwright/cache/partitions/*.arrays")).unlink()
    with pytest.raises(bw.BatchwrightError, match=r"1\.png changed during the run"):
        run_stage(Context.load(Workspace(twice), "d"), "encode")
    (tmp_path / "1.png").write_bytes(original)
    assert artifact_hashes(build(once, "d")) == artifact_hashes(build(twice, "d"))
    assert not list(once.glob(".batchwright/scratch/parts/*"))


def test_a_subclass_is_asked_through_the_hooks_that_it_overrides(tmp_path, tokenizer, monkeypatch):
    (package := tmp_path / "subclassed-0.dist-info").mkdir()
    (package / "METADATA").write_text("Name: subclassed\nVersion: 0\n")
    point = "[batchwright.kinds]\nsubclassed = tests.conversations.subclassed\n"
    (package / "entry_points.txt").write_text(point)
    monkeypatch.syspath_prepend(tmp_path)
    source = write_lines(tmp_path / "a.jsonl", [record(id=number) for number in range(4)])
    settings = settings_for(source, tokenizer, kind="subclassed", split={"valid": 0})
    table = bw.sample_table("d", root := build(tmp_path / "w", "d", **settings))
    assert table["code"][0] == "bad_record" and list(table["said"][1:]) == [3, 6, 9]
    assert list(table["group"][1:]) == ["1", "2", "1"] and table["digest"].is_unique
    built = Built(Workspace(root), "d")
    assert built.shards[built.tables["extra"][0]].tolist() == [0, 1, 2]
    assert list(bw.open_dataset("d", "train", root).lengths) == list(table["tokens"][1:])
