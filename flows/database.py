"""Prefect's database: an empty one for new servers to start from, and one without a log.

Prefect makes its tables by running every migration that it ever had, which takes longer than the
rest of a small run. So the result is kept in the user's cache folder, for each version of Prefect.
"""

import os
import sqlite3
import tempfile
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

from batchwright.atomic import write_atomically
from batchwright.errors import BatchwrightError
from batchwright.store.cache import Cache
from batchwright.workspace import expanded

_ONLY_COSTS_TIME = (OSError, BatchwrightError, sqlite3.Error)


def start_from_empty_database(path: Path) -> bool:
    """Writes it to `path`. False if none is kept."""
    with suppress(*_ONLY_COSTS_TIME), _cache() as cache:
        for content in cache.get_many([version("prefect").encode()]).values():
            write_atomically(path, content)
            return True
    return False


def keep_empty_database(path: Path) -> None:
    """Call it once Prefect has migrated the database, and before any flow has run."""
    with (
        suppress(*_ONLY_COSTS_TIME),
        tempfile.TemporaryDirectory(dir=path.parent) as folder,
        closing(sqlite3.connect(path)) as database,
        _cache() as cache,
    ):
        database.execute("vacuum into ?", [str(copy := Path(folder, "empty.db"))])
        cache.put_many({version("prefect").encode(): copy.read_bytes()})


def remove_write_ahead_log(path: Path) -> None:
    """Folds in the log of a database that an earlier server used with one."""
    with closing(sqlite3.connect(f"{path.as_uri()}?vfs=unix-excl", uri=True)) as database:
        database.execute("pragma journal_mode = delete")


def _cache() -> Cache:
    folder = expanded(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    if not folder.is_absolute():  # With no home, it would be a folder named `~` in the workspace.
        raise FileNotFoundError(folder)
    return Cache(folder / "batchwright" / "prefect.sqlite")
