"""The pipeline as a Prefect flow: one named task for each stage of dvc.yaml."""

import json
import logging
import signal
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from pathlib import Path

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import task_run
from prefect.states import Completed, Failed, State
from prefect.utilities.annotations import quote

from batchwright import terminal
from batchwright.context import Context
from batchwright.dvc_adapter import CommandFailed, Graph, Step, open_graph
from batchwright.errors import BatchwrightError, MachineError, UsageError, explained
from batchwright.flows.lanes import Pause, run_in_lanes
from batchwright.flows.publishing import ProgressArtifact, publish
from batchwright.report.folder import page_name
from batchwright.report.runs import withdraw_stale_reports
from batchwright.stages import STAGE_TABLE, STAGES
from batchwright.store.outcome import Outcome
from batchwright.tasks.forking import forking_stages
from batchwright.tasks.freshness import require_ready
from batchwright.tasks.stage_process import FAILURE_VARIABLE
from batchwright.workspace import Workspace
from batchwright.workspace.params import chosen_names

_RETRY_SECONDS = [2.0, 10.0, 30.0]

Timings = dict[str, dict[str, float]]
"""For each dataset, the seconds of each stage that ran."""


class RunFailed(BatchwrightError):
    """`failures` holds an error for each dataset, or stage of the user's, that did not finish."""

    def __init__(
        self, failures: dict[str, BatchwrightError], timings: Timings | None = None
    ) -> None:
        super().__init__(failures)
        self.failures, self.timings = failures, timings or {}
        self.exit_code = 2 if any(isinstance(e, UsageError) for e in failures.values()) else 1

    def __str__(self) -> str:
        return "\n".join(error.about(name) for name, error in self.failures.items())


@dataclass
class _Run:
    workspace: Workspace
    graph: Graph
    forking: Mapping[str, str]
    pause: Pause = time.sleep
    timings: Timings = field(default_factory=dict)
    failures: dict[str, BatchwrightError] = field(default_factory=dict)
    states: dict[str, State[State[None]]] = field(default_factory=dict)
    """Of the steps that have been tried."""

    def awaited_by(self, step: Step) -> list[str]:
        states = {name: self.states.get(name) for name in step.upstream}
        return [name for name, state in states.items() if not (state and state.is_completed())]


@flow(name="batchwright", persist_result=False)
def pipeline(
    workspace: str, datasets: list[str] | None = None, report_url: str = "", at_once: int = 1
) -> Timings:
    """Builds what is stale in a Batchwright workspace.

    Args:
        workspace: The workspace's folder.
        datasets: The datasets to build. Leave it empty for all.
        report_url: Where the workspace's reports are served. If set, they are renewed and linked.
        at_once: The most datasets to build at the same time.
    """
    root = Workspace.find(workspace)
    with explained(), root.exclusive():
        names = chosen_names(root, datasets or [])
        root.remember_scripts()
        with forking_stages() as forking, open_graph(root) as graph:
            run = _Run(root, graph, forking)
            try:
                _run_steps(run, steps := graph.plan(names, everything=not datasets), at_once)
                if not run.failures:
                    graph.take_inventory(names if datasets else (), steps)
            finally:
                withdraw_stale_reports(root)
        for name in names:
            _conclude(run, name, report_url)
        publish(root, names, run.failures, report_url)
    if run.failures:
        raise RunFailed(run.failures, run.timings)
    return run.timings


def _run_steps(run: _Run, steps: list[Step], at_once: int) -> None:
    """A failure stops only what depends on it."""
    run.graph.relink(steps)
    run.graph.drop_misnumbered_records(steps)
    if at_once > 1:
        _run_side_by_side(run, steps, at_once)
    for step in steps:
        _try(run, step)
        if step.dataset and (waiting := run.awaited_by(step)):
            blocked = BatchwrightError(f"It needs the stage {waiting[0]}, which did not finish.")
            run.failures.setdefault(step.dataset, blocked)


def _run_side_by_side(run: _Run, steps: list[Step], at_once: int) -> None:
    """Leaves out the steps that wait, through a stage of the user's, for another dataset."""
    chains: dict[str, list[Step]] = {}
    for step in steps:
        if step.dataset and step.stage != STAGES[0]:
            chains.setdefault(step.dataset, []).append(step)
        else:
            _try(run, step)  # Two scans may borrow from one dataset, and so they go in turn.

    def run_step(step: Step, forking: Mapping[str, str], pause: Pause) -> None:
        _try(replace(run, forking=forking, pause=pause), step)

    run_in_lanes(run.graph, list(chains.values()), run_step, run.forking, at_once)


def _try(run: _Run, step: Step) -> None:
    """Does nothing if it has been tried, or if a step that it needs has not finished."""
    if step.name in run.states or run.awaited_by(step):
        return
    named = stage.with_options(name=step.stage, task_run_name=step.name)
    upstream = [run.states[name] for name in step.upstream]
    state = named(quote(run), quote(step), wait_for=upstream, return_state=True)
    run.states[step.name] = state
    if not state.is_completed():
        try:
            state.result()
        except BatchwrightError as error:
            run.failures[step.dataset or step.name] = error


def _conclude(run: _Run, name: str, report_url: str) -> None:
    """Checks a dataset whose stages all succeeded, and logs how it stands."""
    try:
        if name not in run.failures:
            with explained():
                require_ready(Context.load(run.workspace, name))
    except BatchwrightError as error:
        run.failures[name] = error
    has_failed = name in run.failures
    lines = Outcome.read(run.workspace, name).summary(has_failed, run.timings.get(name, {}))
    if report_url:
        lines.append(f"  report: {report_url.rstrip('/')}/{page_name(name)}")
    level = logging.ERROR if has_failed else logging.INFO
    get_run_logger().log(level, "%s", terminal.printable("\n".join(lines)))


@task(
    retries=len(_RETRY_SECONDS),
    retry_condition_fn=lambda _task, _run, state: isinstance(state.data, MachineError),
    cache_policy=NO_CACHE,
    persist_result=False,
)
def stage(run: _Run, step: Step) -> State[None]:
    try:
        with explained():
            # Prefect's own delay would hold up the other datasets, and could not be interrupted.
            if earlier_tries := task_run.run_count - 1:
                run.pause(_RETRY_SECONDS[earlier_tries - 1])
            started = time.monotonic()
            if not run.graph.is_stale(step):
                return Completed(name="Fresh", message=f"{step.name} is up to date.")
            _reproduce(run, step)
    except BatchwrightError as error:
        if isinstance(error, MachineError):
            if step.dataset:
                terminal.say(error.about(step.dataset))
                raise
            # Before another try, DVC would delete what the user's stage has made so far.
            error = BatchwrightError(str(error))
        message = terminal.printable(error.about(step.dataset or step.name))
        return Failed(message=message, data=error)
    seconds = time.monotonic() - started
    run.timings.setdefault(step.dataset or step.name, {})[step.stage] = seconds
    return Completed(message=f"{step.name} took {seconds:,.1f} s.")


def _reproduce(run: _Run, step: Step) -> None:
    if step.dataset is None:
        terminal.say(f"{step.name}: running")
    elif activity := STAGE_TABLE[step.stage].activity:
        terminal.say(f"{step.dataset}: {activity}")
    get_run_logger().info("Running %s.", step.name)
    with tempfile.TemporaryDirectory(prefix="batchwright-") as folder:
        failure, log = Path(folder, "failure"), Path(folder, "log")
        files = {FAILURE_VARIABLE: str(failure), terminal.LOG_VARIABLE: str(log)}
        try:
            with _relayed(log):
                run.graph.run(step, files, run.forking)
        except CommandFailed as error:
            raise _cause(error, step, failure) from None
        finally:
            if step.stage == STAGES[0]:  # A scan outdates a build, and later stages only renew it.
                withdraw_stale_reports(run.workspace)


def _cause(error: CommandFailed, step: Step, failure: Path) -> BaseException:
    if error.status in (-signal.SIGINT, 128 + signal.SIGINT):
        return KeyboardInterrupt()
    if step.dataset is None:
        return error
    if error.status in (-signal.SIGKILL, 128 + signal.SIGKILL):
        return MachineError("A stage was killed, probably for lack of memory. Use fewer --workers.")
    told = failure.read_bytes() if failure.exists() else b""
    message = json.loads(told) if told.endswith(b'"') else str(error)
    kinds = {kind.exit_code: kind for kind in (MachineError, UsageError) if told}
    if error.status == MachineError.exit_code:
        return MachineError(message)
    return kinds.get(error.status, BatchwrightError)(message)


@contextmanager
def _relayed(log: Path) -> Iterator[None]:
    """Passes what the stage says on to Prefect's log and progress bar, as it says it."""
    logger, ended = get_run_logger(), threading.Event()
    bar = ProgressArtifact()

    def relay() -> None:
        with log.open(encoding="utf-8", errors="replace") as lines:
            is_last = False
            while not is_last:
                is_last = ended.wait(1)
                for line in lines.readlines():
                    logger.info("%s", line.rstrip())
                    bar.follow(line.rstrip())

    log.touch()
    thread = threading.Thread(target=copy_context().run, args=[relay], daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
    bar.finish()


def _without_traceback(record: logging.LogRecord) -> bool:
    """Our own errors name their cause and remedy, which a traceback would only bury."""
    if record.exc_info and isinstance(error := record.exc_info[1], BatchwrightError):
        record.msg, record.args = "%s", (terminal.printable(str(error)),)
        record.exc_info = record.exc_text = None
    return True


for _logger in ("prefect.flow_runs", "prefect.task_runs", "prefect.engine"):
    logging.getLogger(_logger).addFilter(_without_traceback)
