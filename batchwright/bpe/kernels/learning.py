"""The trainer.

The text is one array of cells, a cell for each base id, and tokens never move. A token's first
cell holds `id << 8 | weight`; if it has more cells, the last holds the complement of that and the
others are negative too. So both neighbours are at hand with no links. Equal runs between protected
ids are stored once, and the weight counts their copies.

All occurrences of a pair arise in one step, so its positions are written once, in order, and its
count can only fall. Counts are therefore never updated. The heap holds upper bounds, and the pair
on top is recounted from its positions: if it still comes first, it is the winner, ties included.

Indices are unsigned in the hot loops, because Numba tests a signed one for being negative.
"""

import heapq
from typing import Any, NamedTuple

import numpy as np

from batchwright.bpe.kernels import helper, kernel, prefetch

WEIGHT_BITS = 8
MAX_WEIGHT = 2**WEIGHT_BITS - 1
LOOKAHEAD = 24  # Positions between asking for a cell and reading it.
Index = np.uint64

Candidate = tuple[Any, ...]
"""-count, first position, left, right, and the start and stop of its slice of `positions`."""


class Tally(NamedTuple):
    """Indexed by id, except `met`. The last three are `_add_pairs`'s working arrays."""

    lengths: np.ndarray
    protected: np.ndarray
    counts: np.ndarray
    cursors: np.ndarray
    met: np.ndarray


def learn(
    ids: np.ndarray, offsets: np.ndarray, protected: np.ndarray, n_merges: int, min_count: int
) -> np.ndarray:
    """The `(left, right)` of each merge. `protected` covers base and merged ids."""
    # Large arrays come from NumPy, which asks for huge pages. Untouched parts cost no memory.
    wall = len(protected)
    protected = np.append(protected, True)
    cells = np.empty(len(ids) + len(offsets), np.int32)
    seen = np.zeros(1 << (len(ids) // 16).bit_length(), np.int32)
    cells = cells[: _lay_out(ids, offsets, protected, wall, cells, seen)]
    del seen

    # Each replacement removes a token and adds at most two positions.
    positions = np.empty(3 * len(cells) + LOOKAHEAD, np.uint32)
    starts = np.zeros(wall + 1, np.int64)
    _sort_by_id(cells, starts, positions, positions[len(cells) :].view(np.int32))

    scratch = np.empty((3, len(cells)), np.uint32)
    tally = Tally(np.ones(wall + 1, np.int64), protected, *np.zeros((3, wall + 1), np.int64))
    pairs = np.empty((n_merges, 2), np.int64)
    found = _merge_greedily(cells, starts, positions, scratch, tally, min_count, pairs)
    return pairs[:found]


@kernel
def _lay_out(
    ids: np.ndarray,
    offsets: np.ndarray,
    protected: np.ndarray,
    wall: int,
    cells: np.ndarray,
    seen: np.ndarray,
) -> int:
    """Writes the runs with a `wall` around each, and returns the number of cells.

    `seen` remembers one run for each hash. A run that it forgets is merely stored again.
    """
    wall_cell = wall << WEIGHT_BITS
    cells[0] = wall_cell
    used = 1
    for stream in range(len(offsets) - 1):
        at, stop = offsets[stream], offsets[stream + 1]
        while at < stop:
            size = digest = 0
            for token in ids[at:stop]:
                if protected[token]:
                    break
                cells[Index(used + size)] = token << WEIGHT_BITS | 1
                digest = digest * 1_000_003 + token
                size += 1
            at += size + 1
            if size < 2:
                continue
            cells[used + size] = wall_cell
            slot = (digest * 0x2545F4914F6CDD1D >> 32) & (len(seen) - 1)
            twin = seen[slot]
            same = 0
            if twin and cells[twin] & MAX_WEIGHT < MAX_WEIGHT:
                while same <= size and cells[twin + same] ^ cells[used + same] <= MAX_WEIGHT:
                    same += 1
            if same > size:
                for cell in range(twin, twin + size):
                    cells[cell] += 1
            else:
                seen[slot] = used
                used += size + 1
    return used


@kernel
def _sort_by_id(
    cells: np.ndarray, starts: np.ndarray, positions: np.ndarray, followers: np.ndarray
) -> None:
    """A counting sort of positions, with the cell after each. Id k's begin at `starts[k]`."""
    for cell in cells[:-1]:
        starts[Index(cell >> WEIGHT_BITS)] += 1
    for token in range(1, len(starts)):
        starts[token] += starts[token - 1]
    for at in range(len(cells) - 2, -1, -1):
        own = Index(cells[Index(at)] >> WEIGHT_BITS)
        starts[own] -= 1
        slot = Index(starts[own])
        positions[slot] = at
        followers[slot] = cells[Index(at + 1)]


@kernel
def _merge_greedily(
    cells: np.ndarray,
    starts: np.ndarray,
    positions: np.ndarray,
    scratch: np.ndarray,
    tally: Tally,
    min_count: int,
    pairs: np.ndarray,
) -> int:
    """Fills `pairs`, and returns how many there are."""
    lengths = tally.lengths
    base = len(lengths) - 1 - len(pairs)
    places, before, after = scratch[0], scratch[1], scratch[2]
    heap: list[Candidate] = [(0, 0, 0, 0, 0, 0)]
    heap.pop()  # It only told Numba the type.
    used = found = np.int64(0)  # A literal 0 would have the helpers compiled twice.
    leftward, rightward = np.bool_(False), np.bool_(True)

    for token in range(base):
        size = starts[token + 1] - starts[token]
        for k in range(size):
            places[Index(k)] = positions[Index(starts[token] + k)]
            after[Index(k)] = positions[Index(len(cells) + starts[token] + k)]
        used = _add_pairs(
            heap, positions, used, token, rightward, places[:size], after, tally, min_count
        )

    while heap and found < len(pairs):
        _, _, left, right, start, stop = heapq.heappop(heap)
        count, stop = _recount(cells, positions, start, stop, left, right, lengths[left])
        if count < min_count:
            continue
        candidate = (-count, np.int64(positions[start]), left, right, start, stop)
        if heap and heap[0] < candidate:
            heapq.heappush(heap, candidate)
        else:
            merged = base + found
            pairs[found, 0], pairs[found, 1] = left, right
            found += 1
            lengths[merged] = lengths[left] + lengths[right]
            size = _replace(
                cells, positions, start, stop, merged, lengths[left], lengths[merged], scratch
            )
            for side, beside in (leftward, before), (rightward, after):
                used = _add_pairs(
                    heap, positions, used, merged, side, places[:size], beside, tally, min_count
                )
    return int(found)


@helper
def _recount(
    cells: np.ndarray, positions: np.ndarray, start: int, stop: int, left: int, right: int, gap: int
) -> tuple[int, int]:
    """Drops the positions where the pair is gone. Returns its count and the slice's new stop."""
    count, kept = 0, start
    for k in range(start, stop):
        prefetch(cells, positions[Index(k + LOOKAHEAD)])
        at = positions[Index(kept)] = positions[Index(k)]
        cell = cells[at]
        alive = (cell >> WEIGHT_BITS == left) & (cells[Index(at + gap)] >> WEIGHT_BITS == right)
        kept += alive
        count += (cell & MAX_WEIGHT) * alive
    return count, kept


@helper
def _replace(
    cells: np.ndarray,
    positions: np.ndarray,
    start: int,
    stop: int,
    merged: int,
    gap: int,
    length: int,
    scratch: np.ndarray,
) -> int:
    """Writes the new tokens, lists their places and neighbours, and returns their number."""
    places, before, after = scratch[0], scratch[1], scratch[2]
    size = free = 0
    for k in range(start, stop):
        prefetch(cells, positions[Index(k + LOOKAHEAD)])
        at = positions[Index(k)]
        if at < free:  # Overlapped, as the second pair of `a a a` is.
            continue
        cell = merged << WEIGHT_BITS | cells[at] & MAX_WEIGHT
        if at == free:
            after[size - 1] = cell
        free = at + length
        cells[at] = cell
        cells[Index(at + gap)] = cells[Index(free - 1)] = ~cell
        previous = cells[Index(at - 1)]
        places[Index(size)] = at
        before[Index(size)] = max(previous, ~previous)
        after[Index(size)] = cells[Index(free)]
        size += 1
    return size


@helper
def _add_pairs(
    heap: list[Candidate],
    positions: np.ndarray,
    used: int,
    token: int,
    rightward: bool,
    places: np.ndarray,
    neighbours: np.ndarray,
    tally: Tally,
    min_count: int,
) -> int:
    """Makes candidates of `token` with the cells on one side. Returns the new `used`."""
    lengths, protected, counts, cursors, met = tally
    if protected[token]:
        return used
    n_met = 0
    for cell in neighbours[: len(places)]:
        beside = Index(cell >> WEIGHT_BITS)
        if cursors[beside] == 0:
            met[n_met] = beside
            n_met += 1
        cursors[beside] += 1
        counts[beside] += cell & MAX_WEIGHT
    start = used
    for other in met[:n_met]:
        # A token beside itself is seen from both sides, and taken from one.
        if protected[other] or counts[other] < min_count or (other == token and not rightward):
            cursors[other] = -1
        else:
            cursors[other], used = used, used + cursors[other]
    for k in range(len(places)):
        beside = Index(neighbours[Index(k)] >> WEIGHT_BITS)
        cursor = cursors[beside]
        if cursor >= 0:
            back = 0 if rightward else lengths[beside]
            positions[Index(cursor)] = places[Index(k)] - back
            cursors[beside] = cursor + 1
    for other in met[:n_met]:
        stop = cursors[other]
        if stop >= 0:
            left, right = (token, other) if rightward else (other, token)
            first = np.int64(positions[start])
            heapq.heappush(heap, (-counts[other], first, left, right, start, stop))
            start = stop
        counts[other] = cursors[other] = 0  # Ready for the next call.
    return used
