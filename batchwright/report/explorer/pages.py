"""Makes the explorer's pages."""

from __future__ import annotations

import secrets
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from batchwright.errors import BatchwrightError, UsageError, unknown
from batchwright.findings import Finding
from batchwright.report import links
from batchwright.report.cards import Card, dataset_names
from batchwright.report.cuts import CUT_TOKENS, item_with_cut, source_with_cut
from batchwright.report.expectations import in_words
from batchwright.report.explorer import excluding, jobs
from batchwright.report.explorer.relations import groups_of_several, relatives_of
from batchwright.report.explorer.selection import Selection
from batchwright.report.explorer.tables import (
    SHOWN_APART,
    Database,
    SampleFinding,
    SampleRow,
    ValidatedBuild,
)
from batchwright.report.explorer.views import OPERATORS, STATUSES, Paging, SampleView
from batchwright.report.rendering import render
from batchwright.report.source_blocks import or_remark, source_blocks, thumbnail_of
from batchwright.report.versions import last_committed_build
from batchwright.report.workers import SECONDS_TO_DECODE, WorkerPool
from batchwright.work.parallel import worker_count
from batchwright.workspace import Workspace

if TYPE_CHECKING:
    import numpy as np

_MOST_WORKERS = 4
_TILES_BESIDE, _SIDES_A_PAGE, _COLUMNS_AT_FIRST = 4, 5, 6


class NoSuchPage(BatchwrightError):
    pass


class Explorer:
    """What lasts while the server runs. Everything about a dataset is read for each request."""

    def __init__(self, workspace: Workspace, reporter: WorkerPool) -> None:
        self.workspace, self.database = workspace, Database(workspace)
        self.decoders = WorkerPool(min(worker_count(), _MOST_WORKERS), SECONDS_TO_DECODE)
        self.token = secrets.token_urlsafe(24)
        """In each form. Another site cannot read our pages, so it cannot post one."""
        self.edits: dict[str, tuple[str, excluding.ExclusionEdit]] = {}
        """Each dataset's last edit, with the key of the build at which it was made."""
        self._reporter = reporter
        self._changed = lru_cache(4)(self._find_changed)

    def selection(self, build: ValidatedBuild, view: SampleView) -> Selection:
        among = None
        if view.change:
            versions = build.key, last_committed_build(self.workspace)
            among = self._changed(build.name, view.since, view.change, versions)
        return Selection(build, view, among)

    def close(self) -> None:
        self.decoders.close()
        self.database.close()

    def _find_changed(self, name: str, since: str, change: str, _versions: object) -> np.ndarray:
        return self._reporter.call(partial(jobs.changed_rows, self.workspace, name, since, change))


class DatasetPages:
    """One request's view of one dataset. `here` is the request's own relative address."""

    def __init__(self, explorer: Explorer, name: str, here: str) -> None:
        workspace = explorer.workspace
        if name not in (names := dataset_names(workspace)):
            raise NoSuchPage(str(unknown("dataset", name, names)))
        self._explorer, self._here = explorer, here
        self._card = Card.read(workspace, name)
        self.build = ValidatedBuild(workspace, self._card.outcome, explorer.database)

    def samples(self, view: SampleView) -> tuple[bytes, bool]:
        """The page, and whether its filters made sense."""
        build, verdict = self.build, self.build.verdict
        shown: dict[str, object]
        try:
            total, paging, places = self._explorer.selection(build, view).page()
            columns = self._columns_of(view) if view.layout == "table" else []
            rows = build.rows(places, columns)
            shown = {"total": total, "rows": rows, "columns": columns, "mistake": None}
            shown |= paging._asdict()
            if view.layout == "pairs":
                shown["relations"] = relatives_of(build, rows, _TILES_BESIDE)
        except UsageError as error:
            shown = {"mistake": str(error)}
        codes = {code: f"{code} ({found['samples']:,})" for code, found in verdict["codes"].items()}
        splits = {split: f"{split} ({count:,})" for split, count in verdict["splits"].items()}
        page = self._render(
            "samples",
            **shown,
            view=view,
            statuses=STATUSES,
            operators=OPERATORS,
            codes=_with_chosen(codes, view.code),
            splits=_with_chosen(splits, view.split),
            sortable=[(column, column) for column in build.columns],
            searches_content=view.content or build.is_content_quick,
            url_of_page=lambda page: view.but(page=page).url(build.name),
        )
        return page, not shown["mistake"]

    def sample(self, sample_id: str, page: int) -> bytes:
        build, workspace = self.build, self.build.workspace
        columns = [column for column in build.columns if column not in (*SHOWN_APART, "message")]
        (row,) = build.rows([self._place_of(sample_id)], columns)
        findings = build.findings(row.row)
        calls = [partial(source_blocks, workspace, build.name, row.row, _plain(findings))]
        if not (absence := self._why_no_items(row)):
            calls.append(partial(jobs.item_page, workspace, build.name, row.row, page))  # type: ignore[arg-type]
        source, *drawn = self._explorer.decoders.run(calls)
        items = drawn[0] if drawn else jobs.ItemPage(absence=absence)
        items = jobs.ItemPage(absence=str(items)) if isinstance(items, Exception) else items
        blocks = or_remark(source)
        if items.count == 1 and isinstance(cut := row.cells.get(CUT_TOKENS), int) and cut:
            blocks = source_with_cut(blocks, items.previews[0])
            items = items._replace(previews=[item_with_cut(items.previews[0], cut)])
        return self._render(
            "sample",
            row=row,
            findings=findings,
            source=blocks,
            related=relatives_of(build, [row], _TILES_BESIDE + 1)[row.row],
            measurements={
                key: value for key, value in row.cells.items() if value not in (None, "")
            },
            faults=self._faults_of(row, findings),
            items=items,
            url_of_page=lambda page: links.sample_url(build.name, row.id, page=page) + "#items",
        )

    def related(self, sample_id: str, page: int) -> bytes:
        build = self.build
        (row,) = build.rows([self._place_of(sample_id)])
        paging = Paging.of(page, relatives_of(build, [row], 0)[row.row].count, _SIDES_A_PAGE)
        related = relatives_of(build, [row], paging.size, paging.start)[row.row]
        members = [(build, row), *related.members]
        sources = self._explorer.decoders.run(
            [partial(source_blocks, build.workspace, of.name, one.row, ()) for of, one in members]
        )
        return self._render(
            "related",
            **paging._asdict(),
            row=row,
            related=related,
            sides=[(*member, or_remark(s)) for member, s in zip(members, sources, strict=True)],
            url_of_page=lambda page: links.related_url(build.name, row.id, page=page),
        )

    def groups(self, page: int) -> bytes:
        build = self.build
        total, paging, groups = groups_of_several(build, page)
        firsts = build.rows([group.first for group in groups])
        relatives = relatives_of(build, firsts, _TILES_BESIDE)
        return self._render(
            "groups",
            **paging._asdict(),
            total=total,
            groups=[(g, row, relatives[row.row]) for g, row in zip(groups, firsts, strict=True)],
            url_of_page=lambda page: links.groups_url(build.name, page=page),
        )

    def row_at(self, place: str) -> SampleRow:
        if not (rows := self.build.rows([place_in(self.build, place)])):
            raise NoSuchPage(f"{self.build.name} has no such sample.")
        return rows[0]

    def _place_of(self, sample_id: str) -> int:
        if (place := self.build.place_of(sample_id)) is None:
            raise NoSuchPage(
                f"{self.build.name} has no sample {sample_id!r}. It may have been removed."
            )
        return place

    def _columns_of(self, view: SampleView) -> list[str]:
        """Those that the view is about, and then the kind's chosen ones."""
        build, apart = self.build, set(SHOWN_APART) - {"group"}
        if view.all_columns:
            return [column for column in build.columns if column not in apart]
        about = [*(comparison.column for comparison in view.comparisons), view.sort]
        if view.status in ("rejected", "failed"):
            about.append("message")
        usual = build.histograms or [name for name in build.columns if build.is_number(name)]
        # Rejected samples are looked at for their messages, which need the room.
        named = dict.fromkeys([*about, *usual[: 0 if "message" in about else _COLUMNS_AT_FIRST]])
        return [column for column in named if column in build.columns and column not in apart]

    def _why_no_items(self, row: SampleRow) -> str | None:
        if row.status == "rejected":
            return f"Nothing: it is rejected as `{row.code}`."
        if not self._card.outcome.complete:
            return "It is accepted, but items are made only once the whole dataset has been built."
        return None

    def _faults_of(self, row: SampleRow, findings: Sequence[SampleFinding]) -> dict[str, list[str]]:
        """For each measurement that led to a finding, what was expected of it."""
        codes, faults = {finding.code for finding in findings}, defaultdict(list)
        for result in self.build.verdict["expectations"]:
            when, kwargs = result["when"], result["kwargs"]
            applies = not when or row.cells.get(when[0]) == when[1]
            is_equal = "column_B" in kwargs and row.cells.get(kwargs["column_A"]) == row.cells.get(
                kwargs["column_B"]
            )
            if result["code"] in codes and result["unexpected"] and applies and not is_equal:
                worded = in_words(result)
                faults[worded.subject].append(worded.wanted)
        return faults

    def _render(self, template: str, **values: object) -> bytes:
        explorer, build = self._explorer, self.build
        made_at, edit = explorer.edits.get(build.name, (None, None))
        return render(
            f"explorer/{template}.html",
            **values,
            card=self._card,
            build=build,
            listed=excluding.ListedIds(explorer.workspace, build.name),
            edit=edit if made_at == build.key else None,
            token=explorer.token,
            here=self._here,
        )


def place_in(build: ValidatedBuild, text: str) -> int:
    if not (text.isdecimal() and len(text) < 19 and int(text) < build.verdict["read"]):
        raise NoSuchPage(f"{build.name} has no sample in row {text!r}.")
    return int(text)


def thumbnail(explorer: Explorer, build: ValidatedBuild, place: int) -> tuple[bytes, str]:
    """The picture and its media type. Text, and the lack of a picture, are drawn as SVG."""
    (made,) = explorer.decoders.run([partial(thumbnail_of, build.workspace, build.name, place)])
    if isinstance(made, bytes):
        return made, "image/png"
    text = made if isinstance(made, str) and made.strip() else "Nothing to draw"
    lines = [line for part in text.splitlines() for line in textwrap.wrap(part, 36)]
    return render("explorer/text.svg", lines=lines[:8]), "image/svg+xml"


def _plain(findings: Sequence[SampleFinding]) -> list[Finding]:
    return [Finding(finding.code, finding.message) for finding in findings]


def _with_chosen(options: Mapping[str, str], chosen: str) -> list[tuple[str, str]]:
    """An address may be older than the build, and its filter must not vanish from the form."""
    return [*options.items(), *([(chosen, chosen)] if chosen and chosen not in options else [])]
