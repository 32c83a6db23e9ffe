"""The list of samples, as Parquet. Each row group is a partition: the unit of work and of caching.

A partition ends at a sample chosen by its digest, so adding or removing samples leaves the other
partitions as they were. Nothing here imports pandas, which takes longer than most scans.
"""

import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from batchwright.chunks import batched
from batchwright.findings import Finding
from batchwright.samples import Sample
from batchwright.sources.signatures import Signature, signature
from batchwright.store.hashing import digest_of

_AS_JSON = ("origin", "files", "digests", "columns", "findings")
"""These are empty where the sample has none. So is `split`."""
_TEXTS = ("id", "digest", "split", *_AS_JSON, "spec")
SCHEMA = pa.schema([*((name, pa.large_string()) for name in _TEXTS), ("positional", pa.bool_())])
_BATCH_ROWS = 4096
PARTITION_ROWS, _PARTITION_BYTES = 4096, 4 << 20
"""A partition holds about this much, and from a quarter of it to four times as much."""
_encode = json.JSONEncoder(separators=(",", ":")).encode


def valid_unicode(text: str) -> str:
    """Spells out the bytes of a file name that is not UTF-8, which Parquet cannot hold."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def content_digest(sample: Sample) -> str:
    return digest_of([sample.files, sample.digests, sample.spec])


def batch_of(samples: Sequence[Sample]) -> pa.RecordBatch:
    texts = [
        [valid_unicode(sample.id) for sample in samples],
        [sample.digest for sample in samples],
        [sample.split or "" for sample in samples],
    ]
    for name in _AS_JSON:
        values = (getattr(sample, name) for sample in samples)
        texts.append([_encode(value) if value else "" for value in values])
    texts.append([_encode(sample.spec) for sample in samples])
    flags = flag_array(np.array([sample.positional for sample in samples], bool))
    return pa.RecordBatch.from_arrays([*map(text_array, texts), flags], schema=SCHEMA)


def batches_of(samples: Iterable[Sample]) -> Iterator[pa.RecordBatch]:
    return map(batch_of, batched(samples, _BATCH_ROWS, lambda sample: sample.nbytes))


def text_array(texts: Iterable[str]) -> pa.Array:
    encoded = list(map(str.encode, texts))
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)


def flag_array(flags: np.ndarray) -> pa.Array:
    bits = pa.py_buffer(np.packbits(flags, bitorder="little"))
    return pa.Array.from_buffers(pa.bool_(), len(flags), [None, bits])


def text_sizes(column: pa.Array) -> np.ndarray:
    """In bytes, of each row of one of the manifest's columns."""
    offsets = np.frombuffer(column.buffers()[1], np.int64)
    return np.diff(offsets[column.offset : column.offset + len(column) + 1])


def samples_in(batch: pa.RecordBatch) -> list[Sample]:
    return list(map(_sample, *(batch[name].to_pylist() for name in SCHEMA.names)))


def _sample(name: str, digest: str, split: str, *rest: str) -> Sample:
    origin, files, digests, own, findings, spec, positional = rest
    return Sample(
        name,
        json.loads(files) if files else [],
        json.loads(spec),
        split or None,
        json.loads(own) if own else {},
        findings_in(findings),
        json.loads(digests) if digests else [],
        digest,
        bool(positional),
        len(spec),
        origin_in(origin),
    )


def origin_in(cell: str) -> tuple[str, str] | None:
    return tuple(json.loads(cell)) if cell else None


def findings_in(cell: str) -> list[Finding]:
    return [Finding(*finding) for finding in json.loads(cell)] if cell else []


def write_samples(samples: Iterable[Sample], path: Path) -> int:
    return write_batches(batches_of(samples), path)


def write_batches(batches: Iterable[pa.RecordBatch], path: Path) -> int:
    count = 0
    options = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}
    with pq.ParquetWriter(path, SCHEMA, **options) as writer:
        for pieces in _partitions(batches):
            writer.write_batch(partition := pa.concat_batches(pieces))
            count += len(partition)
    return count


def _partitions(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    # Whole numbers, so that the cuts do not depend on how the rows were batched.
    pieces, held, full = [], 0, PARTITION_ROWS * _PARTITION_BYTES
    for batch in batches:
        weights = _PARTITION_BYTES + text_sizes(batch["spec"]) * PARTITION_ROWS
        digests = batch["digest"].to_pylist()
        drawn = np.fromiter(map(zlib.crc32, map(str.encode, digests)), np.int64) * (full / 2**32)
        may_end, totals, start = drawn < weights, held + weights.cumsum(), 0
        while len(ends := np.flatnonzero((may_end & (totals >= full // 4)) | (totals >= 4 * full))):
            yield [*pieces, batch[start : ends[0] + 1]]
            pieces, start, totals = [], int(ends[0]) + 1, totals - totals[ends[0]]
        if start < len(batch):
            pieces.append(batch[start:])
        held = int(totals[-1]) if len(batch) else held
    if pieces:
        yield pieces


def count_samples(path: Path) -> int:
    return int(_metadata(path).num_rows)


def partition_rows(path: Path) -> list[range]:
    metadata = _metadata(path)
    sizes = [metadata.row_group(number).num_rows for number in range(metadata.num_row_groups)]
    return [range(end - size, end) for size, end in zip(sizes, np.cumsum(sizes), strict=True)]


def spec_bytes(path: Path, number: int) -> int:
    """How much a partition's specs take, without reading them."""
    group = _metadata(path).row_group(number)
    return int(
        group.column(min(_TEXTS.index("spec"), group.num_columns - 1)).total_uncompressed_size
    )


def read_partition(path: Path, number: int, columns: Sequence[str] | None = None) -> pa.RecordBatch:
    names = list(columns or SCHEMA.names)
    with pq.ParquetFile(path, metadata=_metadata(path)) as file:
        if "sample" in file.schema_arrow.names:
            stored = file.read_row_group(number, use_threads=False).columns
            samples = map(_released_sample, *(column.to_pylist() for column in stored))
            return batch_of(list(samples)).select(names)
        group = file.read_row_group(number, names, use_threads=False)
    return group.cast(pa.schema(map(SCHEMA.field, names))).combine_chunks().to_batches()[0]


def read_samples(path: Path) -> Iterator[Sample]:
    for number in range(_metadata(path).num_row_groups):
        yield from samples_in(read_partition(path, number))


def read_sample(path: Path, row: int) -> Sample:
    for number, rows in enumerate(partition_rows(path)):
        if row in rows:
            return samples_in(read_partition(path, number).slice(row - rows.start, 1))[0]
    raise IndexError(row)


def repeated_texts(columns: Callable[[], Iterable[pa.Array]]) -> set[str]:
    """Every text that occurs twice, and perhaps a few more. It holds 8 bytes a row."""
    hashes = (np.fromiter(map(hash, column.to_pylist()), np.int64) for column in columns())
    ordered = np.concatenate([np.empty(0, np.int64), *hashes])
    ordered.sort()
    if not (twice := set(ordered[1:][ordered[1:] == ordered[:-1]].tolist())):
        return set()
    return {text for column in columns() for text in column.to_pylist() if hash(text) in twice}


def _metadata(path: Path) -> pq.FileMetaData:
    return _parsed_metadata(path, signature(str(path)))


@lru_cache(2)
def _parsed_metadata(path: Path, version: Signature) -> pq.FileMetaData:
    """A large manifest's takes longer to parse than a partition to read."""
    return pq.read_metadata(path)


def _released_sample(name: str, digest: str, body: str) -> Sample:
    """Release 0.1 kept all but the id and the digest in one JSON list."""
    files, spec, split, own, findings, digests, positional, *later = json.loads(body)
    findings = [Finding(*finding) for finding in findings]
    fields = (files, spec, split, own, findings, digests, digest, positional)
    return Sample(name, *fields, origin=tuple(later[0]) if later else None)
