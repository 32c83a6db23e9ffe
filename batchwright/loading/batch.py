"""What travels to a worker, and what comes back."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import torch

if TYPE_CHECKING:
    from batchwright.loading.dataset import Item, ItemDataset


class Share(list[int]):
    """The indices of one rank's batch. It holds all that a worker needs to know."""

    __slots__ = ("epoch", "filler", "positions", "row_sizes", "seed")

    def __init__(self, seed: int, epoch: int, filler: bool) -> None:
        self.seed, self.epoch, self.filler = seed, epoch, filler
        self.positions: list[int] = []
        self.row_sizes: list[int] = []
        """When packing, the number of items in each row."""


class Drawn(list["Item"]):
    """The items of a share."""

    share: Share


class Batch(dict[str, Any]):
    """A model's inputs. The rest are attributes, not keys, so that `model(**batch)` works.

    `batch["ids"]`, `batch["filler"]` and `batch[field]` read them too.
    """

    ids: list[str]
    """Of the items, row by row. Empty for filler."""
    filler: bool
    """Whether this only keeps a rank in step: it holds one item, with every label ignored."""
    fields: dict[str, list[Any]]
    """The columns named by `metadata.fields`, with one value for each of `ids`."""

    def __missing__(self, key: str) -> Any:
        extras = vars(self)
        return extras[key] if key in ("ids", "filler") else extras.get("fields", {})[key]

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> Batch:
        """A copy with its tensors on `device`."""
        moved = copy.copy(self)
        for key, value in self.items():
            moved[key] = _moved(value, device, non_blocking)
        return moved


def _moved(value: Any, device: torch.device | str | int, non_blocking: bool) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(device, non_blocking=non_blocking)
    if type(value) in (list, tuple):
        return type(value)(_moved(one, device, non_blocking) for one in value)
    if type(value) is dict:
        return {key: _moved(one, device, non_blocking) for key, one in value.items()}
    return value


@dataclass
class Collator:
    dataset: ItemDataset
    collate_fn: Callable[[Any], Any] | None
    pack_length: int | None

    def __call__(self, items: Drawn) -> Any:
        share = items.share
        if self.pack_length is None:
            collated = (self.collate_fn or self.dataset.collate)(list(items))
        else:
            remaining = iter(items)
            rows = [list(islice(remaining, size)) for size in share.row_sizes]
            if self.collate_fn:
                collated = self.collate_fn(rows)
            else:
                collated = self.dataset.collate_packed(rows, self.pack_length)
        if type(collated) is not dict:
            return collated
        batch = Batch(collated)
        batch.filler = share.filler
        batch.ids = [] if share.filler else [self.dataset.ids[index] for index in share]
        real = items[: len(batch.ids)]
        batch.fields = {name: [item.get(name) for item in real] for name in self.dataset.fields}
        return batch
