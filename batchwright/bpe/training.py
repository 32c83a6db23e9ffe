"""Learns merges from flat arrays."""

from collections.abc import Iterable

import numpy as np

from batchwright.arguments import whole_number
from batchwright.bpe.checks import (
    MAX_VOCAB_SIZE,
    Merge,
    checked_ids,
    checked_offsets,
    for_kernel,
    id_dtype,
)
from batchwright.errors import UsageError

MAX_CELLS = 2**31 - 1  # Positions are 32-bit.


def train_flat(
    ids: np.ndarray,
    offsets: np.ndarray,
    n_merges: int,
    base_vocab_size: int,
    no_merge_ids: Iterable[int] = (),
    min_pair_count: int = 2,
) -> list[Merge]:
    """`train_bpe` for streams laid end to end: stream k is `ids[offsets[k]:offsets[k + 1]]`."""
    base = whole_number("base_vocab_size", base_vocab_size, 1, MAX_VOCAB_SIZE)
    n_merges = whole_number("n_merges", n_merges, 0)
    min_pair_count = whole_number("min_pair_count", min_pair_count, 0)
    ids = for_kernel(checked_ids("ids", ids, base), id_dtype(base))
    offsets = checked_offsets(offsets, len(ids))
    no_merge_ids = [whole_number("Each of no_merge_ids", token, 0) for token in no_merge_ids]

    n_cells = len(ids) + len(offsets)
    if n_cells > MAX_CELLS:
        raise UsageError(
            f"Cannot train on {len(ids):,} ids: ids and streams together must number under "
            f"{MAX_CELLS:,}. Train on a sample of the streams."
        )
    n_merges = min(n_merges, len(ids))
    if base + n_merges > MAX_VOCAB_SIZE:
        raise UsageError(f"A vocabulary holds at most {MAX_VOCAB_SIZE:,} ids. Lower n_merges.")
    if n_merges == 0 or min_pair_count > len(ids):
        return []

    from batchwright.bpe.kernels import learning

    protected = np.zeros(base + n_merges, np.bool_)
    protected[[token for token in no_merge_ids if token < len(protected)]] = True
    pairs = learning.learn(ids, offsets, protected, n_merges, max(min_pair_count, 1))
    return [(left, right, base + index) for index, (left, right) in enumerate(pairs.tolist())]
