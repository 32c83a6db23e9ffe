"""What judging a table gives, and how to judge one without Great Expectations."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from batchwright.findings import Constraint, evaluate
from batchwright.settings import Expectation
from batchwright.store.documents import ExpectationResult
from batchwright.validation.chunked_table import ChunkedTable
from batchwright.validation.ledger import Ledger

# A column is a bare word, or stands in `backticks` or in col("..."). Other quoted text is a value.
_IN_CONDITION = re.compile(r"""col\(\s*["'](.*?)["']|`(.*?)`|"[^"]*"|'[^']*'|(\w+)""")


@dataclass
class Judgement:
    results: list[ExpectationResult]
    failures: list[str]
    """Users' expectations that the table as a whole has failed."""
    warnings: list[str]

    def __add__(self, other: "Judgement") -> "Judgement":
        return Judgement(
            self.results + other.results,
            self.failures + other.failures,
            self.warnings + other.warnings,
        )


def columns_of(rule: Expectation) -> list[str]:
    named = [rule.kwargs[key] for key in ("column", "column_A", "column_B") if key in rule.kwargs]
    listed = rule.kwargs.get("column_list")
    return [str(column) for column in (*named, *(listed if isinstance(listed, list) else ()))]


def condition_words(rule: Expectation) -> set[str]:
    """The words of its `row_condition` that may be columns."""
    return set(_words(rule.kwargs.get("row_condition")))


def _words(condition: object) -> Iterator[str]:
    if isinstance(condition, str):
        yield from ("".join(groups) for groups in _IN_CONDITION.findall(condition))
    elif isinstance(condition, dict):
        for key, inner in condition.items():
            if key == "name":
                yield str(inner)
            elif key != "parameter":
                yield from _words(inner)
    elif isinstance(condition, list):
        yield from (word for inner in condition for word in _words(inner))


def judge_directly(
    table: ChunkedTable,
    measured: np.ndarray,
    constraints: Sequence[Constraint],
    own: Mapping[int, Expectation],
    ledger: Ledger,
) -> Judgement:
    """Evaluates the kind's constraints in Python, so that training imports no pipeline tool."""
    if own:
        raise ValueError("only Great Expectations can judge the user's own expectations")
    for row, values in table.records(np.flatnonzero(measured)):
        for finding in evaluate(constraints, values):
            ledger.add(row, finding)
    return Judgement([], [], [])
