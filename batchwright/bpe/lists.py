"""BPE over lists. For bulk work, use `training.train_flat` and `table.MergeTable`."""

import random
from collections.abc import Iterable

import numpy as np

from batchwright.arguments import probability, whole_number
from batchwright.bpe.checks import (
    MAX_VOCAB_SIZE,
    Ids,
    Merge,
    Merges,
    checked_ids,
    checked_merges,
    id_dtype,
)
from batchwright.bpe.table import MergeTable
from batchwright.bpe.training import train_flat
from batchwright.errors import UsageError

_latest_table = MergeTable([], MAX_VOCAB_SIZE)


def default_no_merge_ids() -> frozenset[int]:
    """Returns the MIDI ids that are never merged: PAD, EOS, and the marks of phrases and bars."""
    return frozenset(range(6))


def train_bpe(
    streams: Iterable[Ids],
    n_merges: int,
    base_vocab_size: int,
    no_merge_ids: Iterable[int] = (),
    min_pair_count: int = 2,
) -> list[Merge]:
    """Learns up to `n_merges` merges, each `(left, right, merged)`.

    The most frequent pair wins, and among equals the one that occurs first. No pair spans two
    streams or holds one of `no_merge_ids`.
    """
    base_vocab_size = whole_number("base_vocab_size", base_vocab_size, 1, MAX_VOCAB_SIZE)
    dtype = id_dtype(base_vocab_size)
    arrays = [np.empty(0, dtype)] + [
        checked_ids(f"stream {index}", stream, base_vocab_size).astype(dtype, copy=False)
        for index, stream in enumerate(streams)
    ]
    ids, offsets = np.concatenate(arrays), np.cumsum([len(array) for array in arrays])
    return train_flat(ids, offsets, n_merges, base_vocab_size, no_merge_ids, min_pair_count)


def apply_bpe(
    ids: Ids,
    merges: Merges,
    dropout: float = 0.0,
    rng: random.Random | np.random.Generator | None = None,
) -> list[int]:
    """Applies the merges to base ids, and returns the merged ids.

    Each place where a merge could apply is skipped with the probability `dropout`. To decide which,
    one number is drawn from `rng`, or from the `random` module if there is none.
    """
    if not isinstance(rng, random.Random | np.random.Generator | None):
        raise UsageError(f"rng must be a random.Random or a numpy Generator, not {rng!r}.")
    seed = _draw_seed(rng) if probability("dropout", dropout) else 0
    return _table_of(merges).apply(ids, dropout, seed).tolist()


def unapply_bpe(ids: Ids, merges: Merges) -> list[int]:
    """Expands merged ids to base ids."""
    return _table_of(merges).unapply(ids).tolist()


def effective_vocab_size(base_vocab_size: int, merges: Merges) -> int:
    """The number of ids that a model needs: the base ids, and one for each merge."""
    base_vocab_size = whole_number("base_vocab_size", base_vocab_size, 1, MAX_VOCAB_SIZE)
    return base_vocab_size + len(checked_merges(merges, base_vocab_size))


def _draw_seed(rng: random.Random | np.random.Generator | None) -> int:
    if isinstance(rng, np.random.Generator):
        return int(rng.integers(2**64, dtype=np.uint64))
    return (rng or random).getrandbits(64)


def _table_of(merges: Merges) -> MergeTable:
    """Callers pass one table again and again, and comparing it costs far less than building it."""
    global _latest_table
    table = _latest_table
    rows = [tuple(row) if isinstance(row, list | np.ndarray) else row for row in merges]
    if rows != table.merges:
        checked = checked_merges(rows)
        table = _latest_table = MergeTable(checked, checked[0][2] if checked else MAX_VOCAB_SIZE)
    return table
