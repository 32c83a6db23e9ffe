"""Packs draws into rows of one length, with the same number of rows in every epoch.

Schedulers and trainers read `len(loader)` once, and a resumed run must find its row without
packing those before it. So the items are sorted by length and cut into strata, and each pool takes
one item from every stratum. Rows that hold the longest item of each stratum then hold any pool.
"""

from bisect import bisect_left, insort

import numpy as np

from batchwright.loading.draws import Draws, first_above
from batchwright.loading.keyed import below, fractions, key_of, permutation, permuted
from batchwright.loading.plans import Plan, Pool

_LARGEST_POOL = 4096
_REFERENCE_TRIES = 3
_TRIES = 6

Rows = list[list[int]]


class Packed(Plan):
    def __init__(self, draws: Draws, lengths: np.ndarray, length: int) -> None:
        self._lengths, self._length = lengths, length
        self._pools = -(-draws.size // _LARGEST_POOL)
        self._by_length = np.argsort(-lengths.astype(np.int64), kind="stable")
        # Pool p takes draws p, p + pools and so on, so the later pools may have one fewer.
        tops = np.arange(0, draws.size, self._pools)
        self._draws = draws.size
        self._totals = None
        if draws.totals is not None:
            self._totals = np.cumsum(np.diff(draws.totals, prepend=0)[self._by_length])
            self._draws = len(tops) * self._pools
            tops = self._weighted_ranks(np.arange(len(tops), dtype=np.float64))
        longest = lengths[self._by_length[tops]]
        counts = [len(range(pool, self._draws, self._pools)) for pool in range(self._pools)]
        self._references = {count: _reference(longest[:count], length) for count in set(counts)}
        self._starts = np.cumsum([0] + [len(self._references[count]) for count in counts])
        self.size = int(self._starts[-1])

    def pool(self, seed: int, epoch: int, row: int) -> Pool:
        number = int(np.searchsorted(self._starts, row, side="right")) - 1
        positions = np.arange(number, self._draws, self._pools)
        indices = self._by_length[self._ranks(seed, epoch, number, len(positions))]
        key = key_of("rows", seed, epoch, number)
        rows = _repacked(self._lengths[indices], self._length, self._references[len(indices)], key)
        rows = [rows[place] for place in permutation(key, len(rows))]
        order = np.concatenate(rows)
        bounds = np.cumsum([0, *map(len, rows)])
        start, stop = self._starts[number : number + 2].tolist()
        return Pool(start, stop, indices[order], positions[order], bounds)

    def _ranks(self, seed: int, epoch: int, pool: int, count: int) -> np.ndarray:
        """One place in each of the first `count` strata of the items sorted by length."""
        strata = np.arange(count)
        if self._totals is not None:
            within = fractions(key_of("strata", seed, epoch, pool), strata)
            return self._weighted_ranks(strata + within)
        key = key_of("strata", seed, epoch)
        turns = (pool + below(key, strata, self._pools)) % self._pools
        members = permuted(key_of(key), self._pools, turns)
        members[self._draws // self._pools :] = pool  # The last stratum may be short.
        return strata * self._pools + members

    def _weighted_ranks(self, points: np.ndarray) -> np.ndarray:
        """With weights, each stratum holds an equal part of their total."""
        assert self._totals is not None
        total = self._totals[-1]
        targets = points / (self._draws // self._pools) * total
        return first_above(self._totals, np.minimum(targets, np.nextafter(total, 0)))


def _reference(lengths: np.ndarray, length: int) -> Rows:
    """The worst of a few packings, so that another try is likely to do as well."""
    tries = (_best_fit(lengths, length, key_of("reference", n)) for n in range(_REFERENCE_TRIES))
    return max(tries, key=len)


def _repacked(lengths: np.ndarray, length: int, reference: Rows, key: int) -> Rows:
    """As many rows as `reference` has, with other neighbours if such a packing is found."""
    for attempt in range(_TRIES):
        rows = _best_fit(lengths, length, key_of(key, attempt))
        if len(rows) <= len(reference):
            for row in rows:
                while len(row) > 1 and len(rows) < len(reference):
                    rows.append([row.pop()])
            return rows
    return reference


def _best_fit(lengths: np.ndarray, length: int, key: int) -> Rows:
    """Puts each item, roughly from the longest down, in the fullest row that has room."""
    sizes = lengths.astype(np.int64)
    jittered = sizes * (1024 + below(key, np.arange(len(sizes)), 256))
    order = np.argsort(-jittered, kind="stable")
    rows: Rows = []
    rooms: list[tuple[int, int]] = []
    for item, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        place = bisect_left(rooms, (size, 0))
        if place < len(rooms):
            room, row = rooms.pop(place)
        else:
            room, row = length, len(rows)
            rows.append([])
        rows[row].append(item)
        insort(rooms, (room - size, row))
    return rows
