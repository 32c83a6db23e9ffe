"""Finds the same sample in two versions of a sample table."""

from typing import NamedTuple

import numpy as np

from batchwright.report.table_file import TableFile

SAME, RENUMBERED, CHANGED, NEW = range(4)
_ROWS_AT_ONCE = 1 << 18


class Matching(NamedTuple):
    partners: np.ndarray
    """For each row of the newer table, the same sample's row in the older, or -1."""
    how: np.ndarray
    """For each row of the newer table, one of `SAME`, `RENUMBERED`, `CHANGED` and `NEW`."""
    is_removed: np.ndarray
    """For each row of the older table."""

    @classmethod
    def of_none(cls, before: int, after: int) -> "Matching":
        return cls(
            np.full(after, -1, np.int32), np.full(after, NEW, np.uint8), np.ones(before, bool)
        )


def match(before: TableFile, after: TableFile) -> Matching:
    """Content comes before id, since one inserted record shifts every id that is a position."""
    found = Matching.of_none(len(before), len(after))
    for how, columns in ((SAME, ["id", "digest"]), (RENUMBERED, ["digest"]), (CHANGED, ["id"])):
        if found.is_removed.any() and (found.how == NEW).any():
            old, new = (t.hashes(*columns, is_random=how != CHANGED) for t in (before, after))
            _pair_equal_keys(found, how, old, new)
            del old, new
    return found


def _pair_equal_keys(found: Matching, how: int, old: np.ndarray, new: np.ndarray) -> None:
    if how == SAME:  # Most rows have usually not moved, and need no sorting.
        both = slice(min(len(old), len(new)))
        stays = old[both] == new[both]
        found.how[both][stays], found.is_removed[both] = SAME, ~stays
        np.copyto(found.partners[both], np.arange(both.stop, dtype=np.int32), where=stays)
    is_new = found.how == NEW
    # Equal keys fall into the same portion, so that only one portion at a time is sorted.
    count = min(max(found.is_removed.sum(), is_new.sum()) // _ROWS_AT_ONCE + 1, 255)
    portions = [(keys.astype(np.uint16) % count).astype(np.uint8) for keys in (old, new)]
    for portion in range(count):
        olds = _by_key(old, found.is_removed & (portions[0] == portion))
        news = _by_key(new, is_new & (portions[1] == portion))
        old_keys, new_keys = old[olds], new[news]
        # The second copy of a key pairs with the second, and so on.
        copies = np.arange(len(news)) - new_keys.searchsorted(new_keys)
        places = old_keys.searchsorted(new_keys) + copies
        is_paired = places < old_keys.searchsorted(new_keys, "right")
        olds, news = olds[places[is_paired]], news[is_paired]
        found.partners[news], found.how[news], found.is_removed[olds] = olds, how, False


def _by_key(keys: np.ndarray, is_wanted: np.ndarray) -> np.ndarray:
    """The wanted rows by key, and then by row. A stable sort of them all takes far longer."""
    rows = np.flatnonzero(is_wanted)
    rows = rows[keys[rows].argsort()]
    repeats = np.flatnonzero(np.diff(keys[rows]) == 0)
    tied = np.union1d(repeats, repeats + 1)
    rows[tied] = rows[tied][np.lexsort((rows[tied], keys[rows[tied]]))]
    return rows
