import gc
import os
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from batchwright.tasks.forking import forking_stages
from batchwright.work import pool
from batchwright.work.shared_pool import POOL_VARIABLE

os.environ.update(DO_NOT_TRACK="1", DVC_NO_ANALYTICS="1", GX_ANALYTICS_ENABLED="false")
for variable in [name for name in os.environ if name.startswith("PREFECT_")]:
    del os.environ[variable]  # Tests must reach no server but their own.
if "PYTEST_XDIST_WORKER" not in os.environ:  # Nor may they write to the user's cache.
    _CACHE = tempfile.TemporaryDirectory(prefix="batchwright-cache-")
    os.environ["BATCHWRIGHT_CACHE_DIR"] = _CACHE.name

# Registers the kinds `text` and `fragile`, in this process and in those that it starts.
_TESTS = Path(__file__).resolve().parent
_PLUGINS = [str(_TESTS / "support" / "plugins"), str(_TESTS.parent / "examples" / "text_kind")]
sys.path += _PLUGINS
_STARTUP = str(_TESTS / "support" / "startup")
os.environ["PYTHONPATH"] = os.pathsep.join([str(_TESTS.parent), *_PLUGINS, _STARTUP])

# Hundreds of small builds would otherwise spend much of their time on imports and collections.
pool.PRELOADS += ("tests.support.preloaded",)
gc.set_threshold(100_000, 5, 20)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def forking():
    """One process forks the stages of many tests, which spares each its imports."""
    with forking_stages() as variables:
        yield variables


@pytest.fixture(scope="module", autouse=True)
def warm_workers(request):
    """Tests of the kinds and the validator build with the workers of a run, which load only once.

    All other tests, and every command that a test starts, start workers of their own.
    """
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name in ("midi", "change", "conversations", "validation"):
            patch.setenv(POOL_VARIABLE, request.getfixturevalue("forking").get(POOL_VARIABLE, ""))
        yield


@pytest.hookimpl(tryfirst=True)  # xdist reads the groups in its own hook.
def pytest_collection_modifyitems(items):
    """One process runs a whole file, or a whole folder if its shared fixtures are slow to make.

    The slow folders come first, so that none is left to run alone at the end.
    """
    whole = ("report", "streaming")
    places = {folder: place for place, folder in enumerate((*whole, "pipeline", "manual"))}
    for item in items:
        folder = item.path.parent.name
        group = folder if folder in whole else f"{folder}.{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=lambda item: places.get(item.path.parent.name, len(places)))
