"""Reads a Standard MIDI File, recovering what it can and naming each defect."""

import os
import re
import stat
import struct
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from batchwright.errors import Rejected, decoding
from batchwright.kinds.midi.kernels import reading
from batchwright.kinds.midi.scores import channels
from batchwright.kinds.midi.scores.closing import close_notes, close_reversed_notes
from batchwright.kinds.midi.scores.defects import defect
from batchwright.kinds.midi.scores.score import (
    EVENT,
    TEMPO,
    Limits,
    Score,
    too_large,
    too_long,
    too_many_events,
)

MAX_CHUNKS = 2**16 - 1  # The most tracks that a header can declare.
_HEADER_SEARCH_BYTES, _NAME_BYTES = 4096, 200
_END_OF_TRACK = b"\xff\x2f\0"
_CHUNK_NAME = re.compile(rb"[ -~]{4}")
_TRACK_OR_HEADER = re.compile(rb"MT(?:rk....|hd\x00\x00\x00\x06)", re.DOTALL)
_FRAMES_A_SECOND = {24: (24, 1), 25: (25, 1), 29: (30_000, 1001), 30: (30, 1)}


class _FileHeader(NamedTuple):
    file_type: int
    tracks: int
    division: int
    end: int


class TrackBytes(NamedTuple):
    start: int
    stop: int
    stop_is_sure: bool


@dataclass
class Layout:
    """Where the reader found what, for showing a file's defects."""

    data: bytes = b""
    """The file from its header on. The places below are in this."""
    offset: int = 0
    file_type: int = 0
    tracks: list[TrackBytes] = field(default_factory=list)
    faults: list[tuple[str, int, int]] = field(default_factory=list)
    """Each defect among the chunks, with the start and the stop of its bytes."""
    unclosed: np.ndarray = field(default_factory=lambda: np.empty(0, EVENT))
    """The notes that have no note-off, in the file's own ticks."""


def read_file(path: str | os.PathLike[str], limits: Limits) -> bytes:
    with decoding("unreadable", "the file", "Check that it exists and may be read."):
        status = Path(path).stat()
        if not stat.S_ISREG(status.st_mode):
            raise _unreadable("It is not a regular file")
        if status.st_size > limits.file_bytes:
            raise too_large("It has", status.st_size, limits)
        return Path(path).read_bytes()


def read_score(data: bytes, limits: Limits, layout: Layout | None = None) -> Score:
    """Raises `Rejected` if nothing can be recovered, or a limit is passed. It fills `layout`."""
    if len(data) > limits.file_bytes:
        raise too_large("It has", len(data), limits)
    defects: Counter[str] = Counter()
    layout = layout or Layout()
    layout.offset = data.find(b"MThd")
    layout.data = data = _without_wrapping(data, defects)
    header = _read_header(data, limits)
    layout.file_type = header.file_type
    rows = min(len(data) // 2, limits.events) + 2 * min(len(data) // 8, MAX_CHUNKS + 1)
    events = np.empty(rows, EVENT)
    tally, owners = np.zeros(reading.TALLIES, np.int64), np.zeros(reading.CHANNELS, np.int64)
    names = _read_chunks(layout, header, limits, defects, events, tally, owners)
    events, tracks = events[: tally[reading.ROWS]], len(names)

    defects.update({code: n for code, n in zip(reading.DEFECTS, tally.tolist(), strict=False) if n})
    if tracks != header.tracks:
        defects["track_count"] = tracks
    if header.file_type == 0 and tracks > 1:
        defects["type_0_with_tracks"] = tracks
    if tally[reading.UNCLOSED]:
        if tally[reading.STRAYS]:
            defects["reversed_notes"] = close_reversed_notes(events)
        unclosed = close_notes(events, tracks > 1 and tally[reading.STRAYS] > 0)
        defects["unclosed_notes"], layout.unclosed = len(unclosed), events[unclosed]

    score = Score(events, header.division, int(tally[reading.CONTROLLERS]), track_names=names)
    if tally[reading.SETTERS]:
        events, score.adjusted_controls, defects["coarse_tuning"] = channels.apply_controllers(
            events
        )
        score.events = events
    for channel in (owners == reading.SHARED).nonzero()[0].tolist():
        channels.share_programs(events, channel)
    if tally[reading.DRUM_HINTS]:
        score.redeclared_notes, defects["unclear_drums"] = channels.apply_drum_declarations(events)
    if _is_smpte(header.division):
        _count_in_quarters(score, header.division, limits)
        defects["smpte_timing"] = 1
    elif header.division >= 0x8000:
        if events["end"].max(initial=0) < header.division:  # Not even one such quarter is played.
            rate = 256 - (header.division >> 8)
            raise _unreadable(f"Its SMPTE frame rate is {rate}, not 24, 25, 29 or 30")
        defects["wide_division"] = header.division
    score.defects = [defect(code, count) for code, count in defects.items() if count]
    return score


def _unreadable(cause: str) -> Rejected:
    return Rejected("unreadable", f"{cause}. Save it again as a Standard MIDI File, or remove it.")


def _without_wrapping(data: bytes, defects: Counter[str]) -> bytes:
    if data.startswith(b"RIFF") and data[8:12] == b"RMID":
        at = 12
        for _ in range(MAX_CHUNKS):
            size = int.from_bytes(data[at + 4 : at + 8], "little")
            if data[at : at + 4] in (b"data", b""):
                # Writers get this size wrong, and a size that is too small would lose notes.
                ends_well = data.find(b"MTrk", at + 8 + size) < 0
                ends_well &= data.endswith(_END_OF_TRACK, 0, at + 8 + size)
                data = data[at + 8 : at + 8 + size if ends_well else None] or data
                break
            at += 8 + size + size % 2
    if not data:
        raise _unreadable("It has zero bytes")
    start = data.find(b"MThd", 0, _HEADER_SEARCH_BYTES)
    if start < 0:
        opening = repr("".join(chr(byte) if 32 <= byte < 127 else "." for byte in data[:12]))
        raise _unreadable(f"It has no MThd header, and starts with {opening}")
    defects["leading_bytes"] = start
    return data[start:]


def _read_header(data: bytes, limits: Limits) -> _FileHeader:
    if len(data) < 14:
        raise _unreadable("It ends inside its header")
    size, file_type, tracks, division = struct.unpack_from(">IHHH", data, 4)
    if size > limits.file_bytes:
        raise too_large("Its header declares", size, limits)
    if size < 6:
        raise _unreadable(f"Its header declares {size} bytes, and needs 6")
    if data.find(b"MTrk", 14, 8 + size + 3) >= 0:
        raise _unreadable(f"Its header declares {size:,} bytes, which reach into its first track")
    if file_type > 2:
        raise _unreadable(f"Its format is {file_type}, and only 0, 1 and 2 are defined")
    if not (division & 0xFF if _is_smpte(division) else division):
        raise _unreadable("Its time division is 0 ticks")
    return _FileHeader(file_type, tracks, division, 8 + size)


def _is_smpte(division: int) -> bool:
    """With any other frame rate, the top bit may belong to a large number of ticks."""
    return 256 - (division >> 8) in _FRAMES_A_SECOND


def _is_chunk(data: bytes, at: int) -> bool:
    size = int.from_bytes(data[at + 4 : at + 8])
    fits = at + 8 + (0 if data.startswith(b"MTrk", at) else size) <= len(data)
    return fits and _CHUNK_NAME.match(data, at) is not None


def _next_track(data: bytes, at: int) -> int:
    """Where the next track or another file's header starts, or else the end."""
    found = _TRACK_OR_HEADER.search(data, at)
    return found.start() if found else len(data)


def _after_unknown_chunk(data: bytes, at: int, declared: int) -> int:
    """Its declared end, unless that leads nowhere and a track starts before it."""
    if declared == len(data) or _is_chunk(data, declared):
        return declared
    track = data.find(b"MTrk", at + 1, declared + 3)
    return declared if track < 0 else track


def _read_chunks(
    layout: Layout, header: _FileHeader, limits: Limits, defects: Counter[str], *arrays: np.ndarray
) -> list[str]:
    """Fills the kernel's `arrays`, and returns the name of each track."""
    data, at, tracks, tally = layout.data, header.end, 0, arrays[1]
    names = []

    def skip(code: str, start: int, stop: int) -> None:
        defects[code] += stop - start
        layout.faults.append((code, start, stop))

    for _ in range(MAX_CHUNKS + 1):
        if at >= len(data):
            break
        name, size = data[at : at + 4], int.from_bytes(data[at + 4 : at + 8])
        if data.startswith(b"MThd\0\0\0\6", at) and tracks:
            skip("second_header", at, len(data))
            break
        if not _is_chunk(data, at):
            following = _next_track(data, at + 1)
            skip("stray_bytes" if following < len(data) else "trailing_bytes", at, following)
            at = following
        elif name != b"MTrk":
            following = _after_unknown_chunk(data, at, at + 8 + size)
            if following < at + 8 + size:
                skip("stray_bytes", at, following)
            at = following
        elif size > limits.file_bytes:
            raise too_large(f"Track {tracks} declares", size, limits)
        else:
            start, declared = at + 8, at + 8 + size
            sure = declared == len(data) or _is_chunk(data, declared)
            sure |= declared < len(data) and data.endswith(_END_OF_TRACK, start, declared)
            stop = declared if sure else _next_track(data, start)
            at = reading.read_track(
                data, start, stop, sure, header.file_type, tracks, limits.events, *arrays
            )
            if tally[reading.EVENTS] > limits.events:
                raise too_many_events(limits)
            title = data[tally[reading.NAME_START] : tally[reading.NAME_STOP]][:_NAME_BYTES]
            names.append(title.decode(errors="replace").strip("\0 "))
            layout.tracks.append(TrackBytes(start, stop, sure))
            defects["track_length"] += at != declared
            if at != declared:
                layout.faults.append(("track_length", start - 4, start))
            tracks += 1
    else:
        raise _unreadable(f"It has over {MAX_CHUNKS:,} chunks")
    if not tracks:
        raise _unreadable(f"No MTrk chunk follows its header of {header.end - 8} bytes")
    return names


def _count_in_quarters(score: Score, division: int, limits: Limits) -> None:
    """SMPTE time has no beats and ignores tempo, so it is laid on quarters of half a second."""
    frames, seconds = _FRAMES_A_SECOND[256 - (division >> 8)]
    score.events = events = score.events[score.events["kind"] != TEMPO]
    score.ticks_per_quarter = frames * (division & 0xFF)
    for column in ("tick", "end"):
        if events[column].max(initial=0) >= 2**50:  # The product below would overflow.
            raise too_long(limits)
        events[column] *= 2 * seconds
