"""States as expectations what decides a verdict without Great Expectations' help.

A sample that cannot be decoded never reaches the table that Great Expectations judges, and the
gate is a share of all samples. Without these, a failed dataset could show only successes.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow.compute as pc

from batchwright.report.built_kind import kind_in, uncounted_codes
from batchwright.report.expectations import GATE
from batchwright.report.table_file import TableFile
from batchwright.store.documents import Example, ExpectationResult, Verdict
from batchwright.store.table import FINDINGS, SAMPLES

_FREE_OF = "expect_column_values_to_not_be_in_set"
_MOSTLY_ACCEPTED = "expect_column_values_to_be_in_set"
_HAS_TRAINING = "expect_column_distinct_values_to_contain_set"
_EXAMPLES = 20


def all_results(verdict: Verdict, validate_folder: Path) -> list[ExpectationResult]:
    """The gate, the rejections that no expectation made, and then the verdict's own results."""
    explained: Counter[str] = Counter()
    for result in verdict["expectations"]:
        explained[result["code"]] += result["unexpected"]
    unexplained = [
        code
        for code, found in verdict["codes"].items()
        if found["severity"] == "reject" and code != "excluded" and explained[code] == 0
    ]
    return [
        *_of_gate(verdict, validate_folder),
        *(_free_of(code, verdict, validate_folder) for code in unexplained),
        *verdict["expectations"],
    ]


def _of_gate(verdict: Verdict, folder: Path) -> list[ExpectationResult]:
    rejected = verdict["rejected"] - verdict["rejected_uncounted"]
    judged, results = verdict["accepted"] + rejected, []
    if judged:
        mostly = round(1 - verdict["max_rejected"], 12)
        kwargs = {"column": "status", "value_set": ["accepted"], "mostly": mostly}
        is_uncounted = pc.field("code").isin(uncounted_codes(kind_in(folder.parent)))
        is_judged = (pc.field("status") == "rejected") & ~is_uncounted
        examples = _examples(folder / SAMPLES, is_judged, "rejected") if rejected else []
        passes = rejected / judged <= verdict["max_rejected"]
        results.append(_result(_MOSTLY_ACCEPTED, kwargs, GATE, passes, judged, rejected, examples))
    if not verdict["splits"].keys() & {"train", "mixed"}:
        kwargs = {"column": "split", "value_set": ["train"]}
        result = _result(_HAS_TRAINING, kwargs, "split", False, verdict["read"], 0, [])
        results.append({**result, "observed": sorted(verdict["splits"])})
    return results


def _free_of(code: str, verdict: Verdict, folder: Path) -> ExpectationResult:
    kwargs = {"column": "code", "value_set": [code]}
    examples = _examples(folder / FINDINGS, pc.field("code") == code, code)
    found = verdict["codes"][code]["samples"]
    return _result(_FREE_OF, kwargs, code, False, verdict["read"], found, examples)


def _examples(table: Path, wanted: pc.Expression, value: str) -> list[Example]:
    file, ids = TableFile(table), dict[str, None]()
    for row in file.where(wanted, [n for n in ("id", "status", "code") if n in file.columns]):
        ids[str(row["id"])] = None
        if len(ids) == _EXAMPLES:
            break
    return [Example(id=name, value=value) for name in ids]


def _result(
    name: str,
    kwargs: Mapping[str, object],
    code: str,
    success: bool,
    evaluated: int,
    unexpected: int,
    examples: Sequence[Example],
) -> ExpectationResult:
    return ExpectationResult(
        type=name,
        kwargs=dict(kwargs),
        code=code,
        severity="reject",
        when=None,
        evaluated=evaluated,
        unexpected=unexpected,
        success=success,
        observed=None,
        examples=list(examples),
    )
