"""Lets GDAL read a raster in a bucket or an archive: a large TIFF by ranges, any other from memory.

GDAL's own network and archive readers would bypass the cache and the limits. This way it sees only
the files that lie beside the raster.
"""

import io
import posixpath
import shutil
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from typing import IO, TypeVar

import rasterio
from rasterio.abc import FileContainer

from batchwright.errors import Rejected, decoding
from batchwright.kinds.change.layouts.names import sidecars
from batchwright.sources.blocks import SMALL_BYTES

T = TypeVar("T")
_FOLDER, _MOST_IN_MEMORY = "beside", 2**31
_READ_BY_RANGES = (".xml", ".msk", ".ovr", ".aux")
"""GDAL reads other sidecars by lines, and through rasterio 1.4's opener finds them empty."""


class _Faults(threading.local):
    """An exception cannot pass through GDAL, which would blame the file or go on without it."""

    first: Exception | None = None

    def guarded(self, name: str, call: Callable[[], T], instead: T) -> T:
        try:
            with decoding("unreadable_media", name, "Pack or copy it again."):
                return call()
        except Exception as error:
            self.first = self.first or error
            return instead


_faults = _Faults()


@contextmanager
def raising_faults() -> Iterator[None]:
    """Raises what went wrong beneath GDAL, in place of whatever GDAL made of it."""
    try:
        yield
    finally:
        if fault := _faults.first:
            _faults.first = None
            raise fault from None


class _GuardedFile(io.RawIOBase):
    def __init__(self, name: str, file: IO[bytes]) -> None:
        self._name, self._file = name, file

    def read(self, size: int = -1) -> bytes:
        return _faults.guarded(self._name, lambda: self._file.read(size), b"")

    def seek(self, offset: int, whence: int = 0) -> int:
        with suppress(OSError, OverflowError, ValueError):  # A damaged header can point anywhere.
            return self._file.seek(offset, whence)
        return self._file.seek(0, io.SEEK_END)

    def tell(self) -> int:
        return self._file.tell()


class _Beside(FileContainer):
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def open(self, path: str, mode: str = "r", **_: object) -> _GuardedFile:
        if not self.isfile(path) or set(mode) - set("rbt"):
            raise FileNotFoundError(path)
        name = posixpath.basename(path)
        nothing: IO[bytes] = io.BytesIO()
        opened = _faults.guarded(name, lambda: (self._folder / name).open("rb"), nothing)
        return _GuardedFile(name, opened)

    def isfile(self, path: str) -> bool:
        folder, name = posixpath.split(path)
        return folder == _FOLDER and _faults.guarded(name, (self._folder / name).is_file, False)

    def size(self, path: str) -> int:
        if not self.isfile(path):
            raise FileNotFoundError(path)
        return (self._folder / posixpath.basename(path)).stat().st_size

    def isdir(self, path: str) -> bool:
        return False

    def ls(self, path: str) -> list[str]:
        return []

    def mtime(self, path: str) -> int:
        return 0

    def rm(self, path: str) -> None:
        raise PermissionError(path)


def open_virtual(
    path: Path, name: str, drivers: Sequence[str], owner: object
) -> rasterio.DatasetReader:
    """It is closed when `owner` is dropped. `name` is for messages."""
    beside = list(_sidecars_of(path))
    with ExitStack() as stack:
        file = None
        if path.stat().st_size > SMALL_BYTES:
            file = _by_ranges(path, beside)
        if file is None:
            copy = _in_memory([path, *beside], name, stack)
            file = rasterio.DatasetReader(copy, driver=list(drivers), sharing=False)
        stack.callback(file.close)
        # rasterio keeps its openers in this thread's context, and another may drop the owner.
        weakref.finalize(owner, copy_context().run, stack.pop_all().close)
    return file


def _sidecars_of(path: Path) -> Iterator[Path]:
    for name in dict.fromkeys(sidecars(path.name)):
        if (sidecar := path.with_name(name)).is_file():
            yield sidecar
            if name.lower().endswith((".msk", ".ovr")):
                yield from _sidecars_of(sidecar)


def _by_ranges(path: Path, beside: list[Path]) -> rasterio.DatasetReader | None:
    """None if it is no TIFF, or if its place on the map must come from a sidecar."""
    opener, name = _Beside(path.parent), f"{_FOLDER}/{path.name}"
    with suppress(rasterio.errors.RasterioIOError), raising_faults():
        file = rasterio.open(name, driver="GTiff", sharing=False, opener=opener)
        are_read = all(one.name.lower().endswith(_READ_BY_RANGES) for one in beside)
        if are_read or not file.transform.is_identity:
            return file
        file.close()
    return None


def _in_memory(paths: list[Path], name: str, stack: ExitStack) -> str:
    """Copies them into one folder of GDAL's, and gives the first one's path there."""
    if (size := sum(path.stat().st_size for path in paths)) > _MOST_IN_MEMORY:
        raise Rejected(
            "too_large",
            f"{name} has {size:,} bytes, and in a bucket or an archive only a GeoTIFF may have "
            f"over {_MOST_IN_MEMORY:,}. Convert it, or read it from a folder on disk.",
        )
    folder, copies = uuid.uuid4().hex, []
    for path in paths:
        copies.append(stack.enter_context(rasterio.MemoryFile(dirname=folder, filename=path.name)))
        with decoding("unreadable_media", name, "Pack or copy it again."), path.open("rb") as file:
            shutil.copyfileobj(file, copies[-1], SMALL_BYTES)
    return str(copies[0].name)
