"""Digests and comparisons of content, and JSON whose bytes depend on its value alone."""

import filecmp
import hashlib
import json
import os
from pathlib import Path
from typing import Any

from batchwright.atomic import write_atomically

_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def digest_of(*values: Any) -> str:
    """Returns 32 hexadecimal digits that identify a sequence of bytes, arrays and JSON values."""
    digest = hashlib.sha256()
    for value in values:
        if isinstance(value, bytes):
            content = b"b" + value
        elif hasattr(value, "__array_interface__"):
            content = f"a{value.dtype.str}{value.shape}".encode() + value.tobytes()
        else:
            content = b"j" + _encode(value).encode()
        digest.update(len(content).to_bytes(8, "little"))
        digest.update(content)
    return digest.hexdigest()[:32]


def sha256_file(path: str | os.PathLike[str]) -> str:
    with Path(path).open("rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def are_equal(file: Path, other: Path) -> bool:
    filecmp.clear_cache()  # It would miss an edit that keeps a file's size and time.
    return other.is_file() and filecmp.cmp(file, other, shallow=False)


def json_bytes(value: Any) -> bytes:
    return (json.dumps(value, indent=1, sort_keys=True, allow_nan=False) + "\n").encode()


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, json_bytes(value))


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
