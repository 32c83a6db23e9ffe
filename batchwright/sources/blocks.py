"""Files whose bytes are costly to get, read by ranges through this machine's bounded cache.

The cache is found from the environment alone, so a worker on any machine uses that machine's.
"""

import io
import os
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import lru_cache
from pathlib import Path
from typing import IO

import platformdirs

from batchwright.errors import UsageError
from batchwright.sources.disk_cache import DiskCache

CACHE_DIR, CACHE_BYTES = "BATCHWRIGHT_CACHE_DIR", "BATCHWRIGHT_CACHE_BYTES"
BLOCK_BYTES, BLOCKS_A_FETCH = 2**20, 8
SMALL_BYTES = BLOCK_BYTES * BLOCKS_A_FETCH
"""A file up to this size is fetched whole."""
_USUAL_CACHE_BYTES, _CLAIM_SECONDS = 20 * 10**9, 120


def cache_limit() -> int:
    text = os.environ.get(CACHE_BYTES) or _USUAL_CACHE_BYTES
    with suppress(ValueError, OverflowError):
        if (limit := int(float(text))) >= 0:
            return limit
    raise UsageError(f"{CACHE_BYTES} must be a number of bytes, such as 50e9, not {text!r}.")


def source_cache() -> DiskCache:
    folder = os.environ.get(CACHE_DIR) or platformdirs.user_cache_dir("batchwright")
    return _cache_at(folder, cache_limit())


@lru_cache(1)
def _cache_at(folder: str, limit: int) -> DiskCache:
    path = Path(folder).expanduser().absolute()
    with suppress(OSError):  # What comes from a private bucket is for this user alone.
        path.mkdir(0o700, parents=True)
    try:
        return DiskCache(path, limit)
    except UsageError as error:
        raise UsageError(f"{error} Name it in {CACHE_DIR}.") from None


def cached(name: str) -> bytes | None:
    """What `keep` stored, unless it has been removed or damaged."""
    if (file := source_cache().open(name)) is None:
        return None
    with file:
        checksum, content = file.read(4), file.read()
    return content if checksum == _checksum(content) else None


def keep(name: str, content: bytes) -> None:
    """Does nothing if another thread or process is storing it."""
    with (cache := source_cache()).claim(name) as claimed:
        if claimed:
            cache.put(name, _checksum(content) + content)


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content, 1).to_bytes(4, "little")


def block_name(identity: str, number: int) -> str:
    return f"{identity}#{number}"


class CachedBlocks:
    """`identity` names one version of a file, and `fetch(start, stop)` gives a range of it."""

    def __init__(self, identity: str, size: int, fetch: Callable[[int, int], bytes]) -> None:
        self._identity, self._size, self._fetch = identity, size, fetch
        self._held = (-1, b"")

    def read_at(self, offset: int, most: int) -> bytes:
        """At least one byte."""
        start, content = self._held
        if not start <= offset < start + len(content):
            # Reading straight on fetches more and more at once, and a jump fetches one block.
            count = 2 * len(content) // BLOCK_BYTES if offset == start + len(content) else 1
            count = BLOCKS_A_FETCH if self._size <= SMALL_BYTES else min(count, BLOCKS_A_FETCH)
            number = offset // BLOCK_BYTES
            self._held = start, content = number * BLOCK_BYTES, self._from(number, count)
        return content[offset - start : offset - start + most]

    def _from(self, first: int, count: int) -> bytes:
        """The block `first`, and if it must be fetched, up to `count` in all."""
        names = [block_name(self._identity, number) for number in range(first, first + count)]
        names = names[: -(-self._size // BLOCK_BYTES) - first]
        if content := cached(names[0]):
            return content
        cache = source_cache()
        with ExitStack() as claims:
            is_claimed = claims.enter_context(cache.claim(names[0], _CLAIM_SECONDS))
            if content := cached(names[0]):  # Another worker was fetching it.
                return content
            ours = 1
            while ours < len(names) and claims.enter_context(cache.claim(names[ours])):
                if cached(names[ours]):
                    break
                ours += 1
            start = first * BLOCK_BYTES
            content = self._fetch(start, min(start + ours * BLOCK_BYTES, self._size))
            for place in range(0 if is_claimed else 1, ours):
                block = content[place * BLOCK_BYTES : (place + 1) * BLOCK_BYTES]
                cache.put(names[place], _checksum(block) + block)
        return content


class _RangedFile(io.RawIOBase):
    def __init__(self, size: int, read_at: Callable[[int, int], bytes]) -> None:
        self._size, self._read_at, self._position = size, read_at, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError(22, "Invalid argument")
        self._position = position
        return position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        content = self._read(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._read(SMALL_BYTES), b""))

    def _read(self, most: int) -> bytes:
        most = min(most, self._size - self._position)
        content = self._read_at(self._position, most) if most > 0 else b""
        self._position += len(content)
        return content


def ranged_file(size: int, read_at: Callable[[int, int], bytes]) -> IO[bytes]:
    """A file of `size` bytes, of which `read_at(offset, most)` gives some."""
    return io.BufferedReader(_RangedFile(size, read_at), 2**16)
