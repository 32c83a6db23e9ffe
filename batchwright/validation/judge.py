"""Has Great Expectations judge the sample table, and keeps its results in a stable form."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from batchwright import terminal
from batchwright.errors import UsageError
from batchwright.findings import Code, Constraint, Finding
from batchwright.settings import Expectation
from batchwright.store.documents import Example, ExpectationResult
from batchwright.store.table import require_columns
from batchwright.validation import chunked_table
from batchwright.validation.checker import Check, Checker, check_here, plain
from batchwright.validation.chunked_table import ChunkedTable
from batchwright.validation.judgement import Judgement, columns_of, condition_words
from batchwright.validation.ledger import Ledger

_EXAMPLES = 20
_NOT_NULL = "expect_column_values_to_not_be_null"
_BY_ROW = re.compile(
    r"expect_column_values_to_(not_)?(be_(between|in_set|null)|match_regex(_list)?)"
    r"|expect_column_values_to_(be_\w+_parseable|match_(strftime_format|json_schema))"
    r"|expect_column_(value_lengths|pair_values)_\w+"
    r"|expect_(multicolumn_sum_to_equal|select_column_values_to_be_unique_within_record)"
)
"""These judge each row by itself, so chunks add up. Any other gets its own columns whole."""
_OF_THE_TABLE = re.compile(r"expect_(table_|column_to_exist)")
"""These may ask which columns the table has, and in what order."""


def judge(
    table: ChunkedTable,
    measured: np.ndarray,
    constraints: Sequence[Constraint],
    own: Mapping[int, Expectation],
    ledger: Ledger,
    check: Checker = check_here,
) -> Judgement:
    """Adds to `ledger` a finding for each of the `measured` rows that fails an expectation.

    `own` are the user's, by their places in `validate.expectations`.
    """
    judgement = Judgement([], [], [])
    if not measured.any():
        return judgement
    rows = _Rows(table, measured, check, ledger)
    for constraint in terminal.progress(constraints, "Checking constraints", len(constraints)):
        if result := rows.judge_constraint(constraint):
            judgement.results.append(result)
    for place, expectation in own.items():
        try:
            rows.judge_own(expectation, judgement)
        except UsageError as error:
            raise UsageError(f"validate.expectations.{place}: {error}") from None
    return judgement


def judge_frame(
    frame: pd.DataFrame, constraints: Sequence[Constraint], codes: Mapping[str, Code]
) -> pd.DataFrame:
    """The findings for a table in memory, which has a column `id`."""
    with ChunkedTable(len(frame)) as table, Ledger(table, codes, {}) as ledger:
        table.put_frame(frame)
        judge(table, np.ones(len(frame), bool), constraints, {}, ledger)
        return pd.concat(ledger.findings(), ignore_index=True)


@dataclass
class _Rows:
    table: ChunkedTable
    among: np.ndarray
    check: Checker
    ledger: Ledger

    def judge_constraint(self, rule: Constraint) -> ExpectationResult | None:
        kwargs: dict[str, Any]
        if rule.equals:
            name = "expect_column_pair_values_to_be_equal"
            kwargs = {"column_A": rule.column, "column_B": rule.equals}
        elif rule.min is not None or rule.max is not None:
            name = "expect_column_values_to_be_between"
            kwargs = {"column": rule.column, "min_value": rule.min, "max_value": rule.max}
        else:
            return None
        sizes, extremes = [], []

        def checks() -> Iterator[Check]:
            for frame in self._numbers_for(rule):
                yield Check(frame, name, kwargs)
                if frame[rule.column].hasnans:  # Range checks let nulls pass.
                    yield Check(frame, _NOT_NULL, {"column": rule.column})
                values = frame[rule.column].to_numpy()
                if len(values := values[np.isfinite(values)]):
                    extremes.extend([values.min(), values.max()])
                sizes.append(len(frame))

        if not (failures := [checked.failing for checked in self.check(checks())]):
            return None
        failing = np.unique(np.concatenate(failures))
        for row, record in self.table.records(failing):
            self.ledger.add(row, rule.finding(record))
        return {
            **self._result(name, kwargs, rule.code, failing, [rule.column]),
            "when": rule.when,
            "evaluated": sum(sizes),
            "observed": plain([min(extremes), max(extremes)]) if extremes else None,
        }

    def judge_own(self, rule: Expectation, judgement: Judgement) -> None:
        columns, code, ledger = columns_of(rule), rule.code or rule.type, self.ledger
        require_columns(columns, self.table.columns)
        ledger.codes.setdefault(code, Code(code, rule.severity, "One of `validate.expectations`."))
        success, failing, observed = self._outcome(rule)
        arguments = ", ".join(f"{key}={value!r}" for key, value in rule.kwargs.items())
        wanted = f"{rule.type}({arguments})"
        remedy = "Mend the data, or change validate.expectations."
        if not success:
            for row, values in self.table.records(failing, columns):
                seen = ", ".join(f"{column} is {value!r}" for column, value in values.items())
                ledger.add(row, Finding(code, f"{seen}, which fails {wanted}. {remedy}"))
            if not len(failing):
                rejects = ledger.severity(code) == "reject"
                seen = "" if observed is None else f", with {str(observed)[:200]}"
                notes = judgement.failures if rejects else judgement.warnings
                notes.append(f"The sample table fails {wanted}{seen}. {remedy}")
        judgement.results.append(
            {
                **self._result(rule.type, rule.kwargs, code, failing, columns),
                "success": success,
                "observed": observed[:_EXAMPLES] if isinstance(observed, list) else observed,
            }
        )

    def _numbers_for(self, rule: Constraint) -> Iterator[pd.DataFrame]:
        """The columns that it compares, in the rows to which it applies."""
        among = self.among
        if rule.when:
            among = among & self.table.equals(*rule.when)
        columns = list(dict.fromkeys(filter(None, [rule.column, rule.equals])))
        present = [name for name in columns if name in self.table]
        for frame in self.table.frames(present, among, chunked_table.CHUNKS_AT_ONCE):
            yield frame.reindex(columns=columns).astype("float64")

    def _outcome(self, rule: Expectation) -> tuple[bool, np.ndarray, Any]:
        """Whether it holds, the rows that fail it, and the value observed."""
        results = list(self.check(Check(one, rule.type, rule.kwargs) for one in self._shown(rule)))
        success, failing = results[0].success, np.concatenate([one.failing for one in results])
        if len(results) > 1:
            judged = sum(one.judged for one in results)
            passed = judged - sum(one.unexpected for one in results)
            success = not judged or passed / judged >= float(rule.kwargs.get("mostly", 1))
        return success, failing, results[0].observed

    def _shown(self, rule: Expectation) -> Iterator[pd.DataFrame]:
        """The columns that it names: in chunks if it judges each row alone, and otherwise whole."""
        named = {*columns_of(rule), *condition_words(rule)}
        columns = [name for name in self.table.columns if name in named]
        # A condition may compare each row with all the others, as in `notes > notes.mean()`.
        is_by_row = _BY_ROW.fullmatch(rule.type) and not rule.kwargs.get("row_condition")
        at_once = chunked_table.CHUNKS_AT_ONCE if is_by_row else len(self.table.chunks)
        for frame in self.table.frames(columns, self.among, at_once):
            # Great Expectations mishandles pandas' own null, but knows NaN and None.
            given: dict[str, object] = {name: _with_numpy_nulls(frame[name]) for name in columns}
            if _OF_THE_TABLE.match(rule.type):
                blank = np.broadcast_to(False, len(frame))
                given = {name: given.get(name, blank) for name in self.table.columns}
            yield pd.DataFrame(given, frame.index, copy=False)

    def _result(
        self, name: str, kwargs: dict[str, Any], code: str, failing: np.ndarray, columns: list[str]
    ) -> ExpectationResult:
        shown = [column for column in ("id", *columns[:1]) if column in self.table]
        examples: list[Example] = [
            {"id": values["id"], "value": plain(values.get(columns[0])) if columns else None}
            for _, values in self.table.records(failing[:_EXAMPLES], shown)
        ]
        return {
            "type": name,
            "kwargs": plain(kwargs),
            "code": code,
            "severity": self.ledger.severity(code),
            "when": None,
            "evaluated": int(self.among.sum()),
            "unexpected": len(failing),
            "success": not len(failing),
            "observed": None,
            "examples": examples,
        }


def _with_numpy_nulls(column: pd.Series) -> pd.Series:
    if pd.api.types.is_float_dtype(column):
        return column.astype("float64")
    if pd.api.types.is_integer_dtype(column) and not column.hasnans:
        return column.astype("int64")
    # As floats, whole numbers would print with a decimal point, and long ones would lose digits.
    blank = np.nan if pd.api.types.is_numeric_dtype(column) else None  # No number compares to None.
    return column.astype(object).where(column.notna(), blank)
