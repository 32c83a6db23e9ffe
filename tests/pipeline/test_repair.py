"""A built workspace meets a fault, and the next run gives exactly what a cold build does."""

import hashlib
import os
import shutil
from contextlib import chdir

import numpy as np
import pytest
from dvc.repo import Repo

import batchwright as bw
from batchwright import cli
from batchwright.context import Context
from batchwright.dvc_adapter import CommandFailed, open_graph
from batchwright.errors import BatchwrightError, explained
from batchwright.tasks.freshness import freshness, require_ready
from batchwright.tasks.running import run_stage
from batchwright.testing import artifact_hashes, build, configure
from batchwright.workspace import Workspace
from tests.support import REPOSITORY
from tests.support.texts import TEXT, write_texts


def flip(path, place=20, bit=1):
    """Leaves its size, mode and modification time as they were."""
    status, content = path.stat(), bytearray(path.read_bytes())
    content[place] ^= bit
    path.chmod(0o644)
    path.write_bytes(content)
    path.chmod(status.st_mode)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def raise_format(record):
    flip(record, record.read_bytes().index(b'"format": 1') + 10, bit=2)


def entry_of(root, path):
    md5 = hashlib.md5(path.read_bytes()).hexdigest()
    return root / ".dvc/cache/files/md5" / md5[:2] / md5[2:]


def damaged_entries(root):
    entries = root.glob(".dvc/cache/files/md5/*/*")
    return [p for p in entries if entry_of(root, p) != p.with_suffix("")]


def use_cache(root, cache_type):
    with Repo(str(root)) as repo, repo.config.edit() as config:
        config["cache"] = {"type": cache_type}
    with Repo(str(root)) as repo:
        repo.checkout(relink=True)


def context(root):
    return Context.load(Workspace(root), "t")


def test_a_retry_runs_the_stage_again_and_does_not_restore_its_old_outputs(recorded, forking):
    write_texts(recorded / "raw", 14)
    with open_graph(Workspace(recorded)) as graph:
        scan, validate, *_ = graph.plan(["t"], everything=False)
        graph.run(scan, {}, forking)
        with pytest.raises(CommandFailed):
            graph.run(validate, {"BATCHWRIGHT_WORKERS": "none"}, forking)
        assert graph.is_stale(validate)
        graph.run(validate, {}, forking)
    assert len(bw.sample_table("t", recorded)) == 14
    assert len(list(recorded.glob(".dvc/cache/runs/*/*/*"))) == 7, "a wrong run was noted"


def test_a_workspace_that_recorded_old_outputs_as_new_heals(recorded, run_steps, tmp_path):
    write_texts(recorded / "raw", 14)
    build(recorded, "t", through="manifest")
    with chdir(recorded), Repo() as repo:
        repo.commit(None, force=True)
        assert list(repo.status()) == ["manifest@t"]
    run_steps(recorded)
    write_texts(tmp_path / "cold" / "raw", 14)
    assert artifact_hashes(recorded) == artifact_hashes(build(tmp_path / "cold", "t", **TEXT))


@pytest.mark.parametrize("cache_type", ["copy", "hardlink", "symlink"])
def test_repair_reaches_dvcs_cache(recorded, run_steps, cache_type):
    use_cache(recorded, cache_type)
    expected, (shard,) = artifact_hashes(recorded), recorded.glob("data/built/t/encode/*.shard")
    flip(entry_of(recorded, shard))
    if cache_type == "copy":
        flip(shard)
    assert artifact_hashes(recorded) != expected
    assert run_steps(recorded) == ["manifest@t", "encode@t"]
    assert artifact_hashes(recorded) == expected and not damaged_entries(recorded)
    assert entry_of(recorded, shard).exists()


def test_verify_names_damage_that_only_dvcs_cache_has(recorded, run_steps, monkeypatch, capsys):
    monkeypatch.chdir(recorded)
    flip(entry := entry_of(recorded, recorded / "data/built/t/weights/weights.npy"))
    assert cli.main(["verify"]) == 1
    assert f"{entry.name} is damaged in DVC's cache" in capsys.readouterr().out
    run_steps(recorded)
    assert cli.main(["verify"]) == 0 and entry.exists()


def test_damage_that_no_record_covers_is_repaired(recorded, run_steps):
    expected = artifact_hashes(recorded)
    flip(recorded / "data/built/t/metrics/weights.json")
    record = recorded / "data/built/t/loader/record.json"
    flip(record, record.read_bytes().index(b'"format": 1') + 10)
    (recorded / "data/built/t/manifest/.left-by-a-kill.tmp").touch()
    run_steps(recorded)
    assert artifact_hashes(recorded) == expected


@pytest.mark.parametrize("cache_type", ["copy", "symlink"])
def test_a_format_number_that_damage_has_raised_is_repaired(
    recorded, run_steps, run_flow, cache_type
):
    use_cache(recorded, cache_type)
    expected = artifact_hashes(recorded)
    for stage in ("manifest", "encode", "loader"):
        raise_format(recorded / "data/built/t" / stage / "record.json")
    if cache_type == "copy":
        assert "t: built" in run_flow(recorded).stdout
    else:
        run_steps(recorded)
    assert artifact_hashes(recorded) == expected and not damaged_entries(recorded)


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_newer_format_is_refused_and_left_as_it_is(recorded, monkeypatch, capsys, is_recorded):
    monkeypatch.chdir(recorded)
    raise_format(record := recorded / "data/built/t/loader/record.json")
    if is_recorded:
        with Repo() as repo:
            repo.commit("loader@t", force=True)
    else:
        record.write_text(record.read_text().replace('"format"', '"novelty": 1,\n "format"'))
    before = artifact_hashes(recorded)
    assert cli.main(["run"]) == 1 and artifact_hashes(recorded) == before
    assert "Upgrade Batchwright" in capsys.readouterr().err


def test_an_earlier_version_comes_back_whole_from_a_damaged_cache(recorded, run_steps):
    expected, earlier = artifact_hashes(recorded), set(recorded.glob(".dvc/cache/*/**/*"))
    configure(recorded, "t", **TEXT, max_length=8)
    run_steps(recorded)
    notes = sorted(path for path in earlier if path.is_file() and "runs" in path.parts)
    for path in [*notes[::2], *(path for path in earlier if path.suffix == ".dir")]:
        flip(path, -10)
    configure(recorded, "t", **TEXT)
    run_steps(recorded)
    assert artifact_hashes(recorded) == expected and not damaged_entries(recorded)


def test_a_moved_workspace_gets_its_links_back_and_builds_nothing(recorded, run_steps):
    use_cache(recorded, "symlink")
    expected, moved = artifact_hashes(recorded), recorded.rename(recorded.with_name("moved"))
    assert "links into DVC's cache lead nowhere" in freshness(context(moved)).reason
    assert run_steps(moved) == ["manifest@t"]
    assert artifact_hashes(moved) == expected


def test_a_stage_refuses_to_start_from_a_damaged_artifact(recorded):
    flip(next(recorded.glob("data/built/t/encode/*.shard")))
    with pytest.raises(BatchwrightError, match=r"encode stage is damaged.*batchwright run t"):
        run_stage(context(recorded), "index")


def test_an_array_that_a_full_disk_cut_short_is_never_recorded(recorded, monkeypatch):
    def save_most(path, array, save=np.save):
        save(path, array)
        os.truncate(path, path.stat().st_size - 8)

    monkeypatch.setattr(np, "save", save_most)
    with pytest.raises(BatchwrightError, match="The disk is full"), explained():
        run_stage(context(recorded), "weights")
    assert not (recorded / "data/built/t/weights/record.json").exists()


def test_a_run_whose_source_changes_before_it_ends_does_not_succeed(recorded, run_flow):
    require_ready(context(recorded))
    with (recorded / "dvc.yaml").open("a") as file:
        file.write("  meddle:\n    cmd: echo Late > raw/late.txt\n")
    result = run_flow(recorded, status=1)
    assert "t: failed" in result.stdout and "open_dataset" not in result.stdout
    assert "t is not up to date at the end of the run. Its source has changed." in result.stderr


def test_a_damaged_borrowed_artifact_is_computed_again(tmp_path):
    shutil.copytree(REPOSITORY / "data/demo/midi/waltz", tmp_path / "raw")
    songs = {"kind": "midi", "source": "raw"}
    configure(tmp_path, "a", **songs, bpe={"n_merges": 20})
    expected = artifact_hashes(build(tmp_path, "b", "manifest", **songs, bpe={"merges": "a"}))
    for path in (lent := tmp_path / ".batchwright/borrowed/artifacts/a/bpe").glob("*.json"):
        if path.name != "record.json":
            content = path.read_bytes()
            flip(path, max(content.rfind(digit) for digit in b"123456789"))
    assert lent.is_dir() and artifact_hashes(build(tmp_path, "b", "manifest")) == expected
    raise_format(lent.with_name("validate") / "record.json")
    assert artifact_hashes(build(tmp_path, "b", "manifest")) == expected


def test_a_source_that_lost_part_of_itself_says_so(tmp_path, capsys):
    write_texts(tmp_path / "raw", 5)
    write_texts(tmp_path / "raw" / "mounted", {"a.txt": "A", "b.txt": "B"})
    build(tmp_path, "t", "manifest", **TEXT)
    shutil.rmtree(tmp_path / "raw" / "mounted")
    (tmp_path / "raw" / "more.zip").symlink_to(tmp_path / "drive" / "more.zip")
    build(tmp_path, "t", "manifest")
    assert "t: the source has 5 samples, 2 fewer than at the last build" in capsys.readouterr().err
    (warning,) = freshness(context(tmp_path)).outcome.warnings
    assert "1 link that cannot be followed (more.zip)" in warning
