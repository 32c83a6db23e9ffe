"""Applying and unapplying, in time linear in the number of ids.

Each adjacent pair that has a merge joins that merge's queue, and the queues are emptied in learned
order. All occurrences of a pair arise in one step, from left to right, so each queue is in the
order of the definition's single pass, with or without dropout.
"""

import numpy as np

from batchwright.bpe.kernels import helper, kernel

BLOCK = 8192  # Ids merged at a time, so that the working arrays stay in the processor's cache.
RANK_BITS = 23
GONE = -1


@helper
def _slot(slots: np.ndarray, left: int, right: int) -> int:
    return ((left << RANK_BITS | right) * 0x2545F4914F6CDD1D >> 32) & (len(slots) - 1)


@kernel
def hash_pairs(pairs: np.ndarray) -> np.ndarray:
    """An open-addressed table of ranks, sparse enough that most searches end at once."""
    size = 16
    while size < 16 * len(pairs):
        size *= 2
    slots = np.full(size, -1, np.int32)
    for rank in range(len(pairs)):
        slot = _slot(slots, pairs[rank, 0], pairs[rank, 1])
        while slots[slot] >= 0:
            slot = (slot + 1) & (size - 1)
        slots[slot] = rank
    return slots


@helper
def _rank(pairs: np.ndarray, slots: np.ndarray, left: int, right: int) -> int:
    slot = _slot(slots, left, right)
    while True:
        rank = slots[slot]
        if rank < 0 or (pairs[rank, 0] == left and pairs[rank, 1] == right):
            return rank
        slot = (slot + 1) & (len(slots) - 1)


@helper
def _mix(state: np.uint64) -> np.uint64:
    """SplitMix64's output function."""
    state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return state ^ state >> np.uint64(31)


@helper
def _uniform(key: np.uint64, position: int, rank: int) -> float:
    """A function of the occurrence alone, so that blocks and threads cannot change a draw."""
    counter = np.uint64(position << RANK_BITS | rank)
    return (
        _mix(_mix(key + counter * np.uint64(0x9E3779B97F4A7C15)) ^ key) >> np.uint64(11)
    ) / 2.0**53


@kernel
def merge_streams(ids, offsets, pairs, slots, lengths, mergeable, dropout, seed):
    base = len(lengths) - len(pairs)
    key = _mix(seed)
    out = np.empty(offsets[-1] - offsets[0], ids.dtype)
    ends = np.zeros(len(offsets), np.int64)
    written = 0
    n = len(pairs)
    for stream in range(len(offsets) - 1):
        start, stop = offsets[stream], offsets[stream + 1]
        size = stop - start
        tokens = np.empty(size + 2, np.int32)
        tokens[0] = tokens[size + 1] = len(lengths)
        for k in range(size):
            tokens[k + 1] = ids[start + k]
        follower = np.full(n + 3 * size, -1, np.int32)
        place = np.empty(n + 3 * size, np.int32)
        last = np.arange(n)
        used = n
        for at in range(1, size):
            rank = _rank(pairs, slots, tokens[at], tokens[at + 1])
            if rank >= 0:
                place[used] = at
                follower[last[rank]] = used
                last[rank] = used
                used += 1
        for current in range(n):
            left, right = pairs[current, 0], pairs[current, 1]
            entry = current
            while follower[entry] >= 0:
                entry = follower[entry]
                at = place[entry]
                if tokens[at] != left or tokens[at + lengths[left]] != right:
                    continue
                if dropout > 0 and _uniform(key, start + at, current) < dropout:
                    continue
                merged = base + current
                after = at + lengths[merged]
                tokens[at] = merged
                tokens[at + lengths[left]] = tokens[after - 1] = ~merged
                other = tokens[at - 1]
                other ^= other >> 31
                rank = _rank(pairs, slots, other, merged)
                if rank >= 0:
                    place[used] = at - lengths[other]
                    follower[last[rank]] = used
                    last[rank] = used
                    used += 1
                rank = _rank(pairs, slots, merged, tokens[after])
                if rank >= 0:
                    place[used] = at
                    follower[last[rank]] = used
                    last[rank] = used
                    used += 1
        for at in range(1, size + 1):
            if tokens[at] >= 0:
                out[written] = tokens[at]
                written += 1
        ends[stream + 1] = written
    return out[:written].copy(), ends


@kernel
def expand(ids: np.ndarray, pairs: np.ndarray, lengths: np.ndarray, limit: int) -> np.ndarray:
    """The base ids of `ids`, or none if they would number over `limit`."""
    base = len(lengths) - len(pairs)
    total = 0
    for token in ids:
        total += lengths[token]
        if total > limit:
            return np.empty(0, ids.dtype)
    out = np.empty(total, ids.dtype)
    # A merged id waits in the first of the cells that it will fill, so no stack is needed.
    at = 0
    for token in ids:
        out[at] = token
        at += lengths[token]
    for at in range(total):
        token = out[at]
        while token >= base:
            left, right = pairs[token - base, 0], pairs[token - base, 1]
            out[at + lengths[left]] = right
            token = left
        out[at] = token
    return out
