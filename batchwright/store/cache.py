"""An untracked store of values by key. Losing or damaging it costs only time."""

import pickle
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from batchwright.errors import MachineError

T = TypeVar("T")
_KEYS_A_QUERY = 900
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class Cache:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def __len__(self) -> int:
        return int(self._run(lambda db: db.execute("select count(*) from entries").fetchone()[0]))

    def get_many(self, keys: Sequence[bytes]) -> dict[bytes, Any]:
        """The values of those keys that have an undamaged one."""
        found = {}
        for start in range(0, len(keys), _KEYS_A_QUERY):
            for key, value, checksum in self._select(keys[start : start + _KEYS_A_QUERY]):
                if isinstance(value, bytes) and zlib.crc32(value, zlib.crc32(key)) == checksum:
                    found[key] = pickle.loads(value)
        return found

    def put_many(self, values: Mapping[bytes, Any]) -> None:
        pickled = {key: pickle.dumps(value, 5) for key, value in values.items()}
        rows = [(key, value, zlib.crc32(value, zlib.crc32(key))) for key, value in pickled.items()]
        if rows:
            self._run(lambda db: db.executemany("replace into entries values (?, ?, ?)", rows))

    def keep_only(self, keys: Iterable[bytes]) -> None:
        def trim(db: sqlite3.Connection) -> None:
            db.execute("create temp table live (key blob primary key) without rowid")
            db.executemany("insert or ignore into live values (?)", ((key,) for key in keys))
            db.execute("delete from entries where key not in live")
            db.execute("drop table live")

        self._run(trim)
        self._run(lambda db: db.execute("vacuum"))

    def _select(self, keys: Sequence[bytes]) -> list[tuple[bytes, object, int]]:
        query = f"select * from entries where key in ({','.join('?' * len(keys))})"
        return self._run(lambda db: db.execute(query, keys).fetchall())

    def _run(self, work: Callable[[sqlite3.Connection], T], may_reset: bool = True) -> T:
        try:
            with self._connect() as db:
                return work(db)
        except sqlite3.DatabaseError as error:
            if not may_reset or getattr(error, "sqlite_errorcode", 1) & 0xFF not in _DAMAGED:
                raise MachineError(
                    f"Cannot use the cache {self.path}: {error}. Check the disk and its free space."
                ) from error
        self.close()
        self.path.unlink(missing_ok=True)
        return self._run(work, may_reset=False)

    def _connect(self) -> sqlite3.Connection:
        if self._connection is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = db = sqlite3.connect(self.path, timeout=120)
            # Checksums catch what a power cut tears. WAL would fail on network file systems.
            db.execute("pragma synchronous = off")
            db.execute("pragma journal_mode = truncate")
            db.execute("pragma cache_size = -65536")
            db.execute("create table if not exists entries (key blob primary key, value, checksum)")
        return self._connection
