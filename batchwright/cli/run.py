from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from batchwright import terminal
from batchwright.errors import BatchwrightError, UsageError
from batchwright.workspace import Workspace

if TYPE_CHECKING:
    from batchwright.flows.pipeline import Timings
    from batchwright.store.artifact import ArtifactRecord

Workers = Annotated[int | None, Parameter(validator=validators.Number(gte=1))]


def run(
    *names: str,
    workers: Workers = None,
    scheduler: str | None = None,
    verbose: bool = False,
    at_once: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 1,
) -> int:
    """Validate and build the datasets, redoing only what has changed.

    The work runs as a Prefect flow. The command exits with 1 if a dataset fails, and with 2 if a
    setting is wrong.

    Example: `batchwright run songs --workers 4`

    Parameters
    ----------
    names
        The datasets to build. By default, it builds them all, and runs your own stages in dvc.yaml
        too.
    workers
        The number of processes that decode and encode samples. By default, there is one for each
        core.
    scheduler
        The address of a Dask scheduler to do that work instead. Its workers must see the same files
        as this machine.
    verbose
        Also show the logs of Prefect, DVC and Great Expectations.
    at_once
        The most datasets to build at the same time. Each has workers of its own.
    """
    from batchwright.store.outcome import Outcome
    from batchwright.workspace.checking import load_settings
    from batchwright.workspace.params import chosen_names

    workspace = Workspace.find()
    if not (chosen := chosen_names(workspace, names)):
        raise UsageError("There are no datasets yet. Add one: `batchwright add NAME SOURCE`.")
    for name in chosen:
        load_settings(workspace, name)
    pass_on_options(workers, scheduler, verbose)
    if not (workspace.root / ".dvc" / "batchwright.sh").is_file():
        raise UsageError(
            f"{workspace.root} lacks .dvc/batchwright.sh. Run `batchwright init` there."
        )
    before = _stored_records(workspace, chosen)

    failures, timings, status = _run_flow(workspace, list(names), chosen, at_once)
    for name in chosen:
        outcome = Outcome.read(workspace, name)
        has_changed = outcome.records != before[name]
        lines = outcome.summary(name in failures, timings.get(name, {}), has_changed)
        terminal.show("\n".join(["", *lines]))
    if built := [name for name in chosen if name not in failures]:
        _show_how_to_open(workspace, built)
    for name, error in failures.items():
        terminal.say(f"\n{error.about(name)}")
    return status


def pass_on_options(workers: int | None, scheduler: str | None, verbose: bool) -> None:
    """Stages read these from the environment, as they do under `dvc repro`."""
    from batchwright.work.parallel import SCHEDULER_VARIABLE, WORKERS_VARIABLE, worker_count

    options = {WORKERS_VARIABLE: workers, SCHEDULER_VARIABLE: scheduler}
    for variable, value in {**options, terminal.VERBOSE_VARIABLE: verbose}.items():
        if value:
            os.environ[variable] = str(value)
    worker_count()


def _stored_records(workspace: Workspace, names: list[str]) -> dict[str, dict[str, ArtifactRecord]]:
    """Refuses a newer Batchwright's artifacts, but not a record that only looks like one."""
    from batchwright.store.artifact import NewerFormat
    from batchwright.store.outcome import Outcome

    with suppress(NewerFormat):
        return {name: Outcome.read(workspace, name).records for name in names}

    from batchwright.dvc_adapter import open_graph

    with workspace.exclusive(), open_graph(workspace) as graph:
        graph.drop_misnumbered_records(graph.plan(names, everything=False))
    return {name: Outcome.read(workspace, name).records for name in names}


def _run_flow(
    workspace: Workspace, names: list[str], chosen: list[str], at_once: int
) -> tuple[dict[str, BatchwrightError], Timings, int]:
    from batchwright.flows.connection import connected, find_server
    from batchwright.flows.shortcut import has_nothing_to_do
    from batchwright.tasks.forking import preparing_stages

    # A lasting server is there to keep a history, so it hears of every run.
    server = find_server(workspace)
    if server is None and has_nothing_to_do(workspace, chosen, everything=not names):
        return {}, {}, 0
    terminal.say("Starting Prefect.")
    with connected(workspace, server, meanwhile=preparing_stages()):
        from batchwright.flows.pipeline import RunFailed, pipeline

        report_url = server.report_url if server else ""
        try:
            return {}, pipeline(str(workspace.root), names, report_url, at_once), 0
        except RunFailed as failed:
            return failed.failures, failed.timings, failed.exit_code


def _show_how_to_open(workspace: Workspace, names: list[str]) -> None:
    """Where workers are spawned, each imports the script, and must not start workers in turn."""
    where = "" if workspace.root == Path.cwd() else f", workspace={str(workspace.root)!r}"
    terminal.show(f"\n# To train, begin {'a script' if where else 'a script in this folder'} with:")
    terminal.show('import batchwright as bw\n\nif __name__ == "__main__":')
    for name in names:
        variable = "loader" if len(names) == 1 else f"{name.replace('-', '_')}_loader"
        opened = f'bw.open_dataset("{name}", "train"{where})'
        terminal.show(f"    {variable} = bw.create_loader({opened}, num_workers=2)")
