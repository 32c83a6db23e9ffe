"""What a run does about the workspace's reports. No trouble with a report may fail a run."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from batchwright import terminal
from batchwright.errors import BatchwrightError, explained
from batchwright.report.folder import has_reports
from batchwright.report.status import note_run
from batchwright.workspace import Workspace


def withdraw_stale_reports(workspace: Workspace) -> None:
    """For after each scan, so that a run which never ends leaves no page that passes."""
    if has_reports(workspace.reports):
        from batchwright.report.site import withdraw_stale_pages

        with _only_said():
            withdraw_stale_pages(workspace, workspace.reports)


def renew_reports(
    workspace: Workspace,
    names: Sequence[str],
    failures: Mapping[str, BatchwrightError],
    are_served: bool = False,
) -> None:
    """For the end of a run. Unless reports are served, only those that exist are written."""
    with _only_said():
        for name in names:
            note_run(workspace, name, failures.get(name))
        if are_served or has_reports(workspace.reports):
            from batchwright.report.site import write_reports

            write_reports(workspace, names if are_served else (), workspace.reports)


@contextmanager
def _only_said() -> Iterator[None]:
    try:
        with explained():
            yield
    except Exception as error:
        terminal.say(f"The reports could not all be renewed. {error}")
