"""Draws from several datasets of one kind, in given shares."""

from __future__ import annotations

import math
import warnings
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate, islice, permutations, product
from numbers import Real
from typing import Any

import numpy as np

from batchwright.arguments import whole_number
from batchwright.errors import UsageError
from batchwright.loading.dataset import BuiltDataset, Item, ItemDataset
from batchwright.loading.draws import Draws, Mixed, Shuffled
from batchwright.loading.identity import Content
from batchwright.samples import SPLITS
from batchwright.store.hashing import digest_of
from batchwright.store.released_states import released_contents
from batchwright.store.strings import LazyStrings
from batchwright.terminal import counted

_SHARED = ("vocab_size", "pad_id", "tokenizer", "normalize")
_MOST_TRIED = 4096


def mix(shares: Mapping[ItemDataset, float], *, epoch_size: int | None = None) -> Mixture:
    """Makes one dataset that draws from several, as in `mix({songs: 0.7, hymns: 0.3})`.

    Each dataset is drawn in proportion to its share, and keeps its own weights and transform. An
    epoch has `epoch_size` draws, which by default is the number of items in all the datasets.
    A mixture of held-out splits gives every item once.
    """
    if not isinstance(shares, Mapping) or not shares:
        raise UsageError("mix takes datasets and their shares, as in mix({a: 0.7, b: 0.3}).")
    for part, share in shares.items():
        if not isinstance(part, ItemDataset) or isinstance(part, Mixture):
            raise UsageError(f"mix takes datasets from open_dataset, not a {type(part).__name__}.")
        if not isinstance(share, Real) or not 0 <= float(share) < math.inf:
            raise UsageError(f"The share of {_name(part)} is {share!r}. Give a number from 0 up.")
    parts = [part for part, share in shares.items() if share > 0]
    if not parts:
        raise UsageError("All shares are 0, so nothing can be drawn. Make one of them positive.")
    for part in parts:
        _require_alike(parts[0], part)
    size = sum(map(len, parts)) if epoch_size is None else whole_number("epoch_size", epoch_size)
    mixture = Mixture(parts, [float(shares[part]) for part in parts], size)
    for message in _leaks(parts):
        warnings.warn(message, stacklevel=2)
    return mixture


class Mixture(ItemDataset):
    """The parts' items, end to end. Made by `mix`."""

    def __init__(self, parts: Sequence[ItemDataset], shares: Sequence[float], size: int) -> None:
        first = parts[0]
        self.parts, self._counts = parts, _apportioned(shares, size)
        self.kind, self.vocabulary, self.batch_size = first.kind, first.vocabulary, first.batch_size
        self.split = "train" if any(part.split == "train" for part in parts) else first.split
        self.weighted = self.split == "train"
        if self.weighted and 0 in self._counts:
            raise UsageError(
                f"{_name(parts[self._counts.index(0)])} would get none of an epoch's {size:,} "
                "draws. Raise its share, or epoch_size."
            )
        self.ids: _JoinedIds = _JoinedIds(parts)
        self.fields = list(dict.fromkeys(name for part in parts for name in part.fields))
        self.fingerprint = digest_of([part.fingerprint for part in parts], self._counts)
        known = [[part.fingerprint, {**part.content}] for part in parts]
        if any(part.content for part in parts):
            self.content = {"shares": self._counts, "parts": known}

    # These are made on demand, so that a mixture pickles as small as its parts.
    @property
    def weights(self) -> np.ndarray | None:  # type: ignore[override]
        totals = self.draws().totals
        return None if totals is None else np.diff(totals, prepend=0) / totals[-1]

    @property
    def lengths(self) -> np.ndarray | None:  # type: ignore[override]
        own = (part.batching_beside(self.parts).lengths for part in self.parts)
        known = [lengths for lengths in own if lengths is not None]
        return np.concatenate(known) if len(known) == len(self.parts) else None

    def __getattr__(self, name: str) -> Any:
        """What the parts have in common, such as `vocab_size`, `pad_id` and `tokenizer`."""
        if name not in _SHARED:
            raise AttributeError(f"A mixture has no {name!r}. Ask one of its `parts`.")
        return getattr(self.parts[0], name)

    def difference(self, fingerprint: object, content: Content) -> str | None:
        if not isinstance(known := content.get("parts"), list):
            # Release 0.1 saved only a digest of the parts' fingerprints.
            choices = islice(product(*map(_released_fingerprints, self.parts)), _MOST_TRIED)
            digests = (digest_of(list(choice), self._counts) for choice in choices)
            if fingerprint == self.fingerprint or str(fingerprint) in digests:
                return None
            return "its parts or their shares differ"
        if content["shares"] != self._counts:
            return "it differs in its parts' shares"
        for part, theirs in zip(self.parts, known, strict=True):
            if difference := part.difference(*theirs):
                return f"as to {_name(part)}, {difference}"
        return None

    def draws(self, use_weights: bool = True) -> Draws:
        if not self.weighted:
            return Shuffled(len(self))
        return Mixed([part.draws(use_weights) for part in self.parts], self._counts)

    def draw(self, index: int, key: tuple[int, int, int]) -> Item:
        part, index = self.ids.locate(index)
        item = part.draw(index, key)
        if self.transform:
            return self.transform(item, np.random.default_rng((*key, 1)))
        return item

    def read(self, index: int, rng: np.random.Generator | None) -> Item:
        part, index = self.ids.locate(index)
        return part.read(index, rng)

    def collate(self, items: Sequence[Item]) -> dict[str, Any]:
        return self.parts[0].batching_beside(self.parts).collate(items)

    def collate_packed(self, rows: Sequence[Sequence[Item]], length: int) -> dict[str, Any]:
        return self.parts[0].batching_beside(self.parts).collate_packed(rows, length)

    def as_filler(self, item: Item) -> Item:
        return self.parts[0].as_filler(item)


class _JoinedIds(LazyStrings):
    """A workspace dataset's ids get its name in front, since two datasets may use the same ids."""

    def __init__(self, parts: Sequence[ItemDataset]) -> None:
        self._parts, self._starts = parts, [0, *accumulate(map(len, parts))]

    def locate(self, index: int) -> tuple[ItemDataset, int]:
        number = bisect_right(self._starts, index) - 1
        return self._parts[number], index - self._starts[number]

    def __len__(self) -> int:
        return self._starts[-1]

    def _at(self, index: int) -> str:
        part, index = self.locate(range(len(self))[index])
        prefix = f"{part.built.name}:" if isinstance(part, BuiltDataset) else ""
        return prefix + part.ids[index]


def _released_fingerprints(part: ItemDataset) -> list[str | None]:
    """Those that release 0.1 may have given the part, the likeliest first."""
    same = []
    if isinstance(part, BuiltDataset) and part.built.content is not None:
        earlier = released_contents(part.built.workspace)
        same = [known for known in earlier if part.difference(known, {}) is None]
    return list(dict.fromkeys([*same, part.released_fingerprint or part.fingerprint]))


def _apportioned(shares: Sequence[float], size: int) -> list[int]:
    """Whole counts that add up to `size`, by largest remainder."""
    exact = [share / math.fsum(shares) * size for share in shares]
    counts = [math.floor(value) for value in exact]
    by_remainder = sorted(range(len(exact)), key=lambda part: counts[part] - exact[part])
    for part in by_remainder[: size - sum(counts)]:
        counts[part] += 1
    return counts


def _name(part: ItemDataset) -> str:
    return part.built.name if isinstance(part, BuiltDataset) else f"a {part.kind} dataset"


def _require_alike(first: ItemDataset, other: ItemDataset) -> None:
    if not len(other):
        raise UsageError(f"The {other.split} split of {_name(other)} is empty. Leave it out.")
    both = f"Cannot mix {_name(first)} and {_name(other)}"
    if first.kind != other.kind:
        raise UsageError(f"{both}: one is {first.kind} and the other {other.kind}. Mix one kind.")
    if first.vocabulary != other.vocabulary:
        raise UsageError(
            f"{both}: their vocabularies differ, so one value would mean two things. Build both "
            "with the same tokenizer and profile, merge table (bpe.merges) or channels."
        )
    for name in sorted({*first.batch_format, *other.batch_format}):
        ours, theirs = first.batch_format.get(name), other.batch_format.get(name)
        if ours != theirs:
            raise UsageError(
                f"{both}: {name} is {ours!r} for one and {theirs!r} for the other, so their items "
                "cannot share a batch. Make it the same for both."
            )


def _leaks(parts: Sequence[ItemDataset]) -> list[str]:
    """Finds samples of one part's training split that another part's dataset holds out."""
    built = {part.built.folder: part.built for part in parts if isinstance(part, BuiltDataset)}
    trained = {p.built.folder for p in parts if isinstance(p, BuiltDataset) and p.split == "train"}
    messages = []
    for ours, theirs in permutations(built.values(), 2):
        if ours.folder not in trained:
            continue
        training = ours.lists["sample_digest"][ours.lists["sample_split"] == 0]
        for place, split in enumerate(SPLITS[1:], 1):
            held_out = theirs.lists["sample_digest"][theirs.lists["sample_split"] == place]
            if count := int(np.isin(training, held_out).sum()):
                messages.append(
                    f"The {split} split of {theirs.name} holds {counted(count, 'training sample')} "
                    f"of {ours.name}, so scores on it will be too good. Add {theirs.name} to "
                    f"{ours.name}'s validate.against, and run again."
                )
    return messages
