"""What `batchwright add` says of a source of MIDI, and the settings that it infers."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from batchwright.declaration import Detection
from batchwright.errors import Rejected
from batchwright.kinds.midi import scan
from batchwright.kinds.midi.scores.score import NOTE, Limits
from batchwright.kinds.midi.settings import MidiSettings
from batchwright.kinds.midi.tokens.vocabulary import STEPS_PER_QUARTER
from batchwright.samples import SPLITS, Sample
from batchwright.settings import parse, value_at
from batchwright.sources import archives
from batchwright.sources.folders import is_litter
from batchwright.sources.source import count_by_type, files_on_disk
from batchwright.spelling import folded
from batchwright.terminal import counted

_CONTAINERS_PROBED, _INNER_PROBED, _MEMBERS_PROBED = 8, 2, 2000
_PIECES_READ, _MOST_NAMES = 100, 32
_SCAN_SETTINGS = ("limits", "listing", "midi_column", "embedded")
_OFF_GRID = 0.125  # Half of the mean onset error of a piece that ignores the grid.


class _Glance(NamedTuple):
    off_grid: bool
    track_names: list[str]


def detect(source: Path, given: Mapping[str, object]) -> Detection | None:
    column = given.get("midi_column")
    if not _holds_midi(source, None if column is None else str(column)):
        return None
    own = {key: given[key] for key in _SCAN_SETTINGS if key in given}
    settings = parse(MidiSettings, {"embedded": True, **own, "kind": "midi", "source": "."})
    found, limits = Detection(""), settings.limits.for_listing()
    others: list[str] = []
    listing, warn = settings.listing == "auto", found.notes.append
    samples = scan.list_samples(
        source, limits, listing, warn, settings.midi_column, others, settings.embedded
    )
    if "embedded" not in given and (inside := sum(map(scan.is_embedded, samples))):
        found.settings["embedded"] = True
        found.notes.append(
            f"Set embedded, to read the {counted(inside, 'piece')} in tables or inner archives."
        )
    pieces = [sample for sample in samples if scan.is_midi(sample.id) or "row" in sample.spec]
    found.summary, splits = counted(len(pieces), "MIDI file"), Counter(s.split for s in samples)
    found.splits = set(splits)
    if shares := [f"{splits[name]:,} {name}" for name in SPLITS if splits[name]]:
        found.summary += f", with splits of their own ({', '.join(shares)})"
    if others:
        found.notes.append(f"Passed over {count_by_type(others)}.")
    _advise(found, list(_glances(pieces, source, limits)), given)
    return found


def _holds_midi(source: Path, column: str | None = None) -> bool:
    """Looks only at the start of a few archives and tables: the source may be of another kind."""
    packed, tables, root = [], [], scan.root_of(source)
    for file in files_on_disk(source).names():
        if scan.is_midi(file):
            return True
        packed += [file] * archives.is_archive(file)
        tables += [file] * scan.is_table(file)
    for file in packed[:_CONTAINERS_PROBED]:
        with suppress(Rejected):
            if _starts_with_midi(archives.members(root / file, Limits()), _INNER_PROBED):
                return True
    return any(scan.table_holds_midi(root, file, column) for file in tables[:_CONTAINERS_PROBED])


def _starts_with_midi(members: Iterator[archives.Member], inner_archives: int) -> bool:
    for member in islice(members, _MEMBERS_PROBED):
        if scan.is_midi(member.name):
            return True
        if inner_archives and archives.is_archive(member.name) and not is_litter(member.name):
            inner_archives -= 1
            with suppress(Rejected):
                if _starts_with_midi(member.members(), 0):
                    return True
    return False


def _glances(
    samples: Sequence[Sample[scan.PieceSpec]], source: Path, limits: Limits
) -> Iterator[_Glance]:
    """At some pieces with notes, from all through the source."""
    from batchwright.kinds.midi.scores.reader import read_score

    files = files_on_disk(source)
    for sample in samples[:: len(samples) // _PIECES_READ + 1]:
        sample.digests = [str(files.signature(sample.files[0]))]
        with suppress(Rejected):
            score = read_score(scan.read_sample(sample, files.path, limits), limits)
            if len(notes := score.of_kind(NOTE)):
                steps = notes["tick"] * (STEPS_PER_QUARTER / score.ticks_per_quarter)
                names = [score.track_names[track] for track in np.unique(notes["track"])]
                yield _Glance(bool(abs(steps - steps.round()).mean() > _OFF_GRID), names)


def _advise(found: Detection, pieces: Sequence[_Glance], given: Mapping[str, object]) -> None:
    def chosen(path: str) -> object:
        return value_at(given, path)

    loose = sum(piece.off_grid for piece in pieces)
    if chosen("tokens.time") is None and 2 * loose > len(pieces):
        found.notes.append(
            f"{loose} of the {len(pieces)} files that were looked at do not follow their beat "
            "grid, as in recorded performances. Set tokens.time to seconds to keep their timing."
        )
    if chosen("windows.restate") is None and (
        chosen("tokens.sustain") == "tokens" or chosen("tokens.bends")
    ):
        found.settings["windows.restate"] = True
        found.notes.append("Set windows.restate, so that a window keeps a held pedal or bend.")
    if chosen("tracks.given") and chosen("tokens.tracks") is None:
        found.settings["tokens.tracks"] = True
        found.notes.append("Set tokens.tracks, which tracks.given needs.")
    has_tracks = chosen("tokens.tracks") or "tokens.tracks" in found.settings
    is_open = chosen("tokens.track_names") is None and chosen("bpe.merges") is None
    if has_tracks and is_open and (names := _common_names(pieces)):
        found.settings["tokens.track_names"] = names
        found.notes.append(f"Set tokens.track_names to {', '.join(names)}, which many files have.")


def _common_names(pieces: Sequence[_Glance]) -> list[str]:
    """The names of tracks that play in at least a quarter of the pieces, as first spelt."""
    spellings: dict[str, str] = {}
    uses: Counter[str] = Counter()
    for _, names in pieces:
        uses.update({folded(name) for name in names} - {""})
        spellings |= {folded(name): name for name in names if folded(name) not in spellings}
    least = max(len(pieces) / 4, min(len(pieces), 2))
    return [name for key, name in spellings.items() if uses[key] >= least][:_MOST_NAMES]
