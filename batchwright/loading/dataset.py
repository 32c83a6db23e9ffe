"""What every Dataset of ours offers to the loader."""

from __future__ import annotations

import inspect
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from torch.utils.data import Dataset

from batchwright.errors import BatchwrightError, UsageError
from batchwright.loading.draws import Draws, Shuffled, Weighted
from batchwright.loading.identity import (
    OPTION,
    Content,
    content_difference,
    digest_of_arrays,
    is_plain,
    options_in,
    settings_content,
)
from batchwright.loading.share import Share
from batchwright.registry import declaration_of
from batchwright.store.built import Built
from batchwright.store.checksums import part_checksums
from batchwright.store.hashing import digest_of
from batchwright.store.released_states import released_contents
from batchwright.store.strings import Strings
from batchwright.workspace import Workspace

if TYPE_CHECKING:
    from batchwright.display import Block

Item = dict[str, Any]
Transform = Callable[[Item, np.random.Generator], Item]


class Batching(Protocol):
    """What a mixture asks of a part to plan and to make batches."""

    @property
    def lengths(self) -> np.ndarray | None: ...

    def collate(self, items: Sequence[Item]) -> dict[str, Any]: ...

    def collate_packed(self, rows: Sequence[Sequence[Item]], length: int) -> dict[str, Any]: ...


class ItemDataset(Dataset[Item], ABC):
    """The items of one split, as a torch Dataset.

    A kind implements `read`, `collate` and `as_filler`, and the loader calls `draw`.
    """

    kind: str
    split: str
    ids: Sequence[str]
    fingerprint: str
    """A hash that is equal for datasets that give the same items. Set it with `identify`."""
    content: Content = MappingProxyType({})
    """What the fingerprint is a hash of. A build of release 0.1 has only its split and options."""
    released_fingerprint: str | None = None
    """The fingerprint that release 0.1 gave the same dataset, which its loader states hold."""
    weights: np.ndarray | None = None
    """A float64 weight for each item. They sum to 1, and only the training split has them."""
    weighted: bool = False
    """Whether training draws by `weights`, with replacement, rather than shuffling."""
    lengths: np.ndarray | None = None
    """For token data, the most tokens that each item can have."""
    vocabulary: str | None = None
    """A hash that is equal for datasets whose items can share a batch."""
    batch_format: Mapping[str, object] = MappingProxyType({})
    """The settings and options, by name, that must also be equal for datasets to share a batch."""
    batch_size: int = 8
    fields: Sequence[str] = ()
    """Keys that `draw` adds from the user's columns. `collate` leaves them to the loader."""
    transform: Transform | None = None
    random: bool = False
    """Whether `read` uses its generator. Making one takes longer than reading a short item."""

    @abstractmethod
    def read(self, index: int, rng: np.random.Generator | None) -> Item:
        """Returns item `index`.

        Take all randomness from `rng`, which is None unless the Dataset sets `random = True`.
        """

    @abstractmethod
    def collate(self, items: Sequence[Item]) -> dict[str, Any]:
        """Makes one batch from these items."""

    @abstractmethod
    def as_filler(self, item: Item) -> Item:
        """Returns a copy with every label ignored, for a rank with no item in the last batch."""

    def collate_packed(self, rows: Sequence[Sequence[Item]], length: int) -> dict[str, Any]:
        """Makes one batch in which each row joins several items and has `length` tokens."""
        raise UsageError(f'{self.kind} datasets cannot be packed. Leave out batching="packed".')

    def batching_beside(self, parts: Sequence[ItemDataset]) -> Batching:
        """Returns the object that batches this dataset's items when it is mixed with `parts`.

        By default, that is the dataset itself.
        """
        return self

    def read_batch(self, indices: Sequence[int]) -> dict[str, Any] | None:
        """Returns the batch of these items if the kind has a quicker way than `collate`, or None.

        The loader asks only when there is no randomness, transform or field.
        """
        return None

    def identify(self, content: Content) -> None:
        """Sets the fingerprint from all that decides the items, and from nothing else."""
        self.content = json.loads(json.dumps({**content, "split": self.split}))
        self.fingerprint = digest_of(self.content)

    def difference(self, fingerprint: object, content: Content) -> str | None:
        """Says how the dataset with this fingerprint and content differs, or returns None."""
        if fingerprint == self.fingerprint or (
            not content and fingerprint and fingerprint == self.released_fingerprint
        ):
            return None
        named = content and self.content and content_difference(content, self.content)
        return named or "its data, its settings or its split differ"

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
        """Returns the rule by which training picks items: by weight, or by a shuffle."""
        if use_weights and self.weighted and self.weights is not None:
            return Weighted(self.weights, len(self))
        return Shuffled(len(self))

    def draw(self, index: int, key: tuple[int, int, int]) -> Item:
        """Returns item `index`, with its fields added and its transform applied.

        `key` holds the seed, the epoch and the position that decide its randomness.
        """
        rng = np.random.default_rng(key) if self.random or self.transform else None
        item = self.read(index, rng if self.random else None)
        if self.fields:
            item = {**item, **self.fields_beside(item, index)}
        return self.transform(item, rng) if self.transform and rng else item

    def fields_beside(self, item: Item, index: int) -> dict[str, Any]:
        """Returns the item's values of `metadata.fields`.

        It raises `UsageError` if one of them is named like a key of `item`.
        """
        if taken := [name for name in self.fields if name in item]:
            raise UsageError(
                f"metadata.fields names {taken[0]!r}, which would replace a key of every "
                f"{self.kind} item. Rename that column."
            )
        return self.field_values(index)

    def field_values(self, index: int) -> dict[str, Any]:
        return {}


class Drawn(Sequence[Item]):
    """The items of a share. They are read on first use, since `read_batch` may do without them."""

    def __init__(self, dataset: ItemDataset, share: Share) -> None:
        self._dataset, self.share = dataset, share

    def __len__(self) -> int:
        return len(self.share)

    def __getitem__(self, index: Any) -> Any:
        return self.items[index]

    @cached_property
    def items(self) -> list[Item]:
        dataset, share = self._dataset, self.share
        places = zip(share, share.positions, strict=True)
        items = [dataset.draw(index, (share.seed, share.epoch, at)) for index, at in places]
        return list(map(dataset.as_filler, items)) if share.filler else items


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
        self.fingerprint = self.released_fingerprint = digest_of(built.fingerprint, split)
        if built.content is None:  # Release 0.1 built it, and its fingerprint covers no option.
            self.content = {**self._chosen_options(), "split": split}
        else:
            self.identify({**built.content.get(split, {}), **self._chosen_options()})
        self.vocabulary = built.info.get("vocabulary")
        self.batch_size = built.settings["loader"]["batch_size"]
        self.fields = built.settings["metadata"]["fields"]
        if split == "train":
            self.weights, self.weighted = built.weights, built.weight_method != "uniform"
        if "length" in built.arrays:
            self.lengths = built.arrays["length"][self.rows]

    @abstractmethod
    def measure_batch(self, batch: dict[str, Any]) -> dict[str, Any]:
        """Returns measurements of a batch, which `Kind.batch_constraints` then checks."""

    @abstractmethod
    def preview(self, index: int) -> Sequence[Block]:
        """Returns the blocks that show what the model will see of one item."""

    def stored_content(self, checksums: np.ndarray) -> Mapping[str, str]:
        """Returns hashes of this split's stored items, each named for what it covers.

        `checksums` holds one for each part. This default covers every part, so that a change to
        any split refuses a state. A kind that knows which parts its items read can do better.
        """
        built = self.built
        arrays = [
            built.arrays[name][self.rows] for name in sorted(built.arrays) if name != "sample"
        ]
        tables = [built.tables[name] for name in sorted(built.tables)]
        return {"items": digest_of_arrays(*arrays, *tables, built.info, checksums)}

    def loading_settings(self) -> Sequence[str]:
        """Returns the settings on which this split's items depend.

        By default, these are all the settings that the Dataset can see.
        """
        uses = declaration_of(self.kind).uses
        steps = ("measure", "bpe", "encode", "index", "loader")
        return [path for step in steps for path in uses.get(step, ())]

    def summarise(self, checksums: np.ndarray) -> dict[str, object]:
        """`stored_content`, with ids, fields and settings. The loader stage keeps it."""
        built = self.built
        content = {
            "ids": self._digest_of_strings("id", self.rows),
            **self.stored_content(checksums),
        }
        if self.fields:
            content["fields"] = self._digest_of_strings("field", built.arrays["sample"][self.rows])
        model = declaration_of(self.kind).settings_model
        return {**content, **settings_content(model, built.settings, self.loading_settings())}

    def released_content(self, checksums: np.ndarray) -> Content:
        """What the loader stage would have noted, for a dataset that release 0.1 built."""
        return {**self.summarise(checksums), "split": self.split}

    def difference(self, fingerprint: object, content: Content) -> str | None:
        # A state of release 0.1 has no content, and so no record of options.
        options = options_in(self.content) if content else {}
        in_options = content_difference(options_in(content), options)
        if (found := super().difference(fingerprint, content)) is None:
            return in_options
        if "ids" in content:  # It was saved on a later build.
            if self.built.content is not None:
                return found
            theirs = content
        elif noted := released_contents(self.built.workspace).get(str(fingerprint)):
            theirs = {**noted, **content}
        else:
            return super().difference(fingerprint, {}) or in_options
        if self.built.content is not None:
            ours: Content = {**self.built.content.get(self.split, {}), "split": self.split}
        else:  # As the loader stage sees it, with no options.
            plain = type(self)(self.built, self.split)
            ours = plain.released_content(part_checksums(self.built.shards))
        return content_difference(theirs, {**ours, **options})

    def _chosen_options(self) -> Content:
        """Those that are not at their defaults, as JSON gives them back."""
        parameters = inspect.signature(type(self)).parameters
        options = {
            OPTION + name: value
            for name, value in self.options.items()
            if is_plain(value) and (name not in parameters or value != parameters[name].default)
        }
        return json.loads(json.dumps(options))

    def _digest_of_strings(self, name: str, rows: np.ndarray) -> str:
        text, offsets = (self.built.lists[f"{name}_{what}"] for what in ("text", "offsets"))
        return Strings(text, offsets, rows).digest()

    def field_values(self, index: int) -> dict[str, Any]:
        by_sample = Strings(self.built.lists["field_text"], self.built.lists["field_offsets"])
        return json.loads(by_sample[self.built.arrays["sample"][self.rows[index]]])

    def __reduce__(self) -> tuple[Any, ...]:
        place = (self.built.workspace, self.built.name, self.built.through)
        arguments = (
            type(self),
            place,
            self.split,
            self.options,
            self.fingerprint,
            {**self.content},
        )
        return _reopen, arguments, {"transform": self.transform}


def _reopen(
    dataset_type: type[BuiltDataset],
    place: tuple[Workspace, str, str],
    split: str,
    options: dict[str, Any],
    fingerprint: str,
    content: Content,
) -> BuiltDataset:
    dataset = dataset_type(Built(*place), split, **options)
    if difference := dataset.difference(fingerprint, content):
        raise BatchwrightError(
            f"{dataset.built.name} was rebuilt after it was opened, and {difference}. Open it "
            "again, or bring that version back with `git checkout` and `dvc checkout`."
        )
    return dataset
