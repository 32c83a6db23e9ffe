"""Ends the notes that their tracks leave open. Until then, each holds `~end of its track`."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator

import numpy as np

from batchwright.kinds.midi.scores.score import ALL_OFF, NOTE, STRAY_OFF


def close_reversed_notes(events: np.ndarray) -> int:
    """Pairs notes with a note-off just before them, and counts them.

    Writers that sort note-offs first, as pretty_midi does, save a note of no length that way. It
    would take the next note's end, and so would every later note of its pitch.
    """
    rows = np.flatnonzero((events["kind"] == NOTE) | (events["kind"] == STRAY_OFF))
    voices = _voices(events, rows)
    doubtful = np.intersect1d(
        voices[events["end"][rows] < 0], voices[events["kind"][rows] == STRAY_OFF]
    )
    groups = _by_voice(rows, voices, doubtful)
    return sum(_pair_again(events, group) for group in groups if len(group) > 2)


def _voices(events: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A number for each row's track, channel and pitch."""
    tracks = events["track"][rows].astype(np.int64)
    return tracks << 16 | events["channel"][rows] << 7 | events["key"][rows]


def _by_voice(rows: np.ndarray, voices: np.ndarray, wanted: np.ndarray) -> Iterator[np.ndarray]:
    order = voices.argsort(kind="stable")
    rows, voices = rows[order], voices[order]
    spans = zip(voices.searchsorted(wanted), voices.searchsorted(wanted, "right"), strict=True)
    return (rows[start:stop] for start, stop in spans)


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


def close_notes(events: np.ndarray, across_tracks: bool) -> np.ndarray:
    """Ends open notes at another track's note-off, else at All Notes Off, else with their track.

    Returns the rows of those that had no note-off.
    """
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
    unclosed = np.flatnonzero(ends < 0)
    if len(unclosed):
        _close_at_all_notes_off(events)
    ends[ends < 0] = ~ends[ends < 0]
    return unclosed


def _close_at_all_notes_off(events: np.ndarray) -> None:
    """Only where note-offs are missing: some keyboards send it amid notes that have their own."""
    all_off = events[events["kind"] == ALL_OFF]
    if not len(all_off):
        return
    cuts: dict[int, list[int]] = defaultdict(list)
    for tick, channel in sorted(all_off[["tick", "channel"]].tolist()):
        cuts[channel].append(tick)
    rows = np.flatnonzero((events["kind"] == NOTE) & np.isin(events["channel"], list(cuts)))
    voices = _voices(events, rows)
    for notes in _by_voice(rows, voices, np.unique(voices[events["end"][rows] < 0])):
        starts, ends = events["tick"][notes].tolist(), events["end"][notes].tolist()
        events["end"][notes] = _ends_with_cuts(starts, ends, cuts[events["channel"][notes[0]]])


def _ends_with_cuts(starts: list[int], ends: list[int], cuts: list[int]) -> list[int]:
    """Pairs one voice again, since a note that a cut ended has taken the next note's end."""
    still_open = min(ends)
    offs, found = deque(sorted(end for end in ends if end >= 0)), []
    for start, following in zip(starts, [*starts[1:], None], strict=True):
        while offs and offs[0] < start:
            offs.popleft()
        at = bisect_right(cuts, start)
        cut = cuts[at] if at < len(cuts) and cuts[at] <= ~still_open else None
        if not offs:
            found.append(still_open if cut is None else cut)
        elif cut is not None and following is not None and cut <= following < offs[0]:
            found.append(cut)
        else:
            found.append(offs.popleft())
    return found
