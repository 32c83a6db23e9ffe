"""Untracked files of one value each, which workers write and read with no lock.

Losing or damaging one costs only time.
"""

import pickle
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

_CHECKSUM_BYTES = 4


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A new file that takes this name once it is whole. Several processes may write it at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def save_value(path: Path, value: object) -> None:
    content = pickle.dumps(value, 5)
    # Another process may be trimming the folder.
    with suppress(FileNotFoundError), replacing(path) as file:
        file.write(_checksum(path, content))
        file.write(content)


def load_value(path: Path) -> Any:
    """None unless the file is there, undamaged, and of classes that this version has."""
    with suppress(Exception):
        content = memoryview(path.read_bytes())
        if content[:_CHECKSUM_BYTES] == _checksum(path, content[_CHECKSUM_BYTES:]):
            return pickle.loads(content[_CHECKSUM_BYTES:])
    return None


def _checksum(path: Path, content: bytes | memoryview) -> bytes:
    return zlib.crc32(content, zlib.crc32(path.name.encode())).to_bytes(_CHECKSUM_BYTES, "little")
