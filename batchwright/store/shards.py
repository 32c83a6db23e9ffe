"""Reads shards: files of raw arrays, named by their SHA-256, that are mapped into memory.

A shard is its arrays, each at a multiple of 64 bytes; then one `PART` record for each; then a
32-byte digest of the algorithm revisions; then the number of parts as a little-endian uint64.
`parts.npy` joins the records of all shards, sorted by key, and `shards.json` lists the files.
"""

import ctypes
import hashlib
import mmap
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from batchwright.errors import BatchwrightError
from batchwright.store.array_files import read_header
from batchwright.store.hashing import read_json

PART = np.dtype(
    [
        ("key", "S32"),
        ("shard", "<u4"),
        ("offset", "<u8"),
        ("dtype", "S4"),
        ("ndim", "u1"),
        ("shape", "<u4", (5,)),
    ]
)
CHECKSUM = np.dtype("S16")
CHECKSUMS = "checksums.npy"
"""In the loader stage's artifact, with one for each part. Release 0.1 did not write it."""
# Linux allows a process 65,530 maps, which a mixture's datasets share.
_OPEN_MAPS = 512
_MAP_FIXED = 0x10
_ROWS_A_PIECE = 1 << 16


def map_file(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return map_open_file(file)


def map_open_file(file: BinaryIO) -> mmap.mmap:
    """A read-only map that holds no file descriptor, of which a process may have only 256.

    Before Python 3.13, `mmap` keeps one for each file. So this maps the file over an anonymous map.
    """
    size = os.fstat(file.fileno()).st_size
    if not size:
        raise ValueError(f"cannot map {file.name}, which is empty")
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)
    address, flags = np.frombuffer(memory, np.uint8).ctypes.data, mmap.MAP_SHARED | _MAP_FIXED
    if _libc().mmap(address, size, mmap.PROT_READ, flags, file.fileno(), 0) != address:
        raise OSError(code := ctypes.get_errno(), os.strerror(code), file.name)
    return memory


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    return libc


def map_array(path: Path) -> np.ndarray:
    """A read-only `.npy` as a plain array, which indexes several times faster than `np.memmap`."""
    with path.open("rb") as file:
        shape, fortran, dtype = read_header(file)
        if dtype.hasobject:
            raise ValueError(f"cannot map {path}, which holds Python objects")
        return np.ndarray(shape, dtype, map_open_file(file), file.tell(), order="CF"[fortran])  # type: ignore[arg-type]


def pieces_of(mapped: np.ndarray) -> Iterator[np.ndarray]:
    """Consecutive rows of what `map_array` gave. The process lets go of each piece's pages."""
    for first in range(0, len(mapped), _ROWS_A_PIECE):
        yield mapped[first : first + _ROWS_A_PIECE]
        if isinstance(mapped.base, mmap.mmap):
            mapped.base.madvise(mmap.MADV_DONTNEED)


def array_in(content: mmap.mmap | bytes | memoryview, part: np.void, start: int = 0) -> np.ndarray:
    """A view of a part, in `content` that holds its shard from byte `start` on."""
    fields: Any = part.item()
    _, _, offset, dtype, ndim, shape = fields
    return np.ndarray(shape[:ndim].tolist(), dtype.decode(), content, offset - start)


def checksum_of(array: np.ndarray) -> bytes:
    digest = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.digest()[: CHECKSUM.itemsize]


class Shards:
    """The stored parts of one dataset. `shards[number]` is a read-only view, not a copy.

    With the parts' `checksums`, it follows a part that a rebuild has moved to another shard.
    """

    is_remote = False

    def __init__(self, folder: Path, checksums: np.ndarray | None = None) -> None:
        self._folder, self.checksums = folder, checksums
        self.names = names = list[str](read_json(folder / "shards.json"))
        self.records = map_array(folder / "parts.npy")
        self._map = lru_cache(_OPEN_MAPS)(lambda shard: map_file(folder / names[shard]))
        self._rebuilt: _Rebuilt | None = None

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, number: int | np.integer) -> np.ndarray:
        part = self.records[number]
        try:
            return array_in(self._map(int(part[1])), part)
        except FileNotFoundError:
            return self._moved(int(number))

    def find(self, keys: Iterable[str]) -> np.ndarray:
        """The numbers of the parts with these keys. Ask for many at once."""
        wanted, stored = np.fromiter(keys, "S32"), self.records["key"]
        numbers = stored.searchsorted(wanted)
        if (numbers == len(stored)).any() or (stored[numbers] != wanted).any():
            raise KeyError("the index asks for a part that the encode stage did not store")
        return numbers.astype(np.int64)

    def by_file(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each shard's name, and the numbers of its parts in the order in which it holds them."""
        offsets, shards = (
            np.concatenate(
                [self.records[name][:0], *(p[name].copy() for p in pieces_of(self.records))]
            )
            for name in ("offset", "shard")
        )
        order, counts = (
            np.lexsort((offsets, shards)),
            np.bincount(shards, minlength=len(self.names)),
        )
        return zip(self.names, np.split(order, counts.cumsum()), strict=False)

    def unmap(self) -> None:
        """Frees the pages of shards that were read once. Views of them stay valid."""
        self._map.cache_clear()

    def matches(self, number: int, array: np.ndarray) -> bool:
        """Whether `array` has the checksum that was noted for this part."""
        known = self.checksums
        return known is not None and known[number : number + 1].tobytes() == checksum_of(array)

    def _moved(self, number: int) -> np.ndarray:
        # The build that was looked at last may itself have been replaced since.
        for known in (self._rebuilt, None) if self.checksums is not None else ():
            with suppress(OSError, ValueError, KeyError, IndexError, BatchwrightError):
                self._rebuilt = known or _Rebuilt(self._folder)
                return self._rebuilt.part_like(self, number)
        raise BatchwrightError(
            f"The dataset in {self._folder.parent} was rebuilt while it was open, and its "
            "earlier data is gone. Open it again, or train from a workspace of its own."
        ) from None


class _Rebuilt:
    """The shards that a folder holds now, in which to find the parts of an earlier build."""

    def __init__(self, folder: Path) -> None:
        self._shards = Shards(folder)
        self._found: dict[int, int] = {}
        # Until the rebuild's last stage has written its checksums, only keys lead to a part.
        path = folder.parent / "loader" / CHECKSUMS
        self._checksums = map_array(path) if path.is_file() else np.empty(0, CHECKSUM)
        self._order = self._checksums.argsort()

    def part_like(self, earlier: Shards, number: int) -> np.ndarray:
        if number in self._found:
            return self._shards[self._found[number]]
        for candidate in self._candidates(earlier, number):
            if earlier.matches(number, array := self._shards[candidate]):
                self._found[number] = candidate
                return array
        raise KeyError(number)

    def _candidates(self, earlier: Shards, number: int) -> Iterator[int]:
        with suppress(KeyError):
            yield int(self._shards.find([earlier.records[number]["key"]])[0])
        assert earlier.checksums is not None
        place = self._checksums.searchsorted(earlier.checksums[number], sorter=self._order)
        yield int(self._order[place])
