"""Workers write the shards of large parts, with the bytes that the stage would give them."""

import os
import shutil
from dataclasses import replace
from functools import partial

import pytest

from batchwright.errors import BatchwrightError, Rejected
from batchwright.kinds.base import get_kind
from batchwright.store import shard_writer
from batchwright.tasks.encoding import by_parts
from batchwright.testing import artifact_hashes, build
from tests.support.texts import FRAGILE, write_texts


def computed(array, path):
    """A file beside the source names the sample to disturb, and how."""
    if (order := path.parent.with_name("fault")).exists():
        name, fault = order.read_text().split()
        if name == path.name and fault == "reject":
            raise Rejected("unreadable", "It has gone bad.")
        if name == path.name and fault == "crash":
            os._exit(3)
        if name == path.name:
            path.write_text("Edited while it was being encoded.")
            return array[::-1]
    return array


@pytest.fixture
def root(tmp_path, monkeypatch):
    arrays = type(get_kind("fragile")).parts

    def parts(kind, context):
        for part, one in zip(arrays(kind, context), context.accepted(), strict=True):
            call = partial(computed, part.content, context.root / one.sample.id)
            yield replace(part, content=call, sample=one.sample)

    monkeypatch.setattr(type(get_kind("fragile")), "parts", parts)
    monkeypatch.setattr(shard_writer, "MEAN_SHARD_BYTES", 2000)
    monkeypatch.setattr(by_parts, "_LARGE_PART_BYTES", 0)
    return write_texts(tmp_path / "w" / "raw", 60).parent


def written_by_the_stage(root, monkeypatch):
    monkeypatch.setattr(by_parts, "_LARGE_PART_BYTES", 10**9)
    shutil.copytree(root / "raw", (other := root.with_name("other")) / "raw")
    return artifact_hashes(build(other, "t", **FRAGILE))


def test_a_cold_build_and_a_small_change_need_no_writing_in_the_stage(root, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(by_parts, "write_shard", None)  # Workers import their own.
        build(root, "t", **FRAGILE)
        write_texts(root / "raw", {"030b.txt": "New"})
        build(root, "t")
    assert len(list(root.glob("data/built/t/encode/*.shard"))) > 3
    assert artifact_hashes(root) == written_by_the_stage(root, monkeypatch)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("edit", "007.txt changed during the run"),
        ("reject", "^007.txt passed validation, but"),
        ("crash", "^007.txt passed validation, .* crashed its decoder"),
    ],
)
def test_a_shard_whose_sample_went_wrong_is_never_used(root, monkeypatch, fault, message):
    original = (root / "raw" / "007.txt").read_text()
    (root / "fault").write_text(f"007.txt {fault}")
    with pytest.raises(BatchwrightError, match=message):
        build(root, "t", **FRAGILE)
    (root / "fault").unlink()
    write_texts(root / "raw", {"007.txt": original})
    assert artifact_hashes(build(root, "t")) == written_by_the_stage(root, monkeypatch)
