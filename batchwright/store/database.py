"""Opens DuckDB in bounded memory, with no way to fetch anything."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_MOST_THREADS = 4


def connect(spill_folder: str | os.PathLike[str]) -> DuckDBPyConnection:
    import duckdb

    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "allow_community_extensions": False,
            "python_enable_replacements": False,
            "memory_limit": "256MB",
            "threads": min(os.cpu_count() or 1, _MOST_THREADS),
            "temp_directory": os.fspath(spill_folder),
        }
    )
    connection.execute("SET enable_progress_bar = false; SET lock_configuration = true")
    return connection
