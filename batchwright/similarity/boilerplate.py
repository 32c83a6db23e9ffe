"""Counts each word's uses: the most different texts that share a run of words with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from batchwright.similarity.arrays import Scratch
from batchwright.similarity.comparing import Signed
from batchwright.similarity.tally import HashTally
from batchwright.similarity.words import Words, read_words, run_hashes

COMMON = 4
"""A run of words that this many different texts hold is boilerplate."""
RUN = 6

_MOST_CELLS = 2**22
_ONE = np.uint32(1)
_FACTORS = np.array([0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35, 0x27D4EB2F], np.uint32)


def count_uses(
    signed: Signed, wanted: np.ndarray, counted: np.ndarray
) -> Iterator[tuple[Words, np.ndarray]]:
    """The `wanted` texts, with the uses of their words among all the `counted` texts."""
    size = sum(
        int((one.ends - one.starts)[wanted[one.items]].sum()) for one in signed.blocks(wanted)
    )
    sieve = _Sieve(size // 4)
    with _tally(signed.file.folder) as tally:
        for words in read_words(signed, wanted):
            sieve.add(words.hashes, _add(tally, words, counted[words.items], RUN))
        # Of the other texts, only the runs that a wanted one may hold need be counted.
        for words in read_words(signed, counted & ~wanted):
            places = sieve.passed(words.hashes)
            texts = (words.bodies.searchsorted(places, "right") - 1).clip(0)
            inside = (places >= words.bodies[texts]) & (places + RUN <= words.ends[texts])
            hashes = run_hashes(words.hashes, RUN, places[inside])
            tally.add(hashes, words.items[texts[inside]].astype(np.int32))
        del sieve
        for words in read_words(signed, wanted):
            yield words, _uses(tally, words, RUN)


def uses_among(words: Words, counted: np.ndarray, run: int, folder: Path | None) -> np.ndarray:
    """For texts that are all in memory."""
    with _tally(folder) as tally:
        _add(tally, words, counted, run)
        return _uses(tally, words, run)


class _Sieve:
    """A Bloom filter of runs. Each has two bits of one cell, so that a look-up reads once."""

    def __init__(self, runs: int) -> None:
        self._cells = np.zeros(min(2 ** (runs // 2 + 1).bit_length(), _MOST_CELLS), np.uint32)

    def add(self, words: np.ndarray, places: np.ndarray) -> None:
        cells, bits = self._marks(words)
        np.bitwise_or.at(self._cells, cells[places], bits[places])

    def passed(self, words: np.ndarray) -> np.ndarray:
        """The places of all the runs that were added, and of a few others."""
        cells, bits = self._marks(words)
        return np.flatnonzero(self._cells.take(cells, mode="wrap") & bits == bits)

    def _marks(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        twos = words[:-1] * _FACTORS[0] + words[1:]
        sixes = (twos[:-4] * _FACTORS[1] + twos[2:-2]) * _FACTORS[2] + twos[4:]
        sixes *= _FACTORS[3]
        cells = sixes >> 33 - len(self._cells).bit_length()
        return cells, _ONE << (sixes & 31) | _ONE << (sixes >> 5 & 31)


@contextmanager
def _tally(folder: Path | None) -> Iterator[HashTally]:
    with Scratch(folder, np.uint64) as hashes, Scratch(folder, np.uint32) as numbers:
        yield HashTally(hashes, numbers)


def _add(tally: HashTally, words: Words, counted: np.ndarray, run: int) -> np.ndarray:
    """Gives the places of the runs."""
    places, counts = words.runs(run)
    hashes = run_hashes(words.hashes, run, places)
    tally.add(hashes, np.where(counted, words.items, -1).astype(np.int32).repeat(counts))
    return places


def _uses(tally: HashTally, words: Words, run: int) -> np.ndarray:
    places, counts = words.runs(run)[0], np.zeros(len(words.hashes), np.uint8)
    counts[places] = tally.take(len(places)).clip(1)
    uses = counts.copy()
    for step in range(1, run):
        np.maximum(uses[step:], counts[:-step], out=uses[step:])
    return uses
