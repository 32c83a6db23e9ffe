"""Finds the samples that `exclude` leaves out. Its conditions are data, and never evaluated."""

import operator
from pathlib import Path

import numpy as np
import pandas as pd

from batchwright.errors import UsageError
from batchwright.findings import Finding
from batchwright.settings import Condition, Exclude
from batchwright.store.table import require_columns
from batchwright.validation.ledger import Ledger
from batchwright.validation.spreadsheet import decode_text

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def excluded_ids(settings: Exclude, file: Path) -> set[str]:
    lines = decode_text(file.read_bytes(), "exclude.file").splitlines() if settings.file else []
    return {*settings.ids, *filter(None, map(str.strip, lines))}


def exclude_where(table: pd.DataFrame, settings: Exclude, ledger: Ledger) -> np.ndarray:
    """Which rows meet a condition. An empty cell meets none."""
    excluded = np.zeros(len(table), bool)
    for condition in settings.where:
        require_columns([condition.column], table.columns)
        column = table[condition.column].dropna()
        for row, value in column[_meets(column, condition)].items():
            rule = f"{condition.column} {condition.op} {condition.value!r}"
            message = f"{condition.column} is {value}, and `exclude.where` has {rule}."
            ledger.add(int(row), Finding("excluded", message))  # type: ignore[call-overload]
            excluded[row] = True  # type: ignore[call-overload]
    return excluded


def _meets(column: pd.Series, condition: Condition) -> np.ndarray:
    values = condition.value if isinstance(condition.value, list) else [condition.value]
    is_text = not pd.api.types.is_numeric_dtype(column)
    if len(column) and any(isinstance(value, str) != is_text for value in values):
        remedy = "Put the value in quotes" if is_text else "Give a number"
        raise UsageError(
            f"exclude.where compares {condition.column}, whose values are like "
            f"{column.head(1).tolist()[0]!r}, with {condition.value!r}. {remedy}."
        )
    if condition.op not in _ORDERS:
        return column.isin(values).to_numpy(bool) == (condition.op in ("==", "in"))
    if len(values) != 1:
        raise UsageError(f"exclude.where: {condition.op} takes one value, not {values!r}.")
    return _ORDERS[condition.op](column, values[0]).to_numpy(bool)
