"""Keeps or drops a score's notes by their track's name or their program."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from batchwright.kinds.midi.scores.score import BEND, NOTE, Score
from batchwright.spelling import folded

Choice = int | str
"""A program's number, `drums`, or a track's name in which `*` and `?` are wildcards."""
DRUM_CHOICE = "drums"


def is_plain_name(choice: Choice) -> bool:
    return isinstance(choice, str) and folded(choice) != DRUM_CHOICE and not set("*?") & set(choice)


def name_matches(choice: str, name: str) -> bool:
    return fnmatchcase(folded(name), folded(choice).replace("[", "[[]"))


def select_tracks(score: Score, keep: Sequence[Choice], drop: Sequence[Choice]) -> Score:
    """With the notes that match one of `keep`, if it has any, and none of `drop`."""
    if not (keep or drop):
        return score
    events = score.events
    is_note = events["kind"] == NOTE
    kept = is_note & ~_matching(score, drop) & (_matching(score, keep) if keep else True)
    # A pedal or bend stays while its channel has a note, whichever track holds it.
    stays = (events["kind"] > BEND) | np.isin(events["channel"], events["channel"][kept])
    return replace(score, events=events.take(np.flatnonzero(np.where(is_note, kept, stays))))


def _matching(score: Score, choices: Iterable[Choice]) -> np.ndarray:
    events = score.events
    found = np.zeros(len(events), np.bool_)
    for choice in choices:
        if not isinstance(choice, str):
            found |= (events["program"] == choice) & ~events["drum"]
            continue
        tracks = [k for k, name in enumerate(score.track_names) if name_matches(choice, name)]
        found |= np.isin(events["track"], tracks)
        if folded(choice) == DRUM_CHOICE:
            found |= events["drum"]
    return found
