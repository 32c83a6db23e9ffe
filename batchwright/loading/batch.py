"""A batch, and how a worker makes one."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any, NoReturn

import torch

from batchwright.loading.ahead import ReadAhead
from batchwright.loading.dataset import Drawn, ItemDataset


class Batch(dict[str, Any]):
    """A dict of a model's inputs, so that `model(**batch)` works.

    `ids`, `filler` and `fields` are attributes and not keys, but `batch["ids"]`, `batch["filler"]`
    and `batch[field]` read them too.
    """

    ids: list[str]
    """The ids of the items, row by row. A batch of filler has none."""
    filler: bool
    """Whether this only keeps a rank in step: it holds one item, with every label ignored."""
    fields: dict[str, list[Any]]
    """The columns named by `metadata.fields`, with one value for each of `ids`."""

    def __missing__(self, key: str) -> Any:
        extras = vars(self)
        return extras[key] if key in ("ids", "filler") else extras.get("fields", {})[key]

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("ids", "filler", "fields"):
            raise AttributeError(
                f"This batch was rebuilt from its keys, as trainers do, and lost its {name}. "
                "Read that where the batch leaves the loader."
            )
        raise AttributeError(f"A batch has no attribute {name!r}. Its tensors are keys.")

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> Batch:
        """Returns a copy with its tensors on `device`."""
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
    ahead: ReadAhead | None = None

    def __call__(self, drawn: Drawn) -> Any:
        dataset, share = self.dataset, drawn.share
        if self.ahead:
            self.ahead.reach(share)
        # Read before `collate_fn` runs, since it may take keys out of the items.
        real = drawn.items if dataset.fields and not share.filler else []
        fields = {name: [item.get(name) for item in real] for name in dataset.fields}
        collated = self._padded(drawn) if self.pack_length is None else self._packed(drawn)
        if type(collated) is not dict:
            return collated
        batch = Batch(collated)
        batch.filler, batch.fields = share.filler, fields
        batch.ids = [] if share.filler else [dataset.ids[index] for index in share]
        return batch

    def _padded(self, drawn: Drawn) -> Any:
        dataset, share = self.dataset, drawn.share
        if self.collate_fn:
            return self.collate_fn(drawn.items)
        as_stored = not (dataset.random or dataset.transform or dataset.fields or share.filler)
        return (as_stored and dataset.read_batch(share)) or dataset.collate(drawn.items)

    def _packed(self, drawn: Drawn) -> Any:
        assert self.pack_length is not None
        items = iter(drawn.items)
        rows = [list(islice(items, size)) for size in drawn.share.row_sizes]
        if self.collate_fn:
            return self.collate_fn(rows)
        return self.dataset.collate_packed(rows, self.pack_length)
