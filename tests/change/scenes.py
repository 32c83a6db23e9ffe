"""Writes small scenes in the real layouts."""

import json
import warnings

import numpy as np
import pytest
import rasterio
from PIL import Image

from batchwright.kinds.change import KIND, build_dataset
from batchwright.settings import set_at, value_at

UTM = "EPSG:32633"
SMALL_CROPS = {"video_slice": {"height": 8}}
QUIET = pytest.mark.filterwarnings("ignore::UserWarning")


def at(x=0, y=0, crs=UTM):
    """A grid of 10 m, whose corner lies so many pixels from a fixed one."""
    return {"crs": crs, "transform": rasterio.Affine(10, 0, 500000 + 10 * x, 0, -10, 5e6 - 10 * y)}


def noise(seed, height=8, width=8, bands=3, dtype="uint8"):
    return np.random.default_rng(seed).integers(1, 250, (bands, height, width)).astype(dtype)


def write(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.asarray(pixels)
    pixels = pixels[None] if pixels.ndim == 2 else pixels
    if path.suffix.lower() not in (".tif", ".tiff"):
        Image.fromarray(np.moveaxis(pixels, 0, -1).squeeze()).save(path, **options)
        return path
    count, height, width = pixels.shape
    with (
        warnings.catch_warnings(action="ignore"),
        rasterio.open(
            path, "w", "GTiff", width, height, count, dtype=pixels.dtype, **options
        ) as file,
    ):
        file.write(pixels)
    return path


def corner_mask(height=8, width=8, value=255):
    mask = np.zeros((height, width), np.uint8)
    mask[: height // 2, : width // 4] = value
    return mask


def pair(root, name, seed=0, size=(8, 8), folders=("A", "B", "label"), mask=None, **options):
    """Returns the two dates and the mask. `name` has its suffix."""
    mask = corner_mask(*size) if mask is None else mask
    layers = [noise([seed, 0], *mask.shape), noise([seed, 1], *mask.shape), mask]
    for folder, pixels in zip(folders, layers, strict=False):
        write(root / folder / name, pixels, **options)
    return layers


def load(root, task=None, split="train", size=8, layout="auto", **settings):
    """With no validation share, and any share of rejections, unless the settings say otherwise."""
    settings = {"split.valid": 0, "validate.max_rejected": 1, **settings}
    video_slice = size if isinstance(size, dict) else {"height": size}
    return build_dataset(layout, split, video_slice, task, overwrite_dset_dir=root, **settings)


def names(root, split="train", **settings):
    return [name.partition("@")[0] for name in load(root, split=split, **settings).ids]


def added(source, **given):
    """The entry that `add` would write."""
    for path, value in KIND.detect(source, given).settings.items():
        if value_at(given, path) is None:
            set_at(given, path, value)
    return {"kind": "change", "source": source, **given}


def pixels_of(item):
    """The stored values of 8-bit imagery."""
    return (item["video"] * 255).round().numpy()


def codes(dataset):
    return {rejection["id"]: rejection["code"] for rejection in dataset.rejected}


def box(x, y, width, height):
    return [x, y, x + width, y, x + width, y + height, x, y + height]


def kwcoco(root, videos, size=4, edit=None, name="data.kwcoco.json"):
    """`videos` gives each frame's (category id, segmentation) pairs.

    All of frame t of video v has the value 100 v + 10 t + band, counting v from 1.
    """
    categories = [(1, "positive"), (2, "Active Construction"), (9, "Ignore")]
    manifest = {
        "videos": [],
        "images": [],
        "annotations": [],
        "categories": [{"id": number, "name": text} for number, text in categories],
    }
    for v, frames in enumerate(videos, 1):
        manifest["videos"].append({"id": v, "name": f"v{v}", "width": size, "height": size})
        for t, drawn in enumerate(frames):
            pixels = (
                np.ones((3, size, size), np.uint16) * np.arange(3, dtype=np.uint16)[:, None, None]
            )
            write(root / f"v{v}_{t}.tif", pixels + 100 * v + 10 * t)
            image = {
                "id": 100 * v - t,
                "video_id": v,
                "frame_index": t,
                "width": size,
                "height": size,
            }
            image |= {"file_name": f"v{v}_{t}.tif", "channels": "red|green|blue"}
            manifest["images"].append({**image, "date_captured": f"2020-01-{t + 1:02}"})
            for category, segmentation in drawn:
                entry = {
                    "image_id": image["id"],
                    "category_id": category,
                    "segmentation": segmentation,
                }
                manifest["annotations"].append({"id": len(manifest["annotations"]) + 1, **entry})
    if edit:
        edit(manifest)
    (root / name).write_text(json.dumps(manifest))
    return root / name


def origins(video):
    """The video and the date of each real frame that `kwcoco` wrote."""
    values = (video[:, 0, 0, 0] * 32768).round().long().tolist()
    return [(value // 100, value % 100 // 10) for value in values if value > 0]
