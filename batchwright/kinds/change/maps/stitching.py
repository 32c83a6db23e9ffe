"""Puts predictions for crops back together, as one GeoTIFF a scene."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import rasterio

from batchwright.errors import UsageError, unknown
from batchwright.kinds.change.examples.geometry import CropInfo, mask_from, upright
from batchwright.kinds.change.reading.rasters import gdal
from batchwright.kinds.change.scenes.scene import IGNORE

_BLOCK, _BLOCKS_A_WRITE = 256, 4
_EXACT_IN_FLOAT32 = 2**24
_SMALLER = ("centre", "stretched")


@dataclass
class _Canvas:
    """A sparse file of float32 planes: one for each band, and the weights last."""

    path: Path
    info: CropInfo
    bands: int
    labels: bool

    def planes(self) -> np.ndarray:
        shape = (self.bands + 1, self.info["og_height"], self.info["og_width"])
        return np.memmap(self.path, np.float32, "r+" if self.path.exists() else "w+", shape=shape)


class Stitcher:
    """Collects predictions in any order, and writes `<folder>/<scene>.tif` on closing.

    Scores (floats) are blended where crops overlap, with more weight near each crop's centre.
    Labels (integers or booleans) are never averaged: the crop whose centre is nearest decides.
    What no crop covers becomes nodata. So do NaN scores, labels of -1, and ground where the first
    or last date has nodata or cloud, or that lies outside the area of interest.

    Predictions that are smaller than the model's input are refused, unless `smaller` says that
    they are its "centre", as after unpadded convolutions, or that they may be "stretched".

    `dtype` and `nodata` are those of the files: by default float32 and NaN for scores, and uint8
    and 255 for labels. Unfinished scenes wait on disk, in `folder`.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        dtype: str | None = None,
        nodata: float | None = None,
        *,
        smaller: Literal["centre", "stretched"] | None = None,
    ) -> None:
        if smaller not in (None, *_SMALLER):
            raise unknown("value of smaller", smaller, _SMALLER)
        self._smaller = smaller
        self.folder, self._dtype, self._nodata = Path(folder), dtype, nodata
        self.paths: dict[str, Path] = {}
        """The file of each scene, once closed."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self._scratch = tempfile.TemporaryDirectory(prefix=".stitching-", dir=self.folder)
        self._canvases: dict[str, _Canvas] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            self.close()
        self._scratch.cleanup()

    def add(self, predictions: object, batch: Mapping[str, Sequence[Any]]) -> None:
        """Adds the predictions for one batch of a loader.

        For a batch of N crops, `predictions` is N x H x W or N x bands x H x W.
        """
        if not Path(self._scratch.name).is_dir():
            raise UsageError("This Stitcher is closed. Make another.")
        if hasattr(predictions, "detach"):
            tensor = predictions.detach().cpu()
            predictions = (tensor.float() if tensor.is_floating_point() else tensor).numpy()
        values = np.asarray(predictions)
        if values.ndim not in (3, 4) or len(values) != len(batch["crop_info"]):
            raise UsageError(
                f"The predictions have shape {values.shape}, for {len(batch['crop_info'])} crops. "
                "Give N x H x W, or N x bands x H x W."
            )
        for crop, name, info in zip(values, batch["region_name"], batch["crop_info"], strict=True):
            if not info.get("filler"):
                self._add_crop(crop if crop.ndim == 3 else crop[None], name, info)

    def close(self) -> dict[str, Path]:
        for name, canvas in list(self._canvases.items()):
            # A scene's name comes from the data, and must not lead out of the folder.
            steps = [step if step.strip(".") else "_" for step in name.split("/")]
            path = self.folder.joinpath(*steps[:-1], f"{steps[-1]}.tif")
            path.parent.mkdir(parents=True, exist_ok=True)
            self._write(canvas, partial := canvas.path.with_suffix(".tif"))
            self.paths[name] = partial.replace(path)
            self._canvases.pop(name).path.unlink()
        self._scratch.cleanup()
        return self.paths

    def _add_crop(self, crop: np.ndarray, name: str, info: CropInfo) -> None:
        labels, path = crop.dtype.kind != "f", Path(self._scratch.name, str(len(self._canvases)))
        canvas = self._canvases.setdefault(name, _Canvas(path, info, len(crop), labels))
        same_scene = _scene_of(canvas.info) == _scene_of(info)
        if (canvas.bands, canvas.labels) != (len(crop), labels) or not same_scene:
            raise UsageError(
                f"These predictions for {name} differ from the earlier ones in bands, dtype or "
                "scene. Use one Stitcher for each dataset and each kind of prediction."
            )
        if labels:
            self._check_fit(crop)
            crop = crop.astype(np.int32)
        y, x, height, width = info["space_crop_slice"]
        crop = _unscaled(self._whole(crop, info), info["crop_size"])
        turned = info["orientation"] & 4
        crop = crop[:, :width, :height] if turned else crop[:, :height, :width]
        crop = upright(crop, info["orientation"])
        weights = _taper(*info["crop_size"])[:height, :width]
        if "nodata" in info:
            crop = np.where(mask_from(info["nodata"], height, width), _absent(crop), crop)
        planes = canvas.planes()[:, y : y + height, x : x + width]
        if labels:
            nearer = (weights > planes[-1]) & (crop != IGNORE).any(axis=0)
            np.copyto(planes[:-1], crop, "unsafe", nearer)
            np.copyto(planes[-1], weights, where=nearer)
        else:
            # A running mean, which leaves a score exact where all crops agree on it.
            known = ~np.isnan(crop).any(axis=0)
            planes[-1] += weights * known
            share = np.divide(weights, planes[-1], np.zeros_like(weights), where=known)
            planes[:-1] += np.where(known, crop - planes[:-1], 0) * share

    def _whole(self, crop: np.ndarray, info: CropInfo) -> np.ndarray:
        """A prediction that covers all of its crop."""
        size, given = tuple(info.get("output_size", info["crop_size"])), crop.shape[1:]
        margins = np.subtract(size, given)
        if self._smaller == "centre" and margins.min() >= 0 and not (margins % 2).any():
            widths = [(0, 0), *((margin // 2,) * 2 for margin in margins)]
            return np.pad(crop, widths, constant_values=_absent(crop))
        fits = margins.max() <= 0 or given == tuple(info["crop_size"])
        if self._smaller == "stretched" or (fits and not self._smaller):
            return crop
        sizes = f"The predictions are {given[0]} x {given[1]}, for crops of {size[0]} x {size[1]}."
        raise UsageError(
            f"{sizes} A centre needs the same margin on opposite sides. Trim or pad them."
            if self._smaller
            else f'{sizes} Give the Stitcher smaller="centre" if they are the middle of each crop, '
            'or smaller="stretched" if they cover all of it more coarsely.'
        )

    def _format(self, labels: bool) -> tuple[np.dtype, float]:
        dtype = np.dtype(self._dtype or ("uint8" if labels else "float32"))
        usual = (
            np.nan if dtype.kind == "f" else IGNORE if dtype.kind == "i" else np.iinfo(dtype).max
        )
        return dtype, usual if self._nodata is None else self._nodata

    def _check_fit(self, labels: np.ndarray) -> None:
        dtype, nodata = self._format(labels=True)
        real = labels[labels != IGNORE].astype(np.int64)
        wrong = (real.astype(dtype) != real) | (real == nodata) | (abs(real) > _EXACT_IN_FLOAT32)
        if wrong.any():
            raise UsageError(
                f"The label {real[wrong][0]} does not fit a {dtype} file with nodata {nodata}. "
                "Give the Stitcher another dtype, such as int16."
            )

    def _write(self, canvas: _Canvas, path: Path) -> None:
        (dtype, nodata), info, planes = self._format(canvas.labels), canvas.info, canvas.planes()
        _, height, width = planes.shape
        transform = info["scene_transform"] and rasterio.Affine(*info["scene_transform"])
        profile = {
            **{"width": width, "height": height, "count": canvas.bands, "dtype": dtype},
            **{"crs": info["crs"], "transform": transform, "nodata": nodata},
            **{"tiled": True, "blockxsize": _BLOCK, "blockysize": _BLOCK, "compress": "deflate"},
            **{"bigtiff": "if_safer", "photometric": "minisblack"},
        }
        step = _BLOCK * _BLOCKS_A_WRITE
        with gdal(), rasterio.open(path, "w", "GTiff", **profile) as file:
            for y in range(0, height, _BLOCK):
                for x in range(0, width, step):
                    piece = planes[:, y : y + _BLOCK, x : x + step]
                    absent = (piece[-1] == 0) | (canvas.labels & (piece[:-1] == IGNORE))
                    values = piece[:-1] if dtype.kind == "f" else np.rint(piece[:-1])
                    window = (y, y + piece.shape[1]), (x, x + piece.shape[2])
                    file.write(np.where(absent, nodata, values).astype(dtype), window=window)


def _scene_of(info: CropInfo) -> object:
    return info["og_height"], info["og_width"], info["scene_transform"]


def _absent(crop: np.ndarray) -> float:
    return np.nan if crop.dtype.kind == "f" else IGNORE


def _unscaled(crop: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Back to the crop's size, taking each pixel from where the loader's resizing put it."""
    for axis, length in zip((1, 2), size, strict=True):
        if (given := crop.shape[axis]) != length:
            rounding = length - 1 if given > length else 0
            crop = crop.take((np.arange(length) * given + rounding) // length, axis)
    return crop


@lru_cache(8)
def _taper(height: int, width: int) -> np.ndarray:
    """Falls toward the edges, where a model sees least, but never to zero."""
    down, across = (np.minimum(np.arange(n) + 1, n - np.arange(n)) for n in (height, width))
    return np.outer(down, across).astype(np.float32)
