import shutil

import pytest
import torch

import batchwright as bw
from tests.support.commands import call, commit, new_workspace


@pytest.fixture(scope="module")
def built(tmp_path_factory, forking):
    root = new_workspace(tmp_path_factory.mktemp("sharing") / "w")
    call(root, "dvc", "repro", **forking)
    return root


@pytest.fixture
def folder_remote(tmp_path):
    return {"url": str(tmp_path / "remote")}


@pytest.fixture
def s3_remote(monkeypatch):
    import boto3
    from moto.server import ThreadedMotoServer

    for variable in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(variable, "test")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    address = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    boto3.client("s3", endpoint_url=address).create_bucket(Bucket="bucket")
    yield {"url": "s3://bucket/data", "endpointurl": address}
    server.stop()


def batches(root):
    loader = bw.create_loader(bw.open_dataset("t", "train", root), 4)
    return [batch["input_ids"] for batch in loader]


@pytest.mark.parametrize("remote", ["folder_remote", "s3_remote"])
def test_a_clone_without_the_source_pulls_and_trains_on_the_same_batches(
    built, remote, request, tmp_path
):
    root, options = shutil.copytree(built, tmp_path / "w"), request.getfixturevalue(remote)
    call(root, "dvc", "remote", "add", "-d", "store", options.pop("url"))
    for key, value in options.items():
        call(root, "dvc", "remote", "modify", "store", key, value)
    commit(root)
    call(root, "dvc", "push")

    call(tmp_path, "git", "clone", root, clone := tmp_path / "clone")
    call(clone, "dvc", "pull")
    assert "no_source" in call(clone, "batchwright", "status").stdout
    torch.testing.assert_close(batches(clone), batches(built))
    assert "does not exist" in call(clone, "dvc", "repro", status=255).stderr
    torch.testing.assert_close(batches(clone), batches(built))


def test_a_source_versioned_with_dvc_add_stays_fresh(built, tmp_path):
    root = shutil.copytree(built, tmp_path / "w")
    (root / ".gitignore").write_text("/.batchwright/\n/data/built/\n")
    call(root, "dvc", "add", "raw")
    shutil.rmtree(root / "raw")
    call(root, "dvc", "checkout")
    assert "t (text): fresh" in call(root, "batchwright", "status").stdout


@pytest.mark.parametrize("shell", ["/bin/bash", "/bin/sh"])
def test_dvc_finds_the_installation_that_it_is_part_of_under_any_shell(built, shell, tmp_path):
    root = shutil.copytree(built, tmp_path / "w", ignore=shutil.ignore_patterns(".batchwright"))
    call(root, "dvc", "repro", "manifest@t", SHELL=shell)
