"""The signature of a text: a hash of each of its words, after a MinHash of them all.

Which of its words are boilerplate depends on the other samples, so none can be left out here.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from batchwright.similarity.arrays import ODD, ranges, scrambled
from batchwright.similarity.comparing import Signed
from batchwright.similarity.minhash import MINHASH, least_hashes, shortened

HEADER = np.dtype(
    [
        ("system", "<u4"),  # The words of the system prompt, which come first.
        ("question", "<u4"),  # The words of the first turn.
        ("media", "<u8"),  # Equal for texts about the same media, and 0 for those with none.
        ("digest", "<u8"),  # Of the body, which is all but the system prompt.
        ("minhash", MINHASH),  # Of the body's pairs of words.
    ]
)
HEADER_WORDS = HEADER.itemsize // 4
_RAW = np.dtype((np.void, HEADER.itemsize))

_BETWEEN_TURNS = "\x1e"
# Thai, Lao, Burmese, Khmer, Japanese and Chinese, which put no spaces between their words.
_UNSPACED = ((0xE00, 0xF00), (0x1000, 0x10A0), (0x1780, 0x1800), (0x2E80, 0xA000))
_GAP, _LETTER, _SIGN = range(3)
_CHARACTERS_AT_ONCE = 2**18
_BASE = 0x9E3779B5


class Text(NamedTuple):
    system: str
    turns: Sequence[str]
    """The first is the question."""
    media: bytes = b""
    """A digest of what the text is about."""


class Words(NamedTuple):
    """The signatures of some texts, as they lie in their file, and places in them."""

    items: np.ndarray
    hashes: np.ndarray
    headers: np.ndarray
    starts: np.ndarray
    bodies: np.ndarray
    ends: np.ndarray
    offset: int
    """Of `hashes` in the file, in words."""

    def runs(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Where each run of that many words starts, and how many runs each body has."""
        counts = (self.ends - self.bodies - (length - 1)).clip(0)
        return ranges(self.bodies, counts), counts


def sign_text(system: str, turns: Sequence[str], media: bytes = b"") -> bytes:
    return sign_texts([Text(system, turns, media)])[0]


def sign_texts(texts: Sequence[Text]) -> list[bytes]:
    """A text's signature does not depend on the others, but many at once take far less time."""
    signatures: list[bytes] = []
    parts, media, size = list[str](), list[int](), 0
    for number, (system, turns, digest) in enumerate(texts, 1):
        for part in (system, "".join(turns[:1]), _BETWEEN_TURNS.join(["", *turns[1:]])):
            parts.append(unicodedata.normalize("NFKC", part).casefold())
            size += len(part) + 1
        media.append(int.from_bytes(digest[:8]))
        if size >= _CHARACTERS_AT_ONCE // 2 or number == len(texts):
            signatures += _signed(parts, np.array(media, np.uint64))
            parts, media, size = [], [], 0
    return signatures


def read_words(signed: Signed, wanted: np.ndarray | None = None) -> Iterator[Words]:
    """A block at a time, since a corpus may not fit in memory. `wanted` marks items."""
    for block in signed.blocks(wanted):
        items, starts, ends = np.arange(block.items.start, block.items.stop), *block[2:4]
        if wanted is not None:
            items, starts, ends = (own[wanted[block.items]] for own in (items, starts, ends))
        hashes, starts = np.frombuffer(block.content, "<u4"), starts // 4
        at_each_word = np.ndarray(len(hashes) - HEADER_WORDS + 1, _RAW, block.content, strides=4)
        headers, starts = at_each_word[starts].view(HEADER), starts + HEADER_WORDS
        bodies = starts + headers["system"]
        yield Words(items, hashes, headers, starts, bodies, ends // 4, block.offset // 4)


def run_hashes(words: np.ndarray, length: int, places: np.ndarray) -> np.ndarray:
    """A hash of that many words from each place on. Its highest bits are the best."""
    hashes = words.take(places) * ODD
    for step in range(1, length):
        hashes += words[step:].take(places)
        hashes *= ODD
    return hashes


def _signed(parts: list[str], media: np.ndarray) -> list[bytes]:
    """Each text has three parts: its system prompt, its question and the rest."""
    words, places = _split(" ".join([*parts, ""]))
    bounds = places.searchsorted(np.cumsum([0, *(len(part) + 1 for part in parts)]))
    starts, bodies, answers, ends = bounds[:-1:3], bounds[1::3], bounds[2::3], bounds[3::3]
    counts = (ends - bodies - 1).clip(0)
    pairs = run_hashes(words, 2, ranges(bodies, counts))
    sums = np.append(np.uint64(0), scrambled(pairs).cumsum())[np.append(0, counts.cumsum())]
    headers = np.empty(len(media), HEADER)
    headers["system"], headers["question"] = bodies - starts, answers - bodies
    headers["media"], headers["digest"] = media, np.diff(sums)
    headers["minhash"] = shortened(least_hashes(pairs, counts), media)
    heads, content, size = headers.tobytes(), words.astype("<u4").tobytes(), HEADER.itemsize
    return [
        heads[number * size : (number + 1) * size] + content[start:end]
        for number, (start, end) in enumerate(pairwise((4 * bounds[::3]).tolist()))
    ]


def _split(text: str) -> tuple[np.ndarray, np.ndarray]:
    """The hash of each word, and where it starts. The text must end with a gap."""
    points = np.frombuffer(f" {text}".encode("utf-32-le", "replace"), "<u4")
    roles = _roles(128 if text.isascii() else 2**16).take(points, mode="clip")
    before, after = roles[:-1], roles[1:]
    is_edge = (before != after) | (after == _SIGN)
    starts = np.flatnonzero(is_edge & (after != _GAP))
    ends = np.flatnonzero(is_edge & (before != _GAP))
    # A word's hash is a polynomial: the difference of two sums, brought back to the first power.
    powers, inverses = _powers(max(_CHARACTERS_AT_ONCE, 1 << len(points).bit_length()))
    sums = (points * powers[: len(points)]).cumsum(dtype=np.uint32)
    words = (sums[ends] - sums[starts]) * inverses[starts]
    words ^= words >> 15
    return words, starts


@lru_cache(1)
def _powers(count: int) -> tuple[np.ndarray, ...]:
    bases = (_BASE, pow(_BASE, -1, 2**32))
    return tuple(np.full(count, base, np.uint32).cumprod(dtype=np.uint32) for base in bases)


@cache
def _roles(count: int) -> np.ndarray:
    """By code point, and then one for all beyond. Signs are words, since 2 + 3 is not 2 * 3."""
    by_class = {"L": _LETTER, "M": _LETTER, "N": _LETTER, "S": _SIGN}
    classes = (unicodedata.category(chr(point))[0] for point in range(count))
    roles = np.array([*(by_class.get(name, _GAP) for name in classes), _SIGN], np.uint8)
    for start, end in _UNSPACED:
        roles[start:end][roles[start:end] != _GAP] = _SIGN
    roles[[ord(sign) for sign in f"*/%{_BETWEEN_TURNS}"]] = _SIGN
    return roles
