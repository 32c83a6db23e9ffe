"""Finds out, without Prefect, that a run has nothing to do."""

from collections.abc import Sequence

from batchwright.context import Context
from batchwright.dvc_adapter.inventory import matches_inventory
from batchwright.errors import BatchwrightError, explained
from batchwright.report.runs import renew_reports
from batchwright.store.history import remember_build
from batchwright.store.outcome import Outcome
from batchwright.tasks.freshness import is_surely_ready
from batchwright.workspace import Workspace


def has_nothing_to_do(workspace: Workspace, names: Sequence[str], everything: bool) -> bool:
    """It scans no source, so in any doubt the answer is no, and the flow decides."""
    if not all(Outcome.read(workspace, name).complete for name in names):
        return False
    contexts = [Context.load(workspace, name) for name in names]
    with workspace.exclusive():
        try:
            with explained():
                if not all(map(is_surely_ready, contexts)):
                    return False
        except BatchwrightError:
            return False
        if not _is_recorded(workspace, names, everything):
            return False
        workspace.remember_scripts()
        for name in names:
            remember_build(workspace, name)
        renew_reports(workspace, names, {})
    return True


def _is_recorded(workspace: Workspace, names: Sequence[str], everything: bool) -> bool:
    asked = () if everything else names
    if matches_inventory(workspace, asked) or (asked and matches_inventory(workspace, ())):
        return True

    from batchwright.dvc_adapter import open_graph

    with open_graph(workspace) as graph:
        try:
            if not all(map(graph.is_recorded, steps := graph.plan(names, everything))):
                return False
        except BatchwrightError:
            return False  # The flow reports it for that stage, and goes on with the others.
        graph.take_inventory(asked, steps)
    return True
