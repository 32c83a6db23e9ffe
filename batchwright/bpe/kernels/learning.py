"""The trainer.

The text is one array of cells, a cell for each base id, and tokens never move. A token's first
cell holds `id << 8 | weight`; if it has more cells, the last holds the complement of that and the
others are negative too. So both neighbours are at hand with no links. Equal runs between protected
ids are stored once, and the weight counts their copies.

All occurrences of a pair arise in one step, so its positions are written once, in order, and its
count can only fall. Counts are therefore never updated. The heap holds upper bounds, and the pair
on top is recounted from its positions: if the count holds, it is the winner, ties included.
"""

import heapq

import numpy as np

from batchwright.bpe.kernels import helper, kernel

WEIGHT_BITS = 8
MAX_WEIGHT = 2**WEIGHT_BITS - 1


def learn(
    ids: np.ndarray, offsets: np.ndarray, protected: np.ndarray, n_merges: int, min_count: int
) -> np.ndarray:
    """The `(left, right)` of each merge."""
    # Large arrays come from NumPy, which asks for huge pages. Untouched parts cost no memory.
    base = len(protected)
    wall = base + n_merges
    cells = np.empty(len(ids) + len(offsets), np.int32)
    seen = np.zeros(1 << (len(ids) // 16).bit_length(), np.int32)
    cells = cells[: _lay_out(ids, offsets, protected, wall, cells, seen)]
    del seen
    # Each replacement removes a token and adds at most two positions.
    positions = np.empty(3 * len(cells), np.int32)
    scratch = np.empty((2, len(cells)), np.int32)
    pairs = np.empty((n_merges, 2), np.int64)
    return pairs[: _merge_greedily(cells, positions, scratch, base, min_count, pairs)]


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
            while at < stop and not protected[ids[at]]:
                cells[used + size] = ids[at] << WEIGHT_BITS | 1
                digest = digest * 1_000_003 + ids[at]
                size += 1
                at += 1
            at += 1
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
def _merge_greedily(
    cells: np.ndarray,
    positions: np.ndarray,
    scratch: np.ndarray,
    base: int,
    min_count: int,
    pairs: np.ndarray,
) -> int:
    """Fills `pairs`, and returns how many there are."""
    wall = base + len(pairs)
    lengths = np.ones(wall + 1, np.int64)
    tally = np.zeros((3, wall + 1), np.int64)
    places, neighbours = scratch[0], scratch[1]
    # (-count, first position, left, right, start and stop in `positions`)
    heap = [(0, 0, 0, 0, 0, 0) for _ in range(0)]

    starts = np.zeros(wall + 2, np.int64)
    for cell in cells:
        starts[cell >> WEIGHT_BITS] += 1
    for token in range(wall + 1):
        starts[token + 1] += starts[token]
    for at in range(len(cells) - 1, -1, -1):
        token = cells[at] >> WEIGHT_BITS
        starts[token] -= 1
        positions[starts[token]] = at
    used = np.int64(0)
    for token in range(base):
        size = starts[token + 1] - starts[token]
        for k in range(size):
            places[k] = positions[starts[token] + k]
        used = _add_pairs(
            cells,
            lengths,
            token,
            np.bool_(True),
            places[:size],
            neighbours,
            tally,
            min_count,
            positions,
            used,
            heap,
        )

    merged = base
    while heap and merged < wall:
        bound, _, left, right, start, stop = heapq.heappop(heap)
        reach = lengths[left]
        count, kept = 0, start
        for k in range(start, stop):
            at = positions[k]
            cell = cells[at]
            alive = (cell >> WEIGHT_BITS == left) & (cells[at + reach] >> WEIGHT_BITS == right)
            positions[kept] = at
            kept += alive
            count += (cell & MAX_WEIGHT) * alive
        if count < -bound:
            if count >= min_count:
                heapq.heappush(heap, (-count, np.int64(positions[start]), left, right, start, kept))
            continue

        pairs[merged - base, 0], pairs[merged - base, 1] = left, right
        length = lengths[merged] = reach + lengths[right]
        size = free = 0
        for k in range(start, kept):
            at = positions[k]
            if at >= free:  # Not overlapped, as the second pair of `a a a` is.
                cell = merged << WEIGHT_BITS | cells[at] & MAX_WEIGHT
                free = at + length
                cells[at] = cell
                cells[at + reach] = cells[free - 1] = ~cell
                places[size] = at
                size += 1
        for side in range(2):
            used = _add_pairs(
                cells,
                lengths,
                merged,
                side == 1,
                places[:size],
                neighbours,
                tally,
                min_count,
                positions,
                used,
                heap,
            )
        merged += 1
    return merged - base


@helper
def _add_pairs(
    cells, lengths, token, rightward, places, neighbours, tally, min_count, positions, used, heap
):
    wall = len(lengths) - 1
    counts, cursors, met = tally[0], tally[1], tally[2]
    step = lengths[token] if rightward else -1
    n_met = 0
    for k in range(len(places)):
        cell = cells[places[k] + step]
        cell ^= cell >> 31
        other = neighbours[k] = cell >> WEIGHT_BITS
        if cursors[other] == 0:
            met[n_met] = other
            n_met += 1
        cursors[other] += 1
        counts[other] += cell & MAX_WEIGHT
    first = used
    for other in met[:n_met]:
        if other == wall or counts[other] < min_count or (other == token and not rightward):
            cursors[other] = -1
        else:
            size = cursors[other]
            cursors[other] = used
            used += size
    for k in range(len(places)):
        other = neighbours[k]
        if cursors[other] >= 0:
            positions[cursors[other]] = places[k] - (0 if rightward else lengths[other])
            cursors[other] += 1
    for other in met[:n_met]:
        if cursors[other] >= 0:
            left, right = (token, other) if rightward else (other, token)
            heapq.heappush(
                heap,
                (-counts[other], np.int64(positions[first]), left, right, first, cursors[other]),
            )
            first = cursors[other]
        counts[other] = cursors[other] = 0
    return used
