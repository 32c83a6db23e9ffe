"""An image build on a Dask cluster of two worker processes on this machine, which must be idle.

The driver's CPU time is all that the machine used, less that of the cluster's processes.
"""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from distributed import LocalCluster

from batchwright.testing import artifact_hashes
from benchmarks import Result, corpora
from benchmarks.building import for_images
from benchmarks.processes import new_workspace, timed

_SECONDS_BEFORE_THE_KILL = 3


def busy_seconds() -> float:
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def on_cluster(root: Path, kill: bool = False) -> tuple[float, float]:
    """The CPU seconds of the driver, and of all."""
    loopback = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
        workers = [psutil.Process(worker.pid) for worker in cluster.workers.values()]
        used, ended = dict[int, float](), threading.Event()

        def look() -> float:
            for worker in workers:
                with suppress(psutil.Error):
                    for process in (worker, *worker.children(recursive=True)):
                        used[process.pid] = sum(process.cpu_times()[:2])
            return sum(used.values()) + sum(os.times()[:2])  # This process is the scheduler.

        def watch() -> None:
            while not ended.wait(0.1):
                look()
                if kill and any(root.glob(".batchwright/scratch/parts/*/*")):
                    ended.wait(_SECONDS_BEFORE_THE_KILL)
                    workers[0].kill()
                    return

        cluster_before, before = look(), busy_seconds()
        (watcher := threading.Thread(target=watch)).start()
        timed(["batchwright", "run", "--scheduler", cluster.scheduler_address], root)
        ended.set()
        watcher.join()
        if kill and workers[0].is_running():
            raise RuntimeError("No worker was killed.")
        total = busy_seconds() - before
        return total - (look() - cluster_before), total


def measure(scratch: Path, count: int = 10_000) -> Iterator[Result]:
    source, root = corpora.write_images(scratch / "source", count), scratch / "w"
    driver, total = on_cluster(new_workspace(root, source, *for_images(scratch)))
    shutil.rmtree(root)

    (part := source.with_name("part.jsonl")).write_text(
        "".join(source.read_text().splitlines(keepends=True)[: count // 10])
    )
    local, killed = (new_workspace(scratch / name, part, *for_images(scratch)) for name in "ab")
    timed(["batchwright", "run"], local)
    on_cluster(killed, kill=True)
    if artifact_hashes(killed) != artifact_hashes(local):
        raise RuntimeError("The cluster's bytes differ from those of a local build.")
    remark = "a tenth of them gives a local build's bytes with a worker killed"
    yield Result(f"{count:,} images: the driver's CPU", "all", driver, total, "s", 1 / 0.15, remark)


def run() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as scratch:
        yield from measure(Path(scratch))
