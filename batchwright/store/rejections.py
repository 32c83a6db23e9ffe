"""Reads the rejected rows of a sample table, without the cost of importing pandas."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow.parquet as pq

COLUMNS = ("id", "code", "message")


def read_rejections(folder: Path, limit: int | None = None) -> list[dict[str, str]]:
    """`folder` holds a dataset's artifacts."""
    return list(islice(_rows(folder / "validate" / "samples.parquet"), limit))


def _rows(path: Path) -> Iterator[dict[str, str]]:
    with pq.ParquetFile(path) as table:
        for batch in table.iter_batches(columns=COLUMNS, use_threads=False):
            if batch["code"].null_count < len(batch):
                yield from (row for row in batch.to_pylist() if row["code"] is not None)
