"""The work that the server hands to its workers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from batchwright.errors import BatchwrightError, UsageError, unknown
from batchwright.report.cards import dataset_names
from batchwright.report.explorer.views import Paging
from batchwright.report.folder import dataset_of, report_folder
from batchwright.store.built import Built
from batchwright.store.outcome import Outcome
from batchwright.workspace import Workspace

if TYPE_CHECKING:
    import numpy as np

    from batchwright.report.previews import Preview

_ITEMS_A_PAGE = 8


class ItemPage(NamedTuple):
    count: int = 0  # type: ignore[assignment]
    previews: Sequence[Preview] = ()
    page: int = 1
    page_count: int = 1
    absence: str | None = None
    """Why there are none."""


def item_page(workspace: Workspace, name: str, sample_row: int, page: int) -> ItemPage:
    from batchwright.report.previews import items_of, previews

    built = Built(workspace, name)
    if not (rows := items_of(built, sample_row)):
        return ItemPage(absence="It is accepted, but gives no item.")
    paging = Paging.of(page, len(rows), _ITEMS_A_PAGE)
    shown = previews(built, rows[paging.start : paging.start + paging.size])
    return ItemPage(len(rows), shown, paging.page, paging.page_count)


def changed_rows(workspace: Workspace, name: str, since: str, change: str) -> np.ndarray:
    from batchwright.report.changes import compare
    from batchwright.report.versions import Committed, OnDisk, PreviousBuild, last_committed_build

    commit = last_committed_build(workspace) if since == "commit" else None
    old = Committed(workspace, commit, use_remote=False) if commit else None
    earlier = (
        old if since == "commit" else PreviousBuild.before(workspace, Outcome.read(workspace, name))
    )
    if not earlier or not earlier.is_validated(name):
        raise UsageError(f"There is no earlier build of {name} to compare with.")
    rows = compare(name, earlier, OnDisk(workspace), 0).rows
    if change not in rows:
        raise unknown("change", change, rows)
    return rows[change].nonzero()[0]


def renew_file(workspace: Workspace, file: str) -> bytes | None:
    """Brings a file of the reports up to date. Returns its content, if it could not be written."""
    from batchwright.report.site import Site

    with report_folder(workspace, workspace.reports) as folder:
        site, name = Site(workspace, folder), dataset_of(file)
        if name is None:
            site.write_index([site.renew(name) for name in site.names(dataset_names(workspace))])
        elif name in dataset_names(workspace):
            if file == f"{name}.preview.html":
                site.names(())
            else:
                site.renew(name)
        if isinstance(content := folder.blocked.get(file), bytes):
            return content
        if any(file in written["blocked"] for written in folder.written.values()):
            raise BatchwrightError(
                f"{file} has been edited, so it is not of this build. Move it out of "
                ".batchwright/reports to get a new one."
            )
        return None
