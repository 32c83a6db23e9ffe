"""Finds texts that contain the question of another, such as a benchmark's.

The questions are kept in memory, and the other texts pass by them a block at a time.
"""

from collections.abc import Iterator

import numpy as np

from batchwright.similarity.arrays import are_first, ranges, scrambled
from batchwright.similarity.boilerplate import COMMON, RUN, uses_among
from batchwright.similarity.comparing import NearLink, Signed, percent
from batchwright.similarity.wording import MOST_CHANGED
from batchwright.similarity.words import Words, read_words, run_hashes

_OPENING_RUN, _QUESTION_RUN = 3, 4
_LEAST_QUESTION, _LEAST_QUESTION_ON_MEDIA, _LONGEST_QUESTION = 6, 10, 512
_MOST_ASKERS = 4  # That one run of words proposes.


def find_questions(signed: Signed) -> Iterator[NearLink]:
    """Links each text that contains the question of one on a higher side, in any of its turns."""
    if not len(signed) or not (asks := signed.sides > signed.sides.min()).any():
        return
    questions = _Questions(_first_turns(signed, asks), signed)
    for words in read_words(signed, ~asks):
        for text, asker, share in questions.contained_in(words):
            reason = f"{percent(share)} of the words of the question of"
            yield signed.link(text, asker, reason, share, duplicate=False)


class _Questions:
    def __init__(self, asked: Words, signed: Signed) -> None:
        self._asked = asked
        self._spans, self._allowed = _without_instructions(asked, signed)
        places, counts = asked._replace(bodies=self._spans[:, 0], ends=self._spans[:, 1]).runs(
            _QUESTION_RUN
        )
        keys = run_hashes(asked.hashes, _QUESTION_RUN, places)
        order = keys.argsort(kind="stable")
        self._keys, self._askers = keys[order], np.arange(len(counts)).repeat(counts)[order]
        self._shift = 63 - (16 * len(keys)).bit_length()
        self._sieve = np.zeros(2 ** (64 - self._shift), bool)
        self._sieve[keys >> self._shift] = True

    def contained_in(self, words: Words) -> Iterator[tuple[int, int, float]]:
        """For each text that holds any question, the one that it holds best, and how well."""
        from batchwright.similarity.kernels import edits_to_contain

        places, counts = words._replace(bodies=words.starts).runs(_QUESTION_RUN)
        keys = run_hashes(words.hashes, _QUESTION_RUN, places)
        held = np.flatnonzero(self._sieve[keys >> self._shift])
        first, beyond = (self._keys.searchsorted(keys[held], side) for side in ("left", "right"))
        sizes = (beyond - first).clip(max=_MOST_ASKERS)
        texts = counts.cumsum().searchsorted(held, "right").repeat(sizes)
        codes = np.unique(texts * len(self._spans) + self._askers[ranges(first, sizes)])
        texts, askers = np.divmod(codes, len(self._spans))
        spans, allowed = self._spans[askers], self._allowed[askers]
        bounds = np.column_stack([words.starts, words.ends])[texts]
        edits = edits_to_contain(words.hashes.copy(), bounds, self._asked.hashes, spans, allowed)
        shares, close = 1 - edits / (spans[:, 1] - spans[:, 0]), np.flatnonzero(edits <= allowed)
        close = close[np.argsort(-shares[close], kind="stable")]
        best = close[np.unique(texts[close], return_index=True)[1]]
        found = words.items[texts[best]], self._asked.items[askers[best]], shares[best]
        return zip(*(own.tolist() for own in found), strict=True)


def _first_turns(signed: Signed, asks: np.ndarray) -> Words:
    """As texts of their own, in one array."""
    parts = []
    for words in read_words(signed, asks):
        places = ranges(words.bodies, words.headers["question"].astype(np.int64))
        parts.append((words.items, words.hashes[places], words.headers))
    items, hashes, headers = map(np.concatenate, zip(*parts, strict=True))
    ends = headers["question"].cumsum(dtype=np.int64)
    starts = ends - headers["question"]
    return Words(items, hashes, headers, starts, starts, ends, 0)


def _without_instructions(asked: Words, signed: Signed) -> tuple[np.ndarray, np.ndarray]:
    """For each text, the span of its question without instructions, and the edits that it allows.

    The span is empty for a text that asks nothing, or too little to be told from chance.
    """
    on_media, folder = asked.headers["media"] != 0, signed.file.folder
    places, counts = asked.runs(2)
    digests = np.zeros(len(counts), np.uint64)
    pairs = scrambled(run_hashes(asked.hashes, 2, places))
    np.add.at(digests, np.arange(len(counts)).repeat(counts), pairs)
    # A question that is asked of many pictures is an instruction.
    counted = are_first(digests) | on_media
    uses = uses_among(asked, counted, RUN, folder)
    # An opening such as "True or false?" is too short to be boilerplate, unless many have it.
    many = np.clip(len(counts) // 2, COMMON, 255)
    uses[uses_among(asked, counted, _OPENING_RUN, folder) >= many] = 255

    spans, allowed = np.zeros((len(counts), 2), np.int64), np.zeros(len(counts), np.int64)
    for asker, (start, end) in enumerate(np.column_stack([asked.bodies, asked.ends]).tolist()):
        least = _LEAST_QUESTION_ON_MEDIA if on_media[asker] else 1
        # Even two questions can share an instruction. Words that few share are the second choice.
        if len(own := np.flatnonzero(uses[start:end] <= 1)) < least:
            own = np.flatnonzero(uses[start:end] < COMMON)
        if len(own := start + own[:_LONGEST_QUESTION]) < least:
            continue
        # A few words of its own, as in "What is the capital of Peru?", need their template.
        lacking = max(0, 2 * _LEAST_QUESTION - len(own)) if len(own) < _LEAST_QUESTION else 0
        first, last = max(start, own[0] - lacking // 2), min(end, own[-1] + 1 + lacking // 2)
        if last - first >= _LEAST_QUESTION:
            spans[asker], allowed[asker] = (first, last), int(MOST_CHANGED * len(own))
    return spans, allowed
