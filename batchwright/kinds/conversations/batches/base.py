"""What the batches of every profile share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from batchwright.kinds.conversations.batches.pixels import lazy_copy
from batchwright.kinds.conversations.stored.tensor_format import TensorFormat, unpack_tokens
from batchwright.loading.dataset import Item
from batchwright.loading.tokens import IGNORED, pack_batch, pad_batch

Items = Sequence[Mapping[str, Any]]
OpenItem = MutableMapping[str, Any]
"""An item, whose pixels may be made only when they are read."""
Tensors = Item
"""A batch's keys and values."""


class Rendered(NamedTuple):
    kind: str
    height: int
    width: int
    seconds: float
    content: np.ndarray


class Batcher(ABC):
    def __init__(self, layout: TensorFormat, token_keys: Sequence[str], dummy_image: bool) -> None:
        self.layout, self._token_keys, self.dummy_image = layout, token_keys, dummy_image

    @abstractmethod
    def item(self, tokens: np.ndarray, visuals: Sequence[Rendered]) -> OpenItem: ...

    @abstractmethod
    def normalize(self, pixel_values: torch.Tensor) -> torch.Tensor: ...

    def collate(self, items: Items) -> Tensors:
        if dummies := self._dummies(items):
            items = [self._with_dummies(items[0], dummies), *items[1:]]
        batch = pad_batch(items, self.layout.pad_id, self.layout.family.extra_column)
        return batch | self._per_token([[item] for item in items], batch) | self._visuals(items)

    def collate_packed(self, rows: Sequence[Items], length: int) -> Tensors:
        if dummies := self._dummies([item for row in rows for item in row]):
            used = [sum(len(item["input_ids"]) for item in row) for row in rows]
            fullest = length - self.layout.dummy_tokens * len(dummies)
            place = next((place for place, size in enumerate(used) if 0 < size <= fullest), 0)
            rows, (first, *others) = list(rows), rows[place]
            rows[place] = [self._with_dummies(first, dummies), *others]
        batch = pack_batch(rows, length, self.layout.pad_id)
        items = [item for row in rows for item in row]
        return batch | self._per_token(rows, batch) | self._visuals(items)

    def measure(self, batch: Tensors) -> dict[str, int]:
        ids, mask = batch["input_ids"], batch["attention_mask"]
        floats = [v for v in batch.values() if torch.is_tensor(v) and v.is_floating_point()]
        return {
            "tokens": int(mask.sum(1).max()),
            "lowest_id": int(ids.min()),
            "highest_id": int(ids.max()),
            "pad_tokens": self.layout.stray_pads(ids[mask].numpy()),
            "non_finite": sum(int((~np.isfinite(values.numpy())).sum()) for values in floats),
        }

    @abstractmethod
    def _visuals(self, items: Items) -> Tensors: ...

    @abstractmethod
    def _kinds_in(self, items: Items) -> list[str]:
        """The kinds of visual that these items have."""

    @abstractmethod
    def _dummy(self, kinds: Sequence[str]) -> OpenItem:
        """An item that holds only the smallest visual of each kind, and trains nothing."""

    def _dummies(self, items: Items) -> list[str]:
        return self.layout.dummies(self._kinds_in(items)) if self.dummy_image else []

    def _with_dummies(self, item: Mapping[str, object], kinds: Sequence[str]) -> OpenItem:
        """They go after the text, where they can change no other token's state."""
        joined: OpenItem = lazy_copy(item)
        dummy = self._dummy(kinds)
        dummy["attention_mask"][:] = False
        for key in ("input_ids", "attention_mask", "labels", *self._token_keys):
            joined[key] = torch.cat([joined[key], dummy.pop(key)])
        joined.update({key: value for key, value in dummy.items() if value is not None})
        return joined

    def text(self, tokens: np.ndarray) -> dict[str, torch.Tensor]:
        """The keys of an item that have one value a token."""
        ids, trained = unpack_tokens(tokens)
        return {
            "input_ids": torch.from_numpy(ids),
            "attention_mask": torch.from_numpy(np.ones(len(ids), np.bool_)),
            "labels": torch.from_numpy(np.where(trained, ids, IGNORED)),
        }

    def _per_token(self, rows: Sequence[Items], batch: Tensors) -> Tensors:
        joined = {key: torch.zeros_like(batch["input_ids"]) for key in self._token_keys}
        for key, out in joined.items():
            for row, items in zip(out, rows, strict=True):
                if items:
                    values = torch.cat([item[key] for item in items])
                    row[: len(values)] = values
        return joined


def concatenated(items: Items, key: str) -> torch.Tensor | None:
    present = [item[key] for item in items if item.get(key) is not None]
    return torch.cat(present) if present else None
