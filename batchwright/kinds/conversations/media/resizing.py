"""Pillow's resizing of RGB pictures, value for value, in loops that use vector instructions.

The width is resized first, as the height of the transposed picture. Each pass sums neighbours with
weights of 22 bits, and rounds to a byte.
"""

from functools import lru_cache

import numpy as np
from PIL import Image

from batchwright.bpe.kernels import kernel

_BITS = 22
_REACH = {"bilinear": 1.0, "bicubic": 2.0}


def resized_planes(picture: Image.Image, width: int, height: int, resample: str) -> np.ndarray:
    """Uint8 of the shape [3, height, width]. `resample` is `bilinear` or `bicubic`."""
    pixels = np.frombuffer(picture.tobytes("raw", "RGBX"), np.uint32).reshape(picture.height, -1)
    if width != picture.width:
        pixels = _transposed(_with_height(_transposed(pixels), width, resample))
    if height != picture.height:
        pixels = _with_height(pixels, height, resample)
    return _planes(pixels.view(np.uint8).reshape(-1)).reshape(3, height, width)


def _with_height(pixels: np.ndarray, height: int, resample: str) -> np.ndarray:
    taps = _taps(len(pixels), height, resample)
    return _mixed_rows(pixels.view(np.uint8), *taps).view(np.uint32)


@lru_cache(64)
def _taps(before: int, after: int, resample: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each new row, the first old row that it mixes, their number and their weights."""
    scale = before / after
    reach = _REACH[resample] * (widening := max(scale, 1.0))
    centres = (np.arange(after) + 0.5) * scale
    starts = np.maximum((centres - reach + 0.5).astype(np.int64), 0)
    counts = np.minimum((centres + reach + 0.5).astype(np.int64), before) - starts
    steps = np.arange(counts.max())
    x = np.abs((starts[:, None] + steps - centres[:, None] + 0.5) * (1.0 / widening))
    if resample == "bilinear":
        weights = 1.0 - x
    else:
        weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5)
    weights[(x >= _REACH[resample]) | (steps >= counts[:, None])] = 0
    weights /= weights.cumsum(axis=1)[:, -1:]  # `sum` would add them in another order.
    return starts, counts, (weights * (1 << _BITS) + np.copysign(0.5, weights)).astype(np.int32)


@kernel
def _mixed_rows(
    rows: np.ndarray, starts: np.ndarray, counts: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    length = rows.shape[1]
    mixed, sums = np.empty((len(starts), length), np.uint8), np.empty(length, np.int32)
    for new in range(len(starts)):
        sums[:] = 1 << (_BITS - 1)
        for step in range(counts[new]):
            row, weight = rows[starts[new] + step], weights[new, step]
            for at in range(length):
                sums[at] += row[at] * weight
        out = mixed[new]
        for at in range(length):
            out[at] = min(max(sums[at] >> _BITS, 0), 255)
    return mixed


@kernel
def _transposed(pixels: np.ndarray) -> np.ndarray:
    height, width = pixels.shape
    turned = np.empty((width, height), np.uint32)
    for top in range(0, height, 8):  # So few rows stay in the processor's cache together.
        strip = pixels[top : top + 8]
        for x in range(width):
            out = turned[x, top:]
            for y in range(len(strip)):
                out[y] = strip[y, x]
    return turned


@kernel
def _planes(values: np.ndarray) -> np.ndarray:
    planes = np.empty((3, len(values) // 4), np.uint8)
    for channel in range(3):
        plane = planes[channel]
        for at in range(len(plane)):
            plane[at] = values[4 * at + channel]
    return planes
