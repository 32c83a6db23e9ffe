import logging
import multiprocessing
import os
from types import SimpleNamespace

import pytest

from batchwright.testing import build
from batchwright.workspace.scaffold import create_workspace
from tests.formats.stored import write_small_sources
from tests.streaming.proxy import Proxy
from tests.streaming.support import KEY, SECRET, long_texts
from tests.support.commands import call, commit
from tests.support.texts import TEXT, write_texts


@pytest.fixture(scope="package", autouse=True)
def no_cloud(tmp_path_factory):
    """Dummy keys, and nothing of the machine's own configuration."""
    nowhere = str(tmp_path_factory.mktemp("no-configuration"))
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": f"{nowhere}/aws",
            "AWS_SHARED_CREDENTIALS_FILE": f"{nowhere}/aws",
            "DVC_GLOBAL_CONFIG_DIR": nowhere,
            "DVC_SYSTEM_CONFIG_DIR": nowhere,
        }.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="package", autouse=True)
def forking_by_default():
    """Python 3.14 would use a fork server, which may have started before the keys were set."""
    usual = multiprocessing.get_start_method()
    multiprocessing.set_start_method("fork", force=True)
    yield
    multiprocessing.set_start_method(usual, force=True)


@pytest.fixture(scope="package")
def store(no_cloud):
    import boto3
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    port = server.get_host_and_port()[1]
    url = f"http://127.0.0.1:{port}"
    boto3.client("s3", endpoint_url=url).create_bucket(Bucket="bucket")
    yield SimpleNamespace(url=url, port=port)
    server.stop()


@pytest.fixture
def proxy(store):
    """One for each test, since an earlier test's loader may still be fetching ahead."""
    proxy = Proxy(store.port)
    yield proxy
    proxy.stop()


@pytest.fixture(scope="package")
def origin(store, tmp_path_factory):
    """A pushed workspace with each kind. `long` is weighted, and `short` differs at the tag v1."""
    root = tmp_path_factory.mktemp("streaming") / "origin"
    create_workspace(root)
    with (root / ".gitignore").open("a") as file:
        file.write("/raw/\n")
    for name, entry in write_small_sources(root).items():
        build(root, name, **entry)
    write_texts(root / "raw/long", texts := long_texts(40))
    (root / "stars.csv").write_text("\n".join(["id,stars", *(f"{t},{len(t)}" for t in texts)]))
    weighted = {
        "metadata": {"file": "stars.csv"},
        "weights": {"method": "column", "column": "stars"},
    }
    build(root, "long", **TEXT | {"source": "raw/long"}, max_length=40_000, **weighted)
    for count in (12, 30):
        write_texts(root / "raw/short", count)
        build(root, "short", **TEXT | {"source": "raw/short"})
        config = "[core]\nanalytics = false\ncheck_update = false\nremote = store\n"
        config += f"['remote \"store\"']\nurl = s3://bucket/data\nendpointurl = {store.url}\n"
        (root / ".dvc/config").write_text(config)
        call(root, "dvc", "commit", "-fq")
        call(root, "dvc", "push", "-q")
        commit(root)
        call(root, "git", "tag", f"v{1 + (count > 12)}")
    return root


@pytest.fixture
def clone(origin, proxy, tmp_path):
    """It has pulled nothing, has an empty cache, and reaches the store through the proxy."""
    call(tmp_path, "git", "clone", "-q", origin, root := tmp_path / "clone")
    (root / ".dvc/config.local").write_text(f"['remote \"store\"']\nendpointurl = {proxy.url}")
    return root
