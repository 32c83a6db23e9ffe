"""Counts exactly how many texts hold each of any number of hashes, in a fixed amount of memory.

Each batch is sorted and goes to disk. One range of hashes at a time is then read from all the
batches, added up, and written back.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from batchwright.similarity.arrays import Scratch

MOST = 255
_AT_ONCE = 2**19
_LOW = np.uint64(2**22 - 1)  # The bits of a hash that give way to a place, or to a count.
_RANGES = np.arange(1024, dtype=np.uint64) << 54


class _Batch(NamedTuple):
    cuts: np.ndarray
    """Where each range of its distinct hashes starts, and where the last ends."""
    numbers: int
    """Where it is written which of those each hash was."""
    size: int


class HashTally:
    def __init__(self, hashes: Scratch, numbers: Scratch) -> None:
        """Takes room for numbers of 64 bits and of 32."""
        self._hashes, self._numbers = hashes, numbers
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []
        self._batches: list[_Batch] = []
        self._size = 0
        self._counts = np.empty(0, np.uint8)
        self._finished = self._finish()

    def add(self, hashes: np.ndarray, texts: np.ndarray) -> None:
        """A text's hashes come together. Those of a negative text are only asked about."""
        most = int(_LOW) - _AT_ONCE
        for start in range(0, len(hashes), most):
            self._waiting.append((hashes[start : start + most], texts[start : start + most]))
            self._size += len(self._waiting[-1][0])
            if self._size >= _AT_ONCE:
                self._write()

    def take(self, count: int) -> np.ndarray:
        """The counts, up to `MOST`, of the next hashes in the order added. It ends the adding."""
        while len(self._counts) < count:
            self._counts = np.append(self._counts, next(self._finished))
        taken, self._counts = self._counts[:count], self._counts[count:]
        return taken

    def _write(self) -> None:
        hashes, texts = map(np.concatenate, zip(*self._waiting, strict=True))
        self._waiting, self._size = [], 0
        hashes &= ~_LOW
        hashes |= np.arange(len(hashes), dtype=np.uint64)
        hashes.sort()
        order = (hashes & _LOW).view(np.int64)
        hashes &= ~_LOW
        is_new, texts = _differs(hashes), texts[order]
        counts = _sums((is_new | _differs(texts)) & (texts >= 0), is_new)
        distinct, numbers = hashes[is_new] | counts, np.empty(len(hashes), np.uint32)
        numbers[order] = is_new.cumsum(dtype=np.uint32) - 1
        cuts = np.append(distinct.searchsorted(_RANGES), len(distinct))
        cuts += self._hashes.append(distinct)
        self._batches.append(_Batch(cuts, self._numbers.append(numbers), len(numbers)))

    def _finish(self) -> Iterator[np.ndarray]:
        if self._size:
            self._write()
        if len(self._batches) > 1:
            total = sum(int(batch.cuts[-1] - batch.cuts[0]) for batch in self._batches)
            step = max(1, len(_RANGES) * _AT_ONCE // total)
            for low, high in pairwise([*range(0, len(_RANGES), step), len(_RANGES)]):
                self._add_up([batch.cuts[[low, high]].tolist() for batch in self._batches])
        for cuts, numbers, size in self._batches:
            counts = self._hashes.read(cuts[0], cuts[-1] - cuts[0]).astype(np.uint8)
            yield counts[self._numbers.read(numbers, size)]

    def _add_up(self, spans: list[list[int]]) -> None:
        values = np.concatenate([self._hashes.read(start, end - start) for start, end in spans])
        order = values.argsort()
        ordered = values[order]
        is_new = _differs(ordered & ~_LOW)
        values[order] = _sums(ordered.astype(np.uint8), is_new)[is_new.cumsum() - 1]
        at = 0
        for start, end in spans:
            self._hashes.write(start, values[at : (at := at + end - start)])


def _differs(values: np.ndarray) -> np.ndarray:
    """From the value before."""
    differs = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=differs[1:])
    return differs


def _sums(values: np.ndarray, is_new: np.ndarray) -> np.ndarray:
    """Of the values from each new one to the next."""
    totals = values.cumsum(dtype=np.uint32)[np.roll(is_new, -1)]
    return np.diff(totals, prepend=np.uint32(0)).clip(max=MOST).astype(np.uint8)
