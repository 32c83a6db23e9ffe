"""The part of a conversations Dataset that is the same with and without a workspace."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self, cast

import numpy as np
import torch

from batchwright.errors import UsageError, unknown
from batchwright.kinds.conversations.batches.base import Batcher, OpenItem, Rendered, Tensors
from batchwright.kinds.conversations.batches.patched import PatchBatcher
from batchwright.kinds.conversations.batches.pixels import lazy_copy
from batchwright.kinds.conversations.batches.processed import NO_BYTES, ProcessedBatcher
from batchwright.kinds.conversations.records import Objective
from batchwright.kinds.conversations.stored.tensor_format import TensorFormat
from batchwright.loading.dataset import Item, ItemDataset
from batchwright.loading.tokens import without_labels

_PIXEL_TYPES: dict[str, type[np.generic]] = {"float32": np.float32, "uint8": np.uint8}
_REJECTED = "rejected_"
_SCORED_BY_ROW = ("preference", "unpaired")


class ItemContents(NamedTuple):
    """One item, as it is stored."""

    tokens: np.ndarray
    visuals: Sequence[Rendered] = ()
    rejected: np.ndarray | None = None
    """The tokens of a pair's rejected side. `tokens` are then those of its chosen side."""
    desirable: bool | None = None


class ConversationItems(ItemDataset):
    vocab_size: int
    pad_id: int
    objective: Objective
    _batcher: Batcher

    def _set_layout(
        self, layout: TensorFormat, objective: Objective, pixels: str, dummy_image: bool
    ) -> None:
        if pixels not in _PIXEL_TYPES:
            raise unknown("type of pixels", pixels, _PIXEL_TYPES)
        self.vocab_size, self.pad_id, self.objective = layout.vocab_size, layout.pad_id, objective
        self.batch_format = {
            "pixels": pixels,
            "dummy_image": dummy_image,
            "objective": objective if objective in _SCORED_BY_ROW else "sft or text",
        }
        if layout.family.patched:
            self._batcher = PatchBatcher(layout, _PIXEL_TYPES[pixels], dummy_image)
        elif pixels == "uint8":
            raise UsageError(NO_BYTES)
        else:
            self._batcher = ProcessedBatcher(layout, dummy_image)

    @abstractmethod
    def _contents(self, index: int) -> ItemContents: ...

    def read(self, index: int, rng: np.random.Generator | None) -> Item:
        return dict(self._item(index))

    def draw(self, index: int, key: tuple[int, int, int]) -> Item:
        if self.transform:
            return super().draw(index, key)
        item = cast(Item, self._item(index))  # Its pixels wait for `collate`.
        if self.fields:
            item.update(self.fields_beside(item, index))
        return item

    def __getitem__(self, index: int) -> Item:
        return dict(super().__getitem__(index))

    def collate(self, items: Sequence[Item]) -> Tensors:
        """A batch of pairs has all the chosen sides, and then all the rejected ones."""
        return _Collation(self, self._batcher).collate(items)

    def collate_packed(self, rows: Sequence[Sequence[Item]], length: int) -> Tensors:
        return _Collation(self, self._batcher).collate_packed(rows, length)

    def batching_beside(self, parts: Sequence[ItemDataset]) -> "Self | _Collation":
        """With `dummy_image`, one part's videos and another's images make every batch need both."""
        batcher, layout = self._batcher, self._batcher.layout
        if not batcher.dummy_image or layout.has_both_visuals:
            return self
        kinds = [part._visual_kinds for part in parts if isinstance(part, ConversationItems)]
        if not (evened := layout.evening_out(frozenset[str]().union(*kinds))).has_both_visuals:
            return self
        batcher = copy.copy(batcher)
        batcher.layout = evened
        return _Collation(self, batcher, layout.dummy_tokens)

    @cached_property
    def _visual_kinds(self) -> frozenset[str]:
        """Those of the whole dataset, so that each of its splits gets the same dummies."""
        return self._batcher.layout.dataset_kinds

    def as_filler(self, item: Item) -> Item:
        filler = without_labels(item)
        if self.objective == "preference":
            filler[f"{_REJECTED}labels"] = without_labels(_rejected_side(item))["labels"]
        return filler

    def _item(self, index: int) -> OpenItem:
        contents = self._contents(index)
        item = self._batcher.item(contents.tokens, contents.visuals)
        if contents.rejected is not None:
            rejected = self._batcher.text(contents.rejected)
            item.update({_REJECTED + key: value for key, value in rejected.items()})
        if contents.desirable is not None:
            item["desirable"] = torch.tensor(contents.desirable)
        return item

    def normalize(self, pixel_values: torch.Tensor | None) -> torch.Tensor | None:
        """The float32 values for rows of `pixels="uint8"`, computed on the rows' own device."""
        if pixel_values is None or pixel_values.dtype != torch.uint8:
            return pixel_values
        return self._batcher.normalize(pixel_values)


class _Collation(NamedTuple):
    dataset: ConversationItems
    batcher: Batcher
    added_tokens: int = 0
    """The room that each item needs for a dummy, beyond what its own dataset gives it."""

    @property
    def lengths(self) -> np.ndarray | None:
        own = self.dataset.lengths
        return None if own is None else own + self.added_tokens

    def collate(self, items: Sequence[Item]) -> Tensors:
        if self.dataset.objective == "preference":
            return self.batcher.collate([*items, *map(_rejected_side, items)])
        batch = self.batcher.collate(items)
        if self.dataset.objective == "unpaired":
            batch["desirable"] = torch.tensor([bool(item["desirable"]) for item in items])
        return batch

    def collate_packed(self, rows: Sequence[Sequence[Item]], length: int) -> Tensors:
        if self.dataset.objective in _SCORED_BY_ROW:
            raise UsageError(
                f"The {self.dataset.objective} objective scores each row as a whole, so its items "
                'cannot share rows. Use batching="grouped", which also saves padding.'
            )
        return self.batcher.collate_packed(rows, length)


def _rejected_side(pair: Item) -> OpenItem:
    side = lazy_copy(pair)
    side.update(
        {key.removeprefix(_REJECTED): pair[key] for key in pair if key.startswith(_REJECTED)}
    )
    return side
