"""How far the distribution of each column moved between two sample tables."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchwright.report.table_file import TableFile

_BOOKKEEPING = {
    *("id", "status", "code", "split", "group", "warnings", "message"),
    *("given_split", "source", "digest"),
}
_MOST_CATEGORIES, _MOST_COUNTED, _POINTS_AT_ONCE = 50, 10_000, 1 << 18


class Shift(NamedTuple):
    column: str
    distance: float
    """From 0 to 1: Kolmogorov-Smirnov for numbers, and total variation for categories."""
    measure: str
    """What `before` and `after` are: "mean", or the share of the value that moved most."""
    before: float
    after: float


def shifts(before: TableFile, after: TableFile) -> list[Shift]:
    """Among accepted samples, the largest first. Columns that did not move are left out."""
    found = []
    for column in sorted({*after.columns} & {*before.columns} - _BOOKKEEPING):
        if (only := before.constant(column)) is not None and only == after.constant(column):
            continue
        are_numbers = before.is_number(column) and after.is_number(column)
        shift = (_of_numbers if are_numbers else _of_categories)(column, before, after)
        if shift and shift.distance > 1e-12:
            found.append(shift)
    return sorted(found, key=lambda shift: -shift.distance)


def _of_numbers(column: str, before: TableFile, after: TableFile) -> Shift | None:
    old, new = (_sorted_numbers(table, column) for table in (before, after))
    if not len(old) or not len(new):
        return None
    distance = 0.0
    for points in (*_distinct(old), *_distinct(new)):
        below = [values.searchsorted(points, "right") / len(values) for values in (old, new)]
        distance = max(distance, float(np.abs(below[0] - below[1]).max()))
    return Shift(column, distance, "mean", float(old.mean()), float(new.mean()))


def _sorted_numbers(table: TableFile, column: str) -> np.ndarray:
    values = table.numbers(column)
    values = values[table.is_accepted & np.isfinite(values)]
    values.sort()
    return values


def _distinct(rising: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, len(rising), _POINTS_AT_ONCE):
        some = rising[start : start + _POINTS_AT_ONCE]
        yield some[np.append(True, some[1:] != some[:-1])]


def _of_categories(column: str, before: TableFile, after: TableFile) -> Shift | None:
    if not (old := _shares(before, column)) or not (new := _shares(after, column)):
        return None
    if min(len(old), len(new)) > _MOST_CATEGORIES:
        return None
    gaps = {value: abs(new.get(value, 0) - old.get(value, 0)) for value in sorted({*old, *new})}
    value = max(gaps, key=gaps.__getitem__)
    shares = old.get(value, 0.0), new.get(value, 0.0)
    return Shift(column, sum(gaps.values()) / 2, f"share of {value}", *shares)


def _shares(table: TableFile, column: str) -> dict[str, float]:
    """Empty for a column with so many values that they are names, and not categories."""
    counts, at = Counter[str](), 0
    for batch in table.batches([column], encoded=True):
        values = batch[column].filter(table.is_accepted[at : (at := at + len(batch))]).drop_null()
        if pa.types.is_nested(values.type):
            counts.update(map(str, values.to_pylist()))
        elif len(values):
            for found in pc.value_counts(values).to_pylist():
                counts[str(found["values"])] += found["counts"]
        if len(counts) > _MOST_COUNTED:
            return {}
    total = counts.total()
    return {value: count / total for value, count in counts.items()}
