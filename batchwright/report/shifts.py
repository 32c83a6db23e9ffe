"""How far the distribution of each column moved between two sample tables."""

from typing import NamedTuple

import numpy as np
import pandas as pd

_BOOKKEEPING = {
    *("id", "status", "code", "split", "group", "warnings", "message"),
    *("given_split", "source", "digest"),
}
_MOST_CATEGORIES = 50


class Shift(NamedTuple):
    column: str
    distance: float
    """From 0 to 1: Kolmogorov-Smirnov for numbers, and total variation for categories."""
    measure: str
    """What `before` and `after` are: "mean", or the share of the value that moved most."""
    before: float
    after: float


def shifts(before: pd.DataFrame, after: pd.DataFrame) -> list[Shift]:
    """Among accepted samples, the largest first. Columns that did not move are left out."""
    found, was_in, is_in = [], before["status"] == "accepted", after["status"] == "accepted"
    for column in after.columns.intersection(before.columns).difference(list(_BOOKKEEPING)):
        old, new = before[column][was_in].dropna(), after[column][is_in].dropna()
        if old.empty or new.empty:
            continue
        measure = _of_numbers if _is_number(old) and _is_number(new) else _of_categories
        if (shift := measure(column, old, new)) and shift.distance > 1e-12:
            found.append(shift)
    return sorted(found, key=lambda shift: -shift.distance)


def _is_number(values: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)


def _of_numbers(column: str, before: pd.Series, after: pd.Series) -> Shift | None:
    old, new = (np.sort(values.to_numpy("float64")) for values in (before, after))
    old, new = old[np.isfinite(old)], new[np.isfinite(new)]
    if not len(old) or not len(new):
        return None
    points = np.union1d(old, new)
    below = [values.searchsorted(points, "right") / len(values) for values in (old, new)]
    distance = float(np.abs(below[0] - below[1]).max())
    return Shift(column, distance, "mean", float(old.mean()), float(new.mean()))


def _of_categories(column: str, before: pd.Series, after: pd.Series) -> Shift | None:
    old, new = (values.astype("str").value_counts(normalize=True) for values in (before, after))
    if min(len(old), len(new)) > _MOST_CATEGORIES:
        return None
    gaps = new.sub(old, fill_value=0).abs().sort_index()
    value = gaps.idxmax()
    shares = (float(old.get(value, 0)), float(new.get(value, 0)))
    return Shift(column, float(gaps.sum() / 2), f"share of {value}", *shares)
