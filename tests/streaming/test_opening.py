"""Which version is opened, and from where."""

import shutil
import sys
import tarfile

import pandas as pd
import pytest
from fsspec.registry import _registry

import batchwright as bw
from batchwright.cli import main
from batchwright.errors import BatchwrightError, UsageError
from batchwright.sources.remote import ObjectMissing, Remote
from batchwright.store.built import Built
from batchwright.store.outcome import Outcome
from batchwright.streaming.dvc_config import dvc_remote
from batchwright.streaming.tables import finding_table, sample_table
from batchwright.streaming.workspace import small_artifacts
from batchwright.streaming.workspace import streamed as streamed_workspace
from batchwright.testing import configure
from batchwright.workspace import Workspace
from tests.streaming.support import epoch, streamed
from tests.support import REPOSITORY
from tests.support.commands import call


def test_rev_chooses_the_version(clone):
    assert len(sample_table("short", clone, stream=True)) == 30
    assert len(sample_table("short", clone, stream="store", rev="v1")) == 12
    assert len(streamed("short", clone, rev="v1")) < len(streamed("short", clone, rev="v2"))


def test_tables_equal_the_local_ones_and_fetch_no_item(origin, clone, proxy):
    for table in (sample_table, finding_table):
        pd.testing.assert_frame_equal(table("midi", clone, stream=True), table("midi", origin))
    assert not proxy.ranges() and not list(clone.rglob("*.npy"))


def test_the_small_artifacts_stand_for_a_whole_build_and_items_still_stream(origin, clone, proxy):
    with small_artifacts(streamed_workspace(Workspace(clone)), ["long"]) as workspace:
        outcome = Outcome.read(workspace, "long")
        assert outcome.complete and not proxy.ranges()
        assert outcome.verdict == Outcome.read(Workspace(origin), "long").verdict
        part = Built(workspace, "long").shards[3]
    assert part.tolist() == Built(Workspace(origin), "long").shards[3].tolist()


def test_report_reads_from_the_remote(clone, proxy, monkeypatch):
    monkeypatch.chdir(clone)
    assert main(["report", "long", "--stream"]) == 0
    assert "Ready to train" in (clone / ".batchwright/reports/long.html").read_text()
    assert 0 < len(proxy.ranges()) < 20 and not (clone / "data").exists()
    configure(clone, "short", kind="midi", source="elsewhere")  # It does not bear on v1.
    assert main(["report", "midi", "short", "--stream", "--rev", "v1", "--out", "old"]) == 0
    assert all("Ready to train" in (clone / f"old/{n}.html").read_text() for n in ("midi", "short"))
    assert len(pd.read_csv(clone / "old/short.samples.csv")) == 12


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"stream": "stor"}, "Unknown DVC remote 'stor'. Did you mean 'store'"),
        ({"rev": "v9"}, "Git knows no revision 'v9'"),
        ({"name": "shor"}, "Did you mean 'short'"),
        ({"cache_bytes": "1 GB"}, "cache_bytes must be a whole number"),
        ({"cache_dir": "/dev/null/cache"}, "Cannot keep a cache in /dev/null/cache"),
        ({"stream": False, "rev": "v1"}, "rev is for streaming"),
    ],
)
def test_wrong_arguments_are_explained(options, words, clone):
    with pytest.raises(UsageError, match=words):
        streamed(**{"name": "short", "root": clone, **options})


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        ("dvc.lock", "", "short is not in dvc.lock.*dvc push"),
        ("dvc.lock", "stages:\n<<<<<<< HEAD\n  a: b\n=======\n", "has a merge conflict"),
        (".dvc/config", "", 'no default DVC remote.*stream="store"'),
        (".dvc/config.local", "secret = 1\n[[", "config.local is not a valid DVC configuration"),
        (".dvc/config.local", "['remote \"store\"']\nversion_aware = true", "cloud versioning"),
        (".dvc/config.local", "['remote \"store\"']\nurl = gdrive://x", "cannot be streamed"),
        (".dvc/config.local", "['remote \"store\"']\nurl = ../empty", "never pushed, or `dvc gc`"),
    ],
)
def test_a_workspace_that_cannot_stream_says_why(file, text, words, clone):
    (clone / file).write_text(text)
    with pytest.raises(BatchwrightError, match=words):
        streamed("short", clone)


def test_the_remote_is_the_one_that_dvc_finds_in_its_four_files(tmp_path, monkeypatch):
    from dvc.config import Config
    from dvc.fs import get_fs_config

    files = {
        "system/config": "[core]\nremote = wrong\n['remote \"base\"']\nurl = ../far",
        "global/config": "['remote \"Base\"']\nURL = ../near",
        "w/.dvc/config": "[core]\nremote = wrong\n['remote \"mine\"']\nurl = remote://base/ours",
        "w/.dvc/config.local": "[core]\n    remote = Mine",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setenv("DVC_SYSTEM_CONFIG_DIR", str(tmp_path / "system"))
    monkeypatch.setenv("DVC_GLOBAL_CONFIG_DIR", str(tmp_path / "global"))
    theirs = Config(str(tmp_path / "w/.dvc"))
    url = get_fs_config(theirs, name=theirs["core"]["remote"])["url"]
    assert dvc_remote(tmp_path / "w", None).shown() == url == str(tmp_path / "near/ours")


def test_an_http_remote_streams_and_its_password_is_never_shown(origin, clone, store, proxy):
    import boto3

    policy = '{"Statement": [{"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", '
    policy += '"Resource": "arn:aws:s3:::bucket/*"}]}'
    boto3.client("s3", endpoint_url=store.url).put_bucket_policy(Bucket="bucket", Policy=policy)
    with (clone / ".dvc/config.local").open("a") as file:
        file.write(f"\n['remote \"web\"']\nurl = {proxy.url}/bucket/data")
    expected = epoch(bw.open_dataset("short", workspace=origin))
    assert epoch(streamed("short", clone, stream="web")) == expected
    proxy.fault = lambda request: "gone"
    with pytest.raises(ObjectMissing, match=f"^{proxy.url}/lost does not exist"):
        Remote(proxy.url.replace("//", "//me:hidden@")).read("lost")


def test_a_missing_driver_names_its_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    monkeypatch.delitem(_registry, "gs", raising=False)
    with pytest.raises(UsageError, match=r"gs://bucket needs a driver.*pip install gcsfs"):
        Remote("gs://bucket").read("file")


def test_a_folder_from_dvc_get_opens_without_a_workspace(origin, tmp_path, monkeypatch):
    call(tmp_path, "dvc", "get", origin, "data/built/short", "-o", "got")
    monkeypatch.chdir(tmp_path)
    local = bw.open_dataset("short", workspace=origin)
    for name, place in (("got", "."), (str(tmp_path / "got"), origin), ("short", "got")):
        got = bw.open_dataset(name, workspace=place)
        assert got.built.folder == tmp_path / "got" and got.fingerprint == local.fingerprint
        assert epoch(got) == epoch(local)
    assert len(sample_table("got")) == 30
    shutil.rmtree(tmp_path / "got/index")
    with pytest.raises(BatchwrightError, match=r"index stage is missing.*dvc get"):
        bw.open_dataset("got")


def test_a_folder_from_dvc_import_opens_and_follows_dvc_update(origin, tmp_path, monkeypatch):
    call(tmp_path, "git", "init", "-q")
    call(tmp_path, "dvc", "init", "-q")
    call(tmp_path, "dvc", "import", "-q", "--rev", "v1", origin, "data/built/short")
    monkeypatch.chdir(tmp_path)
    assert len(sample_table("short")) == 12 and epoch(bw.open_dataset("short"))
    call(tmp_path, "dvc", "update", "-q", "--rev", "v2", "short.dvc")
    assert epoch(bw.open_dataset("short")) == epoch(bw.open_dataset("short", workspace=origin))


def test_a_dataset_of_the_release_streams_by_whole_checked_shards(tmp_path, monkeypatch):
    with tarfile.open(REPOSITORY / "tests/release/frozen/workspace.tar.xz") as archive:
        archive.extractall(root := tmp_path / "w", filter="data")
    expected = epoch(bw.open_dataset("change", workspace=root))
    call(root, "git", "init", "-q")
    (root / ".dvc/config.local").write_text("[core]\nremote = r\n['remote \"r\"']\nurl = ../../r")
    call(root, "dvc", "commit", "-fq")
    call(root, "dvc", "push", "-q")
    shard = max(root.glob("data/built/change/encode/*.shard")).read_bytes()
    shutil.rmtree(root / "data/built")
    assert epoch(streamed("change", root)) == expected
    [pushed] = [p for p in tmp_path.glob("r/files/md5/*/*") if p.read_bytes() == shard]
    pushed.chmod(0o644)
    pushed.write_bytes(shard[:-1] + b"\xff")
    monkeypatch.setenv("BATCHWRIGHT_REMOTE_PATIENCE", "0.1")
    with pytest.warns(UserWarning, match="streams by whole shards"):
        dataset = streamed("change", root, cache_dir=tmp_path / "small", cache_bytes=1)
    with pytest.raises(BatchwrightError, match="do not match their checksum"):
        epoch(dataset)
