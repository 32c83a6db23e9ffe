"""Decides whether two texts are copies, from where their words differ."""

from collections.abc import Iterator
from itertools import pairwise, zip_longest
from typing import NamedTuple

from batchwright.similarity.boilerplate import COMMON

MOST_CHANGED = 0.15
"""Of the words of a text or a question."""

_LONGEST_DIFFERENCE, _LONGEST_SLIP = 128, 3
_LEAST_OWN_WORDS = 5
_IS_OWN = bytes(uses < COMMON for uses in range(256))
_END = [-1, -1]  # After the words, so that two ends agree as two words do.
_STRIDE = 12


class Wording(NamedTuple):
    words: list[int]
    """Without those of the system prompt."""
    uses: bytes
    """For each word, the most texts that share a run with it."""
    question: int
    """How many of the words are the first turn."""
    system: bytes


def equal_share(one: Wording, other: Wording) -> float | None:
    """The share of equal words, or None if the texts are no copies.

    Where two texts differ, one may depart from what most others say, which is a slip in a copy.
    It counts against the words that are about as common, and so not against an instruction.
    Otherwise they fill a template differently, and that counts against their own words alone.
    """
    ours, theirs = one.words + _END, other.words + _END
    length = max(len(one.words), len(other.words))
    most = max(1, int(MOST_CHANGED * length))
    our_own, their_own = one.uses.translate(_IS_OWN), other.uses.translate(_IS_OWN)
    most_filled = 1 + int(
        (our_own.count(1) + their_own.count(1)) * MOST_CHANGED / (1 - MOST_CHANGED)
    )
    a = b = changed = filled = own = around = commonest = 0
    while True:
        if equal := _agreeing(ours, a, theirs, b):
            either = int.from_bytes(our_own[a : a + equal]) | int.from_bytes(
                their_own[b : b + equal]
            )
            own, a, b = own + either.bit_count(), a + equal, b + equal
            around = min(one.uses[a - 1], other.uses[b - 1])
        if a == len(one.words) and b == len(other.words):
            break
        reach = min(most - changed, _LONGEST_DIFFERENCE, max(_LONGEST_SLIP, most_filled - filled))
        our_size, their_size = _difference(ours, a, theirs, b, reach)
        if (size := max(our_size, their_size)) > reach:
            return None
        following = one.uses[a + our_size] if a + our_size < len(one.uses) else 0
        gap = min(around, following)
        fewer, more = sorted(
            min(uses, default=gap)
            for uses in (one.uses[a : a + our_size], other.uses[b : b + their_size])
        )
        if size <= _LONGEST_SLIP and more >= 2 * fewer and 2 * more >= max(around, following):
            commonest = max(commonest, more)
        elif (filled := filled + size) > most_filled:
            return None
        changed, a, b = changed + size, a + our_size, b + their_size
    peers = len(one.uses.translate(None, bytes(range(max(COMMON, 3 * commonest), 256))))
    if filled > _allowed(own + filled) or changed > _allowed(max(peers, own + filled)):
        return None
    # With no words of their own, what tells them apart can only be in the system prompt.
    if own + filled < _LEAST_OWN_WORDS and one.system != other.system:
        return None
    return None if changed and _share_only_an_instruction(one, other) else 1 - changed / length


def _allowed(words: int) -> int:
    return max(int(MOST_CHANGED * words), int(words >= _LEAST_OWN_WORDS))


def _share_only_an_instruction(one: Wording, other: Wording) -> bool:
    """It needs no other texts, which may be too few to show boilerplate.

    A copy's slips are scattered, whereas another question is a passage of other words. What the
    first turns share around that passage is then an instruction, and the rest decides alone.
    """
    rests = one.words[one.question :], other.words[other.question :]
    if (answer := max(map(len, rests)) - 1) <= 0:  # Less the mark between turns.
        return False  # A document instructs nobody.
    asked, is_rewritten = _changes(one.words[: one.question], other.words[: other.question])
    if asked and not is_rewritten:
        return False
    answered = _changes(*rests)[0]
    if 2 * answered > answer:
        return asked > 0 or answered > _LONGEST_SLIP
    return asked > _LONGEST_SLIP and asked + answered > MOST_CHANGED * (asked + answer)


def _changes(ours: list[int], theirs: list[int]) -> tuple[int, bool]:
    """How many words differ, and whether they lie close together or replace whole passages."""
    changed = stretch = replaced = in_passages = 0
    for equal, our_size, their_size in _differences(ours, theirs):
        size, both = max(our_size, their_size), min(our_size, their_size)
        stretch += size + (equal if changed else 0)
        in_passages += size if both > _LONGEST_SLIP else 0
        changed, replaced = changed + size, replaced + both
    return changed, replaced > 0 and (3 * changed > stretch or 2 * in_passages > changed)


def _differences(ours: list[int], theirs: list[int]) -> Iterator[tuple[int, int, int]]:
    """The equal words before each difference, and its words in either text."""
    a, b, ends, ours, theirs = 0, 0, (len(ours), len(theirs)), ours + _END, theirs + _END
    while True:
        equal = _agreeing(ours, a, theirs, b)
        if (a + equal, b + equal) == ends:
            return
        sizes = _difference(ours, a + equal, theirs, b + equal, _LONGEST_DIFFERENCE)
        yield equal, *sizes
        a, b = min(a + equal + sizes[0], ends[0]), min(b + equal + sizes[1], ends[1])


def _agreeing(ours: list[int], a: int, theirs: list[int], b: int) -> int:
    """How many words are equal from these places on."""
    start, end = a, len(ours) - len(_END)
    while a + _STRIDE <= end and ours[a : a + _STRIDE] == theirs[b : b + _STRIDE]:
        a, b = a + _STRIDE, b + _STRIDE
    while a < end and ours[a] == theirs[b]:
        a, b = a + 1, b + 1
    return a - start


def _difference(ours: list[int], a: int, theirs: list[int], b: int, reach: int) -> tuple[int, int]:
    """The fewest words to skip in each text, until two words in a row agree or both end."""
    if ours[a + 1 : a + 3] == theirs[b + 1 : b + 3]:
        return 1, 1
    in_ours: dict[object, int] = {}
    in_theirs: dict[object, int] = {}
    pairs = pairwise(ours[a : a + reach + 2]), pairwise(theirs[b : b + reach + 2])
    for size, (our_pair, their_pair) in enumerate(zip_longest(*pairs)):
        in_ours[our_pair] = in_theirs[their_pair] = size
        if our_pair in in_theirs or their_pair in in_ours:
            their_size, our_size = in_theirs.get(our_pair, -1), in_ours.get(their_pair, -1)
            return (size, their_size) if their_size >= our_size else (our_size, size)
    return reach + 1, reach + 1
