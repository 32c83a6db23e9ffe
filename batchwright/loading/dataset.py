"""What every Dataset of ours offers to the loader."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from torch.utils.data import Dataset

from batchwright.errors import UsageError
from batchwright.loading.batch import Drawn, Share
from batchwright.loading.draws import Draws, Shuffled, Weighted
from batchwright.store.hashing import digest_of
from batchwright.store.strings import Strings

if TYPE_CHECKING:
    from batchwright.display import Block
    from batchwright.store.built import Built

Item = dict[str, Any]
Transform = Callable[[Item, np.random.Generator], Item]


class ItemDataset(Dataset[Item], ABC):
    """One split's items. A kind implements `read` and `collate`; the loader calls `draw`."""

    kind: str
    split: str
    ids: Sequence[str]
    fingerprint: str
    weights: np.ndarray | None = None
    """Float64, one an item, summing to 1. None outside the training split."""
    weighted: bool = False
    """Whether training draws by `weights`, with replacement, rather than shuffling."""
    lengths: np.ndarray | None = None
    """For token data, the most tokens that each item can have."""
    vocabulary: str | None = None
    """Equal between datasets whose items can share a batch."""
    batch_size: int = 8
    fields: Sequence[str] = ()
    """Keys that `draw` adds from the user's columns. `collate` leaves them to the loader."""
    transform: Transform | None = None
    random: bool = False
    """Whether `read` uses its generator. Making one takes longer than reading a short item."""

    @abstractmethod
    def read(self, index: int, rng: np.random.Generator | None) -> Item:
        """The item. All randomness comes from `rng`, which is None unless `random` is set."""

    @abstractmethod
    def collate(self, items: Sequence[Item]) -> dict[str, Any]:
        """One batch from these items."""

    @abstractmethod
    def as_filler(self, item: Item) -> Item:
        """A copy with every label ignored, for a rank that has nothing in the last batch."""

    def collate_packed(self, rows: Sequence[Sequence[Item]], length: int) -> dict[str, Any]:
        """One batch in which each row joins several items and has `length` tokens."""
        raise UsageError(f'{self.kind} datasets cannot be packed. Leave out batching="packed".')

    def read_batch(self, indices: Sequence[int]) -> dict[str, Any] | None:
        """What `collate` would make of these items, if the kind has a quicker way to it.

        The loader asks only when there is no randomness, transform or field.
        """
        return None

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> Item:
        """Outside a loader, an item's randomness depends on its index alone."""
        index = range(len(self))[index]
        return self.draw(index, (0, 0, index))

    def __getitems__(self, indices: Sequence[int]) -> Sequence[Item]:
        """Called by DataLoader with a whole batch's indices."""
        if isinstance(indices, Share):
            return Drawn(self, indices)
        return [self[index] for index in indices]

    def draws(self, use_weights: bool = True) -> Draws:
        """How training picks this dataset's items."""
        if use_weights and self.weighted and self.weights is not None:
            return Weighted(self.weights, len(self))
        return Shuffled(len(self))

    def draw(self, index: int, key: tuple[int, int, int]) -> Item:
        """The item as drawn at `key`: a seed, an epoch and a position in it."""
        rng = np.random.default_rng(key) if self.random or self.transform else None
        item = self.read(index, rng if self.random else None)
        if self.fields:
            item = {**item, **self.fields_beside(item, index)}
        return self.transform(item, rng) if self.transform and rng else item

    def fields_beside(self, item: Item, index: int) -> dict[str, Any]:
        """`field_values`, unless one of them would replace a key of `item`."""
        if taken := [name for name in self.fields if name in item]:
            raise UsageError(
                f"metadata.fields names {taken[0]!r}, which would replace a key of every "
                f"{self.kind} item. Rename that column."
            )
        return self.field_values(index)

    def field_values(self, index: int) -> dict[str, Any]:
        return {}


class BuiltDataset(ItemDataset):
    """A split of a workspace's dataset. Item `index` is row `rows[index]` of `built.arrays`.

    It pickles as its arguments, so a subclass may hold memory maps freely. `options` are the
    keywords of `open_dataset` that the subclass names in its own `__init__`, and passes on.
    """

    def __init__(self, built: Built, split: str, **options: Any) -> None:
        self.built, self.split, self.options = built, split, options
        self.kind = built.kind
        self.rows = built.lists[split]
        self.ids = Strings(built.lists["id_text"], built.lists["id_offsets"], self.rows)
        self.fingerprint = digest_of(built.fingerprint, split)
        self.vocabulary = built.info.get("vocabulary")
        self.batch_size = built.settings["loader"]["batch_size"]
        self.fields = built.settings["metadata"]["fields"]
        if split == "train":
            self.weights, self.weighted = built.weights, built.weight_method != "uniform"
        if "length" in built.arrays:
            self.lengths = built.arrays["length"][self.rows]

    @abstractmethod
    def measure_batch(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Numbers about a real batch, for `Kind.batch_constraints`."""

    @abstractmethod
    def preview(self, index: int) -> Sequence[Block]:
        """What the model will see of one item."""

    def field_values(self, index: int) -> dict[str, Any]:
        by_sample = Strings(self.built.lists["field_text"], self.built.lists["field_offsets"])
        return json.loads(by_sample[self.built.arrays["sample"][self.rows[index]]])

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = (type(self), self.built, self.split, self.options)
        return _reopen, arguments, {"transform": self.transform}


def _reopen(
    dataset: type[BuiltDataset], built: Built, split: str, options: dict[str, Any]
) -> BuiltDataset:
    return dataset(built, split, **options)
