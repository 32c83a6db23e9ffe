"""What measuring a partition showed, by column."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from batchwright.errors import Rejected
from batchwright.findings import Finding
from batchwright.samples import Measurement
from batchwright.store.hashing import digest_of

Outcome = Measurement | Rejected | None
"""None for a sample that was not to be measured."""
_NOTHING: Measurement[None] = Measurement({})


class MeasuredColumns(NamedTuple):
    """Each has a value for every sample of the partition. Workers make it without pandas."""

    measured: np.ndarray
    values: dict[str, np.ndarray | list[object]]
    sketches: list[bytes]
    contents: np.ndarray
    """A digest of each sketch, or empty where there is none."""
    signatures: dict[str, list[bytes]]
    findings: dict[int, list[Finding]]
    """By place in the partition, as are `rejections`."""
    rejections: dict[int, Finding]

    @classmethod
    def of(cls, outcomes: Sequence[Outcome]) -> Self:
        made = [one if isinstance(one, Measurement) else _NOTHING for one in outcomes]
        orders = dict.fromkeys(tuple(one.values) for one in made)
        names = dict.fromkeys(name for order in orders for name in order)
        columns: Iterable[Iterable[object]]
        if len(orders) == 1:
            columns = zip(*(one.values.values() for one in made), strict=True)
        else:
            columns = ([one.values.get(name) for one in made] for name in names)
        signed = sorted({name for one in made for name in one.signatures})
        return cls(
            np.array([one is not _NOTHING for one in made], bool),
            dict(zip(names, map(_compact, map(list, columns)), strict=True)),
            [one.sketch for one in made],
            np.array([digest_of(one.sketch) if one.sketch else "" for one in made], "S32"),
            {name: [one.signatures.get(name, b"") for one in made] for name in signed},
            {place: one.findings for place, one in enumerate(made) if one.findings},
            {
                place: Finding(one.code, one.message)
                for place, one in enumerate(outcomes)
                if isinstance(one, Rejected)
            },
        )


def _compact(values: list[object]) -> np.ndarray | list[object]:
    return np.array(values, np.int64) if set(map(type, values)) == {int} else values
