"""What the tokens of a whole dataset leave out, and which setting would keep it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from batchwright.display import Table
from batchwright.kinds.midi.scores.selection import DRUM_CHOICE, Choice, name_matches
from batchwright.spelling import folded
from batchwright.terminal import counted

if TYPE_CHECKING:
    import pandas as pd

    from batchwright.kinds.midi.settings import MidiSettings

_BULK_SHARE, _BULK_COUNT = 0.01, 100


class _Loss(NamedTuple):
    column: str
    noun: str
    remedy: str


_STILL_JOINED = "They share a name in tokens.track_names, or the numbered track tokens ran out."
_LOSSES = (
    _Loss(
        "lost_pedals", "pedal message", "Set tokens.sustain to durations or tokens to keep them."
    ),
    _Loss("lost_bends", "pitch bend", "Set tokens.bends to true to keep them."),
    _Loss("clamped_bends", "wide bend", "They are cut short. Raise tokens.bend_range."),
    _Loss("lost_controllers", "other controller message", "No setting keeps them."),
    _Loss("lost_drum_kits", "kit choice", "Those drum notes are played on the standard kit."),
    _Loss("capped_durations", "very long duration", "Those notes end early."),
    _Loss("clamped_tempi", "extreme tempo change", "Set tokens.time to seconds to keep them."),
    _Loss(
        "joined_tracks",
        "track division",
        "Tracks of one program are joined. Set tokens.tracks to true to keep them apart.",
    ),
    _Loss("dropped_notes", "note", "tracks.keep and tracks.drop leave them out."),
)
LOSS_COLUMNS = tuple(loss.column for loss in _LOSSES)


def _totals(accepted: pd.DataFrame, has_tracks: bool) -> Iterator[tuple[_Loss, int, int]]:
    """With the number of pieces that have any. An earlier release's table lacks some columns."""
    for loss in _LOSSES:
        if loss.column in accepted and (total := int(accepted[loss.column].sum())):
            remedy = _STILL_JOINED if loss.column == "joined_tracks" and has_tracks else loss.remedy
            yield loss._replace(remedy=remedy), total, int((accepted[loss.column] > 0).sum())


def loss_table(accepted: pd.DataFrame, has_tracks: bool) -> list[Table]:
    rows: list[tuple[str | int, ...]] = [
        (f"{loss.noun.capitalize()}s", total, pieces, loss.remedy)
        for loss, total, pieces in _totals(accepted, has_tracks)
    ]
    header = ("What", "How many", "Pieces", "To keep them")
    return [Table("What the tokens leave out", header, rows)] if rows else []


def loss_warnings(accepted: pd.DataFrame, settings: MidiSettings) -> Iterator[str]:
    """Only for what is lost in bulk, and not on purpose."""
    tokens, notes = settings.tokens, accepted["notes"].sum()
    chosen = {"dropped_notes"}
    # With these settings on, what is still lost lies on channels that have no notes.
    chosen |= {"lost_pedals"} if tokens.sustain != "drop" else set()
    chosen |= {"lost_bends"} if tokens.bends else set()
    for loss, total, pieces in _totals(accepted, tokens.tracks):
        is_bulk = total >= max(_BULK_COUNT, _BULK_SHARE * notes)
        if loss.column == "joined_tracks":
            is_bulk = 2 * pieces > len(accepted)
        if is_bulk and loss.column not in chosen:
            yield (
                f"The tokens leave out {counted(total, loss.noun)}, in {counted(pieces, 'piece')}. "
                f"{loss.remedy}"
            )


def unmatched_names(track_lists: pd.Series, settings: MidiSettings) -> Iterator[str]:
    """A misspelt name would otherwise keep or drop nothing, unnoticed."""
    tracks = settings.tracks
    chosen: dict[str, Sequence[Choice]] = {
        "tracks.keep": tracks.keep,
        "tracks.drop": tracks.drop,
        "tracks.given": tracks.given,
        "tokens.track_names": settings.tokens.track_names,
    }
    if not any(chosen.values()):
        return
    names = {name for listed in track_lists.dropna().unique() for name in json.loads(listed)}
    for setting, choices in chosen.items():
        for choice in choices:
            is_name = isinstance(choice, str) and folded(choice) != DRUM_CHOICE
            if is_name and not any(name_matches(str(choice), name) for name in names):
                yield (
                    f"{setting} has {choice!r}, but no track has that name. The column track_list "
                    "gives each piece's names."
                )
