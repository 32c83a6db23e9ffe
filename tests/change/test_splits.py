import re

import numpy as np
import pytest
import rasterio.warp

from batchwright.errors import UsageError
from batchwright.kinds.change import KIND, build_dataset
from tests.change.scenes import QUIET, SMALL_CROPS, UTM, at, load, noise, pair, write

pytestmark = QUIET
SHARES = {"split.valid": 0.2, "split.test": 0.15}


def covered(items, side):
    area = np.zeros((side, side), bool)
    for item in items:
        y, x, height, width = item["crop_info"]["space_crop_slice"]
        area[y : y + height, x : x + width] = True
    return area


def test_names_that_hold_out_every_pair_are_explained_and_can_be_disregarded(tmp_path):
    for number in range(6):
        pair(tmp_path, f"test_{number}.png", number)
    said = "No pair is left to train on.*test_0.*set split_prefixes to false"
    assert re.search(said, " ".join(KIND.detect(tmp_path, {}).notes))
    with pytest.warns(UserWarning) as caught:
        assert len(load(tmp_path)) == 0
    assert re.search(said, str(caught[0].message))
    assert len(load(tmp_path, split="test")) == len(load(tmp_path, split_prefixes=False)) == 6
    assert not KIND.detect(tmp_path, {**SMALL_CROPS, "split_prefixes": False}).notes
    pair(tmp_path, "train_0.png", 6)
    assert not KIND.detect(tmp_path, SMALL_CROPS).notes


def test_one_scene_is_split_by_blocks_and_no_pixel_is_in_two_splits(tmp_path):
    dates = np.stack(pair(tmp_path, "x.tif", size=(76, 76))[:2]) / 255
    size = {"height": 8, "stride": 4}
    with pytest.warns(UserWarning, match="straddling") as caught:
        splits = [
            load(tmp_path, split=name, size=size, **SHARES) for name in ("train", "valid", "test")
        ]
    areas = [covered(dataset, 76) for dataset in splits]
    assert (sum(areas) == 1).all()
    assert [area.mean() for area in areas] == pytest.approx([0.65, 0.2, 0.15], abs=0.03)
    assert str(caught[0].message).startswith(f"Left out {18 * 18 - sum(map(len, splits))} crops")

    moving = load(tmp_path, size=size, augment={"shift": True}, normalize_mode="global", **SHARES)
    items = [moving.draw(n % len(moving), (0, 0, n)) for n in range(400)]
    assert np.array_equal(covered(items, 76) | areas[0], areas[0])
    assert sum(item["crop_info"]["space_crop_slice"][0] % 4 > 0 for item in items) > 200
    np.testing.assert_allclose(moving.mean, dates[..., areas[0]].mean(axis=(0, 2)), rtol=1e-6)
    # Neither the stride nor the other share moves the validation area.
    assert np.array_equal(
        covered(load(tmp_path, split="valid", **{"split.valid": 0.2}), 76), areas[1]
    )


def test_several_scenes_stay_whole_unless_blocks_are_asked_for(tmp_path):
    for seed, name in enumerate("xy"):
        pair(tmp_path, f"{name}.tif", seed, (16, 16))

    def scenes(split, **settings):
        return {item["region_name"] for item in load(tmp_path, split=split, **SHARES, **settings)}

    assert not scenes("train") & scenes("valid")
    assert scenes("train", split_blocks=True) == scenes("valid", split_blocks=True) == {"x", "y"}


def leaks(root, **settings):
    dataset = load(root, validate={"severity": {"split_leak": "reject"}}, **settings)
    return {rejection["id"]: rejection["message"] for rejection in dataset.rejected}


def test_given_splits_are_audited_for_content_and_footprints(tmp_path):
    before, after, _ = pair(tmp_path / "test", "held.tif", 0, **at())
    pair(tmp_path / "train", "copy.png", 0)
    pair(tmp_path / "train", "overlapping.tif", 1, **at(7, -7))
    pair(tmp_path / "train", "touching.tif", 2, **at(-8, 0))
    pair(tmp_path / "train", "later.png", 3)
    write(tmp_path / "train/A/later.png", after)
    (x,), (y,) = rasterio.warp.transform(UTM, "EPSG:32634", *zip(at()["transform"] @ (2, 2)))
    zone = {"crs": "EPSG:32634", "transform": rasterio.Affine(5, 0, x, 0, -5, y)}
    pair(tmp_path / "train", "zone.tif", 4, **zone)
    for seed, split in enumerate(("train", "test")):  # Blank frames relate nothing.
        pair(tmp_path / split, "blank.png", 5 + seed)
        write(tmp_path / split / "A/blank.png", before * 0)
    found = leaks(tmp_path)
    assert found.keys() == {f"train/{name}" for name in ("copy", "overlapping", "later", "zone")}
    assert "the same images as test/held" in found["train/copy"]
    assert "ground in common with test/held" in found["train/overlapping"]
    assert leaks(tmp_path, split_footprints=False).keys() == {"train/copy", "train/later"}


def test_overlapping_tiles_share_a_split(tmp_path):
    for place in range(12):
        for half in (0, 1):
            for folder in "AB":
                write(
                    tmp_path / folder / f"{place}_{half}.tif",
                    noise([place, half, ord(folder)]),
                    **at(20 * place + 4 * half),
                )
    train, valid = (
        [name.partition("_")[0] for name in load(tmp_path, split=split, **{"split.valid": 0.5}).ids]
        for split in ("train", "valid")
    )
    assert train and valid and len(train + valid) == 24 and not set(train) & set(valid)


@pytest.mark.parametrize("seed", range(4))
def test_training_keeps_a_whole_block_of_a_small_scene(tmp_path, seed):
    pair(tmp_path, "x.png", size=(10, 10))
    assert "x@0,0" in load(tmp_path, size={"height": 8, "stride": 4}, split_seed=seed, **SHARES).ids


@pytest.mark.parametrize(
    "settings",
    [
        {"split": {"valid": 0.5}, "mask": {"changed": [7]}},
        {"split.valid": 0.5, "mask.changed": [7]},
        {"split_valid": 0.5, "mask_changed": [7]},
        {"split__valid": 0.5, "mask__changed": [7]},
        {"valid": 0.5, "mask_changed": 7},
    ],
)
def test_settings_beside_the_split_argument(tmp_path, settings):
    pair(tmp_path, "x.png", mask=np.full((16, 16), 7, np.uint8))
    dataset = build_dataset("auto", "valid", {"height": 8}, overwrite_dset_dir=tmp_path, **settings)
    assert dataset.pixel_counts()[0].tolist() == [64, 64]


def test_the_split_may_be_a_keyword_but_must_be_named(tmp_path):
    pair(tmp_path, "x.png")
    assert len(build_dataset(dset_name="auto", split="train", overwrite_dset_dir=tmp_path)) == 1
    with pytest.raises(UsageError, match="Name the split"):
        build_dataset("auto", split={"valid": 0}, overwrite_dset_dir=tmp_path)
