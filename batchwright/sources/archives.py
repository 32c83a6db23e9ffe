"""Reads zip and tar archives in place, and limits their expansion.

Only an archive inside another is copied, to a temporary file, since reading it needs seeking.
"""

from __future__ import annotations

import os
import posixpath
import tarfile
import tempfile
import threading
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse, islice
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

from batchwright.errors import Rejected, decoding
from batchwright.sources.compression import unpacked
from batchwright.sources.folders import is_litter

ZSTD_SUFFIXES = (".tar.zst", ".tzst")
SUFFIXES = (
    *(".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz"),
    *ZSTD_SUFFIXES,
)
_UTF8_NAME, _FIRST_NAMES = 0x800, 200
_COPY_BYTES = 2**20
_MAX_HEADER_BYTES = 2**20 - 1  # Newer versions of tarfile read a longer one a mebibyte at a time.
_Opened = zipfile.ZipFile | IO[bytes]


class ArchiveLimits(Protocol):
    @property
    def archive_ratio(self) -> int:
        """How many times its own size an archive may expand to."""

    @property
    def file_bytes(self) -> int:
        """What an archive of any size may expand to."""


@dataclass(frozen=True)
class ExpansionLimits:
    archive_ratio: int = 200
    file_bytes: int = 64 * 2**20


def most_expanded(size: int, limits: ArchiveLimits | None = None) -> int:
    """What an archive or a compressed file of this size may expand to."""
    limits = limits or ExpansionLimits()
    return max(size * limits.archive_ratio, limits.file_bytes)


def packed_size(path: Path) -> int:
    """A file's size, but at most that of an archive around it, or their limits would multiply."""
    return min(path.stat().st_size, getattr(path, "outermost", path).stat().st_size)


class Member(NamedTuple):
    name: str
    size: int
    place: int
    """Its number in a zip, or its offset in a tar."""
    read: Callable[[], bytes]
    """Valid until the next member is listed. Raises `Rejected`."""
    members: Callable[[], Iterator[Member]]
    """The files of a member that is itself an archive. They count toward the outer one's limit."""
    is_regular: bool = True
    legacy_name: bool = False
    """Its zip does not say that the name is UTF-8, though Linux and macOS write it so."""

    @property
    def path(self) -> str:
        """The name that it would have once unpacked."""
        name = self.name
        with suppress(UnicodeError):
            name = name.encode("cp437").decode() if self.legacy_name else name
        return posixpath.normpath(name.replace("\\", "/")).lstrip("/")


def is_archive(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def unpacked_places(archive: str, member: str) -> tuple[str, str]:
    """Where a member would lie: beside its archive, or in a folder that is named for it."""
    suffix = next(suffix for suffix in SUFFIXES if archive.lower().endswith(suffix))
    return posixpath.join(posixpath.dirname(archive), member), f"{archive[: -len(suffix)]}/{member}"


def _damage(code: str) -> AbstractContextManager[None]:
    return decoding(code, "the archive", "Download or pack it again, or unpack it.")


def is_zip(file: IO[bytes]) -> bool:
    start = file.read(4)
    file.seek(0)
    return start in (b"PK\3\4", b"PK\5\6")


def _open(file: IO[bytes]) -> _Opened:
    """A `ZipFile`, or the stream of a tar's bytes. The content decides, not the name."""
    return zipfile.ZipFile(file) if is_zip(file) else unpacked(file)


@contextmanager
def _copy_of(archive: _Opened, place: int, size: int) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as copy, ExitStack() as stack:
        with _damage("bad_archive"):
            if isinstance(archive, zipfile.ZipFile):
                stream = stack.enter_context(opened_in_zip(archive, archive.infolist()[place]))
            else:
                (stream := archive).seek(place)
            for start in range(0, size, _COPY_BYTES):
                copy.write(stream.read(min(_COPY_BYTES, size - start)))
            if copy.tell() < size:
                raise EOFError("it ends inside this file")
        copy.seek(0)
        yield copy


class _Budget:
    def __init__(self, path: Path, limits: ArchiveLimits) -> None:
        self._size, self._limits = packed_size(path), limits
        self._spent = 0

    def spend(self, nbytes: int) -> None:
        self._spent += nbytes
        if self._spent > most_expanded(self._size, self._limits):
            # Only some kinds have that setting.
            setting = (
                "" if type(self._limits) is ExpansionLimits else ", or raise limits.archive_ratio"
            )
            raise Rejected(
                "archive_too_large",
                f"Its {self._size:,} bytes expand to {self._spent:,} or more. Unpack it if you "
                f"trust it{setting}.",
            )


def members(path: Path, limits: ArchiveLimits) -> Iterator[Member]:
    """The files in an archive, which can be read quickest in this order. Raises `Rejected`."""
    with ExitStack() as stack:
        with _damage("bad_archive"):
            file, budget = stack.enter_context(path.open("rb")), _Budget(path, limits)
        yield from _in_file(file, budget)


def first_names(path: Path) -> list[str]:
    """Of a few files, since listing a whole tar means reading all of it. Raises `Rejected`."""
    names = (member.path for member in members(path, ExpansionLimits()))
    return list(islice(filterfalse(is_litter, names), _FIRST_NAMES))


def _in_file(file: IO[bytes], budget: _Budget) -> Iterator[Member]:
    with _damage("bad_archive"):
        archive = _open(file)
    with archive:
        if isinstance(archive, zipfile.ZipFile):
            yield from _in_zip(archive, budget)
        else:
            yield from _in_tar(archive, budget)


def _in_member(archive: _Opened, place: int, size: int, budget: _Budget) -> Iterator[Member]:
    if isinstance(archive, zipfile.ZipFile):  # A tar's members are counted as they are listed.
        budget.spend(size)
    with _copy_of(archive, place, size) as copy:
        yield from _in_file(copy, budget)


def _in_zip(archive: zipfile.ZipFile, budget: _Budget) -> Iterator[Member]:
    def read(info: zipfile.ZipInfo) -> bytes:
        budget.spend(info.file_size)
        return _unzipped(archive, info)

    for place, info in sorted(enumerate(archive.infolist()), key=lambda entry: entry[1].filename):
        if not info.filename.endswith(("/", "\\")):
            inner = partial(_in_member, archive, place, info.file_size, budget)
            legacy = not info.flag_bits & _UTF8_NAME
            content = partial(read, info)
            yield Member(info.filename, info.file_size, place, content, inner, legacy_name=legacy)


def opened_in_zip(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> IO[bytes]:
    # Python bounds the memory that unpacking takes for these two methods only.
    if info.flag_bits & 1 or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Rejected("unreadable", "It is encrypted, or packed other than by Deflate. Unpack it.")
    return archive.open(info)


def _unzipped(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> bytes:
    with _damage("unreadable"), opened_in_zip(archive, info) as file:
        return file.read(info.file_size)


class _Headers:
    """The stream as `tarfile` sees it, which would load a header of any declared size."""

    def __init__(self, stream: IO[bytes], budget: _Budget) -> None:
        self._stream, self._budget = stream, budget
        self.seek, self.tell = stream.seek, stream.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_HEADER_BYTES:
            raise tarfile.ReadError(f"a header declares {size:,} bytes or more")
        self._budget.spend(size)
        return self._stream.read(size)


def _in_tar(stream: IO[bytes], budget: _Budget) -> Iterator[Member]:
    headers: Any = _Headers(stream, budget)
    with _damage("bad_archive"):
        archive: Any = tarfile.TarFile(fileobj=headers)
    while True:
        with _damage("bad_archive"):
            if (info := archive.next()) is None:
                # tarfile takes a damaged header for the end, and never reaches a checksum.
                while rest := headers.read(_MAX_HEADER_BYTES):
                    if rest.strip(b"\0"):
                        raise tarfile.ReadError("a header is damaged, or data follows its end")
                return
        archive.members.clear()
        budget.spend(max(info.size, 0))  # Even passing over a member unpacks it.
        if not info.isdir():
            place, read = info.offset_data, partial(_untarred, stream, info)
            inner = partial(_in_member, stream, place, info.size, budget)
            yield Member(info.name, info.size, place, read, inner, _is_regular(info))


def _is_regular(info: tarfile.TarInfo) -> bool:
    return info.isreg() and not info.issparse()


def _untarred(stream: IO[bytes], info: tarfile.TarInfo) -> bytes:
    if not _is_regular(info):
        raise Rejected("unreadable", "It is a link or a special file in the archive. Unpack it.")
    return _read_at(stream, info.offset_data, info.size)


def _read_at(stream: IO[bytes], offset: int, size: int) -> bytes:
    with _damage("unreadable"):
        stream.seek(offset)
        if len(data := stream.read(max(size, 0))) != size:
            raise EOFError("it ends inside this file")
        return data


class _Latest(threading.local):
    """The archive that this thread read last."""

    def __init__(self) -> None:
        self.key: object = None
        self.archive: _Opened
        self.stack = ExitStack()


_latest = _Latest()


def read_member(
    path: Path, version: str, place: int, size: int, within: Sequence[int] = ()
) -> bytes:
    """`within` is the place and size of the inner archive that holds the member, if one does.

    The archive stays open, so a worker that goes forward unpacks a compressed tar only once.
    """
    # After a fork, both processes would move one file position.
    if _latest.key != (key := (os.getpid(), path, version, *within)):
        _latest.key, stack = None, _latest.stack
        stack.close()
        with _damage("unreadable"):
            archive = _open(stack.enter_context(path.open("rb")))
            stack.callback(archive.close)
            if within:
                archive = _open(stack.enter_context(_copy_of(archive, *within)))
                stack.callback(archive.close)
        _latest.key, _latest.archive = key, archive
    if isinstance(archive := _latest.archive, zipfile.ZipFile):
        return _unzipped(archive, archive.infolist()[place])
    return _read_at(archive, place, size)
