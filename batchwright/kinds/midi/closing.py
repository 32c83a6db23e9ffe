"""Ends the notes that their tracks leave open. Until then, each holds `~end of its track`."""

from collections import defaultdict, deque

import numpy as np

from batchwright.kinds.midi.score import NOTE, STRAY_OFF


def close_reversed_notes(events: np.ndarray) -> int:
    """Pairs notes with a note-off just before them, and counts them.

    Writers that sort note-offs first, as pretty_midi does, save a note of no length that way. It
    would take the next note's end, and so would every later note of its pitch.
    """
    rows = np.flatnonzero((events["kind"] == NOTE) | (events["kind"] == STRAY_OFF))
    voices = events["track"][rows].astype(np.int64) << 16 | events["channel"][rows] << 7
    voices |= events["key"][rows]
    doubtful = np.intersect1d(
        voices[events["end"][rows] < 0], voices[events["kind"][rows] == STRAY_OFF]
    )
    order = voices.argsort(kind="stable")
    rows, voices = rows[order], voices[order]
    spans = zip(voices.searchsorted(doubtful), voices.searchsorted(doubtful, "right"), strict=True)
    return sum(_pair_again(events, rows[start:stop]) for start, stop in spans if stop > start + 2)


def _pair_again(events: np.ndarray, rows: np.ndarray) -> int:
    """`rows` are the notes and the unpaired note-offs of one track, channel and pitch."""
    strays = rows[events["kind"][rows] == STRAY_OFF]
    notes, tick = rows[rows > strays[-1]], events["tick"][strays[-1]]
    starts, ends = events["tick"][notes], events["end"][notes]
    early = (events["tick"][strays] == tick).sum()
    count = int(min(early, (starts == tick).sum(), (ends < 0).sum()))
    # Some writers send a note-off before every note, to be safe. Their notes do not overlap.
    if not count or not ((ends < 0)[:-1] | (ends[:-1] > starts[1:])).any():
        return 0
    moved = np.append(np.full(count, tick), ends[:-count])
    if ((moved >= 0) & (moved < starts)).any():
        return 0
    events["end"][notes] = moved
    return count


def close_notes(events: np.ndarray, across_tracks: bool) -> int:
    """Ends open notes at another track's note-off, else with their track. Counts the latter."""
    ends = events["end"]
    if across_tracks:
        rows = np.flatnonzero((ends < 0) | (events["kind"] == STRAY_OFF))
        rows = rows[events["tick"][rows].argsort(kind="stable")]
        keys = events["channel"][rows] << 7 | events["key"][rows]
        waiting: dict[int, deque[int]] = defaultdict(deque)
        for row, key in zip(rows.tolist(), keys.tolist(), strict=True):
            if ends[row] < 0:
                waiting[key].append(row)
            elif waiting[key]:
                ends[waiting[key].popleft()] = events["tick"][row]
    unclosed = ends < 0
    ends[unclosed] = ~ends[unclosed]
    return int(unclosed.sum())
