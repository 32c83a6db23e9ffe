"""Cuts a piece into windows that fit when merged, and that each decode alone.

Structure ids are never merged, so a phrase merges the same alone as within its piece.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

from batchwright.kinds.midi.tokenizer import Tokenizer
from batchwright.kinds.midi.vocabulary import BAR_END, BAR_START, EOS, PHRASE_END, PHRASE_START

LEAST_ROOM = 16
"""One note with no merges: its marks, meter, two positions with tempi, program and bar length."""


def room_for(max_length: int, headroom: float) -> int:
    return math.floor(max_length * (1 - headroom) + 1e-9)


def reserved_lengths(lengths: np.ndarray, max_length: int, headroom: float) -> np.ndarray:
    """How long augmenting may make windows of these lengths."""
    return np.minimum(np.ceil(lengths / (1 - headroom)).astype(np.int64), max_length)


def cut_windows(ids: np.ndarray, tokenizer: Tokenizer, room: int) -> list[np.ndarray]:
    """The merged windows of a piece's base `ids`. Only the last ends with EOS."""
    merged = tokenizer.table.apply(ids)
    if len(merged) <= room:
        return [merged]
    windows: list[list[np.ndarray]] = []
    free = 0
    for base, whole in zip(_phrases(ids), _phrases(merged), strict=True):
        pieces = [whole] if len(whole) <= room else _LongPhrase(base, tokenizer, room).pieces()
        for place, piece in enumerate(pieces):
            if place or len(piece) > free:
                windows.append([])
                free = room
            windows[-1].append(piece)
            free -= len(piece)
    return [np.concatenate(window) for window in windows]


def _phrases(ids: np.ndarray) -> list[np.ndarray]:
    starts = np.flatnonzero(ids == PHRASE_START).tolist()
    return [ids[start:stop] for start, stop in zip(starts, [*starts[1:], len(ids)], strict=True)]


class _LongPhrase:
    """A phrase that must become several: cut between bars, else events, else notes."""

    def __init__(self, ids: np.ndarray, tokenizer: Tokenizer, room: int) -> None:
        self._ids, self._table, self._room = ids, tokenizer.table, room
        self._layout = layout = tokenizer.vocabulary.layout

        def among(low: int, high: int) -> np.ndarray:
            return (ids >= low) & (ids < high)

        position, program = (
            among(layout.position, layout.numerator),
            among(layout.program, layout.pitch),
        )
        sound = among(layout.pitch, layout.velocity) | among(layout.pedal, layout.extra)
        follows_sound = np.roll(among(layout.duration, layout.extra), 1)
        follows_event = follows_sound | np.roll(among(layout.tempo, layout.program), 1)
        self._positions, self._programs = np.flatnonzero(position), np.flatnonzero(program)
        self._tempi = np.flatnonzero(among(layout.tempo, layout.program))
        self._voiced = np.flatnonzero(program | sound)
        self._cuts = [
            np.append(np.flatnonzero(ids == BAR_START)[1:], len(ids)),
            np.flatnonzero(position & follows_event & (np.roll(ids, -1) != BAR_END)),
            np.flatnonzero((program | sound) & follows_sound),
        ]

    def pieces(self) -> Iterator[np.ndarray]:
        start = 1  # At the first BAR_START.
        while start < len(self._ids):
            bound = len(self._ids) + 1
            for cuts in self._cuts:
                stops = cuts[cuts.searchsorted(start, "right") : cuts.searchsorted(bound)]
                if len(stops):
                    if found := self._longest(start, stops):
                        break
                    bound = stops[0]
            else:
                raise ValueError(f"one note does not fit in {self._room} tokens")
            start, piece = found
            yield piece

    def _longest(self, start: int, stops: np.ndarray) -> tuple[int, np.ndarray] | None:
        """The furthest of `stops` that fits. The search doubles, so its cost follows the result."""
        fitting: dict[int, np.ndarray] = {}

        def overflows(place: int) -> bool:
            stop = int(stops[place])
            # Spares merging a dense bar again for each window that is cut from it.
            if stop - start > 64 * self._room:
                return True
            piece = self._table.apply(self._as_phrase(start, stop))
            if len(piece) <= self._room:
                fitting[stop] = piece
            return len(piece) > self._room

        low, high = 0, 0
        while high < len(stops) and not overflows(high):
            low, high = high + 1, 2 * high + 1
        bisect_left(range(len(stops)), True, low, min(high, len(stops)), key=overflows)
        return (max(fitting), fitting[max(fitting)]) if fitting else None

    def _as_phrase(self, start: int, stop: int) -> np.ndarray:
        """`ids[start:stop]`, with all that it needs from before it restated."""
        ids, layout = self._ids, self._layout
        start = 4 if start == 1 else start + (ids[start] == BAR_START)

        def latest(places: np.ndarray) -> int:
            return int(ids[places[places.searchsorted(start) - 1]])

        position = latest(self._positions)
        if layout.position <= ids[start] < layout.numerator:
            position, start = int(ids[start]), start + 1
        elif ids[start] == BAR_END:
            position = layout.position
        opening = [*ids[:4].tolist(), layout.position]
        if position != layout.position:
            opening += [latest(self._tempi), position]
        elif not layout.tempo <= ids[start] < layout.program:
            opening += [latest(self._tempi)]

        body = [ids[start:stop]]
        voiced = self._voiced[self._voiced.searchsorted(start) :]
        if len(voiced) and voiced[0] < stop and ids[voiced[0]] >= layout.pitch:
            body = [
                ids[start : voiced[0]],
                np.array([latest(self._programs)]),
                ids[voiced[0] : stop],
            ]
        if ids[stop - 1] not in (PHRASE_END, EOS):
            body.append(np.array([BAR_END, PHRASE_END][ids[stop - 1].item() == BAR_END :]))
        return np.concatenate([opening, *body])
