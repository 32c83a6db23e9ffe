"""Resizes pictures, and cuts them into the patches that Ovis and Qwen read."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from batchwright.kinds.conversations.families import Family
from batchwright.kinds.conversations.media.visuals import Visual

if TYPE_CHECKING:
    from PIL import Image

# A smaller picture would not repay the import of Numba, and a larger one is too big to copy.
_COMPILED_PIXELS = range(1 << 18, 1 << 25)
_COMPILED_FILTERS = ("bilinear", "bicubic")


@dataclass(frozen=True)
class Renderer:
    patch_size: int
    hidden_stride: int
    resample: str
    family: Family

    @property
    def recipe(self) -> tuple[object, ...]:
        """All that decides its bytes."""
        shape = (self.patch_size, self.hidden_stride, self.resample, self._is_width_first)
        return (*shape, "frames by torch") if self._has_torch_frames else shape

    def __call__(self, visual: Visual, decoded: Iterable[Image.Image]) -> np.ndarray:
        """Uint8 of the shape [frames, patches, 3, values], with each block's patches together."""
        patch, stride = self.patch_size, self.hidden_stride
        rows, columns = visual.height // (patch * stride), visual.width // (patch * stride)
        # A patch's line moves as one element, which is several times faster than byte by byte.
        line = np.dtype((np.void, patch))
        out = np.empty((visual.frame_count, rows, columns, stride, stride, 3, patch), line)
        by_torch, previous = self._has_torch_frames and visual.kind == "video", None
        planes_of = self._torch_planes if by_torch else self._planes
        for number, picture in enumerate(decoded):
            if picture is previous:
                out[number] = out[number - 1]
                continue
            previous = picture
            for channel, plane in enumerate(planes_of(picture, visual)):
                lines = np.frombuffer(plane, line).reshape(rows, stride, patch, columns, stride)
                out[number, ..., channel, :] = lines.transpose(0, 3, 1, 4, 2)
        return out.view(np.uint8).reshape(visual.frame_count, -1, 3, patch * patch)

    @property
    def _is_width_first(self) -> bool:
        """Pillow may resize in either order, which changes values by 1. Ovis needs this one."""
        return self.family.resizing == "ovis"

    @property
    def _has_torch_frames(self) -> bool:
        return self.family.torch_frames and self.resample in ("bilinear", "bicubic")

    def _planes(self, picture: Image.Image, visual: Visual) -> list[bytes]:
        """Pillow's values, by quicker loops where Pillow would resize the width first."""
        narrower, lower = picture.width - visual.width, picture.height - visual.height
        is_width_first = lower <= max(2 * narrower, 0) and picture.height <= 100 * picture.width
        if (
            (narrower or lower)
            and (is_width_first or self._is_width_first)
            and self.resample in _COMPILED_FILTERS
            and picture.width * picture.height in _COMPILED_PIXELS
        ):
            from batchwright.kinds.conversations.media.resizing import resized_planes

            planes = resized_planes(picture, visual.width, visual.height, self.resample)
            return [plane.tobytes() for plane in planes]
        return self._pillow_planes(picture, visual)

    def _pillow_planes(self, picture: Image.Image, visual: Visual) -> list[bytes]:
        from PIL.Image import Resampling

        resample, size = Resampling[self.resample.upper()], (visual.width, visual.height)
        if self._is_width_first and picture.width != visual.width:
            picture = picture.resize((visual.width, picture.height), resample)
        if picture.size != size:
            picture = picture.resize(size, resample)
        return [picture.tobytes("raw", channel) for channel in "RGB"]

    def _torch_planes(self, picture: Image.Image, visual: Visual) -> list[bytes]:
        """torchvision's `resize` is this call, so it need not be installed."""
        if picture.size == (visual.width, visual.height):
            return self._pillow_planes(picture, visual)
        import torch

        frame = torch.from_numpy(np.array(picture))[None].permute(0, 3, 1, 2)
        size = (visual.height, visual.width)
        resized = torch.nn.functional.interpolate(frame, size, mode=self.resample, antialias=True)
        return [plane.tobytes() for plane in resized[0].numpy()]
