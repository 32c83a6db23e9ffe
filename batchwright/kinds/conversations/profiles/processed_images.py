"""What a model's own processor makes of images, apart from any record's text."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from batchwright.kinds.conversations.media.visuals import Visual
from batchwright.kinds.conversations.profiles.pretrained import Pretrained, load_pretrained
from batchwright.kinds.conversations.profiles.rows import common_prefix, common_suffix
from batchwright.kinds.conversations.stored.processed import narrowed, to_bytes

if TYPE_CHECKING:
    from PIL.Image import Image

_TILING = ("do_image_splitting", "crop_to_patches")
"""The options by which processors cut even a small picture into many tiles."""


@dataclass(frozen=True)
class ProcessorRenderer:
    archive: bytes
    options: Mapping[str, object]
    keys: Sequence[str]
    is_compact: bool = False

    def __call__(self, visual: Visual, decoded: Iterable[Image]) -> np.ndarray:
        """The processor's outputs for a record's images, in their stored form."""
        model = load_pretrained(self.archive, self.options)
        return to_bytes(self.stored(model.asked_about(list(decoded))))

    def stored(self, outputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        steps = load_pretrained(self.archive, self.options).processor.image_processor
        arrays = {key: np.ascontiguousarray(outputs[key]) for key in self.keys}
        if not self.is_compact:
            return arrays
        scale = steps.rescale_factor if getattr(steps, "do_rescale", False) else 1
        is_normalised = getattr(steps, "do_normalize", False)
        mean, std = (steps.image_mean, steps.image_std) if is_normalised else (0, 1)
        return narrowed(arrays, scale, mean, std)


def dummy_outputs(model: Pretrained, token_keys: Sequence[str]) -> dict[str, np.ndarray]:
    """The outputs for one small picture. Those with a value a token cover only its own tokens."""
    known = model.processor.image_processor.valid_kwargs.__annotations__
    untiled = {option: False for option in _TILING if option in known}
    outputs = model.asked_about([sample_image()], "?", untiled)
    ids, without = (one["input_ids"][0].tolist() for one in (outputs, model.asked_about([])))
    start = common_prefix(ids, without)
    stop = len(ids) - common_suffix(ids[start:], without[start:])
    return outputs | {key: outputs[key][0, start:stop] for key in ("input_ids", *token_keys)}


def sample_image() -> Image:
    from PIL import Image

    return Image.new("RGB", (96, 64), (10, 120, 250))
