import json
import os
import shutil
import subprocess
import sys

import pytest

from batchwright.dvc_adapter import open_graph
from batchwright.workspace import Workspace
from tests.support.commands import call, environment, new_workspace, own_places

SERVE = """
import json, os, pathlib, sys
from batchwright.flows import connection
from batchwright.workspace import Workspace

before, workspace = dict(os.environ), Workspace(pathlib.Path.cwd())
with connection.connected(workspace, connection.find_server(workspace)):
    print(json.dumps(dict(os.environ.items() - before.items())), flush=True)
    sys.stdin.read()
"""
_RUN = """
import os, sys
from batchwright import cli
from batchwright.tasks import forking

names = forking.SOCKET_VARIABLE, forking.POOL_VARIABLE
forking._OPEN.set({name: os.environ.pop(name) for name in names})
sys.exit(cli.main(["run", *sys.argv[1:]]))
"""
RUN_WITH_SHARED_FORKS = ("python", "-c", _RUN)


@pytest.fixture(scope="session", autouse=True)
def own_dvc_state():
    """DVC would keep a database for each workspace in /var/tmp."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DVC_SITE_CACHE_DIR", own_places()["DVC_SITE_CACHE_DIR"])
        yield


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """The variables that lead a run to one real server, which spares it starting its own."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    words, folder = [sys.executable, "-c", SERVE], tmp_path_factory.mktemp("prefect")
    with subprocess.Popen(words, cwd=folder, env=environment(), **pipes) as server:
        yield json.loads(server.stdout.readline())


@pytest.fixture(scope="session")
def run_flow(prefect_server, forking):
    """`batchwright run`, on the shared server and with the shared forking process."""

    def run(root, *arguments, status=0):
        words = [*RUN_WITH_SHARED_FORKS, *arguments]
        return call(root, *words, status=status, **prefect_server, **forking)

    return run


@pytest.fixture(scope="session")
def run_steps(forking):
    """What the flow does with DVC, without Prefect. It returns the steps that were stale."""

    def run(root):
        stale = []
        with open_graph(Workspace(root)) as graph:
            graph.relink(steps := graph.plan(["t"], everything=True))
            graph.drop_misnumbered_records(steps)
            for step in steps:
                if graph.is_stale(step):
                    stale.append(step.name)
                    graph.run(step, {}, forking)
        return stale

    return run


@pytest.fixture(scope="session")
def recorded_once(tmp_path_factory, run_steps):
    run_steps(root := new_workspace(tmp_path_factory.mktemp("recorded") / "w"))
    return root


@pytest.fixture
def recorded(recorded_once, tmp_path):
    """A workspace whose dataset `t` is built, and recorded by DVC."""
    return shutil.copytree(recorded_once, tmp_path / "w")


@pytest.fixture
def own_environment():
    """For a test of code that changes the environment's variables."""
    before = dict(os.environ)
    yield os.environ
    os.environ.clear()
    os.environ.update(before)
