"""Finds the samples of a view."""

from __future__ import annotations

import json
import math
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import pyarrow as pa

from batchwright.errors import UsageError, unknown
from batchwright.report.explorer.tables import ValidatedBuild
from batchwright.report.explorer.views import (
    OPERATORS,
    PAGE_SIZES,
    STATUSES,
    ColumnFilter,
    Paging,
    SampleView,
)

if TYPE_CHECKING:
    import numpy as np
    from duckdb import DuckDBPyConnection

_NOT_SEARCHED = ("status", "code", "warnings", "message", "split", "given_split", "digest")
_ORDERS = {"==": "=", "!=": "IS DISTINCT FROM", "<": "<", "<=": "<=", ">": ">", ">=": ">="}
_MOST_TERMS = 12
# Half a surrogate pair, which a rejected record may hold, is not valid JSON to DuckDB.
_SPEC = "CASE WHEN json_valid(sample) THEN (sample -> 1)::VARCHAR ELSE sample END"
"""A sample's spec in the manifest, with its letters no longer escaped."""


class Selection:
    """`among` holds the only places to consider, for a view of what has changed."""

    def __init__(self, build: ValidatedBuild, view: SampleView, among: np.ndarray | None) -> None:
        self._build, self._view, self._among = build, view, among
        self._values: list[object] = []
        self._where = " AND ".join(f"({test})" for test in self._tests()) or "true"

    def page(self) -> tuple[int, Paging, list[int]]:
        """How many samples there are, which page this is, and the places of its samples."""
        view = self._view
        key = self._build.column(view.sort) if view.sort else "place"
        direction = "DESC" if view.descending else "ASC"
        with self._session() as cursor:
            cursor.execute(
                f"CREATE TEMP TABLE found AS SELECT place, {key} AS sorted_by "
                f"FROM {self._build.samples} WHERE {self._where}",
                self._values,
            )
            ((total,),) = cursor.execute("SELECT count(*) FROM found").fetchall()
            paging = Paging.of(view.page, total, PAGE_SIZES[view.layout])
            places = cursor.execute(
                f"SELECT place FROM found ORDER BY sorted_by {direction} NULLS LAST, place "
                f"LIMIT {paging.size} OFFSET {paging.start}"
            ).fetchall()
        return total, paging, [place for (place,) in places]

    def ids(self) -> list[str]:
        """Of every page, in the order of the table."""
        build = self._build
        sql = f"SELECT {build.column('id')} FROM {build.samples} WHERE {self._where} ORDER BY place"
        with self._session() as cursor:
            return [name for (name,) in cursor.execute(sql, self._values).fetchall()]

    @contextmanager
    def _session(self) -> Iterator[DuckDBPyConnection]:
        with self._build.database.session() as cursor:
            if self._among is not None:
                cursor.register("among", pa.table({"place": self._among}))
            yield cursor

    def _bound(self, value: object) -> str:
        self._values.append(value)
        return f"${len(self._values)}"

    def _tests(self) -> Iterator[str]:
        view, column = self._view, self._build.column
        if view.status:
            yield self._of_status(view.status)
        if view.split:
            yield f"{column('split')} = {self._bound(view.split)}"
        if view.code:
            yield self._has_finding(f"code = {self._bound(view.code)}")
        if self._among is not None:
            yield "place IN (SELECT among.place FROM among)"
        yield from map(self._of_comparison, view.comparisons)
        if len(terms := view.search.split()) > _MOST_TERMS:
            raise UsageError(f"The search has {len(terms):,} words. Give {_MOST_TERMS} at most.")
        yield from map(self._of_term, terms)

    def _of_status(self, status: str) -> str:
        if status not in STATUSES:
            raise unknown("status", status, STATUSES)
        code, warnings = map(self._build.column, ("code", "warnings"))
        if status in ("failed", "left_out"):
            uncounted = ", ".join(map(self._bound, self._build.uncounted_codes))
            return f"{code} {'NOT IN' if status == 'failed' else 'IN'} ({uncounted})"
        is_so = self._bound("rejected" if status == "rejected" else "accepted")
        has_warning = f" AND {warnings} != ''" if status == "warned" else ""
        return f"{self._build.column('status')} = {is_so}{has_warning}"

    def _has_finding(self, test: str) -> str:
        findings = self._build.parquet("validate/findings.parquet")
        return f'place IN (SELECT "row" FROM {findings} WHERE {test})'

    def _of_comparison(self, comparison: ColumnFilter) -> str:
        name, op, value = comparison
        if op not in OPERATORS:
            raise unknown("comparison", op, OPERATORS)
        column = self._build.column(name)
        text, is_number = f"CAST({column} AS VARCHAR)", self._build.is_number(name)
        if op in ("empty", "filled"):
            is_filled = f"NOT isnan({column})" if is_number else f"{text} != ''"
            return is_filled if op == "filled" else f"NOT coalesce({is_filled}, false)"
        if op == "contains":
            return _contains(text, self._bound(_folded(value)), value)
        if is_number:
            return f"{column} {_ORDERS[op]} {self._bound(_number(name, value))}" + (
                f" AND NOT isnan({column})" if op in (">", ">=") else ""  # NaN sorts last.
            )
        if not self._build.is_text(name):  # So that True and true are one value.
            return f"lower({text}) {_ORDERS[op]} {self._bound(value.lower())}"
        plain = column if value.isascii() else f"nfc_normalize({column})"
        return f"{plain} {_ORDERS[op]} {self._bound(unicodedata.normalize('NFC', value))}"

    def _of_term(self, term: str) -> str:
        build, wanted = self._build, self._bound(_folded(term))
        names = [name for name in build.columns if name not in _NOT_SEARCHED]
        tests = [_contains(build.column(n), wanted, term) for n in names if build.is_text(n)]
        tests.append(self._has_finding(_contains("code || ' ' || message", wanted, term)))
        if self._view.content or build.is_content_quick:
            in_json = self._bound(json.dumps(_folded(term), ensure_ascii=False)[1:-1])
            manifest = build.parquet("manifest/samples.parquet", numbered=True)
            tests.append(
                f"place IN (SELECT file_row_number FROM {manifest} "
                f"WHERE {_contains(_SPEC, in_json, term)})"
            )
        return " OR ".join(tests)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()


def _contains(text: str, wanted: str, as_typed: str) -> str:
    """File systems differ in how they spell accents."""
    plain = text if as_typed.isascii() else f"nfc_normalize({text})"
    return f"contains(lower({plain}), {wanted})"


def _number(column: str, text: str) -> int | float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if math.isnan(value):
        raise UsageError(
            f"{column} holds numbers, and {text!r} is not one. Write it like 1024 or 0.25."
        )
    # A float cannot tell large whole numbers apart.
    return int(text) if text.strip().lstrip("+-").isdecimal() and abs(value) < 2**63 else value
