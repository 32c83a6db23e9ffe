"""Unpacks a compressed stream. Its content, not its name, says how it was packed."""

import bz2
import gzip
import lzma
import sys
from collections.abc import Callable
from importlib import import_module
from typing import IO, cast

zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")

SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
_OPENERS: dict[bytes, Callable[[IO[bytes]], object]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    b"\x50\x2a\x4d\x18": zstd.open,  # pzstd starts with a frame that readers skip.
}


def unpacked(file: IO[bytes]) -> IO[bytes]:
    """The file itself, unless it is compressed."""
    start = file.read(8)
    file.seek(0)
    opener = next((opener for magic, opener in _OPENERS.items() if start.startswith(magic)), None)
    return cast("IO[bytes]", opener(file)) if opener else file


def without_compression(name: str) -> str:
    """`a.jsonl` for `a.jsonl.gz`."""
    return name.rpartition(".")[0] if name.lower().endswith(SUFFIXES) else name
