import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import batchwright as bw
from batchwright.errors import UsageError
from batchwright.store.hashing import digest_of
from batchwright.store.shard_writer import finish_shards, write_shard
from batchwright.store.shards import Shards
from batchwright.testing import build
from tests.support.texts import TEXT, write_texts


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("original")
    write_texts(root / "raw", 20)
    return build(root, "texts", **TEXT)


@pytest.fixture
def root(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def test_a_truncated_shard_is_refused(root):
    (shard,) = root.glob("data/built/texts/encode/*.shard")
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(bw.BatchwrightError, match=f"damaged.*{shard.name}.*batchwright run"):
        bw.open_dataset("texts", "train", root)


def test_a_newer_format_asks_for_an_upgrade(root):
    record = root / "data/built/texts/index/record.json"
    record.write_text(json.dumps({**json.loads(record.read_text()), "format": 99}))
    with pytest.raises(bw.BatchwrightError, match=r"format 99.*Upgrade"):
        bw.open_dataset("texts", "train", root)


def test_a_half_rebuilt_dataset_does_not_open(root):
    write_texts(root / "raw", {"new.txt": "New"})
    build(root, "texts", through="encode")
    with pytest.raises(bw.BatchwrightError, match="its index stage is missing or out of date"):
        bw.open_dataset("texts", "train", root)


def test_wrong_names_get_suggestions_and_val_is_valid(original):
    with pytest.raises(UsageError, match="Did you mean 'texts'"):
        bw.open_dataset("text", "train", original)
    with pytest.raises(UsageError, match="Did you mean 'train'"):
        bw.open_dataset("texts", "trian", original)
    assert bw.open_dataset("texts", "val", original / "raw").split == "valid"


@given(
    st.lists(
        arrays.arrays(
            arrays.integer_dtypes() | arrays.floating_dtypes() | arrays.boolean_dtypes(),
            arrays.array_shapes(min_dims=0, max_dims=5, min_side=0, max_side=3),
        ),
        min_size=1,
        max_size=5,
    )
)
def test_shards_give_back_any_array(tmp_path_factory, parts):
    folder, keys = tmp_path_factory.mktemp("shards"), [digest_of(n) for n in range(len(parts))]
    finish_shards(folder, [write_shard(folder, digest_of(), zip(keys, parts, strict=True)).path])
    shards = Shards(folder)
    for number, part in zip(shards.find(keys), parts, strict=True):
        np.testing.assert_array_equal(shards[number], part)
        assert shards[number].shape == part.shape
