"""BPE as it is defined: slow, and plain enough to check by eye."""

from collections import Counter, defaultdict
from itertools import pairwise


def replace(ids, left, right, merged):
    result, at = [], 0
    while at < len(ids):
        if ids[at : at + 2] == [left, right]:
            result.append(merged)
            at += 2
        else:
            result.append(ids[at])
            at += 1
    return result


def train(streams, n_merges, base_vocab_size, no_merge_ids=(), min_pair_count=2):
    merges = []
    for merged in range(base_vocab_size, base_vocab_size + n_merges):
        pairs = (pair for stream in streams for pair in pairwise(stream))
        counts = Counter(pair for pair in pairs if set(pair).isdisjoint(no_merge_ids))
        # A Counter keeps the order of first occurrence, and max takes the first among equals.
        best = max(counts, key=counts.get, default=None)
        if best is None or counts[best] < min_pair_count:
            break
        merges.append((*best, merged))
        streams = [replace(stream, *best, merged) for stream in streams]
    return merges


def apply(ids, merges):
    for merge in merges:
        ids = replace(ids, *merge)
    return ids


def dropout_distribution(ids, merges, dropout):
    """The exact probability of every result."""

    def one_pass(done, rest, merge, chance):
        if not rest:
            yield done, chance
        elif rest[:2] == merge[:2]:
            yield from one_pass((*done, merge[2]), rest[2:], merge, chance * (1 - dropout))
            yield from one_pass((*done, rest[0]), rest[1:], merge, chance * dropout)
        else:
            yield from one_pass((*done, rest[0]), rest[1:], merge, chance)

    chances = {tuple(ids): 1.0}
    for merge in merges:
        earlier, chances = chances, defaultdict(float)
        for tokens, chance in earlier.items():
            for result, share in one_pass((), tokens, merge, chance):
                chances[result] += share
    return dict(chances)
