"""Runs `batchwright run` many times without paying for its imports and its server each time.

Each run is a fork of this process that calls the real command. All of them share one real Prefect
server, and one process that forks their stages.
"""

import os
import sys
import traceback
from contextlib import contextmanager, nullcontext
from importlib import import_module

from batchwright import cli
from batchwright.dvc_adapter import Graph
from batchwright.flows import connection
from batchwright.tasks.forking import forking_stages
from batchwright.workspace import Workspace


def in_fork(work):
    """The id of a process, with a group of its own, that exits with what `work` returns."""
    sys.stdout.flush()
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        os.dup2(2, 1)
        os._exit(work() or 0)
    except BaseException:
        traceback.print_exc()
        os._exit(70)


def status_of(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@contextmanager
def quick_runs(home):
    """Yields a function that starts a run in the current folder.

    That gives the run's process id, and a file with a line for each stage as it begins.
    """
    connection.prepare_environment(Workspace(home))
    with connection._temporary_server(), forking_stages() as forking:
        for module in ("great_expectations", "torch", "batchwright.flows.shortcut"):
            import_module(module)
        pipeline = import_module("batchwright.flows.pipeline")

        def run(begun):
            def announced(graph, step, *rest, run_step=Graph.run):
                os.write(begun, f"{step.stage}\n".encode())
                run_step(graph, step, *rest)

            Graph.run = announced
            pipeline.forking_stages = lambda: nullcontext(forking)
            connection.find_server = lambda workspace: None
            connection._temporary_server = nullcontext
            return cli.main(["run", "--workers", "1"])

        def start():
            readable, writable = os.pipe()
            pid = in_fork(lambda: run(writable))
            os.close(writable)
            return pid, os.fdopen(readable)

        yield start
