"""The settings of a MIDI dataset."""

from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Literal, Self, TypeAlias

from pydantic import BeforeValidator, Field, StrictInt, model_validator

from batchwright import settings as common
from batchwright.errors import UsageError
from batchwright.kinds.midi.scores import score
from batchwright.kinds.midi.scores.selection import is_plain_name, name_matches
from batchwright.kinds.midi.tokens import vocabulary as ids
from batchwright.kinds.midi.tokens.learning import MAX_TRAINING_TOKENS
from batchwright.kinds.midi.tokens.vocabulary import (
    MAX_STEPS_PER_QUARTER,
    STEPS_PER_QUARTER,
    Sustain,
    Time,
    Vocabulary,
)
from batchwright.kinds.midi.windows.augmenting import Augmentation
from batchwright.kinds.midi.windows.cutting import LEAST_RICH_ROOM, LEAST_ROOM, room_for
from batchwright.settings import Section, added
from batchwright.spelling import folded

if TYPE_CHECKING:
    import numpy as np

    from batchwright.context import Context
    from batchwright.kinds.midi.scan import PieceSpec

MidiContext: TypeAlias = "Context[MidiSettings, PieceSpec, np.ndarray]"
cached_vocabulary = cache(Vocabulary)  # Its tables take longer to make than a piece to encode.

_DEFAULT = score.Limits()


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str | int) else value


Names = Annotated[list[str], BeforeValidator(_as_list)]
Choices = Annotated[list[StrictInt | str], BeforeValidator(_as_list)]


class Tokens(Section):
    steps_per_quarter: int = Field(
        STEPS_PER_QUARTER,
        ge=1,
        le=MAX_STEPS_PER_QUARTER,
        description="The number of steps into which a quarter note is divided. Each note starts "
        "on the nearest step.",
    )
    sustain: Sustain = Field(
        "drop",
        description="What becomes of the sustain pedal. `drop` leaves it out, `durations` "
        "lengthens the notes that it holds, and `tokens` gives it tokens of its own.",
    )
    bends: bool = Field(
        False, description="Adds tokens for pitch bends, which are otherwise left out."
    )
    extra: Names = Field(
        [],
        description="The names of tokens of your own, such as BOS or MASK. BPE never merges them.",
    )
    time: Time = added(
        "beats",
        description="How time is written. `beats` uses bars and tempi, and `seconds` keeps the "
        "timing of recorded performances.",
    )
    step_ms: int = added(
        ids.STEP_MS,
        ge=1,
        le=ids.MAX_STEP_MS,
        description="The length of a time step in milliseconds, when `tokens.time` is `seconds`.",
    )
    tracks: bool = added(
        False,
        description="Keeps a piece's tracks apart. Otherwise, tracks that play the same "
        "instrument are joined.",
    )
    track_names: Names = added(
        [],
        description="Tracks with these names each get a token of their own. Other tracks are "
        "numbered.",
    )
    bend_range: int = added(
        ids.BEND_SEMITONES,
        ge=1,
        le=ids.MAX_BEND_SEMITONES,
        description="How many semitones up and down the bend tokens reach. Wider bends are cut "
        "short.",
    )


class Tracks(Section):
    keep: Choices = added(
        [],
        description="Keeps only the notes of these tracks. Each entry is a track's name, in which "
        "`*` and `?` are wildcards, a program number, or `drums`.",
    )
    drop: Choices = added(
        [], description="Leaves out the notes of these tracks, which are named as in `tracks.keep`."
    )
    given: Names = added(
        [],
        description="The names of tracks that the model learns to accompany. They come first in "
        "each window, and the loss ignores them.",
    )

    @model_validator(mode="after")
    def _choices_can_match(self) -> Self:
        for choice in (*self.keep, *self.drop):
            if isinstance(choice, int) and not 0 <= choice < ids.DRUMS:
                raise ValueError(f"programs go from 0 to 127, so correct {choice}")
        for name in self.given:
            if set("*?") & set(name):
                raise ValueError(f"given takes whole names, so spell out {name!r}")
            if any(isinstance(one, str) and name_matches(one, name) for one in self.drop):
                raise ValueError(f"{name!r} is both given and dropped, so remove it from one")
        return self


class Windows(Section):
    restate: bool | None = added(
        None,
        description="A window that starts while a pedal or bend is held begins by restating it. "
        "By default, this is on only with `tokens.tracks`, or when `tokens.time` is `seconds`.",
    )
    overlap: float = added(
        0.0,
        ge=0,
        le=0.9,
        description="The share of each training window that the next window repeats.",
    )
    mark_start: bool = added(
        False, description="Puts the token PIECE_START into the first window of each piece."
    )


class Bpe(Section):
    n_merges: int = Field(
        2000,
        ge=0,
        description="The most merges to learn. Each merge adds one id to the vocabulary.",
    )
    min_pair_count: int = Field(
        2, ge=1, description="Learning stops early once no pair of tokens occurs this often."
    )
    merges: str | None = Field(
        None,
        description="Uses existing merges in place of learning new ones. Give the path of a "
        "merges.json or tokenizer.json, or the name of another dataset.",
    )
    max_tokens: int = Field(
        MAX_TRAINING_TOKENS,
        ge=1,
        description="If the training split has more tokens than this before merging, the merges "
        "are learned from a sample of its pieces.",
    )
    seed: int = Field(
        0,
        description="The seed that picks the pieces to learn from, if the training split has more "
        "than `bpe.max_tokens`.",
    )


class Conditioning(Section):
    tokens: Names = Field(
        [],
        description="Every window starts with these tokens, which must be listed in "
        "`tokens.extra`.",
    )
    columns: Names = Field(
        [],
        description="Every window starts with a token for its piece's value in each of these "
        "columns, such as `genre=jazz`.",
    )
    bins: dict[str, Annotated[int, Field(ge=2, le=1000)] | list[float]] = added(
        {},
        description="Sorts a column of numbers into bins, each with one token. Give the bins' "
        "edges, as in `{year: [1960, 1980]}`, or a number of equally full bins.",
    )

    @model_validator(mode="after")
    def _bins_can_be_made(self) -> Self:
        for column, edges in self.bins.items():
            if column not in self.columns:
                raise ValueError(f"bins has {column!r}, so add it to conditioning.columns")
            if isinstance(edges, list) and (not edges or any(a >= b for a, b in pairwise(edges))):
                raise ValueError(f"the edges of {column!r} are {edges}, so list rising numbers")
        return self


class MidiAugment(Section):
    transpose: int = Field(
        0,
        ge=0,
        le=127,
        description="Transposes each training window up or down by as many as this number of "
        "semitones.",
    )
    velocity: int = Field(
        0,
        ge=0,
        le=124,
        multiple_of=4,
        description="Raises or lowers a training window's velocities by up to this amount, which "
        "must be a multiple of 4.",
    )
    dropout: float = Field(
        0.0,
        ge=0,
        le=1,
        description="The chance that each BPE merge is skipped in a training window.",
    )
    tempo: float = added(
        0.0,
        ge=0,
        le=1,
        description="Plays each training window faster or slower by up to this share, so that 0.1 "
        "allows 1.1 times the speed.",
    )
    headroom: Annotated[float, Field(ge=0, lt=1)] | Literal["auto"] = Field(
        0.25,
        description="An augmented window may need more tokens, so this share of `max_length` is "
        "kept free. `auto` keeps free only what each window needs.",
    )

    @property
    def augmentation(self) -> Augmentation:
        return Augmentation(self.transpose, self.velocity, self.dropout, self.tempo)

    @property
    def reserved_share(self) -> float:
        return self.headroom if any(self.augmentation) and self.headroom != "auto" else 0.0


class Duplicates(Section):
    similarity: float = Field(
        0.3,
        gt=0,
        le=1,
        description="Two pieces count as copies if they have at least this share of their melodic "
        "patterns in common.",
    )


class MidiLimits(common.LimitSettings):
    file_bytes: int = Field(
        _DEFAULT.file_bytes,
        ge=1,
        description="The most bytes that a file may have, or that a chunk in it may claim to have.",
    )
    events: int = Field(
        _DEFAULT.events,
        ge=1,
        le=score.MOST_EVENTS,
        description="The most events that a file may have.",
    )
    bars: int = Field(
        _DEFAULT.bars, ge=1, le=score.MOST_BARS, description="The most bars that a piece may have."
    )
    tokens: int = Field(
        10_000_000, ge=1, description="The most tokens that a piece may have before merging."
    )
    archive_ratio: int = Field(
        _DEFAULT.archive_ratio,
        ge=1,
        description="An archive may unpack to at most this many times its own size.",
    )

    def for_reading(self) -> score.Limits:
        return score.Limits(self.file_bytes, self.events, self.bars)

    def for_listing(self) -> score.Limits:
        return replace(self.for_reading(), archive_ratio=self.archive_ratio)


class MidiSettings(common.Settings):
    listing: str = Field(
        "auto",
        description="The path of a table that gives each file's split, such as MAESTRO's CSV "
        "file. `auto` looks for one in the source, and `none` uses none.",
    )
    midi_column: str | None = added(
        None,
        description="The column to read from a Parquet or Arrow table in which several columns "
        "hold MIDI bytes.",
    )
    embedded: bool = added(
        False,
        description="Also reads the pieces in tables and in nested archives when the source has "
        "plain MIDI files too.",
    )
    max_length: int = Field(
        1024, ge=LEAST_ROOM, description="The most tokens that a window may have after merging."
    )
    tokens: Tokens = Field(default_factory=Tokens)
    tracks: Tracks = added(default_factory=Tracks)
    windows: Windows = added(default_factory=Windows)
    bpe: Bpe = Field(default_factory=Bpe)
    conditioning: Conditioning = Field(default_factory=Conditioning)
    augment: MidiAugment = Field(default_factory=MidiAugment)
    duplicates: Duplicates = Field(default_factory=Duplicates)
    limits: MidiLimits = Field(default_factory=MidiLimits)

    @property
    def vocabulary(self) -> Vocabulary:
        """Without the extra tokens, which no piece holds."""
        tokens, names = self.tokens, list(self.tokens.track_names)
        if tokens.tracks:
            for name in (*self.tracks.given, *map(str, filter(is_plain_name, self.tracks.keep))):
                names += [name] * (folded(name) not in map(folded, names))
        return cached_vocabulary(
            tokens.steps_per_quarter,
            tokens.sustain,
            tokens.bends,
            time=tokens.time,
            step_ms=tokens.step_ms,
            tracks=tokens.tracks,
            track_names=tuple(names),
            bend_range=tokens.bend_range,
        )

    @property
    def restates(self) -> bool:
        """By default only where it changes no dataset that could be built before it existed."""
        chosen, vocabulary = self.windows.restate, self.vocabulary
        is_on = vocabulary.in_seconds or vocabulary.tracks if chosen is None else chosen
        return is_on and vocabulary.has_controls

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.tracks.given and not self.tokens.tracks:
            raise ValueError("tracks.given needs tracks kept apart, so set tokens.tracks to true")
        try:
            in_seconds = self.vocabulary.in_seconds
        except UsageError as error:
            raise ValueError(f"in tokens, {error}") from None
        if self.augment.tempo and not (in_seconds or self.augment.augmentation.tempo_places):
            raise ValueError(
                "augment.tempo is less than the distance between two tempo tokens, so raise it to "
                "0.05 or more"
            )
        return self

    @model_validator(mode="after")
    def _windows_have_room(self) -> Self:
        for name in self.conditioning.tokens:
            if name not in self.tokens.extra:
                raise ValueError(f"conditioning.tokens has {name!r}, so add it to tokens.extra")
        columns = self.conditioning.columns
        if repeated := [name for name in columns if columns.count(name) > 1]:
            raise ValueError(f"conditioning.columns has {repeated[0]!r} twice, so remove one")
        prefix = len(self.conditioning.tokens) + len(columns) + self.windows.mark_start
        least = LEAST_RICH_ROOM if self.tokens.tracks or self.restates else LEAST_ROOM
        if (room := room_for(self.max_length, self.augment.reserved_share) - prefix) < least:
            raise ValueError(
                f"max_length leaves {room} tokens beside conditioning and augment.headroom, and "
                f"one note may need {least}. Raise it"
            )
        return self
