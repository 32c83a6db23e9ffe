"""What is measured of a piece."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import numpy as np

from batchwright.errors import Rejected
from batchwright.kinds.midi import duplicates
from batchwright.kinds.midi.scan import PieceSpec, read_sample
from batchwright.kinds.midi.scores.defects import refuse_if_damaged
from batchwright.kinds.midi.scores.reader import read_score
from batchwright.kinds.midi.scores.score import BEND, METER, NOTE, Score
from batchwright.kinds.midi.scores.selection import select_tracks
from batchwright.kinds.midi.tokens.encoder import encode_score
from batchwright.kinds.midi.tokens.vocabulary import (
    BAR_END,
    BAR_START,
    DRUMS,
    PAD,
    PHRASE_END,
    PHRASE_START,
    Vocabulary,
)
from batchwright.samples import Measurement, Sample
from batchwright.spelling import folded

if TYPE_CHECKING:
    from batchwright.kinds.midi.settings import MidiContext

_NAMES_LISTED = 64


def measure(sample: Sample[PieceSpec], context: MidiContext) -> Measurement[np.ndarray]:
    """Its data is the base ids of the tracks that the settings keep."""
    settings = context.settings
    limits, vocabulary, tracks = settings.limits.for_reading(), settings.vocabulary, settings.tracks
    whole = read_score(read_sample(sample, context.root, limits), limits)
    score = select_tracks(whole, tracks.keep, tracks.drop)
    every_note, notes = whole.events["kind"] == NOTE, score.of_kind(NOTE)
    names = _names_of(whole, whole.events["track"][every_note])
    if not every_note.any():
        refuse_if_damaged(whole.defects)
    elif not len(notes):
        raise Rejected(
            "no_kept_tracks",
            f"tracks.keep and tracks.drop leave none of its notes. Its tracks are {names}, and its "
            f"programs are {_programs_of(whole.events[every_note])}. Change them to keep it.",
        )
    ids, counts = encode_score(score, vocabulary, limits)
    values = {
        "notes": counts["notes"],
        **measure_score(score, notes),
        "track_list": names,
        "dropped_notes": int(every_note.sum()) - len(notes),
        **counts,
        **measure_tokens(ids, vocabulary),
    }
    if tracks.given:
        wanted = set(map(folded, tracks.given))
        places = [k for k, name in enumerate(score.track_names) if folded(name) in wanted]
        given = int(np.isin(notes["track"], places).sum())
        values |= {"given_notes": given, "trained_notes": len(notes) - given}
    sketch, signatures = duplicates.sketch_of(whole), duplicates.signatures_of(whole)
    return Measurement(values, score.defects, sketch, ids, signatures)


def measure_tokens(ids: np.ndarray, vocabulary: Vocabulary) -> dict[str, int]:
    layout = vocabulary.layout
    uses = np.bincount(ids, minlength=layout.extra)
    return {
        "tokens": len(ids),
        "bars": int(uses[BAR_START]),
        "phrases": int(uses[PHRASE_START]),
        "bar_ends": int(uses[BAR_END]),
        "phrase_ends": int(uses[PHRASE_END]),
        "pitch_tokens": int(uses[layout.pitch : layout.velocity].sum()),
        "pad_tokens": int(uses[PAD]),
        "max_id": int(ids.max()),
    }


def measure_score(score: Score, notes: np.ndarray) -> dict[str, float | str | None]:
    """`notes` are the score's, in the order of time."""
    last_end = int(notes["end"].max(initial=0))
    starts, ends = score.seconds(notes["tick"]), score.seconds(np.maximum.accumulate(notes["end"]))
    pitches, programs = notes["key"][~notes["drum"]], _programs_of(notes)
    sounds = np.where(notes["drum"], DRUMS, notes["program"]).astype(np.int64) << 7 | notes["key"]
    onsets = np.cumsum(np.diff(notes["tick"], prepend=0) > 0)
    struck = np.sort(onsets << 15 | sounds)
    meters = score.of_kind(METER)
    meter, meter_changes = _longest_held(
        np.append(0, meters["tick"]),
        np.append(4 << 4 | 2, meters["key"].astype(np.int64) << 4 | meters["value"]),
        last_end,
    )
    tempo, tempo_changes = _longest_held(*score.tempo_map(), last_end)
    return {
        "duration": round(float(ends.max(initial=0)), 3),
        "tracks": int(np.count_nonzero(np.bincount(notes["track"]))),
        "program_list": json.dumps(programs),
        "program_count": len(programs),
        "drum_notes": len(notes) - len(pitches),
        "redeclared_notes": score.redeclared_notes,
        "adjusted_controls": score.adjusted_controls + _controls_apart_from_program(score),
        "main_tempo": round(6e7 / tempo, 2),
        "tempo_changes": tempo_changes,
        "main_meter": f"{meter >> 4}/{2 ** (meter & 15)}",
        "meter_changes": meter_changes,
        "lowest_pitch": int(pitches.min()) if len(pitches) else None,
        "highest_pitch": int(pitches.max()) if len(pitches) else None,
        "longest_gap": round(float((starts - np.append(0, ends)[:-1]).max(initial=0)), 3),
        "doubled_notes": int((struck[1:] == struck[:-1]).sum()),
    }


def _controls_apart_from_program(score: Score) -> int:
    """The pedals and bends of channels that have no notes, or whose program changes."""
    events = score.events.take(np.flatnonzero(score.events["kind"] <= BEND))
    channels, is_note = events["channel"], events["kind"] == NOTE
    sounds = np.flatnonzero(np.bincount(channels << 8 | events["drum"] << 7 | events["program"]))
    is_plain = np.bincount(sounds >> 8) == 1
    is_plain &= np.bincount(channels, is_note) > 0
    return int(np.count_nonzero(~is_note & ~is_plain[channels]))


def _longest_held(ticks: np.ndarray, values: np.ndarray, end: int) -> tuple[int, int]:
    """The value that holds for most ticks before `end`, and how often the value changes."""
    spans = np.diff(np.minimum(ticks, end), append=end)
    held = values[spans > 0] if end else values[:1]
    distinct, places = np.unique(values, return_inverse=True)
    longest = distinct[np.bincount(places, spans).argmax()] if end else held[0]
    return int(longest), int(np.count_nonzero(np.diff(held)))


def _programs_of(notes: np.ndarray) -> list[int]:
    return np.flatnonzero(np.bincount(notes["program"][~notes["drum"]])).tolist()


def _names_of(score: Score, tracks: np.ndarray) -> str:
    names = (score.track_names[track] for track in np.flatnonzero(np.bincount(tracks)))
    return json.dumps(list(dict.fromkeys(filter(None, names)))[:_NAMES_LISTED], ensure_ascii=False)
