"""Finds the samples that `exclude` leaves out. Its conditions are data, and never evaluated."""

import fnmatch
import operator
import re
import unicodedata
from collections.abc import Callable

import numpy as np
import pandas as pd

from batchwright.errors import UsageError
from batchwright.findings import Finding
from batchwright.settings import Condition, Exclude
from batchwright.sources.matching import spelling
from batchwright.sources.text import decode_text
from batchwright.store.table import require_columns
from batchwright.terminal import counted
from batchwright.validation.chunked_table import ChunkedTable
from batchwright.validation.ledger import Ledger

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Exclusions:
    """The ids and the patterns. `file` is the content of `exclude.file`."""

    def __init__(self, settings: Exclude, file: bytes) -> None:
        lines = decode_text(file, "exclude.file").splitlines()
        self._ids = set(map(spelling, [*settings.ids, *map(unquoted, lines)])) - {""}
        self._patterns = {
            pattern: re.compile(fnmatch.translate(spelling(pattern)))
            for pattern in settings.patterns
        }

    def __bool__(self) -> bool:
        return bool(self._ids or self._patterns)

    def why(self, name: str) -> str | None:
        """The message for a sample that is left out."""
        if self._ids and spelling(name) in self._ids:
            return "Listed under `exclude`."
        for pattern, compiled in self._patterns.items():
            if compiled.match(spelling(name)):
                return f"Its id matches {pattern} of `exclude.patterns`."
        return None

    def report_unmatched(self, ids: pd.Series, warn: Callable[[str], None]) -> None:
        like = f"Ids here are like {ids[0]!r}."
        for pattern, compiled in self._patterns.items():
            if not any(compiled.match(spelling(name)) for name in ids):
                warn(f"No whole id matches {pattern!r} of `exclude.patterns`. {like}")
        if not self._ids or not (unmatched := self._ids.difference(map(spelling, ids))):
            return
        for name in ids[ids.str.startswith("0")]:
            if (short := name.lstrip("0") or "0") in unmatched and spelling(name) not in self._ids:
                raise UsageError(
                    f"`exclude` lists {short}, which no sample has, but one has {name}. YAML and "
                    f"spreadsheets drop leading zeros, so write '{name}', in quotes or as text."
                )
        hint = " Put patterns under `exclude.patterns`." * any("*" in name for name in unmatched)
        warn(
            f"`exclude` lists {counted(len(unmatched), 'id')} that no sample has, such as "
            f"{min(unmatched)!r}. {like}{hint}"
        )


def unquoted(line: str) -> str:
    """Spreadsheets put quotes around a name with a comma."""
    line = line.strip()
    return line[1:-1].replace('""', '"') if line[:1] == line[-1:] == '"' else line


def exclude_where(table: ChunkedTable, settings: Exclude, ledger: Ledger) -> np.ndarray:
    """Which rows meet a condition. An empty cell meets none."""
    excluded = np.zeros(table.total, bool)
    for condition in settings.where:
        require_columns([condition.column], table.columns)
        column = table.frame([condition.column])[condition.column].dropna()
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
        remedy = "Mend that cell, or put the value in quotes" if is_text else "Give a number"
        words = column[pd.to_numeric(column, errors="coerce").isna()]
        example = (words if len(words) else column).head(1).tolist()[0]
        raise UsageError(
            f"exclude.where compares {condition.column}, which holds {example!r}, with "
            f"{condition.value!r}. {remedy}."
        )
    if is_text and len(column):
        column = column.str.normalize("NFC")
        values = [unicodedata.normalize("NFC", str(value)) for value in values]
    if condition.op not in _ORDERS:
        return column.isin(values).to_numpy(bool) == (condition.op in ("==", "in"))
    if len(values) != 1:
        raise UsageError(f"exclude.where: {condition.op} takes one value, not {values!r}.")
    return _ORDERS[condition.op](column, values[0]).to_numpy(bool)
