import logging
import os
import threading
import uuid
from functools import cache
from multiprocessing import forkserver

import pytest

from batchwright.sources.paths import forget_listings
from batchwright.testing import build
from tests.formats.stored import content_hashes, write_small_sources
from tests.sources.store import KEY, SECRET, Store


@pytest.fixture(scope="package", autouse=True)
def server(tmp_path_factory):
    """An S3 server on loopback, which is the only one that any client here knows of."""
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    listening = make_server("127.0.0.1", 0, store := Store(), threaded=True)
    threading.Thread(target=listening.serve_forever, args=(0.02,), daemon=True).start()
    own = tmp_path_factory.mktemp("machine")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{listening.server_port}",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": f"{own}/aws",
            "AWS_SHARED_CREDENTIALS_FILE": f"{own}/aws",
            "BATCHWRIGHT_CACHE_DIR": f"{own}/cache",
        }.items():
            patch.setenv(name, value)
        # Workers inherit the environment that their fork server started in.
        forkserver._forkserver._stop()
        yield store
        forkserver._forkserver._stop()
    listening.shutdown()


@pytest.fixture
def store(server):
    """With a new, empty bucket at `store.url`."""
    server.start_bucket(f"b{uuid.uuid4().hex}")
    forget_listings()
    return server


@pytest.fixture(scope="package")
def local(server, tmp_path_factory):
    """A workspace with small sources of each kind in `raw`, and their settings."""
    root = tmp_path_factory.mktemp("local")
    return root, write_small_sources(root)


@pytest.fixture(scope="package")
def expected(local):
    """The hashes of a kind's shards, index and weights, when it is built from a folder."""
    root, entries = local
    return cache(lambda kind: content_hashes(build(root, kind, "weights", **entries[kind]), kind))
