"""The one search for neighbours: bands propose pairs, and a comparison verifies each.

A band puts the items in an order in which copies are likely to be adjacent. Only adjacent items
are compared, and only while no link connects them yet. So the time and the links grow about
linearly, even if thousands of items are alike.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

Verify = Callable[[np.ndarray], np.ndarray]
"""Takes pairs of items, a pair a row. Gives how close each is, or NaN if they are no copies."""

_PAIRS_AT_ONCE = 2**16
_LEAF_SIZE = 6


class SearchBand(NamedTuple):
    members: np.ndarray
    """Items, in order. One may occur several times."""
    buckets: np.ndarray
    """A number for each of `members`. Only those with equal numbers are compared."""


class Match(NamedTuple):
    first: int
    second: int
    closeness: float


class Forest:
    """Groups of items that grow together. A step costs what its items do, not what all do."""

    def __init__(self, total: int) -> None:
        self._parents = np.arange(total, dtype=np.int32)

    def roots(self, items: np.ndarray) -> np.ndarray:
        """The first item of each one's group."""
        roots = self._parents[items]
        while ((above := self._parents[roots]) != roots).any():
            self._parents[items] = roots = above
        return roots.astype(np.int64)

    def join(self, pairs: np.ndarray) -> None:
        while len(pairs):
            pairs = self.roots(pairs)
            pairs = pairs[pairs[:, 0] != pairs[:, 1]]
            lower, higher = np.minimum(*pairs.T), np.maximum(*pairs.T)
            np.minimum.at(self._parents, higher, lower.astype(np.int32))


def keyed_band(
    keys: np.ndarray, members: np.ndarray | None = None, tie_bits: int = 0
) -> SearchBand:
    """Equal keys share a bucket. The lowest `tie_bits` of a key only order it within one."""
    order = keys.argsort(kind="stable")
    return SearchBand(order if members is None else members[order], keys[order] >> tie_bits)


def halving_bands(features: np.ndarray, count: int) -> Iterator[SearchBand]:
    """For vectors of integers: halves the items again and again, along random directions.

    The cuts follow the data, so a crowd of charts on one template is divided as finely as
    unrelated photographs are. Fixed hash bits would put it all in one bucket.
    """
    total, rng = len(features), np.random.default_rng(0)
    depth = max(0, total // _LEAF_SIZE).bit_length() + 1
    for _ in range(count):
        # Sums of small integers are exact in floats, so every machine makes the same cuts.
        directions = rng.choice(np.array([-1, 1], np.float32), (features.shape[1], depth))
        heights = np.concatenate([part @ directions for part in _parts(features)])
        order = places = np.arange(total)
        for level in range(depth):
            halves = (places << level) // total
            order = order[np.lexsort((heights[order, level], halves))]
        yield SearchBand(order, np.zeros(total, np.int8))


def adjacent_pairs(
    band: SearchBand, window: int, sides: np.ndarray | None = None, across_only: bool = False
) -> Iterator[np.ndarray]:
    """Each member with the next `window` in its bucket, and with the nearest on a higher side."""
    members, buckets = band
    for distance in range(1, 1 if across_only else window + 1):
        at = np.flatnonzero(buckets[distance:] == buckets[:-distance])
        yield np.column_stack([members[at], members[at + distance]])
    if sides is None:
        return
    own = sides[members]
    for side in np.unique(own)[:0:-1]:
        higher, lower = np.flatnonzero(own == side), np.flatnonzero(own < side)
        following = higher.searchsorted(lower)
        for step in sorted(range(-window, window), key=lambda step: abs(step + 0.5)):
            partners = higher[(following + step).clip(0, len(higher) - 1)]
            near = buckets[lower] == buckets[partners]
            yield np.column_stack([members[lower[near]], members[partners[near]]])


def verified(
    candidates: Iterable[np.ndarray], verify: Verify, sides: np.ndarray
) -> Iterator[Match]:
    """Enough of the close pairs to connect them all, and to show what lies across the sides.

    An item that is close to one on a higher side gets a link of its own to such an item, and is
    that link's `first`. A leak is therefore never inferred from a chain.
    """
    total = len(sides)
    groups, has_higher = Forest(total), np.zeros(total, bool)
    for batch in candidates:
        pairs = np.where((sides[batch[:, 0]] > sides[batch[:, 1]])[:, None], batch[:, ::-1], batch)
        crossing = (sides[pairs[:, 0]] < sides[pairs[:, 1]]) & ~has_higher[pairs[:, 0]]
        wanted = crossing | (groups.roots(pairs[:, 0]) != groups.roots(pairs[:, 1]))
        if not wanted.any():
            continue
        pairs, crossing = pairs[wanted], crossing[wanted]
        closeness = np.concatenate([verify(part) for part in _parts(pairs)])
        if not len(close := np.flatnonzero(~np.isnan(closeness))):
            continue
        close = close[np.argsort(-closeness[close], kind="stable")]
        ends, leaking = np.sort(groups.roots(pairs[close])), close[crossing[close]]
        joining = np.unique(ends[:, 0] * total + ends[:, 1], return_index=True)[1]
        joining = joining[ends[joining, 0] != ends[joining, 1]]
        leaking = leaking[np.unique(pairs[leaking, 0], return_index=True)[1]]
        kept = np.union1d(close[joining], leaking)
        has_higher[pairs[leaking, 0]] = True
        groups.join(ends)
        yield from map(Match, *pairs[kept].T.tolist(), closeness[kept].tolist())


def find_matches(
    bands: Iterable[SearchBand],
    verify: Verify,
    sides: np.ndarray,
    window: int,
    across_only: bool = False,
) -> Iterator[Match]:
    """`sides` has a number for each item, such as how far its split is held out."""
    uneven = sides if len(sides) and sides.min() < sides.max() else None
    pairs = (pair for band in bands for pair in adjacent_pairs(band, window, uneven, across_only))
    return verified(pairs, verify, sides)


def components(total: int, pairs: np.ndarray) -> np.ndarray:
    """A number for each item, equal between items that the pairs connect."""
    (forest := Forest(total)).join(pairs)
    roots = forest.roots(np.arange(total))
    return (np.cumsum(roots == np.arange(total)) - 1)[roots]


def _parts(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[at : at + _PAIRS_AT_ONCE] for at in range(0, len(rows), _PAIRS_AT_ONCE))
