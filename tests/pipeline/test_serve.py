import os
import re
import signal
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

import batchwright as bw
from batchwright.errors import UsageError
from batchwright.flows import connection, serving
from batchwright.flows.database import start_from_empty_database
from batchwright.flows.schedule import When
from batchwright.flows.server import PrefectServer
from batchwright.workspace import Workspace
from tests.support import REPOSITORY
from tests.support.commands import (
    call,
    end_all,
    eventually,
    free_port,
    left_running,
    new_workspace,
    own_places,
    start,
)
from tests.support.texts import FRAGILE, write_texts


class Served:
    def __init__(self, root, *options):
        self.root, ports = root, (free_port(), free_port())
        self.ui, self.reports = (f"http://127.0.0.1:{port}" for port in ports)
        flags = ["--port", ports[0], "--report-port", ports[1], "--workers", 1, *options]
        self.process = start(root, "batchwright", "serve", *flags)
        eventually(lambda: "Ctrl-C" in self.log() or self.process.poll() is not None)
        assert self.ui in self.log() and self.reports in self.log(), self.log()
        self.password = tuple((root / ".batchwright/password").read_text().strip().split(":"))
        self.client = httpx.Client(auth=self.password, timeout=60, headers={"Connection": "close"})

    def log(self):
        return self.process.log.read_text()

    def post(self, path, **body):
        def answered():
            answer = self.client.post(f"{self.ui}/api/{path}", json=body)
            # Prefect's way of saying that SQLite was busy. Its own client asks again too.
            return answer.status_code != 503 and answer

        return eventually(answered, 60).raise_for_status().json()

    def runs(self, *types):
        wanted = {"state": {"type": {"any_": types}}}
        return self.post("flow_runs/filter", flow_runs=wanted, sort="START_TIME_ASC")

    def of_run(self, what, run):
        return self.post(f"{what}/filter", flow_runs={"id": {"any_": [run["id"]]}})

    def log_of(self, run):
        """Empty until the flow itself has logged its end."""
        lines = self.post("logs/filter", logs={"flow_run_id": {"any_": [run["id"]]}})
        has_ended = any("Finished" in n["message"] and not n["task_run_id"] for n in lines)
        return "\n".join(line["message"] for line in lines) if has_ended else ""

    def start_run(self, **parameters):
        (deployment,) = self.post("deployments/filter")
        return self.post(f"deployments/{deployment['id']}/create_flow_run", parameters=parameters)


@pytest.fixture
def root(tmp_path):
    yield (root := new_workspace(tmp_path / "w", **FRAGILE))
    end_all(root)


def ids(root):
    try:
        return set(bw.sample_table("t", root)["id"])
    except (bw.BatchwrightError, OSError):
        return set()


def test_scheduled_runs_take_in_new_files_fail_on_bad_ones_and_survive_a_crash(root):
    served = Served(root, "--every", "8s")
    assert stat.S_IMODE((root / ".batchwright/password").stat().st_mode) == 0o600
    assert httpx.post(f"{served.ui}/api/flow_runs/filter").status_code == 401
    foreign = httpx.get(f"{served.ui}/api/health", headers={"Origin": "http://other.test"})
    assert "access-control-allow-origin" not in foreign.headers
    assert "already" in call(root, "batchwright", "serve", status=2).stderr

    first = eventually(lambda: served.runs("COMPLETED"))[0]
    write_texts(root / "raw", {"new.txt": "New", "bad.txt": b"\xff", "worse.txt": b"\xfe"})
    eventually(lambda: len(served.of_run("task_runs", first)) == 8)
    tasks = {task["name"]: task for task in served.of_run("task_runs", first)}
    for stage, before in (("gate@t", "validate@t"), ("bpe@t", "gate@t")):
        assert [up["id"] for up in tasks[stage]["task_inputs"]["wait_for"]] == [tasks[before]["id"]]

    failed = eventually(
        lambda: [r for r in served.runs("FAILED") if "2 of 15" in r["state"]["message"]]
    )[0]
    eventually(lambda: "new.txt" in ids(root))
    assert "t failed validation" in failed["state"]["message"]
    assert "unreadable" in failed["state"]["message"]
    artifacts = {
        artifact["key"]: artifact["data"] for artifact in served.of_run("artifacts", failed)
    }
    assert "worse.txt" in artifacts["t-rejections"] and "failed" in artifacts["t-summary"]
    assert f"{served.reports}/t.html" in artifacts["t-report"]
    assert "worse.txt" in httpx.get(f"{served.reports}/t.html", timeout=120).text
    log = eventually(lambda: served.log_of(failed))
    assert "15 read, 13 accepted, 2 rejected" in log and f"{served.reports}/t.html" in log
    assert "Traceback" not in log

    (block := root / "raw.block").touch()
    write_texts(
        root / "raw", {"blocked.txt": "Holds the run", "bad.txt": "Mended", "worse.txt": "Too"}
    )
    eventually(lambda: "blocked" in (root / "raw.log").read_text())
    assert len(served.runs("RUNNING")) == 1
    os.killpg(served.process.pid, signal.SIGKILL)
    served.process.wait()
    eventually(lambda: not left_running(root), 60)
    block.unlink()

    served = Served(root)
    assert served.runs("CRASHED") and not served.runs("RUNNING", "PENDING", "SCHEDULED")
    for _ in range(2):
        run = served.start_run(datasets=["t"])
        eventually(lambda run=run: run["id"] in [r["id"] for r in served.runs("COMPLETED")])
    assert "blocked.txt" in ids(root)
    eventually(
        lambda: [t["state_name"] for t in served.of_run("task_runs", run)].count("Fresh") == 7
    )

    assert "validate@t is up to date" in eventually(lambda: served.log_of(run))

    call(root, "batchwright", "run")
    assert served.runs("COMPLETED")[-1]["deployment_id"] is None

    (root / ".env").write_text(f"PREFECT_API_URL={served.ui}/api\n")
    refusal = call(root / "raw", "batchwright", "run", status=1).stderr.splitlines()[-1]
    assert "wants a password" in refusal and "PREFECT_API_AUTH_STRING" in refusal
    (root / ".env").unlink()

    theirs = {"PREFECT_API_URL": f"{served.ui}/api", "DO_NOT_TRACK": "1"}
    theirs |= {
        "PREFECT_API_AUTH_STRING": ":".join(served.password),
        "PREFECT_HOME": str(root.parent),
    }
    page = (REPOSITORY / "docs/schedules.md").read_text()
    served.post("work_pools/", name="my-pool", type="process")
    call(root, "python", "-c", re.search("```python\n(.*?)```", page, re.DOTALL)[1], **theirs)
    (nightly,) = served.post("deployments/filter", deployments={"name": {"any_": ["nightly"]}})
    assert nightly["entrypoint"] == "batchwright.flows.pipeline.pipeline"

    served.process.terminate()
    served.process.wait()
    eventually(lambda: not left_running(root), 60)
    assert "Traceback" not in served.log()


def test_on_a_network_file_system_the_database_has_no_write_ahead_log(
    tmp_path, own_environment, monkeypatch
):
    monkeypatch.setattr(serving, "is_on_local_disk", lambda _: False)
    own_environment.update(own_places())
    connection.prepare_environment(workspace := Workspace(tmp_path))
    path = (home := workspace.local / "prefect") / "prefect.db"
    start_from_empty_database(path)
    with closing(sqlite3.connect(path)) as earlier:
        assert earlier.execute("pragma journal_mode = wal").fetchone() == ("wal",)

    with PrefectServer(home) as server, httpx.Client(auth=("a", "b"), timeout=120) as client:
        serving._start(server, workspace, "a:b")
        server.wait_until_ready()

        def add_flow(number):
            url, flow = f"{server.url}/api/flows/", {"name": str(number)}
            eventually(lambda: client.post(url, json=flow).is_success, 60)

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(add_flow, range(20)))
        assert not [*home.glob("*-wal"), *home.glob("*-shm")]
    with closing(sqlite3.connect(path)) as left:
        assert left.execute("pragma journal_mode").fetchone() == ("delete",)
        assert left.execute("select count(*) from flow").fetchone() == (20,)


def test_flags_override_the_schedule_in_the_settings(tmp_path):
    (tmp_path / "params.yaml").write_text("schedule: {cron: 0 2 * * *, timezone: Asia/Tokyo}")
    schedule = When.chosen(Workspace(tmp_path), None, None, None).for_prefect()
    assert (schedule.cron, schedule.timezone) == ("0 2 * * *", "Asia/Tokyo")
    schedule = When.chosen(Workspace(tmp_path), None, "1.5h", None).for_prefect()
    assert (schedule.cron, schedule.interval.total_seconds()) == (None, 5400)


@pytest.mark.parametrize(
    ("cron", "every", "timezone", "cause"),
    [
        ("daily", None, None, "not a cron expression"),
        ("0 2 * * *", None, "Europe/Pariss", "Did you mean 'Europe/Paris'"),
        ("0 2 * * *", "1h", None, "not both"),
        (None, "soon", None, "not an interval"),
        (None, "0s", None, "not an interval"),
    ],
)
def test_a_wrong_schedule_is_explained(tmp_path, cron, every, timezone, cause):
    with pytest.raises(UsageError, match=cause):
        When.chosen(Workspace(tmp_path), cron, every, timezone).for_prefect()
