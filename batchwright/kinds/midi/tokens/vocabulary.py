"""The base ids: where each family of tokens starts, and what each id means."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import accumulate
from typing import Literal, NamedTuple, get_args

import numpy as np

from batchwright.arguments import whole_number
from batchwright.errors import UsageError, unknown
from batchwright.kinds.midi.scores.score import SEMITONE
from batchwright.spelling import folded

STRUCTURE = ("PAD", "EOS", "PHRASE_START", "PHRASE_END", "BAR_START", "BAR_END")
PAD, EOS, PHRASE_START, PHRASE_END, BAR_START, BAR_END = range(len(STRUCTURE))
GIVEN_END, PIECE_START = "GIVEN_END", "PIECE_START"  # Their ids depend on the vocabulary.

STEPS_PER_QUARTER, MAX_STEPS_PER_QUARTER = 24, 96
STEP_MS, MAX_STEP_MS = 10, 100
BAR_QUARTERS = 16  # Longer bars are split.
PHRASE_QUARTERS = 16
SHORT_SHIFTS, LONGEST_SHIFT = 100, 3000  # In steps: all up to the first, then its multiples.
MAX_NUMERATOR, MAX_POWER = 32, 5  # A denominator is 2 to a power.
DRUMS = 128  # Their place among the programs.
TEMPO_120, TEMPI_AN_OCTAVE = 40, 16  # Its place among the tempi, and the places that double it.
VELOCITY_STEP = 4
BEND_STEP = SEMITONE // 16
BEND_SEMITONES, MAX_BEND_SEMITONES = 2, 48
NUMBERED_TRACKS = 64
MAX_COPIES = 16  # Of one program on one track, each with a bend or a pedal of its own.
MAX_BASE_IDS = 2**16  # Base ids are stored in 16 bits.

_TEMPO_RATIOS = [2 ** ((place - TEMPO_120) / 16) for place in range(64)]
TEMPO_MICROSECONDS = np.array([round(500_000 / ratio) for ratio in _TEMPO_RATIOS])
TEMPO_BOUNDS = np.array([round(500_000 / 2 ** ((k - TEMPO_120 - 0.5) / 16)) for k in range(65)])
"""Microseconds a quarter, falling. Tempo `k` lies between bounds `k` and `k + 1`."""

_LONG_DURATIONS = [  # In 24ths of a quarter.
    *(steps for steps in range(25, 97) if steps % 3 == 0 or steps % 4 == 0),
    *range(102, 193, 6),
    *range(204, 385, 12),
    *range(408, 769, 24),
]
_LONGEST_NOTE_MS = 600_000

Sustain = Literal["drop", "durations", "tokens"]
Time = Literal["beats", "seconds"]
FIRST_OPTIONS = ("steps_per_quarter", "sustain", "bends", "extra")
"""Those of the first format, which every stored tokenizer lists."""


class IdLayout(NamedTuple):
    """The first id of each family, in their order. A family that is switched off is empty."""

    position: int
    """Under `seconds` these are the time shifts."""
    numerator: int
    denominator: int
    tempo: int
    program: int
    pitch: int
    drum: int
    velocity: int
    duration: int
    pedal: int
    bend: int
    track: int
    given_end: int
    extra: int
    steps_per_quarter: int
    """It is 0 under `seconds`."""


@dataclass(frozen=True)
class Vocabulary:
    steps_per_quarter: int = STEPS_PER_QUARTER
    sustain: Sustain = "drop"
    bends: bool = False
    extra: tuple[str, ...] = ()
    time: Time = "beats"
    step_ms: int = STEP_MS
    tracks: bool = False
    track_names: tuple[str, ...] = ()
    bend_range: int = BEND_SEMITONES

    def __post_init__(self) -> None:
        self._check_options()
        spellings = {folded(name) for name in self.track_names if isinstance(name, str)} - {""}
        if len(spellings) < len(self.track_names):
            raise UsageError(
                f"track_names is {list(self.track_names)}, but each must be a name that differs "
                "from the others by more than case and spacing. Correct it."
            )
        taken = set(self._built_in_names()) if self.extra else set()
        for name in self.extra:
            if not isinstance(name, str) or not name or name in taken:
                raise UsageError(f"The extra token {name!r} needs a name of its own. Rename it.")
            taken.add(name)
        if self.size > MAX_BASE_IDS:
            raise UsageError(
                f"{len(self.extra):,} extra tokens make over {MAX_BASE_IDS:,} base ids. Use fewer, "
                "or condition on columns with fewer values."
            )

    def _check_options(self) -> None:
        whole_number("steps_per_quarter", self.steps_per_quarter, 1, MAX_STEPS_PER_QUARTER)
        whole_number("step_ms", self.step_ms, 1, MAX_STEP_MS)
        whole_number("bend_range", self.bend_range, 1, MAX_BEND_SEMITONES)
        for option, choices in (("sustain", get_args(Sustain)), ("time", get_args(Time))):
            if getattr(self, option) not in choices:
                raise unknown(f"{option} setting", getattr(self, option), choices)
        for option in ("bends", "tracks"):
            if not isinstance(value := getattr(self, option), bool):
                raise UsageError(f"{option} must be true or false, not {value!r}.")
        for option, needed, holds in (
            ("steps_per_quarter", "time to beats", not self.in_seconds),
            ("step_ms", "time to seconds", self.in_seconds),
            ("track_names", "tracks to true", self.tracks),
            ("bend_range", "bends to true", self.bends),
        ):
            if not holds and getattr(self, option) != getattr(Vocabulary, option):
                raise UsageError(f"{option} has no effect here. Set {needed}, or leave it out.")

    def options(self) -> dict[str, object]:
        """Later options are left out at their defaults, so that old tokenizers keep their bytes."""
        return {
            option.name: value
            for option in fields(self)
            if (value := getattr(self, option.name)) != option.default
            or option.name in FIRST_OPTIONS
        }

    @property
    def in_seconds(self) -> bool:
        return self.time == "seconds"

    @property
    def has_controls(self) -> bool:
        """Whether there are tokens for the pedal or for bends."""
        return self.sustain == "tokens" or self.bends

    @cached_property
    def durations(self) -> np.ndarray:
        """In steps: all of the short ones, then ever more coarsely."""
        if self.in_seconds:
            lengths = [0]
            while lengths[-1] * self.step_ms < _LONGEST_NOTE_MS:
                # Steps of 6% leave no length over 3% from the nearest.
                lengths.append(max(lengths[-1] + 1, lengths[-1] * 106 // 100))
            return np.array(lengths, np.int64)
        steps = self.steps_per_quarter
        long = {(length * steps + 12) // 24 for length in _LONG_DURATIONS}
        return np.array(sorted(long.union(range(1, steps + 1))), np.int64)

    @cached_property
    def nearest_duration(self) -> np.ndarray:
        """The place in `durations` for each length in whole half steps, with halves going up."""
        middles = self.durations[:-1] + self.durations[1:]
        places = middles.searchsorted(np.arange(2 * self.durations[-1] + 1), side="right")
        return places.astype(np.int16)

    @cached_property
    def track_labels(self) -> list[str]:
        """What the track of each track token is called in a decoded piece."""
        numbered = (f"Track_{number}" for number in range(1, NUMBERED_TRACKS + 1))
        return [*self.track_names, *numbered] if self.tracks else []

    @cached_property
    def track_places(self) -> dict[str, int]:
        """The place among the track tokens of each folded label."""
        return {folded(label): place for place, label in [*enumerate(self.track_labels)][::-1]}

    def places_of(self, names: Sequence[str]) -> list[int]:
        """The places of these tracks among the track tokens."""
        for name in names:
            if folded(str(name)) not in self.track_places:
                error = unknown("track", name, self.track_names)
                raise UsageError(f"{error} Make the tokenizer with tracks=True and track_names.")
        return [self.track_places[folded(name)] for name in names]

    @cached_property
    def layout(self) -> IdLayout:
        starts = list(accumulate(map(len, self._families())))
        return IdLayout._make([*starts, 0 if self.in_seconds else int(self.steps_per_quarter)])

    @property
    def size(self) -> int:
        return self.layout.extra + len(self.extra)

    @property
    def never_merged(self) -> list[int]:
        return [*range(len(STRUCTURE)), *range(self.layout.given_end, self.size)]

    @cached_property
    def names(self) -> list[str]:
        return [*self._built_in_names(), *self.extra]

    def _built_in_names(self) -> list[str]:
        return [name for family in self._families() for name in family]

    def _families(self) -> list[list[str]]:
        """The names of the structure tokens, and then of each family in `IdLayout`."""
        if self.in_seconds:
            long = range(2 * SHORT_SHIFTS, LONGEST_SHIFT + 1, SHORT_SHIFTS)
            shifts = (*range(1, SHORT_SHIFTS + 1), *long)
            time = [[f"Shift_{steps * self.step_ms}ms" for steps in shifts], [], [], []]
            durations = [f"Duration_{steps * self.step_ms}ms" for steps in self.durations.tolist()]
        else:
            time = [
                [f"Position_{step}" for step in range(BAR_QUARTERS * self.steps_per_quarter)],
                [f"Beats_{beats}" for beats in range(1, MAX_NUMERATOR + 1)],
                [f"BeatUnit_{2**power}" for power in range(MAX_POWER + 1)],
                [f"Tempo_{120 * ratio:.1f}" for ratio in _TEMPO_RATIOS],
            ]
            durations = [f"Duration_{steps}" for steps in self.durations.tolist()]
        widest = self.bend_range * SEMITONE
        return [
            list(STRUCTURE),
            *time,
            [f"Program_{program}" for program in (*range(DRUMS), "drums")],
            [f"Pitch_{pitch}" for pitch in range(128)],
            [f"Drum_{pitch}" for pitch in range(128)],
            [f"Velocity_{value}" for value in range(VELOCITY_STEP // 2, 128, VELOCITY_STEP)],
            durations,
            ["Pedal_up", "Pedal_down"] * (self.sustain == "tokens"),
            [f"Bend_{value}" for value in range(-widest, widest + 1, BEND_STEP)] * self.bends,
            [f"Track:{name}" for name in self.track_names]
            + self.track_labels[len(self.track_names) :],
            [GIVEN_END] * self.tracks,
        ]


VOCAB_SIZE = Vocabulary().size
