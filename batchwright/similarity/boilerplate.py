"""Counts each word's uses: the most different texts that share a run of words with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from batchwright.similarity.arrays import Scratch
from batchwright.similarity.comparing import Signed
from batchwright.similarity.tally import Tally
from batchwright.similarity.words import Words, read_words, run_hashes

COMMON = 4
"""A run of words that this many different texts hold is boilerplate."""
RUN = 6

_MOST_SIEVE_BITS = 25


def count_uses(
    signed: Signed, wanted: np.ndarray, counted: np.ndarray
) -> Iterator[tuple[Words, np.ndarray]]:
    """The `wanted` texts, with the uses of their words among all the `counted` texts."""
    size = sum(
        int((one.ends - one.starts)[wanted[one.items]].sum()) for one in signed.blocks(wanted)
    )
    bits = min((4 * size).bit_length(), _MOST_SIEVE_BITS)
    sieve = np.zeros(2**bits, bool)
    with _tally(signed.file.folder) as tally:
        for words in read_words(signed, wanted):
            hashes = _add(tally, words, counted[words.items], RUN)
            sieve[(hashes >> 64 - bits).view(np.int64)] = True
        # Of the other texts, only the runs that a wanted one may hold need be counted.
        for words in read_words(signed, counted & ~wanted):
            hashes = run_hashes(words.hashes, RUN)
            places = np.flatnonzero(sieve.take((hashes >> 64 - bits).view(np.int64)))
            texts = (words.bodies.searchsorted(places, "right") - 1).clip(0)
            inside = (places >= words.bodies[texts]) & (places + RUN <= words.ends[texts])
            tally.add(hashes[places[inside]], words.items[texts[inside]].astype(np.int32))
        del sieve
        for words in read_words(signed, wanted):
            yield words, _uses(tally, words, RUN)


def uses_among(words: Words, counted: np.ndarray, run: int, folder: Path | None) -> np.ndarray:
    """For texts that are all in memory."""
    with _tally(folder) as tally:
        _add(tally, words, counted, run)
        return _uses(tally, words, run)


@contextmanager
def _tally(folder: Path | None) -> Iterator[Tally]:
    with Scratch(folder, np.uint64) as hashes, Scratch(folder, np.uint32) as numbers:
        yield Tally(hashes, numbers)


def _add(tally: Tally, words: Words, counted: np.ndarray, run: int) -> np.ndarray:
    places, counts = words.runs(run)
    hashes = run_hashes(words.hashes, run)[places]
    tally.add(hashes, np.where(counted, words.items, -1).astype(np.int32).repeat(counts))
    return hashes


def _uses(tally: Tally, words: Words, run: int) -> np.ndarray:
    places, counts = words.runs(run)[0], np.zeros(len(words.hashes), np.uint8)
    counts[places] = tally.take(len(places)).clip(1)
    uses = counts.copy()
    for step in range(1, run):
        np.maximum(uses[step:], counts[:-step], out=uses[step:])
    return uses
