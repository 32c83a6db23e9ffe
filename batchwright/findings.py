"""What can be wrong with a sample: codes, findings, and constraints on measurements."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Severity = Literal["warn", "reject"]


@dataclass(frozen=True)
class Code:
    """A stable name for one sort of fault.

    Users can change its `severity` with `validate.severity.<name>`, unless it is `final`.
    """

    name: str
    severity: Severity
    meaning: str
    final: bool = False
    """Whether the fault leaves nothing to encode. A code that is raised as `Rejected` is final."""
    counted: bool = True
    """Whether a rejection counts toward `validate.max_rejected`."""


class Finding(NamedTuple):
    """One fault of one sample, under the name of a `Code`."""

    code: str
    message: str
    """The offending value and a remedy."""


@dataclass(frozen=True)
class Constraint:
    """A rule for one numeric column of the sample table.

    The value must lie between `min` and `max`, inclusive, or be equal to the column that `equals`
    names. A sample that breaks the rule, or has no value, gets a finding with this `code`.
    """

    code: str
    column: str
    message: str
    """A `str.format` template over the sample's measurements, `min` and `max`."""
    min: float | None = None
    max: float | None = None
    equals: str | None = None
    when: tuple[str, str | int] | None = None
    """A column and a value. If it is set, only the samples with that value are judged."""

    def holds(self, values: Mapping[str, Any]) -> bool:
        if self.when and values.get(self.when[0]) != self.when[1]:
            return True
        value = values.get(self.column)
        if value is None or math.isnan(value):
            return False
        if self.equals is not None:
            return bool(value == values.get(self.equals))
        return (self.min is None or value >= self.min) and (self.max is None or value <= self.max)

    def finding(self, values: Mapping[str, Any]) -> Finding:
        value = values.get(self.column)
        if value is None or math.isnan(value):
            return Finding(self.code, f"{self.column} could not be measured. Check the sample.")
        fields = {**values, "min": self.min, "max": self.max}
        return Finding(self.code, self.message.format_map(fields))


def evaluate(constraints: Iterable[Constraint], values: Mapping[str, Any]) -> list[Finding]:
    """Judges one row directly, where there is no table to hand to Great Expectations."""
    return [rule.finding(values) for rule in constraints if not rule.holds(values)]


COMMON_CODES = (
    Code("decoder_crashed", "reject", "The sample crashed its decoder on two tries.", final=True),
    Code(
        "decoder_hung",
        "reject",
        "Decoding the sample took longer than `limits.seconds`.",
        final=True,
    ),
    Code(
        "duplicate",
        "warn",
        "Another sample has the same content or, in MIDI, much the same melodies. If you reject "
        "this code, the first copy is kept, and the others do not count toward "
        "`validate.max_rejected`.",
        counted=False,
    ),
    Code(
        "near_duplicate",
        "warn",
        "Another sample is nearly the same, or overlaps it. If you reject this code, one is kept, "
        "and the others do not count toward `validate.max_rejected`.",
        counted=False,
    ),
    Code(
        "split_leak",
        "warn",
        "The sample is in train, and a related sample or a near copy is in valid or test. Or it "
        "is in valid, and the other is in test.",
    ),
    Code(
        "benchmark_leak",
        "warn",
        "A training sample copies a sample of a dataset in `validate.against`.",
    ),
    Code(
        "excluded",
        "reject",
        "You left the sample out, with the settings under `exclude`.",
        final=True,
        counted=False,
    ),
    Code("no_metadata", "warn", "`metadata.file` has no row for the sample."),
)
