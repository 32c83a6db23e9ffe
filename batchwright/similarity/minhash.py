"""MinHash for many sets at once, and its bands, which wait on disk until their turn comes."""

from collections.abc import Iterator

import numpy as np

from batchwright.similarity.arrays import ODD, Scratch, scrambled

HASHES, _BANDS = 64, 16
MINHASH = np.dtype(
    [
        ("keys", "<u2", 2 * _BANDS),  # The first hashes. Two make a band.
        ("bits", "<u8", 2),  # Two bits of every hash, which tell how alike two sets are.
    ]
)

_FACTORS = (scrambled(np.arange(1, HASHES + 1, dtype=np.uint64)) | 1).astype(np.uint32)
_BUCKET = np.uint64(36)  # A member of a band has its bucket above this bit, and its item lowest.
_ROWS_AT_ONCE, _MEMBERS_AT_ONCE = 2**14, 2**16


def least_hashes(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A row of hashes for each set. `values` has the sets' 64-bit hashes, one set after another."""
    least = np.full((len(sizes), HASHES), 2**32 - 1, np.uint32)
    if len(values):
        narrow, starts = (values >> 32).astype(np.uint32), (sizes.cumsum() - sizes)[sizes > 0]
        step = max(1, 2**17 // len(values))  # As many hashes at once as stay in the cache.
        parts = (_FACTORS[at : at + step, None] * narrow for at in range(0, HASHES, step))
        least[sizes > 0] = np.vstack([np.minimum.reduceat(part, starts, 1) for part in parts]).T
    return least


def shortened(least: np.ndarray, salts: np.ndarray) -> np.ndarray:
    """Rows of `least_hashes` as `MINHASH`. Sets with different salts have nothing in common."""
    short = least.astype(np.uint16) ^ (salts[:, None] * _FACTORS >> 48).astype(np.uint16)
    minhashes = np.empty(len(least), MINHASH)
    minhashes["keys"] = short[:, : 2 * _BANDS]
    bits = np.hstack([short & 0x8000, short & 0x4000]) != 0
    minhashes["bits"] = np.packbits(bits, axis=1).view("<u8")
    return minhashes


class Bands:
    """Orders of the items in which alike sets are adjacent. A search holds 24 bytes an item."""

    def __init__(self, scratch: Scratch, total: int) -> None:
        self._scratch, self._total = scratch, total
        self._item = np.uint64(2 ** total.bit_length() - 1)
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []
        self._written: list[tuple[int, int]] = []
        self._count = 0
        self._bits = np.empty(0, "V16")

    def add(self, items: np.ndarray, minhashes: np.ndarray) -> None:
        self._waiting.append((items, minhashes.copy()))
        self._count += len(items)
        if self._count >= _ROWS_AT_ONCE:
            self._write()

    def neighbours(self, sides: np.ndarray | None, across_only: bool) -> Iterator[np.ndarray]:
        """Each item with the next in its bucket, and with the nearest two on each higher side."""
        self._write()
        self._bits = np.empty(self._total, "V16")
        for start, count in self._written:
            items = self._items(self._scratch.read(start, count))
            self._bits[items] = self._scratch.read(start + _BANDS * count, 2 * count).view("V16")
        members = np.empty(sum(count for _, count in self._written), np.uint64)
        for band in range(_BANDS):
            end = 0
            for start, count in self._written:
                members[end : (end := end + count)] = self._scratch.read(
                    start + band * count, count
                )
            members.sort()
            for at in range(0, 0 if across_only else len(members), _MEMBERS_AT_ONCE):
                some = members[at : at + _MEMBERS_AT_ONCE + 1]
                yield self._pairs(some[:-1], some[1:])
            if sides is not None:
                yield from self._across(members, sides)
        self._bits = np.empty(0, "V16")

    def agreement(self, pairs: np.ndarray) -> np.ndarray:
        """How many hashes agree: a quarter by chance, and of the rest the Jaccard similarity.

        It is for the pairs of `neighbours`, while that runs.
        """
        ours, theirs = (self._bits.take(items).view(np.uint64) for items in pairs.T)
        apart = ours ^ theirs
        return HASHES - np.bitwise_count(apart[::2] | apart[1::2])

    def _across(self, members: np.ndarray, sides: np.ndarray) -> Iterator[np.ndarray]:
        pieces = np.split(members, range(_MEMBERS_AT_ONCE, len(members), _MEMBERS_AT_ONCE))
        own = [sides[self._items(piece)] for piece in pieces]
        for side in range(sides.max(), sides.min(), -1):
            higher = np.concatenate([a[b == side] for a, b in zip(pieces, own, strict=True)])
            for piece, its_sides in zip(pieces, own, strict=True) if len(higher) else ():
                following = higher.searchsorted(lower := piece[its_sides < side])
                for step in (-1, 0):
                    yield self._pairs(lower, higher.take(following + step, mode="clip"))

    def _pairs(self, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        at = np.flatnonzero((ours ^ theirs) >> _BUCKET == 0)
        return self._items(np.stack([ours[at], theirs[at]])).T

    def _items(self, members: np.ndarray) -> np.ndarray:
        return (members & self._item).view(np.int64)

    def _write(self) -> None:
        if self._count:
            items, minhashes = map(np.concatenate, zip(*self._waiting, strict=True))
            keys = np.ascontiguousarray(minhashes["keys"].T)
            for at in range(0, 2 * _BANDS, 2):
                a, b, c, d = (keys[(at + k) % len(keys)].astype(np.uint64) for k in (0, 1, 2, 7))
                # Two further hashes order a bucket, so that the most alike in it are adjacent.
                members = (a << 16 | b) * ODD >> _BUCKET << _BUCKET | c >> 10 << 30 | d << 14
                self._scratch.append(members & ~self._item | items.astype(np.uint64))
            start = self._scratch.append(minhashes["bits"]) - _BANDS * len(items)
            self._written.append((start, len(items)))
        self._waiting, self._count = [], 0
