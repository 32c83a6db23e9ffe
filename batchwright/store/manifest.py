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

from batchwright.chunks import batched, consume_behind
from batchwright.findings import Finding
from batchwright.samples import Sample
from batchwright.sources.paths import Signature, signature
from batchwright.store.hashing import digest_of

_TEXTS = ("id", "digest", "sample", "origin", "split", "files", "columns", "findings")
"""Release 0.1 wrote the first three. Those after `origin` repeat small parts of `sample`.

All but `id`, `digest` and `split` are JSON, and a cell is empty where there is nothing.
"""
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
    rows = list(map(_row, samples))
    texts = (text_array([row[place] for row in rows]) for place in range(len(_TEXTS)))
    flags = flag_array(np.array([sample.positional for sample in samples], bool))
    return pa.RecordBatch.from_arrays([*texts, flags], schema=SCHEMA)


def _row(s: Sample) -> tuple[str, ...]:
    body = _encode([s.files, s.spec, s.split, s.columns, s.findings, s.digests, s.positional])
    origin, *rest = (_encode(v) if v else "" for v in (s.origin, s.files, s.columns, s.findings))
    return valid_unicode(s.id), s.digest, body, origin, s.split or "", *rest


def renamed(batch: pa.RecordBatch, ids: Sequence[str]) -> pa.RecordBatch:
    """With these ids. Those that differ from the batch's hold a position."""
    is_new = list(map(str.__ne__, ids, batch["id"].to_pylist()))
    if not any(is_new):
        return batch
    bodies = zip(batch["sample"].to_pylist(), is_new, strict=True)
    columns = {
        "id": text_array(ids),
        "sample": text_array(f"{s.rpartition(',')[0]},true]" if new else s for s, new in bodies),
        "positional": flag_array(np.logical_or(is_new, batch["positional"].to_pylist())),
    }
    arrays = [columns.get(name, batch[name]) for name in SCHEMA.names]
    return pa.RecordBatch.from_arrays(arrays, schema=SCHEMA)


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


def samples_in(batch: pa.RecordBatch | pa.Table) -> list[Sample]:
    names = [name for name in _TEXTS[:4] if name in batch.column_names]
    return list(map(_sample, *(batch[name].to_pylist() for name in names)))


def _sample(name: str, digest: str, body: str, origin: str = "") -> Sample:
    files, spec, split, own, findings, digests, positional, *_ = json.loads(body)
    findings = [Finding(*finding) for finding in findings]
    fields = (files, spec, split, own, findings, digests, digest, positional)
    return Sample(name, *fields, nbytes=len(body), origin=origin_in(origin))


def origin_in(cell: str) -> tuple[str, str] | None:
    return tuple(json.loads(cell)) if cell else None


def findings_in(cell: str) -> list[Finding]:
    return [Finding(*finding) for finding in json.loads(cell)] if cell else []


def write_samples(samples: Iterable[Sample], path: Path) -> int:
    return write_batches(batches_of(samples), path)


def write_batches(batches: Iterable[pa.RecordBatch], path: Path) -> int:
    options = {"compression": "zstd", "use_dictionary": False, "write_statistics": False}
    with pq.ParquetWriter(path, SCHEMA, **options) as writer:
        consume_behind(writer.write_batch, map(pa.concat_batches, _partitions(batches)))
    return int(pq.read_metadata(path).num_rows)


def _partitions(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    # Whole numbers, so that the cuts do not depend on how the rows were batched.
    pieces: list[pa.RecordBatch] = []
    held, full = 0, PARTITION_ROWS * _PARTITION_BYTES
    for batch in batches:
        weights = _PARTITION_BYTES + text_sizes(batch["sample"]) * PARTITION_ROWS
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


def sample_bytes(path: Path, number: int) -> int:
    """How much a partition's samples take, without reading them."""
    column = _metadata(path).row_group(number).column(_TEXTS.index("sample"))
    return int(column.total_uncompressed_size)


def read_partition(path: Path, number: int, columns: Sequence[str] = _TEXTS[:4]) -> pa.RecordBatch:
    """By default, the columns that `samples_in` needs."""
    with pq.ParquetFile(path, metadata=_metadata(path)) as file:
        if file.schema_arrow != SCHEMA:
            samples = samples_in(file.read_row_group(number, use_threads=False))
            return batch_of(samples).select(list(columns))
        group = file.read_row_group(number, list(columns), use_threads=False)
    return group.combine_chunks().to_batches()[0]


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
