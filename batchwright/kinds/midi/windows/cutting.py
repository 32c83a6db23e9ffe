"""Cuts a piece into windows that fit when merged, that each hold a note, and that decode alone."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from batchwright.errors import UsageError
from batchwright.kinds.midi.tokens.tokenizer import Tokenizer
from batchwright.kinds.midi.windows.augmenting import Augmentation
from batchwright.kinds.midi.windows.phrases import pack_phrases
from batchwright.kinds.midi.windows.searching import longest_window

if TYPE_CHECKING:
    from batchwright.kinds.midi.tokens.excerpts import Excerpts

LEAST_ROOM = 16
"""One note with no merges: its marks, meter, two positions with tempi, program and bar length."""
LEAST_RICH_ROOM = 48
"""The same with its track, its restated pedal and bend, and an empty given part."""


class CutRules(NamedTuple):
    restate: bool = False
    overlap: float = 0.0
    given: tuple[int, ...] = ()
    """The places of the given tracks among the track tokens."""
    grows_by: Augmentation | None = None
    """If it is set, each window leaves free what this would add to it."""


class CutPiece(NamedTuple):
    windows: list[np.ndarray]
    """Merged. Only the last ends with EOS."""
    reserved: list[int] | None = None
    """Under `grows_by`, the length that each may reach."""
    as_phrases: bool = False
    """Whether packing phrases made them, as it made all the windows of the first release."""


_PLAIN = CutRules()


def room_for(max_length: int, headroom: float) -> int:
    return math.floor(max_length * (1 - headroom) + 1e-9)


def reserved_lengths(lengths: np.ndarray, max_length: int, headroom: float) -> np.ndarray:
    """How long augmenting may make windows of these lengths."""
    return np.minimum(np.ceil(lengths / (1 - headroom)).astype(np.int64), max_length)


def cut_piece(
    ids: np.ndarray, tokenizer: Tokenizer, room: int, rules: CutRules = _PLAIN
) -> CutPiece:
    """From a piece's base `ids`."""
    vocabulary, layout = tokenizer.vocabulary, tokenizer.vocabulary.layout
    if rules == _PLAIN and not (vocabulary.in_seconds or vocabulary.tracks):
        is_program = (ids >= layout.program) & (ids < layout.pitch)
        if not (is_program[1:] & is_program[:-1]).any():  # Phrases cannot restate a copy.
            windows = pack_phrases(ids, tokenizer, room)
            if all(tokenizer.note_counts[window].any() for window in windows):
                return CutPiece(windows, as_phrases=True)

    from batchwright.kinds.midi.tokens.excerpts import Excerpts

    piece = Excerpts(ids, vocabulary, rules.given, rules.restate)
    found = list(_Cutter(piece, tokenizer, room, rules).windows())
    reserved = [length for _, length in found] if rules.grows_by else None
    return CutPiece([window for window, _ in found], reserved)


class _Cutter:
    def __init__(self, piece: Excerpts, tokenizer: Tokenizer, limit: int, rules: CutRules) -> None:
        self._piece, self._cuts = piece, piece.cuts()
        self._tokenizer, self._rules = tokenizer, rules
        self._limit = self._room = limit
        self._keys_a_token = 0.4  # Only where searches start: each window corrects it.

    def windows(self) -> Iterator[tuple[np.ndarray, int]]:
        """Each with the length to reserve for it."""
        notes, trained = self._piece.notes, self._piece.trained_notes
        start = done = 0
        while (first := trained.searchsorted(done)) < len(trained):
            start = max(start, self._piece.lead_in(notes[notes.searchsorted(start)]))
            done = max(done, start)
            if (found := self._with_headroom(start, done)) is None:
                if start == done:
                    raise UsageError(
                        f"One note needs more than the {self._limit} tokens that a window has "
                        "for it. Raise max_length."
                    )
                start = done  # The overlap left no room for anything new.
                continue
            done, window, reserved = found
            if trained[first] < done:
                yield window, reserved
            start = self._next_start(start, done)

    def _with_headroom(self, start: int, after: int) -> tuple[int, np.ndarray, int] | None:
        least = min(self._limit, LEAST_RICH_ROOM)
        while True:
            estimate = start + int(self._room * self._keys_a_token)
            found = longest_window(self._cuts, after, estimate, partial(self._attempt, start))
            if found is None:
                return None
            stop, window = found
            self._keys_a_token = (stop - start) / max(len(window), 1)
            if self._rules.grows_by is None or not len(window):
                return stop, window, len(window)
            needed, tried = self._rules.grows_by.longest(window, self._tokenizer), self._room
            self._room = max(least, self._limit * len(window) // needed)
            if needed <= self._limit or tried == least:
                return stop, window, min(needed, self._limit)

    def _attempt(self, start: int, stop: int) -> np.ndarray | None:
        if stop - start > 64 * self._room:
            return None
        ids = self._piece.excerpt(start, stop)
        window = self._tokenizer.table.apply(
            ids if stop > self._piece.trained_notes[-1] else ids[:-1]
        )
        return window if len(window) <= self._room else None

    def _next_start(self, start: int, stop: int) -> int:
        """The best kind of cut that repeats nearly the share that was asked for."""
        repeated = self._rules.overlap * (stop - start)
        for places in self._cuts if repeated else ():
            inside = places[places.searchsorted(start, "right") : places.searchsorted(stop)]
            misses = abs(stop - inside - repeated)
            if len(inside) and misses.min() <= repeated / 4:
                return int(inside[misses.argmin()])
        return stop
