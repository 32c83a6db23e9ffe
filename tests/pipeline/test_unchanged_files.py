"""A run neither reads, copies nor parses again what has not changed, and still sees what has."""

import shutil
import subprocess
import sys
from contextlib import chdir

import pytest
from dvc.repo import Repo
from dvc_data.hashfile import hash as dvc_hashing

from batchwright.dvc_adapter import open_graph, own_stage
from batchwright.dvc_adapter.inventory import matches_inventory
from batchwright.flows.shortcut import has_nothing_to_do
from batchwright.sources.paths import signature
from batchwright.store import file_index
from batchwright.workspace import Workspace
from batchwright.workspace.params import read_yaml
from tests.pipeline.test_repair import damaged_entries, entry_of, flip, use_cache
from tests.support.commands import call, eventually
from tests.support.texts import write_texts


def take_inventory(root):
    with open_graph(Workspace(root)) as graph:
        graph.take_inventory((), graph.plan(["t"], everything=True))
    return matches_inventory(Workspace(root), ())


def append(path, text):
    with path.open("a") as file:
        file.write(text)


@pytest.mark.parametrize("cache_type", ["copy", "hardlink", "symlink"])
def test_a_stage_that_runs_again_leaves_its_unchanged_shards_untouched(
    recorded, forking, cache_type
):
    use_cache(recorded, cache_type)
    (shard,) = recorded.glob("data/built/t/encode/*.shard")
    before = [signature(str(path)) for path in (shard, entry_of(recorded, shard))]
    with open_graph(Workspace(recorded)) as graph:
        (encode,) = [step for step in graph.plan(["t"], False) if step.stage == "encode"]
        graph.run(encode, {}, forking)
    assert [signature(str(path)) for path in (shard, entry_of(recorded, shard))] == before
    assert not damaged_entries(recorded)


@pytest.mark.parametrize("cache_type", ["copy", "hardlink"])
def test_a_new_shard_is_not_hashed_by_dvc_or_read_back_from_its_cache(
    recorded, run_steps, monkeypatch, cache_type
):
    def spy_on(module, name):
        real = getattr(module, name)

        def spy(path, *rest, **more):
            read.append(str(path))
            return real(path, *rest, **more)

        monkeypatch.setattr(module, name, spy)

    monkeypatch.setattr(own_stage, "_LARGE_BYTES", 0)  # So that they are copied in threads.
    use_cache(recorded, cache_type)
    write_texts(recorded / "raw", 13)
    read = []
    spy_on(dvc_hashing, "file_md5")
    run_steps(recorded)
    (shard,) = recorded.glob("data/built/t/encode/*.shard")
    assert str(shard) not in read and not damaged_entries(recorded)
    assert entry_of(recorded, shard).exists()

    spy_on(file_index, "hash_file")
    run_steps(recorded)
    assert read and str(entry_of(recorded, shard)) not in read


def test_a_run_with_nothing_to_do_loads_neither_dvc_nor_prefect(recorded):
    def is_idle():
        call(recorded, "batchwright", "status")  # Its scan finds the copied source settled.
        return has_nothing_to_do(Workspace(recorded), ["t"], everything=True)

    eventually(is_idle, 30)
    script = "import sys, batchwright.cli as c; c.main(['run']); print(*sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", script], cwd=recorded, text=True).split()
    assert words[:2] == ["t:", "fresh"] and not {"dvc", "prefect"} & set(words)


@pytest.mark.parametrize(
    "change",
    [
        lambda root: (root / "dvc.lock").unlink(),
        lambda root: append(root / "dvc.yaml", "  mine: {cmd: 'true'}\n"),
        lambda root: append(root / ".dvc/config.local", "[cache]\ndir = elsewhere\n"),
        lambda root: flip(root / "data/built/t/metrics/index.json"),
        lambda root: flip(entry_of(root, root / "data/built/t/weights/weights.npy")),
        lambda root: shutil.rmtree(root / ".dvc/cache"),
        lambda root: (root / "data/built/t/index/stray").touch(),
    ],
)
def test_the_inventory_misses_nothing_that_dvc_would_act_on(recorded, change):
    assert take_inventory(recorded)
    change(recorded)
    assert not matches_inventory(Workspace(recorded), ())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("stages:\n", "stages:\n  mine: {cmd: cp raw/000.txt copy, deps: [raw], outs: [copy]}\n"),
        ("always_changed: true\n", "always_changed: true\n      deps: [raw]\n"),
    ],
)
def test_what_a_user_added_to_the_stages_is_left_to_dvc(recorded, run_steps, old, new):
    (path := recorded / "dvc.yaml").write_text(path.read_text().replace(old, new))
    run_steps(recorded)
    assert not take_inventory(recorded)


@pytest.mark.parametrize("layout", ["as written", "with a comment"])
def test_one_entry_of_the_lock_file_is_replaced_as_dvc_would(recorded, run_steps, layout):
    lock = recorded / "dvc.lock"
    if layout == "with a comment":
        lock.write_text(lock.read_text().replace("stages:\n", "# Mine\nstages:\n"))
    write_texts(recorded / "raw", 13)
    before = read_yaml(lock)
    run_steps(recorded)
    ours = lock.read_text()
    with chdir(recorded), Repo() as repo:
        assert list(repo.status()) == ["manifest@t"]
        for stage in repo.index.stages:
            stage.dump(update_pipeline=False)
    assert lock.read_text() == ours and read_yaml(lock) != before
    assert ("# Mine" in ours) == (layout == "with a comment")
