"""Finds texts that are nearly equal.

The MinHash in the signatures shows which texts resemble any other, and only those are looked at
again. Their boilerplate is counted, and bands over the words that remain propose the pairs.
"""

import struct
from collections.abc import Iterator
from math import nan
from typing import NamedTuple, Self

import numpy as np

from batchwright.similarity.arrays import ODD, Scratch, are_first
from batchwright.similarity.boilerplate import COMMON, count_uses
from batchwright.similarity.comparing import NearLink, Signed, percent
from batchwright.similarity.minhash import Bands, least_hashes, shortened
from batchwright.similarity.search import verified
from batchwright.similarity.wording import Wording, equal_share
from batchwright.similarity.words import HEADER, HEADER_WORDS, Words, read_words, run_hashes

_LEAST_WORDS = 7
# Of 64 hashes. With 15% of the words changed about 43 agree, and 40 with one word of seven.
_LEAST_AGREEMENT, _LEAST_IF_SHORT, _SHORT = 36, 31, 20
_NEVER = 255
_TIERS = ((0, COMMON - 1), (COMMON, 63), (64, 255))
"""Of uses. Texts are compared by their own words first, then with the words that few texts share,
and then with all, so that a crowd of copies is not taken for boilerplate."""
_PASSAGE = 9  # Pairs of words, on average.
_PATIENCE = 8  # With its own words. With others, it grows with the slips that it may have.
_SIZES = struct.Struct("<IIQ")
_REMEMBERED_BITS = 19


def find_texts(signed: Signed) -> Iterator[NearLink]:
    """System prompts are left out, and so are instructions that several texts share."""
    if len(signed) < 2:
        return
    suspects, counted = _screened(signed)
    if not suspects.any():
        return
    folder = signed.file.folder
    with Scratch(folder, np.uint8) as uses, Scratch(folder, np.uint64) as bands:
        search = _Search(signed, uses, bands)
        for words, counts in count_uses(signed, suspects, counted):
            search.add(words, counts)
        del suspects, counted
        for first, second, share in verified(search.candidates(), search.verify, signed.sides):
            reason = f"nearly the same text ({percent(share)} of the words) as"
            yield signed.link(first, second, reason, share)


def _screened(signed: Signed) -> tuple[np.ndarray, np.ndarray]:
    """Marks the texts whose whole body is much like another's, as any copy's must be.

    It also marks the first of equal bodies, so that copies do not make each other boilerplate.
    """
    suspects, bars = np.zeros(len(signed), bool), np.empty(len(signed), np.uint8)
    with Scratch(signed.file.folder, np.uint64) as scratch:
        bands, digests = Bands(scratch, len(signed)), np.empty(len(signed), np.uint64)
        for words in read_words(signed):
            sizes = words.ends - words.bodies
            bars[words.items], compared = _bars(sizes), sizes >= _LEAST_WORDS
            bands.add(words.items[compared], words.headers["minhash"][compared])
            digests[words.items] = words.headers["digest"]
        counted = are_first(digests)
        del digests
        sides = signed.sides if signed.across_only else None
        for pairs in bands.neighbours(sides, signed.across_only):
            agreement = bands.agreement(pairs)
            close = np.flatnonzero(agreement >= _LEAST_IF_SHORT)
            suspects[pairs[close[agreement[close] >= np.minimum(*bars[pairs[close].T])]]] = True
    return suspects, counted


def _bars(sizes: np.ndarray) -> np.ndarray:
    """The agreement that a text of that many words asks of a partner."""
    return np.where(sizes < _SHORT, _LEAST_IF_SHORT, _LEAST_AGREEMENT)


class _Tier(NamedTuple):
    bands: Bands
    bars: np.ndarray
    patience: np.ndarray

    @classmethod
    def of(cls, scratch: Scratch, total: int) -> Self:
        return cls(
            Bands(scratch, total), np.full(total, _NEVER, np.uint8), np.zeros(total, np.uint8)
        )


class _Search:
    """In a crowd on one template every text resembles every other, and few are copies. So a text
    has patience for some failures, and then tries only partners that are more alike than those.
    """

    def __init__(self, signed: Signed, uses: Scratch, bands: Scratch) -> None:
        self._signed, self._uses = signed, uses
        self._tiers = [_Tier.of(bands, len(signed)) for _ in _TIERS]
        self._tier, self._failed_at = self._tiers[0], np.zeros(len(signed), np.uint8)
        self._refused = np.zeros(2**_REMEMBERED_BITS, np.uint64)

    def add(self, words: Words, uses: np.ndarray) -> None:
        self._uses.write(words.offset, uses)
        places, counts = words.runs(2)
        hashes, rarer = run_hashes(words.hashes, 2, places), np.minimum(uses[:-1], uses[1:])[places]
        starts = counts.cumsum() - counts
        least, (taken, shown) = np.uint32(2**32 - 1), np.zeros((2, len(counts)), np.int64)
        for tier, (low, high) in zip(self._tiers, _TIERS, strict=True):
            # Rarer words that are scattered may be slips in a copy. Passages of them are content.
            stretches = _stretches(rarer < low, starts)
            has_passages = taken > _PASSAGE * stretches
            tier.patience[words.items] = (2 * stretches**2).clip(1, 64) if low else _PATIENCE
            chosen = (rarer >= low) & (rarer <= high)
            sizes = np.add.reduceat(chosen, starts, dtype=np.int64)
            least, taken = np.minimum(least, least_hashes(hashes[chosen], sizes)), taken + sizes
            # A text to which a tier adds little seeks no partner there, but others may find it.
            present = taken >= 3
            seeks = present & (2 * taken >= 3 * shown) & ~has_passages
            tier.bars[words.items[seeks]], shown[seeks] = _bars(taken[seeks]), taken[seeks]
            tier.bands.add(words.items[present], shortened(least, words.headers["media"])[present])

    def candidates(self) -> Iterator[np.ndarray]:
        sides, failed_at = self._signed.sides, self._failed_at
        for tier in self._tiers:
            self._tier, failed_at[:] = tier, 0
            if tier.bars.min() == _NEVER:
                continue
            for pairs in tier.bands.neighbours(sides, self._signed.across_only):
                agreement = tier.bands.agreement(pairs)
                close = np.flatnonzero(agreement >= _LEAST_IF_SHORT)
                both, agreement = pairs[close].T, agreement[close]
                seeks = agreement >= tier.bars[both]
                is_better = (agreement > failed_at[both]) | (sides[both] > sides[both[::-1]])
                is_patient = seeks & (tier.patience[both] > 0)
                yield both.T[is_patient.any(axis=0) | seeks.any(axis=0) & is_better.all(axis=0)]

    def verify(self, pairs: np.ndarray) -> np.ndarray:
        codes = (pairs @ [2**32, 1]).astype(np.uint64)
        slots = codes * ODD >> 64 - _REMEMBERED_BITS
        shares, new = np.full(len(pairs), nan), self._refused[slots] != codes
        rows, offsets = self._signed.rows[pairs[new]], self._signed.column.offsets
        spans = np.stack([offsets[rows], offsets[rows + 1]], axis=2).reshape(-1, 4)
        shares[new] = [self._share(*span) for span in spans.tolist()]
        failed = new & np.isnan(shares)
        self._refused[slots[failed]] = codes[failed]
        agreement, patience = self._tier.bands.agreement(pairs[failed]), self._tier.patience
        for texts in pairs[failed].T:
            patience[texts] -= patience[texts] > 0
            np.maximum.at(self._failed_at, texts, agreement)
        return shares

    def _share(self, start: int, end: int, other_start: int, other_end: int) -> float:
        ours, our_media = self._wording(start, end)
        theirs, their_media = self._wording(other_start, other_end)
        share = equal_share(ours, theirs) if our_media == their_media else None
        return nan if share is None else share

    def _wording(self, start: int, end: int) -> tuple[Wording, int]:
        content = self._signed.column.read(start, end - start)
        system, question, media = _SIZES.unpack_from(content)
        body = HEADER_WORDS + system
        words = memoryview(content).cast("I")[body:].tolist()
        uses = self._uses.read_bytes(start // 4 + body, len(words))
        return Wording(words, uses, question, content[HEADER.itemsize : 4 * body]), media


def _stretches(marked: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """How many unbroken stretches are marked, from each start to the next."""
    begins = marked & ~np.roll(marked, 1)
    begins[starts] = marked[starts]
    return np.add.reduceat(begins, starts, dtype=np.int64)
