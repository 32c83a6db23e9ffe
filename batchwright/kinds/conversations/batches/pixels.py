"""Turns stored bytes into rows of pixel values, once, in the memory where they are wanted."""

from collections import UserDict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from batchwright.kinds.conversations.batches.buffers import new_pixels
from batchwright.kinds.conversations.layout import Layout

_VALUES_A_STEP = 1 << 16  # Small enough to stay in the cache from one operation to the next.


class PixelRows:
    def __init__(self, layout: Layout, dtype: type[np.generic]) -> None:
        self._dtype, self._repeats = dtype, layout.temporal_patch_size
        self._values = layout.patch_size**2
        self.width = 3 * self._repeats * self._values
        self._mean, self._std = (
            np.repeat(np.array(by_channel, np.float32), self.width // 3)
            for by_channel in (layout.image_mean, layout.image_std)
        )

    def join(self, parts: Sequence["np.ndarray | torch.Tensor"]) -> torch.Tensor:
        """Rows for rendered visuals, and for any rows that are made already."""
        if any(isinstance(part, torch.Tensor) for part in parts):
            return torch.cat([p if isinstance(p, torch.Tensor) else self.join([p]) for p in parts])
        sizes = [-(-len(part) // self._repeats) * part.shape[1] for part in parts]
        tensor, array = new_pixels((sum(sizes), self.width), self._dtype)
        for part, out in zip(parts, np.split(array, np.cumsum(sizes)[:-1]), strict=True):
            self._write(np.asarray(part), out)
        return tensor

    def normalize(self, rows: torch.Tensor) -> torch.Tensor:
        mean, std = (torch.from_numpy(row).to(rows.device) for row in (self._mean, self._std))
        # On a GPU, torch divides by a plain number through its reciprocal, which rounds otherwise.
        return rows.float().div_(torch.full_like(std, 255)).sub_(mean).div_(std)

    def _write(self, frames: np.ndarray, out: np.ndarray) -> None:
        steps = out.reshape(-1, frames.shape[1], 3, self._repeats, self._values)
        stride = max(1, _VALUES_A_STEP // self.width)
        for number, step in enumerate(steps):
            for start in range(0, len(step), stride):
                block = step[start : start + stride]
                for moment in range(self._repeats):
                    frame = frames[min(number * self._repeats + moment, len(frames) - 1)]
                    block[:, :, moment] = frame[start : start + stride]
                if self._dtype is np.float32:
                    # For all 256 bytes, this division equals upstream's product in float64.
                    rows = block.reshape(len(block), -1)
                    rows /= np.float32(255)
                    rows -= self._mean
                    rows /= self._std


class Pending(NamedTuple):
    """Rendered visuals whose rows nobody has asked for yet."""

    rows: PixelRows
    visuals: list[np.ndarray]


class LazyItem(UserDict[str, Any]):
    """Makes its pixel rows when they are read. `collate` does not read them, and saves a copy."""

    def __getitem__(self, key: str) -> Any:
        if isinstance(value := self.data[key], Pending):
            value = self.data[key] = value.rows.join(value.visuals)
        return value


def pixel_parts(item: Mapping[str, Any], key: str) -> list[Any]:
    value = (item.data if isinstance(item, LazyItem) else item).get(key)
    return value.visuals if isinstance(value, Pending) else [] if value is None else [value]
