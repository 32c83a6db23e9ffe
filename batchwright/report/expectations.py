"""A verdict's expectations, in words."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from batchwright.report.rendering import number

_BETWEEN, _EQUAL = "expect_column_values_to_be_between", "expect_column_pair_values_to_be_equal"
_SUBJECTS = ("column", "column_A", "column_list")
_LONGEST = 300


class Check(NamedTuple):
    code: str
    state: str
    """`pass`, or the severity of its failure."""
    subject: str
    wanted: str
    condition: str
    observed: str
    unexpected: int | None
    evaluated: int


class Limit(NamedTuple):
    column: str
    side: str
    value: float
    only_for: str = ""
    """Which samples it binds, where others have another limit."""


def check_of(result: Mapping[str, Any]) -> Check:
    kwargs = result["kwargs"]
    subject = next((_listed(kwargs[key]) for key in _SUBJECTS if key in kwargs), "the table")
    wanted = _wanted(result["type"], {k: v for k, v in kwargs.items() if k not in _SUBJECTS})
    condition = "where {} is {}".format(*result["when"]) if result["when"] else ""
    state = "pass" if result["success"] else result["severity"]
    counts = None if is_of_whole_table(result) else result["unexpected"], result["evaluated"]
    observed = _cut(_observed(result))
    return Check(result["code"], state, subject, _cut(wanted), condition, observed, *counts)


def is_of_whole_table(result: Mapping[str, Any]) -> bool:
    """Whether it judges one figure, such as a mean, rather than each sample."""
    has_figure = result["observed"] is not None and result["type"] not in (_BETWEEN, _EQUAL)
    return (has_figure or not result["success"]) and not result["examples"]


def limits_of(results: Sequence[Mapping[str, Any]]) -> list[Limit]:
    conditions: dict[tuple[str, str], dict[float, list[str]]] = {}
    for result in (result for result in results if result["type"] == _BETWEEN):
        for side in ("min", "max"):
            if isinstance(value := result["kwargs"].get(f"{side}_value"), int | float):
                by_value = conditions.setdefault((result["kwargs"]["column"], side), {})
                by_value.setdefault(value, []).extend(map(str, (result["when"] or ())[1:]))
    return [
        Limit(column, side, value, ", ".join(names) if len(by_value) > 1 else "")
        for (column, side), by_value in conditions.items()
        for value, names in by_value.items()
    ]


def _wanted(name: str, arguments: Mapping[str, Any]) -> str:
    given = {key: value for key, value in arguments.items() if value is not None}
    if name == _EQUAL and given.keys() == {"column_B"}:
        return f"equal to {given['column_B']}"
    if name == _BETWEEN and given and given.keys() <= {"min_value", "max_value"}:
        bounds = [_exact(given[key]) for key in ("min_value", "max_value") if key in given]
        if len(bounds) == 2:
            return " to ".join(dict.fromkeys(bounds))
        return f"at {'least' if 'min_value' in given else 'most'} {bounds[0]}"
    phrase = name.removeprefix("expect_").removeprefix("column_").replace("_", " ")
    listed = ", ".join(f"{k} {json.dumps(v, ensure_ascii=False)}" for k, v in given.items())
    return f"{phrase}: {listed}" if listed else phrase


def _observed(result: Mapping[str, Any]) -> str:
    observed = result["observed"]
    if observed is None:
        values = (number(example["value"]) for example in result["examples"])
        return ", ".join(list(dict.fromkeys(values))[:5])
    if result["type"] in (_BETWEEN, _EQUAL):
        return " to ".join(dict.fromkeys(map(number, observed)))
    return _listed(observed)


def _exact(bound: Any) -> str:
    return f"{bound:,.12g}" if isinstance(bound, float) else number(bound)


def _listed(value: Any) -> str:
    return ", ".join(map(number, value)) if isinstance(value, list) else number(value)


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"
