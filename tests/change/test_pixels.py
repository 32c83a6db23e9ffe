"""Scaling, nodata, normalising, transforms and augmentation."""

import numpy as np
import pytest
import rasterio
import torch
from PIL import Image

from batchwright.errors import BatchwrightError, UsageError
from batchwright.kinds.change.reading import imagery
from tests.change.scenes import QUIET, at, corner_mask, kwcoco, load, noise, pair, write

pytestmark = QUIET


def dates(root, before, after=None, suffix="tif", **options):
    write(root / f"A/x.{suffix}", before, **options)
    write(root / f"B/x.{suffix}", before if after is None else after, **options)
    write(root / "label/x.tif", np.zeros(np.shape(before)[-2:], np.uint8))
    return root


@pytest.mark.parametrize(
    ("dtype", "values", "settings", "expected"),
    [
        ("uint8", [0, 51, 255], {}, [0, 0.2, 1]),
        ("uint16", [0, 8192, 65535], {}, [0, 0.25, 1]),
        ("int16", [-5, 16384, 1], {}, [0, 0.5, 2**-15]),
        ("float32", [-3, np.nan, 70000], {}, [-3, 0, 70000]),
        ("float64", [-3, 0.5, 7], {}, [-3, 0.5, 7]),
        ("uint16", [0, 5000, 40000], {"divisor": 10000}, [0, 0.5, 4]),
        ("uint8", [0, 51, 255], {"mean": 0.2, "std": [0.4]}, [-0.5, 0, 2]),
    ],
)
def test_scaling(tmp_path, dtype, values, settings, expected):
    item = load(
        dates(tmp_path, np.array([values], dtype)), size={"height": 1, "width": 3}, **settings
    )[0]
    assert item["video"][0, 0, 0].tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("mode", "mean", "deviation"),
    [("local", 14.5, np.std([*range(1, 10), 100])), ("local_trim", 5.5, np.std(range(2, 10)))],
)
def test_local_statistics_leave_out_the_padding(tmp_path, mode, mean, deviation):
    before = np.float32([[[1, 2, 3, 4, 5]], [[7] * 5]])
    after = np.float32([[[6, 7, 8, 9, 100]], [[7] * 5]])
    video = load(dates(tmp_path, before, after), normalize_mode=mode)[0]["video"]
    np.testing.assert_allclose(video[1, 0, 0, :5], (after[0, 0] - mean) / deviation, rtol=1e-6)
    assert video[0, 1, 0].tolist() == [0] * 5 + [-1] * 3


def test_global_statistics_come_from_training_pixels_counted_once(tmp_path):
    training = np.stack(pair(tmp_path / "train", "x.png", 1)[:2]) / 255
    held_out = np.stack(pair(tmp_path / "val", "y.png", 2)[:2]) / 255
    mean, deviation = (f(training, axis=(0, 2, 3), keepdims=True) for f in (np.mean, np.std))
    item = load(tmp_path, split="valid", size={"height": 4, "stride": 1}, normalize_mode="global")[
        0
    ]
    np.testing.assert_allclose(
        item["video"], ((held_out - mean) / deviation)[..., :4, :4], atol=1e-5
    )


@pytest.mark.parametrize(
    "form", ["value", "setting", "nan", "alpha", "png_alpha", "mask_band", "msk_file"]
)
def test_every_form_of_nodata_is_ignored(tmp_path, form):
    pixels, hidden = noise(0), corner_mask() > 0
    expected = np.where(hidden, 0, pixels / (1 if form == "nan" else 255))
    visible = np.uint8(~hidden * 255)
    if form in ("value", "setting"):
        dates(tmp_path, np.where(hidden, 255, pixels), nodata=255 if form == "value" else None)
    elif form == "nan":
        dates(tmp_path, np.float32(np.where(hidden, np.nan, pixels)))
    elif form.endswith("alpha"):
        dates(
            tmp_path, np.vstack([pixels, visible[None]]), suffix="png" if "png" in form else "tif"
        )
    else:
        dates(tmp_path, pixels)
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=form == "mask_band"):
            for folder in "AB":
                with rasterio.open(tmp_path / folder / "x.tif", "r+") as file:
                    file.write_mask(visible)
    settings = {"nodata": 255} if form == "setting" else {}
    item = load(tmp_path, **settings)[0]
    assert np.array_equal(item["ignore_mask"], hidden)
    np.testing.assert_allclose(item["video"][0], expected, rtol=1e-6)
    mean = load(tmp_path, normalize_mode="global", **settings).mean
    np.testing.assert_allclose(mean, expected[:, ~hidden].mean(axis=1), rtol=1e-6)


def test_near_infrared_that_gdal_tagged_as_alpha_is_a_channel(tmp_path):
    dates(tmp_path, noise(0, bands=4))
    with rasterio.open(tmp_path / "A/x.tif") as file:
        assert file.colorinterp[3].name == "alpha"
    assert load(tmp_path).bands == ["1", "2", "3", "4"]
    assert load(tmp_path, alpha="mask").bands == ["red", "green", "blue"]


def test_channels_by_name_and_number(tmp_path):
    pixels = noise(0, bands=5, dtype="uint16")
    dates(tmp_path, pixels, pixels[::-1])

    def chosen(channels):
        video = load(tmp_path, channels=channels)[0]["video"] * 32768
        return [
            [next(n for n in range(5) if np.array_equal(band, pixels[n])) for band in frame]
            for frame in video
        ]

    assert chosen([5, 1]) == [[4, 0], [0, 4]]
    names = ["B02", "B03", "B04", "nir", "swir16"]
    for folder, order in (("A", names), ("B", names[::-1])):
        with rasterio.open(tmp_path / folder / "x.tif", "r+") as file:
            file.descriptions = order
    assert chosen(None) == [[2, 1, 0]] * 2
    assert chosen("RGB_NIR") == [[2, 1, 0, 3]] * 2
    assert chosen("ALL") == [[0, 1, 2, 3, 4]] * 2
    assert chosen("B11|green") == [[4, 1]] * 2


def test_scenes_whose_bands_come_in_another_order_are_warned_of(tmp_path):
    for seed, order in enumerate((["VV", "VH", "angle"], ["VH", "VV", "angle"])):
        pair(tmp_path, f"{seed}.tif", seed, **at(8 * seed))
        for folder in "AB":
            with rasterio.open(tmp_path / folder / f"{seed}.tif", "r+") as file:
                file.descriptions = order
    with pytest.warns(UserWarning, match="Band order differs"):
        load(tmp_path)


def test_a_fine_file_gives_the_same_pixels_when_read_in_pieces(tmp_path, monkeypatch):
    def shrink(manifest):
        for image in manifest["images"]:
            image.update(height=70, width=70, warp_img_to_vid={"scale": 0.1, "theta": 0.1})

    kwcoco(tmp_path, [[[]] * 2], size=7, edit=shrink)
    for date in range(2):
        pixels = noise(date, 70, 70, dtype="uint16")
        pixels[:, 20:45, 30:50] = 0
        write(tmp_path / f"v1_{date}.tif", pixels, nodata=0)
    whole = load(tmp_path)[0]["video"]
    monkeypatch.setattr(imagery, "_MOST_PIXELS_READ", 100)
    assert torch.equal(load(tmp_path)[0]["video"], whole) and len(whole.unique()) > 50


def test_palette_imagery_is_read_as_its_colours(tmp_path):
    pair(tmp_path, "x.png")
    image = Image.open(tmp_path / "A/x.png").quantize(16)
    image.save(tmp_path / "A/x.png")
    assert np.array_equal(
        (load(tmp_path)[0]["video"][0] * 255).round().permute(1, 2, 0), image.convert("RGB")
    )


@pytest.mark.parametrize(("scale", "side"), [(0.5, 50), (0.29, 29), (2, 200)])
def test_scale_is_nearest_neighbour_after_padding(tmp_path, scale, side):
    pair(tmp_path, "x.png", size=(90, 100))
    plain, scaled = (
        load(tmp_path, size=100)[0],
        load(tmp_path, size={"height": 100, "scale": scale})[0],
    )
    taken = torch.arange(side) * 100 // side
    for key in ("video", "total_bin_change", "ignore_mask"):
        assert torch.equal(scaled[key], plain[key][..., taken[:, None], taken])


def test_transforms_come_after_scaling_and_before_normalising_and_padding(tmp_path):
    before, _, mask = pair(tmp_path, "x.png", size=(4, 6))

    def mirror(video, target, ignore_mask):
        assert video.shape == (2, 3, 4, 6) and video.max() <= 1
        return video[..., ::-1], target[..., ::-1], ignore_mask[..., ::-1]

    def hide_a_row(video, target, ignore_mask, rng):
        ignore_mask[rng.integers(3, 4)] = True
        return video, target, ignore_mask

    item = load(tmp_path, transforms=[mirror, hide_a_row], mean=1, std=2)[0]
    np.testing.assert_allclose(
        item["video"][0, :, :4, :6], (before[..., ::-1] / 255 - 1) / 2, atol=1e-6
    )
    assert np.array_equal(item["total_bin_change"][:3, :6], mask[:3, ::-1] // 255)
    assert item["ignore_mask"][3:].all()
    with pytest.raises(UsageError, match="one geometry"):
        load(tmp_path, transforms=lambda video, *rest: (video[..., :2], *rest))[0]


@pytest.mark.parametrize(
    ("augment", "width", "orientations"),
    [
        ({"flip": True}, 8, 4),
        ({"rotate": True}, 8, 4),
        ({"rotate": True}, 6, 2),
        ({"flip": True, "rotate": True, "shift": True, "swap_dates": True}, 8, 8),
    ],
)
def test_augmented_imagery_labels_and_map_position_agree(tmp_path, augment, width, orientations):
    mask = np.uint8(noise(9, 7, 30)[0] > 120) * 255
    before, after, _ = pair(tmp_path / "train", "x.tif", mask=mask, **at())
    pair(tmp_path / "val", "y.tif", 1, mask=mask, **at(100))
    size = {"height": 8, "width": width}
    dataset, seen = load(tmp_path, size=size, augment=augment), set()
    for position in range(80):
        item = dataset.draw(1, (0, 0, position))
        rows, columns = np.nonzero(~item["ignore_mask"].numpy())
        to_scene = ~at()["transform"] @ rasterio.Affine(*item["crop_info"]["transform"])
        x, y = np.int64(to_scene @ (columns + 0.5, rows + 0.5))
        assert len(rows) == 7 * width
        assert np.array_equal(item["total_bin_change"][rows, columns], mask[y, x] // 255)
        video = (item["video"][..., rows, columns] * 255).round().numpy()
        swapped = np.array_equal(video[0], after[:, y, x])
        assert np.array_equal(video[::-1] if swapped else video, [before[:, y, x], after[:, y, x]])
        seen.add((item["crop_info"]["orientation"], x.min(), swapped))
    counts = [len(set(column)) for column in zip(*seen, strict=True)]
    assert counts == [orientations, 9 if "shift" in augment else 1, 2 if "shift" in augment else 1]
    valid = load(tmp_path, split="valid", size=size, augment=augment)
    assert torch.equal(valid[1]["video"], load(tmp_path, split="valid", size=size)[1]["video"])


@pytest.mark.parametrize(
    "names", [(["blue", "green", "red"], None), (["B2", "B3", "B4"], ["B3", "B4", "B8"])]
)
def test_dates_whose_bands_cannot_be_matched_by_name_are_not_guessed(tmp_path, names):
    for folder, own in zip("AB", names, strict=True):
        with rasterio.open(write(tmp_path / folder / "x.tif", noise(0), **at()), "r+") as file:
            file.descriptions = own or [None] * 3
    with pytest.raises(BatchwrightError, match="band_missing"):
        load(tmp_path)
    assert torch.equal(*load(tmp_path, channels=[3, 2, 1])[0]["video"])
