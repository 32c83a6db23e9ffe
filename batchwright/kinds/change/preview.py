"""Previews of crops, and thumbnails of scenes with findings."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import filterfalse
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from batchwright.display import Block, Picture, Table
from batchwright.errors import Rejected
from batchwright.kinds.change.crops.info import ChangeInfo, DateInfo, date_info
from batchwright.kinds.change.examples.tasks import BINARY, SUPERVISED
from batchwright.kinds.change.layouts.names import RGB, band_among, is_vector
from batchwright.kinds.change.scenes.scene import IGNORE
from batchwright.kinds.change.scenes.spec import SceneSpec, label_files

if TYPE_CHECKING:
    from batchwright.kinds.change.settings import ChangeSettings
    from batchwright.loading.dataset import Item
    from batchwright.samples import Sample

_SIDE, _THUMBNAIL_SIDE, _FRAMES_SHOWN, _GAP = 256, 96, 6, 4
_WAVELENGTH = re.compile(r"(\d+(?:\.\d+)?) ([MmNn])(?:icro|ano)meters")
_NANOMETRES, _NEAR_NANOMETRES = (660, 560, 480), 40
_GREY = (128, 128, 128)
# Okabe and Ito's colours, which people with colour blindness can tell apart.
_CLASS_COLOURS = np.array(
    [
        (230, 159, 0),
        (86, 180, 233),
        (0, 158, 115),
        (240, 228, 66),
        (0, 114, 178),
        (213, 94, 0),
        (204, 121, 167),
    ],
    np.uint8,
)


def preview_blocks(
    item: Item,
    task: str | None,
    info: ChangeInfo,
    counts: Sequence[int],
    classes: Mapping[int, str],
) -> list[Block]:
    if "video" in item:
        images = list(item["video"].numpy()[: int(item["active_frames"].sum())])
        images += [item[task].numpy()] if task == "seq_frame_pred" else []
        last = "To predict" if task == "seq_frame_pred" else "After"
        captions = ["Before", *(f"Frame {n}" for n in range(2, len(images))), last][: len(images)]
    else:
        captions = ["Anchor", "Positive", "Negative"]
        images = [item[caption.lower()].numpy() for caption in captions]
    if info["after"]:
        sensors = [_drawn(image[None], date_info(info, n)) for n, image in enumerate(images)]
    else:
        sensors = [_drawn(np.stack(images), info)]
    drawn = np.concatenate([pictures for pictures, _ in sensors])
    blocks: list[Block] = []
    for n in np.unique(np.linspace(0, len(images) - 1, _FRAMES_SHOWN).round().astype(int)):
        date = f", {item['datetimes'][n]:%Y-%m-%d}" if item["datetimes"][n] else ""
        blocks.append(Picture(captions[n] + date, png_of(drawn[n], _SIDE)))
    y, x, height, width = item["crop_info"]["space_crop_slice"]
    facts: list[list[str | int]] = [
        ["Scene", item["region_name"]],
        ["Window", f"{height} x {width} at row {y}, column {x}"],
        ["Bands shown", "; ".join(shown for _, shown in sensors)],
    ]
    if task in SUPERVISED:
        target = item[task].numpy()
        legend = (
            "white is changed, black unchanged" if task in BINARY else "a colour for each class"
        )
        caption = f"Mask{', last step' * (target.ndim == 3)}: {legend}, grey ignored"
        blocks.append(
            Picture(
                caption, png_of(_coloured(target.reshape(-1, *target.shape[-2:])[-1], task), _SIDE)
            )
        )
        facts += [["Changed pixels", counts[0]], ["Unchanged pixels", counts[1]]]
        if task in ("total_sem_change", "sem_seg"):
            found = zip(*np.unique(target[target != IGNORE], return_counts=True), strict=True)
            facts += [
                [f"Pixels of {classes.get(n, f'class {n}')}", int(count)] for n, count in found
            ]
    elif task and task in item and item[task].ndim == 0:
        facts.append([str(task), int(item[task])])
    return [*blocks, Table("Crop", ["Fact", "Value"], facts)]


def true_colour(bands: Sequence[str]) -> list[int] | None:
    """The places of red, green and blue, by their names or by the wavelengths in ENVI's names."""
    places = [place for name in RGB if (place := band_among(name, bands)) is not None]
    if len(places) < len(RGB):
        found = [_WAVELENGTH.search(name) for name in bands]
        lengths = np.array([float(f[1]) * (1000 if f[2] in "Mm" else 1) if f else 0 for f in found])
        gaps = np.abs(lengths - np.array(_NANOMETRES)[:, None])
        places = [int(own.argmin()) for own in gaps if own.min() < _NEAR_NANOMETRES]
    return places if len(places) == len(RGB) else None


def _drawn(video: np.ndarray, info: DateInfo) -> tuple[np.ndarray, str]:
    """Pictures of the frames of one sensor, and the bands that they show."""
    bands = info["bands"]
    video, colours = video[:, : len(bands)], true_colour(bands)
    channels = colours or _first_three(len(bands))
    real = ~(video == IGNORE).all(axis=1)
    if info["mean"] and info["std"]:
        video = video * np.reshape(info["std"], (-1, 1, 1)) + np.reshape(info["mean"], (-1, 1, 1))
    drawn = _stretched(video[:, channels], real, apart=not colours and len(bands) > 3)
    return drawn, ", ".join(dict.fromkeys(bands[n] for n in channels))


def panels(
    sample: Sample[SceneSpec], root: Path, settings: ChangeSettings, side: int
) -> Iterator[tuple[str, Image.Image]]:
    """A file's name and a picture, for whichever of the end frames and the masks can be read."""
    from batchwright.kinds.change.reading.bands import every_band
    from batchwright.kinds.change.reading.files import Files
    from batchwright.kinds.change.reading.rasters import gdal

    frames, files = sample.spec.get("frames", []), Files(root, settings.limits)

    def picture(planes: Sequence[tuple[str, int]], percent: float, apart: bool) -> Image.Image:
        if len({files[name].size for name, _ in planes}) > 1:
            planes = [planes[0]] * 3
        read = {plane: files[plane[0]].overview([plane[1]], side)[0] for plane in set(planes)}
        pixels = np.array([[read[plane] for plane in planes]], np.float64)
        gaps = [read[plane] == files[plane[0]].file.nodata for plane in planes]
        valid = np.isfinite(pixels).all(axis=1) & ~(np.all(gaps, axis=0) & bool(percent))
        return _resized(_stretched(pixels, valid, percent, apart)[0], side)

    made = []
    with gdal():
        for number in dict.fromkeys((0, len(frames) - 1) if frames else ()):
            with suppress(Rejected):
                assets = frames[number]["assets"]
                bands = every_band(assets, files, settings, number)
                colours = true_colour([band.name for band in bands])
                shown = colours or _first_three(len(bands))
                planes = [(assets[bands[n].asset]["file"], bands[n].number) for n in shown]
                # A palette has one band, and a manifest may declare more than there are.
                planes = [(name, min(band, files[name].file.count)) for name, band in planes]
                made.append((planes[0][0], picture(planes, 2, not colours and len(bands) > 3)))
        for name in filterfalse(is_vector, label_files(sample.spec.get("labels") or {})):
            with suppress(Rejected):
                planes = [(name, n + 1) for n in _first_three(files[name].file.count)]
                made.append((name, picture(planes, 0, False)))
    return iter(made)


def thumbnail(sample: Sample[SceneSpec], root: Path, settings: ChangeSettings) -> bytes | None:
    """The `panels`, side by side."""
    pictures = [picture for _, picture in panels(sample, root, settings, _THUMBNAIL_SIDE)]
    if not pictures:
        return None
    sheet = Image.new(
        "RGB", (len(pictures) * (_THUMBNAIL_SIDE + _GAP) - _GAP, _THUMBNAIL_SIDE), _GREY
    )
    for place, picture in enumerate(pictures):
        sheet.paste(picture, (place * (_THUMBNAIL_SIDE + _GAP), 0))
    return _encoded(sheet)


def _first_three(count: int) -> list[int]:
    return [0, 1, 2] if count >= 3 else [0, 0, 0]


def _stretched(
    video: np.ndarray, valid: np.ndarray, percent: float = 2, apart: bool = False
) -> np.ndarray:
    """Frames x rows x columns x RGB, with one stretch for all, so that dates and hues compare.

    Bands whose colours are unknown are stretched `apart`, or the brightest would tint the rest.
    """
    if apart:
        planes = [_stretched(video[:, [n] * 3], valid, percent)[..., 0] for n in range(3)]
        return np.stack(planes, -1)
    pixels = np.moveaxis(video, 1, -1)
    drawn = np.full(pixels.shape, _GREY, np.uint8)
    if valid.any():
        low, high = np.percentile(pixels[valid], [percent, 100 - percent])
        low = min(low, low / 2)  # Dark ground should not turn black.
        drawn[valid] = np.clip((pixels[valid] - low) / (high - low or 1), 0, 1) * 255
    return drawn


def _coloured(labels: np.ndarray, task: str | None) -> np.ndarray:
    drawn = _CLASS_COLOURS[(labels - 1) % len(_CLASS_COLOURS)]
    if task in BINARY:
        drawn[:] = 255
    drawn[labels == 0], drawn[labels == IGNORE] = 0, _GREY
    return drawn


def _resized(pixels: np.ndarray, side: int) -> Image.Image:
    rows, columns = (max(1, round(n * side / max(pixels.shape[:2]))) for n in pixels.shape[:2])
    return Image.fromarray(pixels).resize((columns, rows), Image.Resampling.NEAREST)


def png_of(pixels: np.ndarray, side: int) -> bytes:
    return _encoded(_resized(pixels, side))


def _encoded(image: Image.Image) -> bytes:
    content = io.BytesIO()
    image.save(content, "PNG")
    return content.getvalue()
