"""Chooses the Prefect server for a run, and sets Prefect's environment to match."""

import gc
import json
import os
import secrets
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from batchwright import terminal
from batchwright.errors import BatchwrightError, UsageError
from batchwright.flows.server import PrefectServer
from batchwright.store.hashing import write_json
from batchwright.workspace import Workspace


class Served(NamedTuple):
    """What `batchwright serve` tells other runs in its workspace."""

    api_url: str | None
    """None if it uses the user's own server."""
    report_url: str


def prepare_environment(workspace: Workspace) -> None:
    """Keeps the user's Prefect profiles, but not their database: our version might migrate it."""
    profiles = Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser() / "profiles.toml"
    if profiles.is_file():
        os.environ.setdefault("PREFECT_PROFILES_PATH", str(profiles))
    home = workspace.local / "prefect"
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    os.environ.update(
        PREFECT_HOME=str(home),
        DO_NOT_TRACK="1",
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
    )
    if not terminal.verbose():
        os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"


def user_has_server() -> bool:
    if os.environ.get("PREFECT_API_URL"):
        return True
    try:
        profiles = tomllib.loads(Path(os.environ["PREFECT_PROFILES_PATH"]).read_text("utf-8"))
        active = os.environ.get("PREFECT_PROFILE") or profiles["active"]
        return bool(profiles["profiles"][active]["PREFECT_API_URL"])
    except (KeyError, OSError, ValueError):
        return False


def password_file(workspace: Workspace) -> Path:
    """Holds `user:password`, made on first use."""
    path = workspace.local_path("password")
    with open(path, "a", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        if not file.tell():
            file.write(f"batchwright:{secrets.token_urlsafe(24)}\n")
    path.chmod(0o600)
    return path


def use_server(url: str, password: str) -> None:
    os.environ.update(PREFECT_API_URL=f"{url}/api", PREFECT_API_AUTH_STRING=password)
    # A proxy would get the password, and could not reach this machine's loopback anyway.
    direct = [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1", "localhost"]
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = ",".join(filter(None, direct))


def server_settings(url: str, password: str, database: Path) -> dict[str, str]:
    return {
        "PREFECT_SERVER_API_AUTH_STRING": password,
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": url,
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{database}",
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
    }


def import_pipeline() -> None:
    gc.disable()  # The imports leave no garbage, and looking for it adds a third to their time.
    import_module("batchwright.flows.pipeline")
    gc.freeze()
    gc.enable()


def check_server() -> None:
    from prefect import get_client

    with get_client(sync_client=True) as client:
        if problem := client.api_healthcheck():
            raise BatchwrightError(
                f"Cannot reach the Prefect server at {client.api_url} ({problem}). Start it, or "
                "unset PREFECT_API_URL to do without."
            )


@contextmanager
def connected(workspace: Workspace) -> Iterator[str | None]:
    """The user's server, or that of `serve`, or a temporary one. Yields the reports' address."""
    prepare_environment(workspace)
    served = _served(workspace)
    if not user_has_server() and not (served and served.api_url):
        with _temporary_server():
            yield None
        return
    if served and served.api_url and not user_has_server():
        use_server(served.api_url, password_file(workspace).read_text().strip())
    import_pipeline()
    check_server()
    yield served.report_url if served else None


@contextmanager
def _temporary_server() -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory(prefix="batchwright-") as name,
        PrefectServer(Path(name)) as server,
    ):
        password = f"batchwright:{secrets.token_urlsafe(24)}"
        use_server(server.url, password)
        settings = server_settings(server.url, password, Path(name, "prefect.db"))
        settings["PREFECT_SERVER_DATABASE_MIGRATE_ON_START"] = "false"
        settings["PREFECT_SERVER_REGISTER_BLOCKS_ON_START"] = "false"
        # Nobody can read this server's history or logs, and keeping them takes seconds.
        for service in ("TASK_RUN_RECORDER", "EVENT_PERSISTER", "TRIGGERS"):
            settings[f"PREFECT_SERVER_SERVICES_{service}_ENABLED"] = "false"
        server.start("temporary", settings)
        os.environ["PREFECT_LOGGING_TO_API_ENABLED"] = "false"
        import_pipeline()
        server.wait_until_ready()
        try:
            yield
        finally:
            from prefect.events.worker import EventsWorker

            EventsWorker.drain_all()  # At exit it would call the stopped server for a minute.


@contextmanager
def serving_alone(workspace: Workspace) -> Iterator[None]:
    try:
        held = FileLock(workspace.local_path("locks", "serve")).acquire(timeout=1)
    except Timeout:
        raise UsageError(
            "`batchwright serve` runs in this workspace already. Stop it first."
        ) from None
    with held:
        workspace.local_path("served.json").unlink(missing_ok=True)
        yield


def announce(workspace: Workspace, served: Served) -> None:
    write_json(workspace.local_path("served.json"), served)


def _served(workspace: Workspace) -> Served | None:
    try:
        with FileLock(workspace.local_path("locks", "serve")).acquire(blocking=False):
            return None
    except Timeout:
        path = workspace.local / "served.json"
        return Served(*json.loads(path.read_bytes())) if path.exists() else None
