"""Finds where in a file, and when in the piece, the reader met its defects.

The reader only counts those inside a track, which keeps it quick. So this has it read ever fewer
of the track's events, and finds the one at which the count rises.
"""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

import numpy as np

from batchwright.kinds.midi.kernels import reading
from batchwright.kinds.midi.scores.reader import Layout, TrackBytes
from batchwright.kinds.midi.scores.score import EVENT


class Place(NamedTuple):
    code: str
    start: int
    stop: int
    """These two are bytes of the file."""
    track: int | None = None
    tick: int | None = None
    """Counted from the start of the piece, in the file's own ticks."""


def defect_places(layout: Layout, most: int) -> list[Place]:
    """The first `most` of each defect, in the order of the file."""
    found: dict[str, list[Place]] = {}
    for code, start, stop in layout.faults:
        found.setdefault(code, []).append(Place(code, start, stop))
    first_tick = 0
    for number, track in enumerate(layout.tracks):
        reader = _TrackReader(layout, number, track, first_tick)
        tally = reader.after(track.stop)[1]
        first_tick = int(tally[reading.LAST_TICK])
        for defect in np.flatnonzero(tally[: len(reading.DEFECTS)]).tolist():
            known = found.setdefault(reading.DEFECTS[defect], [])
            known += islice(reader.places(defect), max(most - len(known), 0))
    places = sorted((one for some in found.values() for one in some[:most]), key=lambda p: p.start)
    return [p._replace(start=p.start + layout.offset, stop=p.stop + layout.offset) for p in places]


class _TrackReader:
    def __init__(self, layout: Layout, number: int, track: TrackBytes, first_tick: int) -> None:
        self._layout, self._number, self._track, self._tick = layout, number, track, first_tick
        self._events = np.empty((track.stop - track.start) // 2 + 4, EVENT)
        self.after = cache(self._after)

    def places(self, defect: int) -> Iterator[Place]:
        code, (end, whole) = reading.DEFECTS[defect], self.after(self._track.stop)
        if defect == reading.NO_END:
            start = self.after(max(int(whole[reading.EVENTS]) - 1, 0))[0]
            yield Place(code, min(start, end - 1), end, self._number, int(whole[reading.LAST_TICK]))
            return
        counts = range(int(whole[reading.EVENTS]) + 1)
        for nth in range(1, int(whole[defect]) + 1):
            count = bisect_left(counts, nth, key=lambda count: self.after(count)[1][defect])
            start = self.after(count - 1)[0] if count else self._track.start
            stop, tally = self.after(count)
            tick = int(tally[reading.LAST_TICK])
            if count < counts[-1]:  # The reader has passed the next event's time too.
                gap = int(self.after(count + 1)[1][reading.LAST_TICK]) - tick
                stop -= max(-(-gap.bit_length() // 7), 1)
            yield Place(code, start, stop, self._number, tick)

    def _after(self, count: int) -> tuple[int, np.ndarray]:
        """Where the event after the first `count` starts, past its time, and the tally so far."""
        tally, owners = np.zeros(reading.TALLIES, np.int64), np.zeros(reading.CHANNELS, np.int64)
        tally[reading.LAST_TICK], layout = self._tick, self._layout
        arguments = (*self._track, layout.file_type, self._number, count)
        return reading.read_track(layout.data, *arguments, self._events, tally, owners), tally
