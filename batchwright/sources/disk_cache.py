"""Downloads on disk, within a limit, shared by any number of processes and safe under `kill -9`.

A file is written under a name of its own and then renamed, so a reader sees all of it or none.
The lock file holds a running total of bytes. That is raised before each write, so a killed writer
leaves it too high, never too low, and it is counted afresh whenever room must be made.
"""

import hashlib
import io
import os
import re
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from batchwright.errors import UsageError
from batchwright.sources.named_locks import NamedLocks, locks_in
from batchwright.sources.per_process import PerProcess

_OURS = re.compile(r"([0-9a-f]{32})\.(entry|partial|group)")
_LISTING, _TOTAL = ".downloaded", "total"
_BLOCK_BYTES, _LOCK_SECONDS = 4096, 60
# Making room lists every entry, so it makes more than one write needs.
_LEFT_AFTER_EVICTION = 0.9


class _Stored(NamedTuple):
    used: int
    nbytes: int
    key: str
    sort: str


class DiskCache:
    """Removes what was used longest ago, and only ever files that it wrote.

    It does not check content: a reader does, and calls `put` again if it finds damage.
    """

    def __init__(self, folder: Path, limit: int) -> None:
        self.folder, self.limit = folder / "batchwright-downloads", limit
        self._locks = PerProcess(partial(_locks_of, self.folder))
        self._counting = PerProcess(threading.Lock)
        with self._counting(), self._locks().holding(_TOTAL, _LOCK_SECONDS) as held:
            if held:  # The limit may be lower than it was.
                self._make_room(0)

    def open(self, name: str) -> BinaryIO | None:
        """The entry, which stays readable even if it is then removed."""
        try:
            file = io.FileIO(self._path(_key(name), "entry"))
        except FileNotFoundError:
            return None
        with suppress(OSError):  # It may be another user's.
            modified = os.fstat(file.fileno()).st_mtime_ns
            os.utime(file.fileno(), ns=(time.time_ns(), modified))
        return file

    def claim(self, name: str, seconds: float = 0) -> AbstractContextManager[bool]:
        """The sole right to download and `put` an entry. Gives whether it was had in time."""
        return self._locks().holding(_key(name), seconds)

    def put(self, name: str, content: bytes | memoryview) -> bool:
        """Stores a claimed entry, unless the limit or the disk leaves no room for it."""
        try:
            return self._write(_key(name), content, self._path(_key(name), "entry"))
        except OSError:
            return False

    def group(self, name: str, owner: object) -> Path:
        """A folder for `put_in`, which counts towards the limit but stays while `owner` lives."""
        key, locks = _key(name), self._locks()
        if locks.acquire(key, _LOCK_SECONDS, shared=True):
            weakref.finalize(owner, _release, locks, key, os.getpid())
        (folder := Path(self._path(key, "group"))).mkdir(exist_ok=True)
        with suppress(OSError):
            os.utime(folder)
        return folder

    def put_in(self, group: Path, path: str, content: bytes) -> None:
        """Stores a file of a group even if that passes the limit. Claim `str(group / path)`."""
        (group / path).parent.mkdir(parents=True, exist_ok=True)
        with (group / _LISTING).open("a", encoding="utf-8") as listing:
            listing.write(f"{path}\n")
        self._write(_key(str(group / path)), content, str(group / path), needed=True)

    def _path(self, key: str, sort: str) -> str:
        """As text, since making a Path takes longer than opening its file."""
        return f"{self.folder}/{key}.{sort}"

    def _write(
        self, key: str, content: bytes | memoryview, path: str, needed: bool = False
    ) -> bool:
        # Entries can be very many, so the rest of each one's last disk block counts too.
        nbytes = len(content) if needed else _on_disk(len(content))
        unfinished = self._path(key, "partial")
        if nbytes > self.limit and not needed:
            return False
        is_stored = False
        try:
            with io.BufferedWriter(io.FileIO(unfinished, "w")) as file:
                with self._counting(), self._locks().holding(_TOTAL, _LOCK_SECONDS) as held:
                    if not (held and self._make_room(nbytes)) and not needed:
                        return False
                    file.truncate(len(content))  # So that a count made meanwhile includes it.
                file.write(content)
            os.replace(unfinished, path)  # noqa: PTH105
            is_stored = True
        finally:
            if not is_stored:
                Path(unfinished).unlink(missing_ok=True)
        return True

    def _make_room(self, nbytes: int) -> bool:
        """Adds `nbytes` to the total, and gives whether that is within the limit."""
        descriptor = self._locks().descriptor
        noted = os.pread(descriptor, 8, 0)
        total = int.from_bytes(noted, "little") + nbytes
        if total > self.limit or not noted:
            stored = sorted(self._stored())
            total = sum(one.nbytes for one in stored) + nbytes
            goal = self.limit * _LEFT_AFTER_EVICTION if total > self.limit else self.limit
            for one in stored:
                if (total > goal or one.sort == "partial") and self._remove(one):
                    total -= one.nbytes
        os.pwrite(descriptor, total.to_bytes(8, "little"), 0)
        return total <= self.limit

    def _stored(self) -> Iterator[_Stored]:
        # A file that is renamed during one listing may be missed under both of its names.
        found: dict[tuple[str, bool], _Stored] = {}
        for name in {*os.listdir(self.folder), *os.listdir(self.folder)}:  # noqa: PTH208
            if not (match := _OURS.fullmatch(name)):
                continue
            key, sort = match.groups()
            for now in (sort, "entry") if sort == "partial" else (sort,):
                with suppress(FileNotFoundError):
                    found[key, now == "partial"] = self._measured(key, now)
                    break
        return iter(found.values())

    def _measured(self, key: str, sort: str) -> _Stored:
        status = (path := Path(self._path(key, sort))).stat()
        if sort != "group":
            used = 0 if sort == "partial" else status.st_atime_ns
            return _Stored(used, _on_disk(status.st_size), key, sort)
        return _Stored(status.st_mtime_ns, sum(map(_size, _files_of(path))), key, sort)

    def _remove(self, stored: _Stored) -> bool:
        path = Path(self._path(stored.key, stored.sort))
        with suppress(OSError), self._locks().holding(stored.key) as unused:
            if unused and stored.sort == "group":
                _remove_group(path)
            elif unused:
                path.unlink()
            return unused
        return False


def _locks_of(folder: Path) -> NamedLocks:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        locks = locks_in(folder / "lock")
        with locks.holding("a trial"):
            return locks
    except OSError as error:
        raise UsageError(
            f"Cannot keep a cache in {folder.parent}: {error.strerror}. Choose a folder on a local "
            "disk that you may write to."
        ) from None


def _release(locks: NamedLocks, key: str, process: int) -> None:
    if os.getpid() == process:
        locks.release(key)


def _key(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:32]


def _on_disk(nbytes: int) -> int:
    return nbytes + -nbytes % _BLOCK_BYTES


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def _files_of(group: Path) -> list[Path]:
    """Those that `put_in` wrote, and last the list of them."""
    try:
        paths = dict.fromkeys((group / _LISTING).read_text("utf-8").splitlines())
    except FileNotFoundError:
        return []
    return [group / path for path in (*paths, _LISTING)]


def _remove_group(group: Path) -> None:
    files = _files_of(group)
    for file in files:
        file.unlink(missing_ok=True)
    folders = {group, *(up for file in files for up in file.parents if group in up.parents)}
    for folder in sorted(folders, reverse=True):
        with suppress(OSError):  # Someone has put a file of their own in it.
            folder.rmdir()
