"""Great Expectations' Data Docs for a verdict's results, as one page that fetches nothing.

Great Expectations' renderer and view write the content. Only the frame around it is ours, since
theirs loads styles and scripts from other hosts.
"""

from __future__ import annotations

import html
import re
import secrets
from collections import Counter
from collections.abc import Sequence
from importlib.resources import files
from typing import TYPE_CHECKING, cast

from jinja2 import BaseLoader, ChoiceLoader, FileSystemLoader
from markupsafe import Markup

from batchwright import terminal
from batchwright.report.expectations import is_of_whole_table
from batchwright.report.folder import page_name
from batchwright.report.rendering import TEMPLATES, render
from batchwright.store.documents import ExpectationResult
from batchwright.validation.checker import quiet

if TYPE_CHECKING:
    from great_expectations.core import (
        ExpectationSuiteValidationResult,
        ExpectationValidationResult,
    )

_HARMLESS = re.compile(r"[A-Za-z0-9_.: -]*")


class _StandIns:
    """Keeps users' text from Great Expectations, which escapes it in some places and not others."""

    def __init__(self) -> None:
        self._mark = f"t{secrets.token_hex(8)}"
        self._numbers: dict[str, int] = {}

    def hide(self, value: object) -> object:
        if isinstance(value, dict):
            return {self.hide(key): self.hide(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.hide(inner) for inner in value]
        if isinstance(value, str) and not _HARMLESS.fullmatch(value):
            return f"{self._mark}n{self._numbers.setdefault(value, len(self._numbers))}e"
        return value

    def restore(self, markup: str) -> str:
        texts = [html.escape(terminal.printable(text)) for text in self._numbers]
        return re.sub(rf"{self._mark}n(\d+)e", lambda found: texts[int(found[1])], markup)


def data_docs(name: str, results: Sequence[ExpectationResult]) -> bytes:
    stand_ins = _StandIns()
    with quiet():
        from great_expectations.render.renderer import ValidationResultsPageRenderer
        from great_expectations.render.view import DefaultJinjaPageView

        suite = _suite_result(name, [cast(ExpectationResult, stand_ins.hide(r)) for r in results])
        document = ValidationResultsPageRenderer(run_info_at_end=True).render(suite)
        del document.sections[-1]  # The run's name and time, which tracked results do not have.
        view = DefaultJinjaPageView()
        theirs = cast(BaseLoader, view.env.loader)
        view.env.loader = ChoiceLoader([FileSystemLoader(TEMPLATES / "data_docs"), theirs])
        content = stand_ins.restore(view.render(document))
    # The suite has no page of its own here.
    content = content.replace(f"../../../../expectations/{name}.html", page_name(name))
    logo = files("great_expectations") / "render/view/static/images/short-logo.png"
    return render(
        "data_docs.html",
        name=name,
        page=page_name(name),
        content=Markup(content),
        logo=logo.read_bytes() if logo.is_file() else None,
    )


def _suite_result(
    name: str, results: Sequence[ExpectationResult]
) -> ExpectationSuiteValidationResult:
    import great_expectations as gx

    passed = sum(result["success"] for result in results)
    return gx.core.ExpectationSuiteValidationResult(
        success=passed == len(results),
        results=[_result(result) for result in results],
        suite_name=name,
        statistics={
            "evaluated_expectations": len(results),
            "successful_expectations": passed,
            "unsuccessful_expectations": len(results) - passed,
            "success_percent": 100 * passed / len(results),
        },
        meta={
            "great_expectations_version": gx.__version__,
            "run_id": {"run_name": name},
            "batch_spec": {"data_asset_name": "the sample table"},
        },
    )


def _result(stored: ExpectationResult) -> ExpectationValidationResult:
    from great_expectations.core import ExpectationValidationResult
    from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

    kwargs = dict(stored["kwargs"])
    if stored["when"]:
        column, value = stored["when"]
        kwargs.update(row_condition=f"{column}=={value}", condition_parser="pandas")
    configuration = ExpectationConfiguration(type=stored["type"], kwargs=kwargs)
    return ExpectationValidationResult(stored["success"], configuration, _details(stored))


def _details(stored: ExpectationResult) -> dict[str, object]:
    if is_of_whole_table(stored):
        return {"observed_value": stored["observed"]}
    rows = [{"id": example["id"], "value": str(example["value"])} for example in stored["examples"]]
    counts = Counter(row["value"] for row in rows)
    return {
        "element_count": stored["evaluated"],
        "unexpected_count": stored["unexpected"],
        "unexpected_percent": 100 * stored["unexpected"] / stored["evaluated"],
        "partial_unexpected_counts": [{"value": v, "count": n} for v, n in counts.items()],
        "unexpected_index_column_names": ["id"],
        "unexpected_index_list": rows,
    }
