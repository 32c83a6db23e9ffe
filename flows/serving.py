"""`batchwright serve`: Prefect's server and UI, the scheduled flow, and the reports."""

import multiprocessing
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from datetime import UTC, datetime
from uuid import UUID

import psutil

from batchwright import terminal
from batchwright.dvc_adapter.holders import is_on_local_disk
from batchwright.flows import connection
from batchwright.flows.database import remove_write_ahead_log, start_from_empty_database
from batchwright.flows.schedule import When
from batchwright.flows.server import PrefectServer
from batchwright.flows.server_process import NO_LOG_VARIABLE
from batchwright.network import is_loopback
from batchwright.report.server import serving_reports
from batchwright.store.hashing import digest_of
from batchwright.workspace import Workspace

_POLL_SECONDS = 3


def serve(workspace: Workspace, when: When, host: str, port: int, report_port: int) -> None:
    """Runs until it is interrupted, and then stops all that it started."""
    connection.prepare_environment(workspace)
    password_file = connection.password_file(workspace)
    password = password_file.read_text().strip()
    with ExitStack() as stack:
        stack.enter_context(chdir(workspace.root))  # Prefect reads its settings files from there.
        stack.enter_context(connection.serving_alone(workspace))
        required = None if is_loopback(host) else password
        report_url = stack.enter_context(serving_reports(workspace, host, report_port, required))
        server = None
        if not connection.user_has_server(workspace):
            server = stack.enter_context(PrefectServer(workspace.local / "prefect", host, port))
            _start(server, workspace, password)
        connection.import_pipeline()
        when.for_prefect()  # A wrong expression should not wait for the server.
        if server:
            server.wait_until_ready()
        connection.check_server()
        stack.enter_context(_ending_runs())
        connection.announce(
            workspace, connection.Served(server.url if server else None, report_url)
        )
        notes = [f"Password: in {password_file}"] if server or required else []
        _run_schedule(workspace, when, report_url, notes)


def _start(server: PrefectServer, workspace: Workspace, password: str) -> None:
    home = workspace.local / "prefect"
    connection.use_server(server.url, password)
    if not any(home.glob("prefect.db*")):
        start_from_empty_database(home / "prefect.db")
    # As the database's only user, the server can keep its locks in memory.
    database = "file:prefect.db?vfs=unix-excl&uri=true"
    settings = connection.server_settings(server.url, password, database)
    # SQLite does not support a write-ahead log on a network file system.
    if not is_on_local_disk(home.resolve()):
        remove_write_ahead_log(home / "prefect.db")
        settings[NO_LOG_VARIABLE] = "1"
    settings["PREFECT_SERVER_UI_API_URL"] = "/api"
    # Prefect would otherwise copy its UI into site-packages, which may be read-only.
    settings["PREFECT_SERVER_UI_STATIC_DIRECTORY"] = str(home / "ui")
    settings["PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT"] = "false"
    settings["PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS"] = "15"
    server.start("lasting", settings)


def _run_schedule(workspace: Workspace, when: When, report_url: str, notes: list[str]) -> None:
    import asyncio

    from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
    from prefect.runner import Runner
    from prefect.settings import get_current_settings
    from prefect.types.entrypoint import EntrypointType

    from batchwright.flows.pipeline import pipeline

    # The digest keeps two workspaces apart on a shared server.
    label = re.sub(r"[^\w-]+", "-", workspace.root.name)
    name = f"{label}-{digest_of(os.fsencode(workspace.root))[:6]}"
    runner = Runner(name=name, query_seconds=_POLL_SECONDS, prefetch_seconds=0)
    deployment: UUID = runner.add_flow(  # type: ignore[assignment]
        pipeline,
        name=name,
        schedule=when.for_prefect(when.anchor(workspace)),
        paused=False,
        parameters={"workspace": str(workspace.root), "report_url": report_url},
        concurrency_limit=ConcurrencyLimitConfig(
            limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
        ),
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    _settle_earlier_runs(deployment)
    addresses = [f"Prefect:  {get_current_settings().ui_url}", f"Reports:  {report_url}"]
    terminal.show("\n".join([*addresses, *notes, f"Schedule: {when}", "Ctrl-C stops it."]))
    asyncio.run(runner.start())


def _settle_earlier_runs(deployment: UUID) -> None:
    """Frees the slot that a killed run still holds, and drops the runs missed since then."""
    from prefect import get_client
    from prefect.client.schemas.filters import FlowRunFilter
    from prefect.states import Cancelled, Crashed

    missed = {"expected_start_time": {"before_": datetime.now(UTC)}}
    endings = [
        (["RUNNING", "PENDING", "CANCELLING"], {}, Crashed, "`batchwright serve` was killed."),
        (["SCHEDULED"], missed, Cancelled, "Missed. The next run does its work."),
    ]
    with get_client(sync_client=True) as client:
        for types, more, ending, message in endings:
            wanted = {"deployment_id": {"any_": [deployment]}, "state": {"type": {"any_": types}}}
            while runs := client.read_flow_runs(flow_run_filter=FlowRunFilter(**wanted, **more)):
                for run in runs:
                    client.set_flow_run_state(run.id, ending(message=message), force=True)


@contextmanager
def _ending_runs() -> Iterator[None]:
    """Ends, on leaving, every process that was started within."""
    # This starts the process that removes semaphores, which must outlive the rest.
    multiprocessing.get_context("spawn").Lock()
    earlier = set(psutil.Process().children(recursive=True))
    try:
        yield
    finally:
        started = set(psutil.Process().children(recursive=True)) - earlier
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for process in started:
                with suppress(psutil.Error):
                    end(process)
            started = set(psutil.wait_procs(started, timeout=5)[1])
