import os
import signal
import threading

import psutil
import pytest
from distributed import LocalCluster

from batchwright.errors import BatchwrightError
from batchwright.kinds.base import get_kind
from batchwright.kinds.conversations import listing
from batchwright.kinds.conversations.demo import write_tokenizer
from batchwright.store import manifest, shard_writer
from batchwright.testing import artifact_hashes, build, configure
from batchwright.work import cluster as cluster_module
from batchwright.work.cluster import ClusterWorkers
from batchwright.work.parallel import SCHEDULER_VARIABLE, WORKERS_VARIABLE
from tests.conversations.helpers import SMALL, noise, record, write_lines
from tests.support.commands import call, eventually, free_port
from tests.support.texts import FRAGILE, write_texts

FILES = {f"slow-{n}.txt": f"Text {n}" for n in range(40)} | {"crash.txt": "A", "bad.txt": b"\xff"}
FILES["z/blocked.txt"] = "The last sample waits until a worker has been killed."


def local_cluster(workers):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(n_workers=workers, threads_per_worker=1, **loopback)


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2) as cluster:
        yield cluster


def built(root):
    write_texts(root / "raw", FILES)
    return artifact_hashes(build(root, "t", **FRAGILE))


def test_the_wrong_version_and_an_unseen_source_are_named(cluster, tmp_path, monkeypatch):
    with pytest.raises(BatchwrightError, match=r"worker .* cannot see .*elsewhere"):
        ClusterWorkers(cluster.scheduler_address, 10, [tmp_path / "elsewhere"])
    monkeypatch.setattr(cluster_module, "__version__", "99.0")
    with pytest.raises(BatchwrightError, match=r"has Batchwright .*, not 99.0"):
        ClusterWorkers(cluster.scheduler_address, 10, [])


def test_one_worker_two_and_a_cluster_that_loses_one_build_the_same(cluster, tmp_path, monkeypatch):
    results = []
    for count in ("1", "2"):
        monkeypatch.setenv(WORKERS_VARIABLE, count)
        results.append(built(tmp_path / count))

    log, victim, killed = tmp_path / "dask" / "raw.log", cluster.workers[0].pid, []
    write_texts(log.parent, {"raw.block": ""})

    def kill_midway():
        try:
            eventually(lambda: log.exists() and log.read_text().count("slow") >= 10)
            os.kill(victim, signal.SIGKILL)
            killed.append(victim)
        finally:
            log.with_suffix(".block").unlink()

    (killer := threading.Thread(target=kill_midway)).start()
    monkeypatch.setenv(SCHEDULER_VARIABLE, cluster.scheduler_address)
    results.append(built(tmp_path / "dask"))
    killer.join()
    assert killed
    assert cluster.scheduler.n_tasks > 5
    assert results[0] == results[1] == results[2]


def test_a_cluster_lists_measures_and_stores_partitions_as_one_machine_does(
    cluster, tmp_path, monkeypatch
):
    monkeypatch.setattr(listing, "SLICE_BYTES", 3000)
    monkeypatch.setattr(manifest, "PARTITION_ROWS", 24)
    monkeypatch.setattr(shard_writer, "MEAN_SHARD_BYTES", 8000)
    records = [record(f"Question {number}?") for number in range(100)]
    for number in range(3):
        noise(number).save(tmp_path / f"{number}.png")
        records.append(record("<image>", image=f"{number}.png"))
    write_tokenizer(tokenizer := tmp_path / "tokenizer.json", ["Question? Hi."])
    source = write_lines(tmp_path / "a.jsonl", records)
    settings = {"kind": "conversations", "source": source, "tokenizer": tokenizer, "profile": SMALL}
    expected = artifact_hashes(build(tmp_path / "here", "d", "weights", **settings))

    monkeypatch.setenv(SCHEDULER_VARIABLE, cluster.scheduler_address)
    root = configure(tmp_path / "dask", "d", **settings)
    for stage in ("manifest", "validate", "encode"):
        before = cluster.scheduler.n_tasks
        build(root, "d", stage)
        assert cluster.scheduler.n_tasks > before + 2
    assert artifact_hashes(build(root, "d", "weights")) == expected


def test_an_unreachable_scheduler_and_an_empty_cluster_are_named(monkeypatch):
    monkeypatch.setattr(cluster_module, "_CONNECT_SECONDS", 1)
    with pytest.raises(BatchwrightError, match="Cannot reach a Dask scheduler"):
        ClusterWorkers(f"tcp://127.0.0.1:{free_port()}", 10, [])
    monkeypatch.setattr(cluster_module, "_CONNECT_SECONDS", 60)
    monkeypatch.setattr(cluster_module, "_FIRST_WORKER_SECONDS", 1)
    with local_cluster(0) as empty, pytest.raises(BatchwrightError, match="has no workers"):
        ClusterWorkers(empty.scheduler_address, 10, [])


def test_a_worker_with_other_revisions_is_refused(cluster, monkeypatch):
    monkeypatch.setattr(type(get_kind("fragile")), "revisions", {"measure": 7})
    with pytest.raises(BatchwrightError, match="another revision of the step measure"):
        ClusterWorkers(cluster.scheduler_address, 10, [], "fragile")


DRIVER = """
import os, sys
from batchwright.work.cluster import ClusterWorkers
workers = ClusterWorkers(sys.argv[1], 60, [])
print(*workers.result([os.getpid], workers.submit([os.getpid])).outcomes, flush=True)
os.kill(os.getpid(), 9)
"""


def test_a_killed_driver_leaves_no_pool_on_a_worker(cluster, tmp_path):
    result = call(tmp_path, "python", "-c", DRIVER, cluster.scheduler_address, status=-9)
    eventually(lambda: not psutil.pid_exists(int(result.stdout)), 60)
