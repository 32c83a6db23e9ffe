"""Checks of arguments. The kernels index without bounds checks, and rely on these."""

import reprlib
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from batchwright.arguments import is_integer
from batchwright.errors import UsageError

Ids: TypeAlias = Sequence[int] | np.ndarray
Merge: TypeAlias = tuple[int, int, int]
Merges: TypeAlias = Iterable[Sequence[int]]

MAX_VOCAB_SIZE = 2**23 - 1  # The trainer packs an id, a weight and a sign into 32 bits.


def id_dtype(vocab_size: int) -> type[np.integer]:
    return np.uint16 if vocab_size <= 2**16 else np.int32


def checked_ids(name: str, ids: Ids, limit: int) -> np.ndarray:
    """`ids` as a flat array of integers in `[0, limit)`."""
    array = _integers(name, ids)
    if array.size and (array.max() >= limit or (array.dtype.kind == "i" and array.min() < 0)):
        position = int(np.argmax((array < 0) | (array >= limit)))
        raise UsageError(
            f"Id {array[position]} at position {position} of {name} is outside 0 to {limit - 1}. "
            "Check that the ids come from this vocabulary, and merge only base ids."
        )
    return array


def checked_offsets(offsets: Ids, n_ids: int) -> np.ndarray:
    array = for_kernel(_integers("offsets", offsets), np.int64)
    if not array.size or array[0] != 0 or array[-1] != n_ids or (array[1:] < array[:-1]).any():
        raise UsageError(
            f"offsets must start at 0, never fall, and end at the number of ids ({n_ids}), "
            f"but they are {reprlib.repr(array.tolist())}."
        )
    return array


def checked_merges(merges: Merges, base_vocab_size: int | None = None) -> list[Merge]:
    """A sound table as tuples. By default, the base ids end where its first merged id begins."""
    table: list[Merge] = []
    first_use: dict[tuple[int, int], int] = {}
    for index, row in enumerate(merges):
        merge = left, right, merged = _triple(index, row)
        if base_vocab_size is None:
            base_vocab_size = merged
        if merged != base_vocab_size + index:
            fault = f"is out of order: after {base_vocab_size} base ids it must make id "
            fault += str(base_vocab_size + index)
        elif min(merge) < 0 or merged >= MAX_VOCAB_SIZE:
            fault = f"has an id outside 0 to {MAX_VOCAB_SIZE - 1}"
        elif max(left, right) >= merged:
            fault = f"refers forward to id {max(left, right)}, which does not exist yet"
        elif first_use.setdefault((left, right), index) != index:
            fault = f"repeats the pair of merge {first_use[left, right]}"
        else:
            table.append(merge)
            continue
        raise UsageError(f"Merge {index}, {list(merge)}, {fault}.")
    return table


def for_kernel(array: np.ndarray, dtype: type[np.integer]) -> np.ndarray:
    """A contiguous, read-only view or copy: Numba compiles anew for each layout and flag."""
    view = np.ascontiguousarray(array, dtype).view()
    if not view.flags.aligned:
        view = view.copy()
    view.setflags(write=False)
    return view


def _triple(index: int, row: Sequence[int]) -> Merge:
    if isinstance(row, list | tuple | np.ndarray) and len(row) == 3 and all(map(is_integer, row)):
        return int(row[0]), int(row[1]), int(row[2])
    raise UsageError(
        f"Merge {index}, {reprlib.repr(row)}, is not three whole numbers: [left, right, merged]."
    )


def _integers(name: str, values: Ids) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError:  # Ragged lists.
        array = np.asarray(None)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise UsageError(
            f"{name} must be a flat list or array of integers, not {reprlib.repr(values)}."
        )
    return array
