"""One kind of path for a file on disk, an object at a URL, and a member of an archive in either.

As text, a member is its archive's path and then its own, as in `s3://b/media.zip/cats/1.jpg`. The
text alone is enough to find it, so it means the same in every process. A file on disk stays a
plain `Path`, and costs no more than before.
"""

from __future__ import annotations

import errno
import io
import os
import posixpath
import re
import shutil
import stat
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import IO, cast

from batchwright.errors import UsageError, is_machine_fault
from batchwright.sources import archives
from batchwright.sources.archive_trees import ArchiveTree
from batchwright.sources.per_process import PerProcess
from batchwright.sources.trees import FOLDER, Stamp, Tree, version_of
from batchwright.sources.urls import is_url, split_url

_ARCHIVE_ENDS = re.compile(f"(?:{'|'.join(map(re.escape, archives.SUFFIXES))})/", re.IGNORECASE)
_IDLE_SECONDS, _COPIES_KEPT = 300, 16

Signature = Stamp | None
"""It tells cheaply whether a file may have changed."""


class _Trees:
    """What this process has listed. A server that has been idle lists it again."""

    def __init__(self) -> None:
        self.buckets: dict[str, tuple[float, Tree]] = {}
        self.archive = lru_cache(4096)(self._archive)
        self.copies: deque[IO[bytes]] = deque()

    def bucket(self, url: str) -> Tree:
        used, tree = self.buckets.get(url, (0.0, None))
        if tree is None or time.monotonic() - used > _IDLE_SECONDS:
            from batchwright.sources.buckets import Bucket  # It imports fsspec.

            tree = Bucket(url)
        self.buckets[url] = time.monotonic(), tree
        return tree

    def _archive(self, text: str, stamp: Stamp) -> Tree:
        return ArchiveTree(path_at(text), stamp)


_trees = PerProcess(_Trees)


def forget_listings() -> None:
    """Makes this process ask the stores again, as each scan must."""
    _trees().buckets.clear()


def _ends(text: str) -> Iterator[re.Match[str]]:
    return _ARCHIVE_ENDS.finditer(text)


def _found_in(text: str) -> tuple[Tree, str] | None:
    """The archive or bucket that holds it, and its name there. None for a path on disk."""
    for end in reversed(list(_ends(text))):
        holder, name = text[: end.end() - 1], posixpath.normpath(f"./{text[end.end() :]}")
        if (stamp := _stamp(holder)) and stamp[0] >= 0:
            return _trees().archive(holder, stamp), "" if name == "." else name
    if is_url(text):
        store, name = split_url(text)
        return _trees().bucket(store), name
    return None


def _stamp(text: str) -> Stamp | None:
    if text[:1] == "/" or not is_url(text):
        try:
            status = os.stat(text)  # noqa: PTH116 (making a Path takes longer than the call)
        except (OSError, ValueError) as error:
            if is_machine_fault(error):
                raise
            if not isinstance(error, NotADirectoryError):
                return None
        else:
            size = status.st_size if stat.S_ISREG(status.st_mode) else -1
            return size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    if "/.." in text and (plain := _text_of(path_at(text))) != text:
        return _stamp(plain)
    found = _found_in(text)
    return found[0].stamp(found[1]) if found else None


def _text_of(path: Path | VirtualPath) -> str:
    return path.text if isinstance(path, VirtualPath) else str(path)


def signature(path: str) -> Signature:
    """None if there is nothing at `path`. The size is -1 for anything but a plain file."""
    if (stamp := _stamp(path)) == FOLDER and (found := _found_in(path)):
        # Like the time of a folder on disk, it changes when a file comes or goes.
        return -1, 0, 0, version_of(found[0].children(found[1]))
    return stamp


def is_file(path: str) -> bool:
    return (stamp := _stamp(path)) is not None and stamp[0] >= 0


def outermost(path: str) -> str:
    """The file on disk or the object that holds a member of an archive, or else the path itself."""
    holders = (path[: end.end() - 1] for end in _ends(path)) if "/.." not in path else ()
    return next(filter(is_file, holders), path)


def path_at(text: str | Path) -> Path:
    """A `Path` for what lies on disk, and otherwise a `VirtualPath`, which reads like one."""
    if isinstance(text, VirtualPath):
        return cast("Path", text)
    if is_url(text := str(text)):
        store, name = split_url(text)
        return cast("Path", VirtualPath(f"{store}/{name}" if name else store))
    for end in _ends(text):
        if text[end.end() :].strip("/") and is_file(text[: end.end() - 1]):
            archive, name = Path(text[: end.end()]), posixpath.normpath(f"./{text[end.end() :]}")
            if name.partition("/")[0] == "..":
                return path_at(archive.parent / name[len("../") :])
            return cast("Path", VirtualPath(f"{archive.absolute()}/{'' if name == '.' else name}"))
    return Path(text)


def given_path(
    text: str | os.PathLike[str], start: Path | None = None, home: str | None = None
) -> Path:
    """What a user means by a URL or a path, which starts at `start` or the current folder."""
    if is_url(text := str(text) if isinstance(text, VirtualPath) else os.fspath(text)):
        return path_at(text)
    return path_at((start or Path.cwd()) / expanded(text, home))


def expanded(path: str | os.PathLike[str], home: str | None = None) -> Path:
    """With `~` replaced. Path.expanduser raises on a slip such as `~midi`, which names no user."""
    first, slash, rest = os.fspath(path).partition("/")
    return Path(home + slash + rest if home and first == "~" else os.path.expanduser(path))  # noqa: PTH111


def below(root: Path, name: str) -> Path:
    """`root / name`, also where the name leads into an archive. A name is never taken as a URL."""
    return path_at(root / name) if isinstance(root, Path) else root / name


def inside(archive: Path) -> Path:
    """The archive as a folder."""
    return cast("Path", VirtualPath(f"{archive.absolute()}/"))


@dataclass(frozen=True, order=True)
class VirtualPath:
    """The reading half of `Path`. A slash at the end of `text` makes an archive a folder."""

    text: str

    def __str__(self) -> str:
        return self.text.removesuffix("/")

    as_posix = __str__

    def __truediv__(self, name: str | os.PathLike[str]) -> Path:
        if (name := os.fspath(name)).startswith("/"):
            return path_at(name)
        if posixpath.normpath(name) == ".":  # An archive must stay a folder.
            return cast("Path", self)
        return path_at(f"{self}/{name}")

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def parent(self) -> Path:
        above = self / ".."
        return inside(above) if archives.is_archive(above.name) and above.is_file() else above

    @property
    def outermost(self) -> Path:
        return path_at(outermost(str(self)))

    def with_name(self, name: str) -> Path:
        return self.parent / name

    def with_suffix(self, suffix: str) -> Path:
        return self.with_name(self.stem + suffix)

    def absolute(self) -> Path:
        return cast("Path", self)

    resolve = expanduser = absolute

    def is_relative_to(self, other: object) -> bool:
        return f"{self}/".startswith(f"{str(other).removesuffix('/')}/")

    def relative_to(self, other: object) -> PurePosixPath:
        if not self.is_relative_to(other):
            raise ValueError(f"{self} is not in {other}")
        return PurePosixPath(str(self)[len(str(other)) :].lstrip("/"))

    def exists(self) -> bool:
        return _stamp(self.text) is not None

    def is_file(self) -> bool:
        return is_file(self.text)

    def is_dir(self) -> bool:
        return _stamp(self.text) == FOLDER

    def stat(self) -> os.stat_result:
        size, modified, _, _ = self._found()[2]
        mode, seconds = stat.S_IFDIR if size < 0 else stat.S_IFREG, modified // 10**9
        return os.stat_result((mode | 0o444, 0, 0, 1, 0, 0, max(size, 0), *[seconds] * 3))

    def iterdir(self) -> Iterator[Path]:
        tree, name, stamp = self._found()
        if stamp != FOLDER:
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), str(self))
        return (self / child for child in tree.children(name))

    def files(self) -> Iterator[str]:
        """The names of all files below it."""
        tree, name, _ = self._found()
        return tree.files(name)

    def open(
        self, mode: str = "r", *, encoding: str | None = None, errors: str | None = None
    ) -> IO[bytes] | IO[str]:
        if mode not in ("r", "rt", "rb"):
            raise UsageError(f"{self} is in a bucket or an archive, and those are never changed.")
        return (
            self._opened() if mode == "rb" else io.TextIOWrapper(self._opened(), encoding, errors)
        )

    def read_bytes(self) -> bytes:
        with self._opened() as file:
            return file.read()

    def read_text(self, encoding: str | None = None, errors: str | None = None) -> str:
        with io.TextIOWrapper(self._opened(), encoding, errors) as file:
            return file.read()

    def __fspath__(self) -> str:
        """For a library that takes only a path: a copy, which lasts until several more are made.

        It has no name on disk, so that nothing is left behind however the process ends.
        """
        if self.is_dir():
            raise UsageError(f"{self} is needed as a folder on disk. Copy or unpack it there.")
        copies = _trees().copies
        with self._opened() as file:
            copies.append(copy := tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(file, copy)
        copy.seek(0)
        if len(copies) > _COPIES_KEPT:
            copies.popleft().close()
        return f"/dev/fd/{copy.fileno()}"

    def _opened(self) -> IO[bytes]:
        tree, name, stamp = self._found()
        if stamp == FOLDER:
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(self))
        return tree.open(name, stamp)

    def _found(self) -> tuple[Tree, str, Stamp]:
        if (found := _found_in(self.text)) and (stamp := found[0].stamp(found[1])):
            return *found, stamp
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
