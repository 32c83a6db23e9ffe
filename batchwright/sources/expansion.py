"""Reads a compressed file as a plain one, within the limit on expansion."""

import io
from pathlib import Path
from typing import IO

from batchwright.errors import Rejected, SourceError, decoding
from batchwright.sources.archives import most_expanded
from batchwright.sources.compression import unpacked

_STEP_BYTES = 2**20


def expanded(file: IO[bytes], path: Path, name: str) -> IO[bytes]:
    """`file`, which is open at `path`, unless it is compressed. `name` is for messages.

    Reading raises `SourceError` if it is damaged, or expands too far.
    """
    if (stream := unpacked(file)) is file:
        return file
    return io.BufferedReader(_Limited(stream, path.stat().st_size, name), 2**16)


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
