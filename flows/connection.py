"""Chooses the Prefect server for a run, and sets Prefect's environment to match."""

import gc
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, chdir, contextmanager
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from batchwright import terminal
from batchwright.errors import BatchwrightError, UsageError
from batchwright.flows.database import keep_empty_database, start_from_empty_database
from batchwright.flows.server import PrefectServer
from batchwright.store.hashing import write_json
from batchwright.workspace import Workspace, expanded
from batchwright.workspace.locking import LockHeld, locked

TEMPORARY_VARIABLE = "BATCHWRIGHT_TEMPORARY_SERVER"
"""Holds the address of the server, if it ends with the run."""
_ASK_FOR_URL = "import prefect.settings as s; print(s.get_current_settings().api.url or '')"


class Served(NamedTuple):
    """What `batchwright serve` tells other runs in its workspace."""

    api_url: str | None
    """None if it uses the user's own server."""
    report_url: str


def prepare_environment(workspace: Workspace) -> None:
    """Keeps the user's Prefect profiles, but not their database: our version might migrate it."""
    profiles = expanded(os.environ.get("PREFECT_HOME", "~/.prefect")) / "profiles.toml"
    if os.access(profiles, os.R_OK):  # The home folder may be absent, or another user's.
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


def user_has_server(workspace: Workspace) -> bool:
    if os.environ.get("PREFECT_API_URL"):
        return True
    marks = {".env": b"prefect_", "pyproject.toml": b"tool.prefect", "prefect.toml": b""}
    marks[os.environ.get("PREFECT_PROFILES_PATH", "profiles.toml")] = b"prefect_api_url"
    files = {workspace.root / name: mark for name, mark in marks.items()}
    if not any(f.is_file() and mark in f.read_bytes().lower() for f, mark in files.items()):
        return False
    # Prefect knows which of them wins. It keeps the settings that it first sees, so ask another.
    command = [sys.executable, "-P", "-c", _ASK_FOR_URL]
    answer = subprocess.run(command, cwd=workspace.root, capture_output=True, text=True)
    if answer.returncode:
        reasons = re.findall(r"^[\w.]+Error: (.*)", answer.stderr, re.MULTILINE)
        raise UsageError(
            f"Prefect cannot read its settings ({(reasons or ['no reason given'])[-1]}). Correct "
            "them in .env, prefect.toml, pyproject.toml or your profile."
        )
    return bool(answer.stdout.strip())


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


def server_settings(url: str, password: str, database: str = "prefect.db") -> dict[str, str]:
    """`database` is SQLite's name for it, from the server's own folder."""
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
    """Asks for something, since a server tells its health to callers that it would refuse."""
    from prefect import get_client
    from prefect.settings import get_current_settings

    url = re.sub(r"//[^/]*@", "//", str(get_current_settings().api.url))
    try:
        with get_client(sync_client=True) as client:
            if problem := client.api_healthcheck():
                raise problem
            client.read_flows(limit=1)
    except Exception as error:
        if getattr(getattr(error, "response", None), "status_code", None) in (401, 403):
            raise BatchwrightError(
                f"The Prefect server at {url} wants a password or a key, and got none that it "
                "accepts. Set PREFECT_API_AUTH_STRING, or PREFECT_API_KEY for Prefect Cloud."
            ) from None
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise BatchwrightError(
            f"Cannot reach the Prefect server at {url} ({reason}). Start it, check your proxy "
            "variables, or unset PREFECT_API_URL to do without."
        ) from None


def is_temporary() -> bool:
    """Whether the server ends with this run, so that nobody will see what is sent to it."""
    return os.environ.get(TEMPORARY_VARIABLE, "") == os.environ.get("PREFECT_API_URL")


def find_server(workspace: Workspace) -> Served | None:
    """The user's server, or that of `serve`. None if a run must start its own."""
    prepare_environment(workspace)
    served = _served(workspace)
    if user_has_server(workspace):
        return Served(None, served.report_url if served else "")
    return served if served and served.api_url else None


@contextmanager
def connected(
    workspace: Workspace,
    server: Served | None,
    meanwhile: AbstractContextManager[None] | None = None,
) -> Iterator[None]:
    """To `server`, or else to a temporary one. `meanwhile` is entered while that one starts."""
    with ExitStack() as stack:
        stack.enter_context(chdir(workspace.root))  # Prefect reads its settings files from there.
        if server is None:
            stack.enter_context(_temporary_server(meanwhile))
        elif server.api_url:
            use_server(server.api_url, password_file(workspace).read_text().strip())
        import_pipeline()
        if is_temporary():
            _send_no_events()
        else:
            check_server()
        yield


def _send_no_events() -> None:
    """The server would drop them, and at exit Prefect would retry those left for a minute."""
    from prefect.events.clients import NullEventsClient
    from prefect.events.worker import EventsWorker

    EventsWorker.set_client_override(NullEventsClient)


@contextmanager
def _temporary_server(meanwhile: AbstractContextManager[None] | None = None) -> Iterator[None]:
    with (
        tempfile.TemporaryDirectory(prefix="batchwright-") as name,
        PrefectServer(Path(name)) as server,
        ExitStack() as stack,
    ):
        password = f"batchwright:{secrets.token_urlsafe(24)}"
        use_server(server.url, password)
        settings = server_settings(server.url, password)
        is_migrated = start_from_empty_database(database := Path(name, "prefect.db"))
        settings["PREFECT_SERVER_DATABASE_MIGRATE_ON_START"] = str(not is_migrated)
        settings["PREFECT_SERVER_REGISTER_BLOCKS_ON_START"] = "false"
        settings["PREFECT_SERVER_API_CSRF_PROTECTION_ENABLED"] = "false"  # It has a password.
        # Nobody can read this server's history or logs, and keeping them takes seconds.
        for service in ("TASK_RUN_RECORDER", "EVENT_PERSISTER", "TRIGGERS"):
            settings[f"PREFECT_SERVER_SERVICES_{service}_ENABLED"] = "false"
        server.start("bare" if is_migrated else "temporary", settings)
        os.environ[TEMPORARY_VARIABLE] = os.environ["PREFECT_API_URL"]
        # The server builds a route when it first passes it, and these lie behind nearly all others.
        for feature in ("LOGGING_TO_API", "CLIENT_SERVER_VERSION_CHECK", "CLIENT_CSRF_SUPPORT"):
            os.environ[f"PREFECT_{feature}_ENABLED"] = "false"
        import_pipeline()
        if meanwhile:  # Any sooner, it would take a share of the server's core.
            stack.enter_context(meanwhile)
        server.wait_until_ready()
        if not is_migrated:
            keep_empty_database(database)
        yield


@contextmanager
def serving_alone(workspace: Workspace) -> Iterator[None]:
    with ExitStack() as stack:
        # Under this second lock, a run that only looks at the first is never taken for its holder.
        with locked(workspace.local_path("locks", "serve-check"), "another command"):
            try:
                stack.enter_context(locked(workspace.local_path("locks", "serve")))
            except LockHeld as holder:
                raise UsageError(
                    f"`batchwright serve` runs in this workspace already, as {holder}. Stop it "
                    "first."
                ) from None
            workspace.local_path("served.json").unlink(missing_ok=True)
        yield


def announce(workspace: Workspace, served: Served) -> None:
    write_json(workspace.local_path("served.json"), served)


def _served(workspace: Workspace) -> Served | None:
    if not (path := workspace.local / "served.json").exists():
        return None
    with locked(workspace.local_path("locks", "serve-check"), "another command"):
        try:
            with locked(workspace.local_path("locks", "serve")):
                path.unlink(missing_ok=True)
        except LockHeld:
            return Served(*json.loads(path.read_bytes())) if path.exists() else None
    return None
