"""Each private or undocumented API that we use of a library. The architecture page lists them."""

import ast
import hashlib
import json
import os
import socket
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

from tests.support import REPOSITORY
from tests.support.commands import free_port

LISTED = {
    *("_can_hash", "_get_cache_dir", "_get_cache_hash", "_get_stage_hash", "_reset"),  # DVC
    *("_charset", "_tick_scales", "_update_tick_to_time"),  # pretty_midi
    "_new_shared_fd_cpu",  # PyTorch
    "_err",  # rasterio
}
PUBLIC_DESPITE_THE_UNDERSCORE = {
    "_asdict",
    "_exit",
    "_field_defaults",
    "_fields",
    "_make",
    "_replace",
}


def source_trees():
    folders = (REPOSITORY / name for name in ("batchwright", "flows", "tasks"))
    paths = {path.resolve() for folder in folders for path in folder.rglob("*.py")}
    return {path.relative_to(REPOSITORY): ast.parse(path.read_bytes()) for path in paths}


def imported_names(node):
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def test_the_source_uses_no_private_name_that_is_not_listed():
    used, ours = set(), set()
    for node in (node for tree in source_trees().values() for node in ast.walk(tree)):
        used.update(part for name in imported_names(node) for part in name.split("."))
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            ours.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            ours.add(node.id)
        elif isinstance(node, ast.Attribute):
            is_set_on_self = isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
            (ours if is_set_on_self else used).add(node.attr)
    private = {name for name in used - ours if name.startswith("_") and not name.endswith("__")}
    assert private - PUBLIC_DESPITE_THE_UNDERSCORE == LISTED


def test_only_the_adapter_and_init_import_dvc():
    importers = {
        path.parent.as_posix() if path.parent.name == "dvc_adapter" else path.as_posix()
        for path, tree in source_trees().items()
        for node in ast.walk(tree)
        if any(name.split(".")[0] in ("dvc", "dvc_data") for name in imported_names(node))
    }
    assert importers == {"batchwright/dvc_adapter", "batchwright/workspace/scaffold.py"}


@pytest.fixture
def repo(tmp_path, monkeypatch):
    from dvc.repo import Repo

    monkeypatch.chdir(tmp_path)
    Path("in").write_text("in")
    stage = {"cmd": "mkdir out && cp .dvc/tmp/rwlock out/held", "deps": ["in"], "outs": ["out"]}
    Path("dvc.yaml").write_text(json.dumps({"stages": {"copy": stage}}))
    with Repo.init(no_scm=True) as repo:
        yield repo


def test_dvc_runs_one_stage_and_writes_the_same_lock_entry(repo, tmp_path):
    from batchwright.dvc_adapter import open_graph
    from batchwright.workspace import Workspace

    with open_graph(Workspace(tmp_path)) as graph:
        (step,) = graph.plan([], everything=True)
        assert graph.is_stale(step)
        graph.run(step, {}, {})
        assert not graph.is_stale(step)
    ours = Path("dvc.lock").read_bytes()
    (stage,) = repo.index.stages
    Path("dvc.lock").unlink()
    stage.dump(update_pipeline=False)
    assert Path("dvc.lock").read_bytes() == ours
    assert not stage.reload().outs[0].changed() and callable(stage.checkout)


def test_dvc_takes_our_hashes_between_a_stages_steps(repo, tmp_path):
    from batchwright.dvc_adapter.own_stage import as_own
    from batchwright.store.file_index import FileIndex, file_cache
    from batchwright.workspace import Workspace

    (stage,), workspace = repo.index.stages, Workspace(tmp_path)
    with repo.lock, as_own(stage, workspace):
        stage.run()
    md5 = hashlib.md5(Path("out/held").read_bytes()).hexdigest()
    with file_cache(workspace, "md5") as noted:
        assert noted.get_many([os.fsencode(repo.cache.local.oid_to_path(md5))])
    with repo.lock, as_own(stage, workspace), FileIndex(workspace, "md5") as known:
        known.note({str(tmp_path / "out/held"): "0" * 32})
        stage.save_outs()
    assert [entry.value for _, _, entry in stage.outs[0].obj] == ["0" * 32]
    assert repo.cache.local.cache_types and callable(repo.cache.local.add)


def test_dvcs_locks_name_their_holders(repo, tmp_path):
    from dvc.lock import make_lock

    with repo.lock:
        assert int(Path(repo.lock.lockfile).read_text()) == os.getpid()
    with make_lock(str(tmp_path / "link"), hardlink_lock=True):
        assert Path("link").read_text().split("|")[-3:-1] == [
            socket.gethostname(),
            str(os.getpid()),
        ]
    repo.reproduce()
    holder = {"pid": os.getpid(), "cmd": " ".join(sys.argv)}
    held = json.loads(Path("out/held").read_text())
    assert held["write"] == {str(tmp_path / "out"): holder}
    assert held["read"][str(tmp_path / "in")] == [holder]


def test_dvc_unlocks_and_then_resets_for_a_command(repo, monkeypatch):
    seen, reset = [], repo._reset
    monkeypatch.setattr(
        repo, "_reset", lambda: reset() or seen.append((repo.lock.is_locked, Path("out").exists()))
    )
    repo.reproduce()
    assert [is_made for is_locked, is_made in seen if not is_locked] == [False]


def test_dvcs_cache_is_named_by_content(repo, monkeypatch):
    from dvc.stage.cache import StageCache, _can_hash, _get_cache_hash, _get_stage_hash
    from dvc.utils.serialize import load_yaml

    asked = []
    monkeypatch.setattr(StageCache, "_load", lambda _, stage: asked.append(stage.name))
    (stage,) = repo.reproduce()
    assert asked == ["copy"] and _can_hash(stage)
    (note,) = Path(repo.stage_cache._get_cache_dir(_get_stage_hash(stage))).iterdir()
    run = load_yaml(note)
    assert _get_cache_hash(run) == note.name
    listing = Path(repo.cache.local.oid_to_path(md5 := run["outs"][0]["md5"])).read_bytes()
    assert md5 == f"{hashlib.md5(listing).hexdigest()}.dir"
    held = hashlib.md5(Path("out/held").read_bytes()).hexdigest()
    assert json.loads(listing) == [{"md5": held, "relpath": "held"}]


def test_dvc_gives_a_file_by_its_hash(repo, tmp_path):
    from batchwright.dvc_adapter.stored import StoredFiles
    from batchwright.workspace import Workspace

    repo.add("in")
    with repo.config.edit() as config:
        config["core"]["remote"], config["remote"]["far"] = "far", {"url": str(tmp_path / "far")}
    repo.push("in.dvc")
    files, md5 = StoredFiles(Workspace(tmp_path)), hashlib.md5(b"in").hexdigest()
    fetched = files.download(md5, tmp_path / "fetched")
    assert files.in_cache(md5).read_bytes() == fetched.read_bytes() == b"in"


PREFECT = """
import inspect
from prefect.events import emit_event
from prefect.events.clients import NullEventsClient
from prefect.events.worker import EventsWorker
from prefect.server.api.server import create_app
EventsWorker.set_client_override(NullEventsClient)
assert emit_event("tried", {"prefect.resource.id": "a"}) is None
assert EventsWorker.instance().client_type is NullEventsClient
inspect.signature(create_app).bind(ephemeral=True, final=True)
"""


def test_prefects_server_and_event_queue(tmp_path):
    environment = {**os.environ, "PREFECT_HOME": str(tmp_path)}
    environment["PREFECT_API_URL"] = f"http://127.0.0.1:{free_port()}/api"
    environment["PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED"] = "false"
    assert subprocess.run([sys.executable, "-c", PREFECT], env=environment).returncode == 0


def test_great_expectations_lists_its_expectations():
    from great_expectations.data_context.types.base import ProgressBarsConfig
    from great_expectations.expectations import registry

    name = "expect_column_values_to_be_between"
    assert name in registry.list_registered_expectation_implementations()
    assert registry.get_expectation_impl(name)(column="a", min_value=1).min_value == 1
    assert ProgressBarsConfig(globally=False).globally is False


def test_great_expectations_renders_with_our_templates():
    from great_expectations.render.renderer import ValidationResultsPageRenderer
    from great_expectations.render.view import DefaultJinjaPageView

    assert callable(ValidationResultsPageRenderer(run_info_at_end=True).render)
    replaced = {
        p.name for p in (REPOSITORY / "batchwright/report/templates/data_docs").glob("*.j2")
    }
    assert replaced and replaced <= set(DefaultJinjaPageView().env.loader.list_templates())
    assert (files("great_expectations") / "render/view/static/images/short-logo.png").is_file()


def test_torch_maps_a_file_descriptor(tmp_path):
    import torch

    (tmp_path / "shared").write_bytes(b"\1\2\3")
    with (tmp_path / "shared").open("r+b") as file:
        storage = torch.UntypedStorage._new_shared_fd_cpu(file.fileno(), 3)
    assert storage.tolist() == [1, 2, 3] and storage.is_shared()


def test_torchs_loader_ignores_the_attributes_that_we_fill_in():
    from torch.utils.data import DataLoader

    loader = DataLoader(range(4), batch_sampler=[[3], [0, 1]])
    vars(loader).update(batch_size=2, sampler=range(4), drop_last=True)
    assert loader.batch_size == 2 and [batch.tolist() for batch in loader] == [[3], [0, 1]]


def test_accelerate_leaves_a_prepared_loader_alone():
    from accelerate import Accelerator
    from torch.utils.data import DataLoader

    accelerator, loader = Accelerator(cpu=True), DataLoader(range(4))
    assert accelerator.prepare(loader) is not loader
    loader._is_accelerate_prepared = True
    assert accelerator.prepare(loader) is loader


def test_numba_compiles_helpers_and_intrinsics():
    import numba

    from batchwright.bpe.kernels import helper, prefetch

    double = helper(lambda number: 2 * number)

    @numba.njit
    def second_doubled(array):
        prefetch(array, 1)
        return double(array[1])

    assert second_doubled(np.array([1, 4])) == 8


def test_pebble_takes_its_locks_from_our_context():
    from pebble import ProcessPool

    from batchwright.work.pool import _KeepingLocks

    with ProcessPool(1, context=(context := _KeepingLocks())) as pool:
        assert pool.active and context.locks


def test_pretty_midi_takes_tempo_changes_and_a_charset(tmp_path):
    import pretty_midi

    midi = pretty_midi.PrettyMIDI(resolution=100)
    midi._tick_scales = [(0, 0.005), (200, 0.01)]
    midi._update_tick_to_time(201)
    assert np.allclose(midi.get_tempo_changes(), [[0, 1], [120, 60]])
    midi._charset, midi.lyrics = "utf-8", [pretty_midi.Lyric("\u6b4c", 0)]
    midi.write(str(tmp_path / "song.mid"))
    assert "\u6b4c".encode() in (tmp_path / "song.mid").read_bytes()


def test_transformers_maps_model_types_to_processors():
    from transformers.models.auto.processing_auto import PROCESSOR_MAPPING_NAMES

    assert PROCESSOR_MAPPING_NAMES.get("llava") == "LlavaProcessor"


def test_rasterio_raises_gdals_errors():
    from rasterio._err import CPLE_BaseError, CPLE_OutOfMemoryError
    from rasterio.warp import transform

    assert issubclass(CPLE_OutOfMemoryError, CPLE_BaseError)
    with pytest.raises(CPLE_BaseError):
        transform("EPSG:4326", "EPSG:32633", [0], [500])


def test_a_dask_worker_knows_its_threads():
    from distributed import Client, LocalCluster, get_worker

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(n_workers=1, threads_per_worker=3, **loopback)
    with cluster, Client(cluster, set_as_default=False) as client:
        assert client.submit(lambda: get_worker().state.nthreads).result() == 3


def test_multiprocessing_keeps_its_first_temporary_folder(tmp_path, monkeypatch):
    from multiprocessing.connection import arbitrary_address
    from multiprocessing.util import get_temp_dir

    folder = get_temp_dir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert arbitrary_address("AF_UNIX").startswith(folder)
