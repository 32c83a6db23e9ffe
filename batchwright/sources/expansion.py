"""Reads a compressed file as a plain one, within the limit on expansion."""

import io
import lzma
import shutil
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO

from batchwright.errors import Rejected, SourceError, decoding
from batchwright.sources.archives import most_expanded, packed_size
from batchwright.sources.compression import unpacked
from batchwright.sources.folders import is_litter

ZIP_ERRORS = (RuntimeError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
_STEP_BYTES = 2**20


def expanded(file: IO[bytes], path: Path, name: str) -> IO[bytes]:
    """`file`, which is open at `path`, unless it is compressed. `name` is for messages.

    Reading raises `SourceError` if it is damaged, or expands too far.
    """
    if (stream := unpacked(file)) is file:
        return file
    return io.BufferedReader(_Limited(stream, packed_size(path), name), 2**16)


def plain_or_zipped(path: Path, suffix: str, check_size: Callable[[int], None]) -> bytes:
    """A file's bytes or, if it is a zip, those of its one member with this suffix.

    Unlike other zips, it may be packed by LZMA, as kwcoco does. Damage raises one of `ZIP_ERRORS`.
    """
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            check_size(path.stat().st_size)
            return path.read_bytes()
        with zipfile.ZipFile(file) as archive:
            members = [m for m in archive.infolist() if m.filename.lower().endswith(suffix)]
            members = [member for member in members if not is_litter(member.filename)]
            if len(members) != 1:
                raise SourceError(
                    f"{path.name} has {len(members)} {suffix[1:].upper()} members. Zip exactly one."
                )
            check_size(members[0].file_size)
            # A member may understate its size, and zipfile unpacks whatever one read takes in.
            # Small reads bound that, except for bzip2, of which a few bytes can mean gigabytes.
            if members[0].compress_type == zipfile.ZIP_BZIP2:
                raise SourceError(
                    f"{path.name} is packed with bzip2. Unzip it, or use Deflate or LZMA."
                )
            with archive.open(members[0]) as member, io.BytesIO() as content:
                shutil.copyfileobj(member, content, 4096)
                return content.getvalue()


class _Limited(io.RawIOBase):
    def __init__(self, stream: IO[bytes], packed_bytes: int, name: str) -> None:
        self._stream, self._packed_bytes, self._name = stream, packed_bytes, name

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        while whence == io.SEEK_END and self._read(_STEP_BYTES):
            pass  # The stream's own way to its end has no limit.
        if (goal := offset + (self._stream.tell() if whence else 0)) < self._stream.tell():
            self._stream.seek(0)
        while (left := goal - self._stream.tell()) > 0 and self._read(min(left, _STEP_BYTES)):
            pass
        return self._stream.tell()

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        content = self._read(min(len(buffer), _STEP_BYTES))
        buffer[: len(content)] = content
        return len(content)

    def _read(self, most: int) -> bytes:
        try:
            with decoding("", self._name, "Download or compress it again."):
                content = self._stream.read(most)
        except Rejected as fault:
            raise SourceError(fault.message) from None
        if (reached := self._stream.tell()) > most_expanded(self._packed_bytes):
            raise SourceError(
                f"{self._name} has {self._packed_bytes:,} bytes, which expand to {reached:,} or "
                "more. Unpack it if you trust it."
            )
        return content
