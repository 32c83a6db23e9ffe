"""A MIDI file as the explorer shows it: the whole piece, and the bytes that a finding is about."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from batchwright.display import Attachment, Excerpt, Faulty, Mark, Picture, SourceBlock, Table
from batchwright.errors import Rejected
from batchwright.findings import Finding
from batchwright.kinds.midi.preview import piano_roll
from batchwright.kinds.midi.scan import read_sample
from batchwright.kinds.midi.scores.locating import Place, defect_places
from batchwright.kinds.midi.scores.reader import Layout, read_score
from batchwright.kinds.midi.scores.score import NOTE, Score
from batchwright.kinds.midi.tokens.decoder import decode_score
from batchwright.kinds.midi.tokens.encoder import encode_score
from batchwright.kinds.source_view import DUMP_WIDTH, dump, show_bytes
from batchwright.terminal import counted

if TYPE_CHECKING:
    from batchwright.context import Context
    from batchwright.kinds.midi.settings import MidiSettings
    from batchwright.samples import Sample

_AT_THE_START = ("leading_bytes", "track_count", "type_0_with_tracks", "smpte_timing", "no_notes")
_DUMPED, _LARGEST_DOWNLOAD = 64, 4 << 20
_PLACES_A_CODE, _NOTES_RINGED, _MOST_MARKED = 3, 200, 32


def show_source(
    sample: Sample, findings: Sequence[Finding], context: Context[MidiSettings]
) -> Iterator[SourceBlock]:
    limits, vocabulary = context.settings.limits.for_reading(), context.settings.vocabulary
    content = read_sample(sample, context.root, limits)
    try:
        score = read_score(content, limits, layout := Layout())
        ids, counts = encode_score(score, vocabulary, limits)
    except Rejected as fault:
        yield Faulty(fault.code, show_bytes(sample.id, content))
        raise
    if counts["notes"]:
        caption = (
            f"The whole piece, {counted(int(counts['notes']), 'note')}, on the grid of the tokens."
        )
        yield Picture(caption, piano_roll(decode_score(ids, vocabulary)[0], 1120, 320, True))
        yield _tracks(score)
    if len(content) <= _LARGEST_DOWNLOAD:
        filename = re.sub(r"[^\w.-]+", "-", sample.id.rpartition("/")[2])[-100:]
        # Not audio/midi: Play would hand a file that may be damaged to another reader.
        yield Attachment(filename, "application/octet-stream", content)
    for code, _ in findings:
        if code in _AT_THE_START:
            yield Faulty(code, Excerpt("The file's first bytes", dump(content[:_DUMPED])))
    codes = {code for code, _ in findings}
    yield from _faults(content, score, layout, codes)


def _faults(content: bytes, score: Score, layout: Layout, codes: set[str]) -> Iterator[SourceBlock]:
    """Those that lie in one place: on the piano roll, and among the file's bytes."""
    places = [place for place in defect_places(layout, _PLACES_A_CODE) if place.code in codes]
    has_ticks = "smpte_timing" not in dict(score.defects)  # Or the score has others than the file.
    timed = [place for place in places if place.tick is not None]
    unclosed = layout.unclosed[: _NOTES_RINGED * ("unclosed_notes" in codes)]
    if has_ticks and (timed or len(unclosed)):
        faults = [
            *((place.tick or 0, None) for place in timed),
            *unclosed[["tick", "key"]].tolist(),
        ]
        legend = ["red lines are the faults below"] * bool(timed)
        legend += ["red rings are notes without a note-off"] * bool(len(unclosed))
        caption = f"The piece as the file has it: {', and '.join(legend)}."
        code = timed[0].code if timed else "unclosed_notes"
        yield Faulty(code, Picture(caption, piano_roll(score, 1120, 320, True, faults)))
    for place in places:
        where = f"Byte {place.start:,}"
        if place.tick is not None:
            where += f", in track {place.track}"
            where += f" at {float(score.seconds(place.tick)):,.1f} s" * has_ticks
        yield _bytes_at(place, content, where)


def _bytes_at(place: Place, content: bytes, caption: str) -> Excerpt:
    first = max(place.start - place.start % DUMP_WIDTH - DUMP_WIDTH, 0)
    text = dump(content[first : first + _DUMPED], first)
    stop = min(place.stop, place.start + _MOST_MARKED)
    marks, at = [], 0
    for row, line in enumerate(text.split("\n")):
        start = first + row * DUMP_WIDTH
        low, high = max(place.start - start, 0), min(stop - start, DUMP_WIDTH)
        if low < high:
            digits = at + line.index(" ") + 2
            marks.append(Mark(digits + 3 * low, digits + 3 * high - 1, place.code))
        at += len(line) + 1
    return Excerpt(caption, text, marks)


def _tracks(score: Score) -> Table:
    notes, rows = score.of_kind(NOTE), []
    for track in np.unique(notes["track"]).tolist():
        own = notes[notes["track"] == track]
        programs = [
            *map(str, np.unique(own["program"][~own["drum"]])),
            *["drums"] * bool(own["drum"].any()),
        ]
        pitches = f"{own['key'].min()} to {own['key'].max()}"
        name = score.track_names[track] if track < len(score.track_names) else ""
        rows.append((track, name, ", ".join(programs), pitches, len(own)))
    return Table("Tracks with notes", ("Track", "Name", "Programs", "Pitches", "Notes"), rows)
