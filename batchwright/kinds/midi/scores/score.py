"""A piece as one table of events in ticks: what the reader gives and the tokens are made from."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from batchwright.arguments import whole_number
from batchwright.errors import Rejected
from batchwright.findings import Finding

NOTE, PEDAL, BEND, PROGRAM, TEMPO, METER, STRAY_OFF, BAR, PHRASE, ALL_OFF = range(10)
CONTROL, SYSTEM, PART_MODE, BEND_RANGE = range(10, 14)  # What a file declares about its sound.
NO_SYSTEM, GENERAL_MIDI, GS, XG = range(4)  # The values of SYSTEM.
BANK, DATA, FINE_DATA, SUSTAIN, RESET = 0, 6, 38, 64, 121  # Controllers.
NRPN_LOW, NRPN_HIGH, RPN_LOW, RPN_HIGH = range(98, 102)
FOLLOWED = (BANK, DATA, FINE_DATA, NRPN_LOW, NRPN_HIGH, RPN_LOW, RPN_HIGH, RESET)
"""The controllers that become rows of the kind CONTROL."""
SEMITONE = 4096  # The unit of a bend, whatever its channel's range.
DRUM_CHANNEL = 9
DEFAULT_TEMPO = 500_000
SECONDS_A_BAR = 2  # What `limits.bars` allows where time is counted in seconds.
MOST_EVENTS, MOST_BARS = 2**30, 10**7  # As far as the limits can rise within the kernels' integers.

EVENT = np.dtype(
    [
        ("tick", "i8"),
        ("end", "i8"),  # Of a note.
        ("value", "i4"),  # Velocity, pedal down, bend, microseconds, or the denominator's power.
        ("track", "i4"),
        ("channel", "i4"),  # 16 times the port, plus the channel.
        ("kind", "u1"),
        ("key", "u1"),  # Pitch, numerator, or controller.
        ("program", "u1"),
        ("drum", "?"),
    ]
)


@dataclass(frozen=True)
class Limits:
    """What a file may hold before it is refused."""

    file_bytes: int = 64 * 2**20
    events: int = 5_000_000
    bars: int = 20_000
    archive_ratio: int = 200

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            whole_number(name, value, 1, {"events": MOST_EVENTS, "bars": MOST_BARS}.get(name))


@dataclass
class Score:
    events: np.ndarray
    """Track by track. Of two settings at one tick, the later row holds."""
    ticks_per_quarter: int
    controllers: int = 0
    """Controller and aftertouch messages other than the sustain pedal, which get no token."""
    defects: list[Finding] = field(default_factory=list)
    track_names: list[str] = field(default_factory=list)
    """By track. It is empty for a decoded score whose vocabulary has no tracks."""
    adjusted_controls: int = 0
    """Pedals and bends that a reset or a bend range made or changed."""
    redeclared_notes: int = 0
    """Drum notes outside channel 10, and pitched notes on it."""

    def of_kind(self, kind: int) -> np.ndarray:
        """A copy of those events, in the order of time."""
        rows = (self.events["kind"] == kind).nonzero()[0]
        return self.events.take(rows[self.events["tick"][rows].argsort(kind="stable")])

    def tempo_map(self) -> tuple[np.ndarray, np.ndarray]:
        """The rising ticks, from 0, at which a tempo starts, and its microseconds a quarter."""
        tempi = self.of_kind(TEMPO)
        ticks, values = np.empty((2, len(tempi) + 2), np.int64)
        ticks[0], ticks[1:-1], ticks[-1] = 0, tempi["tick"], -1
        values[0], values[1:-1] = DEFAULT_TEMPO, tempi["value"]
        holds = (ticks[1:] != ticks[:-1]).nonzero()
        return ticks[holds], values[holds]

    def seconds(self, ticks: np.ndarray | int) -> np.ndarray:
        starts, microseconds = self.tempo_map()
        rates = microseconds / (1e6 * self.ticks_per_quarter)
        elapsed = np.append(0, np.cumsum(np.diff(starts) * rates[:-1]))
        span = starts.searchsorted(ticks, side="right") - 1
        return elapsed[span] + (ticks - starts[span]) * rates[span]


class SymusicScore(Protocol):
    """What we use of a symusic `Score`, so that the library need not be installed."""

    ticks_per_quarter: int

    def to(self, ttype: str) -> Any: ...


def too_long(limits: Limits, in_seconds: bool = False) -> Rejected:
    span = f"{limits.bars:,} bars or {4 * limits.bars:,} quarters"
    if in_seconds:
        span = f"{SECONDS_A_BAR * limits.bars:,} seconds"
    return Rejected(
        "too_long",
        f"It lasts over {span}, which a damaged time gap often causes. Mend or remove it, or raise "
        "limits.bars.",
    )


def too_many_events(limits: Limits) -> Rejected:
    return Rejected(
        "too_many_events",
        f"It has over {limits.events:,} events. Remove it, or raise limits.events.",
    )


def too_large(what: str, nbytes: int, limits: Limits) -> Rejected:
    return Rejected(
        "too_large",
        f"{what} {nbytes:,} bytes, and the limit is {limits.file_bytes:,}. Mend or remove it, or "
        "raise limits.file_bytes.",
    )
