"""Small tools for arrays: pieces of different lengths, hashes, and room on disk."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeAlias

import numpy as np

if TYPE_CHECKING:
    import pyarrow as pa

Binaries: TypeAlias = "pa.Array | pa.ChunkedArray"
ODD = np.uint64(0x9E3779B97F4A7C15)
_AT_ONCE = 2**18


class Scratch:
    """A temporary file of numbers of one type. It is never mapped, so it takes no memory."""

    def __init__(self, folder: Path | None, dtype: type[np.generic]) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._dtype, self._size = np.dtype(dtype), 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def append(self, values: np.ndarray) -> int:
        """Gives the place of the first."""
        self.write(start := self._size, values)
        return start

    def write(self, start: int, values: np.ndarray) -> None:
        self._file.seek(start * self._dtype.itemsize)
        self._file.write(np.ascontiguousarray(values, self._dtype).data)
        self._file.flush()
        self._size = max(self._size, start + values.size)

    def read(self, start: int, count: int) -> np.ndarray:
        return np.frombuffer(self.read_bytes(start, count), self._dtype)

    def read_bytes(self, start: int, count: int) -> bytes:
        width = self._dtype.itemsize
        return os.pread(self._file.fileno(), count * width, start * width)


def binary_parts(column: Binaries) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each chunk, its bytes and the offsets of its values in them. A null is empty."""
    import pyarrow as pa

    for chunk in column.chunks if isinstance(column, pa.ChunkedArray) else [column]:
        if len(chunk):
            values = chunk.cast(pa.large_binary())
            values = values.fill_null(b"") if values.null_count else values
            _, places, content = values.buffers()
            offsets = np.frombuffer(places, np.int64, len(values) + 1, 8 * values.offset)
            own = np.frombuffer(content or b"", np.uint8)[offsets[0] : offsets[-1]]
            yield own, offsets - offsets[0]


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The places from each start on, as many as its size, one range after another."""
    places = np.repeat(starts - (sizes.cumsum() - sizes), sizes)
    places += np.arange(len(places))
    return places


def scrambled(values: np.ndarray) -> np.ndarray:
    """A hash of each 64-bit number, in which every bit depends on all of its bits. 0 stays 0."""
    for _ in range(2):
        values = (values ^ values >> 32) * ODD
    return values ^ values >> 32


def are_first(values: np.ndarray) -> np.ndarray:
    """Marks the first of each value. Only those that repeat cost more than a sorted copy."""
    ordered = np.sort(values)
    repeated = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
    del ordered
    first, seen = np.ones(len(values), bool), np.zeros(len(repeated), bool)
    for start in range(0, len(values) if len(repeated) else 0, _AT_ONCE):
        own = values[start : start + _AT_ONCE]
        numbers = repeated.searchsorted(own).clip(max=len(repeated) - 1)
        places = np.flatnonzero(repeated[numbers] == own)
        numbers, earliest = np.unique(numbers[places], return_index=True)
        first[start + places] = False
        first[start + places[earliest]] = ~seen[numbers]
        seen[numbers] = True
    return first
