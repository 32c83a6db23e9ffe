"""The members of an archive as a tree of files, which can be opened in any order.

A plain tar is read in place. What must be unpacked from its start, as a compressed tar or a large
member of a zip must, goes through the bounded cache, so that it is unpacked only once.
"""

import errno
import io
import json
import threading
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import IO

from batchwright.errors import Rejected, SourceError, decoding
from batchwright.sources import archives
from batchwright.sources.blocks import (
    BLOCK_BYTES,
    SMALL_BYTES,
    CachedBlocks,
    block_name,
    cached,
    keep,
    ranged_file,
)
from batchwright.sources.compression import unpacked
from batchwright.sources.folders import CLOCK_TICK_NS, is_litter
from batchwright.sources.per_process import PerProcess
from batchwright.sources.trees import KnownFiles, Stamp, version_of

_NOT_A_FILE = -1


class ArchiveTree(KnownFiles):
    def __init__(self, path: Path, stamp: Stamp) -> None:
        self.path = path
        # A file this young may yet change unseen, so nothing cached of it is shared.
        is_young = stamp[2] > (now := time.time_ns()) - CLOCK_TICK_NS
        self.identity = ascii((str(path), stamp, now * is_young))
        try:
            self._packing, self._members = self._listed()
        except Rejected as fault:
            raise SourceError(f"{path}: {fault.message}") from None
        total = sum(size for _, size in self._members.values())
        if total > archives.most_expanded(packed_bytes := archives.packed_size(path)):
            raise SourceError(
                f"{path} has {packed_bytes:,} bytes, which expand to {total:,}. Unpack it if you "
                "trust it."
            )
        version = version_of(stamp)
        stamps = {
            name: (size, stamp[1], stamp[2], version) for name, (_, size) in self._members.items()
        }
        super().__init__(stamps)
        if hidden := self.hidden(stamps):
            raise SourceError(f"{path} holds {hidden}, which no folder could. Pack it again.")
        self._end = max(map(sum, self._members.values()), default=0)

    def open(self, name: str, stamp: Stamp) -> IO[bytes]:
        place, size = self._members[name]
        if place == _NOT_A_FILE:
            raise OSError(errno.EINVAL, "it is a link or a special file in the archive", name)
        if self._packing == "zip":
            return self._unzipped(name, place, size)
        if self._packing == "none":
            read_at: Callable[[int, int], bytes] = self._read_in_place
        else:
            read_at = _reused().unpacked(self, None, self._end).read_at
        file = ranged_file(size, lambda offset, most: read_at(place + offset, most))
        return io.BytesIO(file.read()) if size <= SMALL_BYTES else file

    def stream(self, place: int | None, stack: ExitStack) -> IO[bytes]:
        """The unpacked bytes of a zip's member, or of the whole tar."""
        if place is None:
            return unpacked(stack.enter_context(self.path.open("rb")))
        archive = _reused().zip(self)
        return stack.enter_context(archives.opened_in_zip(archive, archive.infolist()[place]))

    def _unzipped(self, name: str, place: int, size: int) -> IO[bytes]:
        if size > SMALL_BYTES:
            return ranged_file(size, _reused().unpacked(self, place, size).read_at)
        with _as_os_error(), ExitStack() as stack:
            return io.BytesIO(_exactly(self.stream(place, stack), size))

    def _read_in_place(self, offset: int, most: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(offset)
            if content := file.read(most):
                return content
        raise OSError(errno.EBADMSG, "the archive ends inside this file")

    def _listed(self) -> tuple[str, dict[str, tuple[int, int]]]:
        """How it is packed, and each member's place and size."""
        with decoding("", "the archive", "Make it readable."):
            # Listing a tar means reading all of it, which one process does for the others.
            is_zip_named = self.path.name.lower().endswith(".zip")
            if not is_zip_named and (listed := cached(self.identity)):
                packing, members = json.loads(listed)
                return packing, members
            with self.path.open("rb") as file:
                is_zip = archives.is_zip(file)
                packing = "zip" if is_zip else "none" if unpacked(file) is file else "compressed"
        found: dict[str, tuple[int, int]] = {}
        for member in archives.members(self.path, archives.ExpansionLimits()):
            if is_litter(name := member.path):
                continue
            if name in found:
                raise SourceError(f"{self.path} holds {name} twice. Pack it again.")
            found[name] = member.place if member.is_regular else _NOT_A_FILE, max(member.size, 0)
        if not is_zip_named:
            keep(self.identity, json.dumps([packing, found]).encode())
        return packing, found


class _Unpacker:
    """Gives ranges of a stream that can only be read forward, and keeps what it passes."""

    def __init__(self, identity: str, start: Callable[[ExitStack], IO[bytes]]) -> None:
        self._identity, self._start, self._lock = identity, start, threading.Lock()
        self._stack, self._position = ExitStack(), 0
        self._stream: IO[bytes] | None = None

    def fetch(self, start: int, stop: int) -> bytes:
        with self._lock, _as_os_error():
            stream, self._stream = self._stream, None  # After a fault, it starts afresh.
            if stream is None or start < self._position:
                self._stack.close()
                stream, self._position = self._start(self._stack), 0
            for number in range(self._position // BLOCK_BYTES, start // BLOCK_BYTES):
                keep(block_name(self._identity, number), _exactly(stream, BLOCK_BYTES))
            content = _exactly(stream, stop - start)
            self._stream, self._position = stream, stop
            return content

    def __del__(self) -> None:
        self._stack.close()


class _Reused:
    """What is costly to open again. A forked process needs its own, as files have a position."""

    def __init__(self) -> None:
        self.zip, self.unpacked = lru_cache(16)(_OpenZip), lru_cache(8)(_blocks)


class _OpenZip(zipfile.ZipFile):
    def __init__(self, tree: ArchiveTree) -> None:
        self._file = tree.path.open("rb")
        super().__init__(self._file)

    def __del__(self) -> None:
        if file := getattr(self, "_file", None):
            file.close()


def _blocks(tree: ArchiveTree, place: int | None, size: int) -> CachedBlocks:
    identity = f"{tree.identity} at {place}"
    return CachedBlocks(identity, size, _Unpacker(identity, partial(tree.stream, place)).fetch)


_reused = PerProcess(_Reused)


def _exactly(stream: IO[bytes], size: int) -> bytes:
    if len(content := stream.read(size)) < size:
        raise EOFError("the archive ends inside this file")
    return content


@contextmanager
def _as_os_error() -> Iterator[None]:
    """A damaged member fails as an unreadable file does, which every reader expects."""
    try:
        with decoding("", "it from its archive", ""):
            yield
    except Rejected as fault:
        reason = fault.message.removeprefix("Cannot read it from its archive: ").rstrip(". ")
        raise OSError(errno.EBADMSG, reason) from None
