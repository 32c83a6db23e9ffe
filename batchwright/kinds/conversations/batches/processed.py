"""Items and batches of whatever a Hugging Face processor gives."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch

from batchwright.errors import UsageError
from batchwright.kinds.conversations.batches.base import Batcher, Items, OpenItem, Rendered, Tensors
from batchwright.kinds.conversations.stored.processed import outputs_in, outputs_in_text
from batchwright.kinds.conversations.stored.tensor_format import TensorFormat, pack_tokens

NO_BYTES = (
    'A processor normalises for itself, so it has no bytes to give. Leave out pixels="uint8".'
)


class ProcessedBatcher(Batcher):
    def __init__(self, layout: TensorFormat, dummy_image: bool) -> None:
        super().__init__(layout, layout.token_keys, dummy_image)

    def text(self, tokens: np.ndarray) -> dict[str, torch.Tensor]:
        more = zip(self.layout.token_keys, tokens[1:], strict=True)
        return super().text(tokens) | {k: torch.from_numpy(row.astype(np.int64)) for k, row in more}

    def item(self, tokens: np.ndarray, visuals: Sequence[Rendered]) -> OpenItem:
        item: OpenItem = {**self.text(tokens), **dict.fromkeys(self.layout.visual_keys)}
        for visual in visuals:
            item.update({k: torch.from_numpy(v) for k, v in outputs_in(visual.content).items()})
        return item

    def normalize(self, pixel_values: torch.Tensor) -> torch.Tensor:
        raise UsageError(NO_BYTES)

    def collate_packed(self, rows: Sequence[Items], length: int) -> Tensors:
        if own := [*self.layout.token_keys, *(k for k in self.layout.visual_keys if "grid" in k)]:
            raise UsageError(
                f"This processor gives {own[0]}, from which its model derives positions or masks "
                'of its own. Use batching="grouped", or for Qwen its own profile.'
            )
        return super().collate_packed(rows, length)

    def _visuals(self, items: Items) -> Tensors:
        return {
            key: _joined([item[key] for item in items if item[key] is not None])
            for key in self.layout.visual_keys
        }

    def _kinds_in(self, items: Items) -> list[str]:
        has_image = any(item[key] is not None for item in items for key in self.layout.visual_keys)
        return ["processed"] if has_image else []

    def _dummy(self, kinds: Sequence[str]) -> OpenItem:
        outputs = self._dummy_outputs
        ids, more = outputs["input_ids"], [outputs[key] for key in self.layout.token_keys]
        text = self.text(pack_tokens(ids, np.zeros(len(ids), np.bool_), *more))
        return text | {key: torch.from_numpy(outputs[key]) for key in self.layout.visual_keys}

    @cached_property
    def _dummy_outputs(self) -> dict[str, np.ndarray]:
        return outputs_in_text(self.layout.dummy)


def _joined(tensors: Sequence[torch.Tensor]) -> torch.Tensor | None:
    """Along the first axis, with zeros after the data on the others, as processors pad."""
    if not tensors:
        return None
    sides = np.max([tensor.shape[1:] for tensor in tensors], axis=0).astype(int).tolist()
    out = tensors[0].new_zeros(sum(map(len, tensors)), *sides)
    for tensor, place in zip(tensors, out.split([len(t) for t in tensors]), strict=True):
        place[tuple(map(slice, tensor.shape))] = tensor
    return out
