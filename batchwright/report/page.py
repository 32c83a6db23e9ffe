"""Gathers what a dataset's page shows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from batchwright.errors import BatchwrightError
from batchwright.kinds.base import Kind, get_kind
from batchwright.report.balance import balance_of
from batchwright.report.built_kind import kind_in
from batchwright.report.cards import Card
from batchwright.report.changes import TITLES, Changes, compare, have_one_table, setting_text
from batchwright.report.expectations import in_words, limits_of
from batchwright.report.findings import finding_groups
from batchwright.report.gate import all_results
from batchwright.report.histograms import Histogram, histogram
from batchwright.report.previews import lightened, previews, typical_rows
from batchwright.report.rendering import render
from batchwright.report.table_file import TableFile
from batchwright.report.versions import Commit, Committed, OnDisk, PreviousBuild
from batchwright.store.built import Built
from batchwright.store.documents import ExpectationResult
from batchwright.store.table import SAMPLES
from batchwright.workspace import Workspace

_PREVIEWS, _CHANGES_LISTED = 3, 100
_UNCUT = "uncut_"
"""Starts the name of a column that gives another's value before it was cut to its limit."""


class RenderedPage(NamedTuple):
    html: bytes
    is_whole: bool
    """False if a section could not be made, so that it is worth trying again."""


def dataset_page(
    workspace: Workspace,
    card: Card,
    commit: Commit | None,
    downloads: Sequence[str],
    notes: Sequence[str],
) -> RenderedPage:
    name, outcome, verdict = card.name, card.outcome, card.outcome.verdict
    shown: dict[str, object] = dict.fromkeys(("balance", "previews", "tables", "groups"))
    changes: dict[str, Changes] = {}
    gaps: dict[str, str] = {}

    @contextmanager
    def section(title: str) -> Iterator[None]:
        try:
            yield
        except BatchwrightError as error:
            gaps[title] = str(error)
        except (OSError, ValueError) as error:
            if title != "previous":
                raise
            gaps[title] = (
                f"The copy of the previous build cannot be read ({error}). Delete "
                f"`.batchwright/history/{name}`, on which no result depends."
            )

    if verdict:
        folder, now = workspace.built / name, OnDisk(workspace)
        kind = kind_in(folder)
        shown["checks"] = list(map(in_words, all_results(verdict, folder / "validate")))
        shown["meanings"] = {n: c.meaning for n, c in kind.all_codes().items()} if kind else {}
        shown["groups"] = finding_groups(folder, verdict["codes"])
        shown["histograms"] = _histograms(folder, kind, verdict["expectations"])
        shown["settings"] = dict(sorted(now.settings(name).items()))
        shown["previous"] = previous = PreviousBuild.before(workspace, outcome)
        committed = commit and Committed(workspace, commit, use_remote=False)
        for since, old in (("previous", previous), ("commit", committed)):
            with section(since):
                if old and old.is_validated(name):
                    # Usually the previous build is the one that was committed.
                    known = changes.get("previous")
                    if known is not None and not (previous and have_one_table(name, old, previous)):
                        known = None
                    changes[since] = compare(name, old, now, _CHANGES_LISTED, known)
    if outcome.complete:
        with section("previews"):
            built = Built(workspace, name)
            shown["balance"] = balance_of(built)
            shown["tables"] = get_kind(built.kind).report_tables(built)
            items = previews(built, typical_rows(built, "train", _PREVIEWS))
            shown["previews"] = list(map(lightened, items))
    html = render(
        "dataset.html",
        **shown,
        card=card,
        name=name,
        notes=notes,
        outcome=outcome,
        verdict=verdict,
        commit=commit,
        changes=changes,
        gaps=gaps,
        files={file.partition(".")[2]: file for file in downloads},
        change_titles=TITLES,
        setting_text=setting_text,
    )
    return RenderedPage(html, not gaps)


def _histograms(
    folder: Path, kind: Kind | None, results: Sequence[ExpectationResult]
) -> list[Histogram]:
    """Of the kind's chosen columns, and of any other whose limit tripped, unless that is a flag."""
    table = TableFile(folder / "validate" / SAMPLES)
    limits, present = limits_of(results), table.columns
    tripped = limits_of([result for result in results if not result["success"]])
    wanted = [*(kind.histograms if kind else ()), *(x.column for x in tripped if x.value != 0)]
    # A build that is older than the kind may lack the uncut column.
    wanted = [name if name in present else name.removeprefix(_UNCUT) for name in wanted]
    columns = [column for column in dict.fromkeys(wanted) if column in present]
    drawn = (
        histogram(
            column,
            table.numbers(column),
            table.is_accepted,
            [limit for limit in limits if limit.column in (column, column.removeprefix(_UNCUT))],
        )
        for column in columns
        if table.is_number(column) or table.schema.field(column).type == "bool"
    )
    units = kind.units if kind else {}
    return [replace(one, unit=units.get(one.column, "")) for one in drawn if one]
