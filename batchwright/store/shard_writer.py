"""Writes shards and the tables that list them."""

import hashlib
import struct
import uuid
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from batchwright.store.array_files import ArrayWriter
from batchwright.store.hashing import are_equal, write_json
from batchwright.store.shards import CHECKSUM, PART, checksum_of, map_file
from batchwright.store.spool import Spool

MEAN_SHARD_BYTES = 32 << 20
SUFFIX = ".shard"
_ALIGNMENT, _RECIPE_BYTES, _COUNT_BYTES = 64, 32, 8
_AXES = PART["shape"].shape[0]
_RECORD = struct.Struct(f"<32sIQ4sB{_AXES}I")
"""One `PART`."""
_RECORDS_HELD = 1 << 17


class WrittenShard(NamedTuple):
    """A shard, and the digests that would otherwise each take another reading of it."""

    path: Path
    md5: str
    """By which DVC knows it."""
    checksums: bytes
    """Of its parts, in the order of `Shards.by_file`."""


def end_shards(keys: np.ndarray, nbytes: np.ndarray) -> np.ndarray:
    """Marks the parts that end one. Each part alone decides, so one more changes one shard."""
    drawn = np.fromiter(map(zlib.crc32, keys.tolist()), np.int64) / 2**32
    return drawn < (nbytes + PART.itemsize) / MEAN_SHARD_BYTES


def write_shard(
    folder: Path, recipe: str, parts: Iterable[tuple[str, np.ndarray]], suffix: str = SUFFIX
) -> WrittenShard:
    partial, records, checksums = folder / f"{uuid.uuid4().hex}.partial", bytearray(), bytearray()
    digest, md5 = hashlib.sha256(), hashlib.md5(usedforsecurity=False)
    with partial.open("wb", buffering=1 << 20) as file:

        def write(content: bytes | memoryview) -> None:
            file.write(content)
            digest.update(content)
            md5.update(content)

        offset = 0
        for key, array in parts:
            array = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
            shape = array.shape + (0,) * (_AXES - array.ndim)
            records += _RECORD.pack(
                key.encode(), 0, offset, array.dtype.str.encode(), array.ndim, *shape
            )
            checksums += checksum_of(array)
            padding = -array.nbytes % _ALIGNMENT
            write(array.reshape(-1).view(np.uint8).data)
            write(bytes(padding))
            offset += array.nbytes + padding
        write((footer := np.frombuffer(records, PART)).tobytes())
        write(recipe.encode() + len(footer).to_bytes(_COUNT_BYTES, "little"))
    ordered = np.frombuffer(checksums, CHECKSUM)[np.lexsort((footer["key"], footer["offset"]))]
    path = partial.replace(folder / f"{digest.hexdigest()}{suffix}")
    return WrittenShard(path, md5.hexdigest(), ordered.tobytes())


def read_footer(shard: Path) -> tuple[str, np.ndarray]:
    """Its recipe and the records of its parts."""
    with map_file(shard) as content:
        end = len(content) - _RECIPE_BYTES - _COUNT_BYTES
        count = int.from_bytes(content[-_COUNT_BYTES:], "little")
        records = np.frombuffer(content[end - count * PART.itemsize : end], PART)
        return content[end:-_COUNT_BYTES].decode(), records


def finish_shards(folder: Path, shards: Sequence[Path]) -> None:
    """Writes the tables of `shards`, and only then removes every other shard."""
    parts, partial = folder / "parts.npy", folder / "parts.partial"
    _write_parts(shards, partial)
    if not are_equal(partial, parts):
        partial.replace(parts)
    write_json(folder / "shards.json", [shard.name for shard in shards])
    for path in set(folder.iterdir()) - {*shards, parts, folder / "shards.json"}:
        path.unlink()


def _write_parts(shards: Sequence[Path], path: Path) -> None:
    """Sorts the records by key, taking those that begin with the same two bytes at a time."""
    beginnings: set[int] = set()
    with Spool[bytes](path.parent) as spool, ArrayWriter(path) as writer:
        held: list[np.ndarray] = []
        for number, shard in enumerate(shards):
            held.append(footer := read_footer(shard)[1].copy())
            footer["shard"] = number
            if sum(map(len, held)) > _RECORDS_HELD or number == len(shards) - 1:
                records, held = np.concatenate(held), []
                starts = records["key"].astype("S2").view(">u2")
                order = starts.argsort(kind="stable")
                found, firsts = np.unique(starts[order], return_index=True)
                for start, some in zip(found.tolist(), np.split(order, firsts[1:]), strict=False):
                    spool.add(start, records.take(some).tobytes())
                beginnings.update(found.tolist())
        writer.append(np.empty(0, PART))
        for start in sorted(beginnings):
            records = np.frombuffer(b"".join(spool.values(start)), PART)
            writer.append(records.take(records["key"].argsort(kind="stable")))
