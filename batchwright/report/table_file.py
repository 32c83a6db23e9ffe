"""Reads a Parquet table of any length: a few rows whole, or a few bytes of every row."""

import glob
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from batchwright.store.database import connect

_BATCH_ROWS, _BUFFER_BYTES = 32_768, 1 << 20


class CodedColumn(NamedTuple):
    """A column of text with few different values."""

    names: list[str | None]
    numbers: np.ndarray
    """For each row, its value's place in `names`."""

    def among(self, *names: str | None) -> np.ndarray:
        """For each row, whether it has one of these values."""
        return np.array([name in names for name in self.names], bool)[self.numbers]


class TableFile:
    def __init__(self, path: Path) -> None:
        self.path, self._metadata = path, pq.read_metadata(path)
        self.schema = self._metadata.schema.to_arrow_schema()
        self.columns: list[str] = self.schema.names

    def __len__(self) -> int:
        return int(self._metadata.num_rows)

    def is_number(self, column: str) -> bool:
        kind = self.schema.field(column).type
        return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))

    def constant(self, column: str) -> object:
        """The only value that a column has, if the file's statistics show that. Otherwise None."""
        paths = [self._metadata.schema.column(n).path for n in range(self._metadata.num_columns)]
        if column not in paths:
            return None
        ends = set()
        for group in map(self._metadata.row_group, range(self._metadata.num_row_groups)):
            known = group.column(paths.index(column)).statistics
            if known is None or (known.num_values and not known.has_min_max):
                return None
            ends |= {known.min, known.max} if known.num_values else set()
        return ends.pop() if len(ends) == 1 else None

    def batches(
        self, columns: Sequence[str], groups: Sequence[int] | None = None, encoded: bool = False
    ) -> Iterator[pa.RecordBatch]:
        """With `encoded`, text comes as numbers and a dictionary."""
        with pq.ParquetFile(
            self.path,
            metadata=self._metadata,
            read_dictionary=columns if encoded else None,
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
        ) as file:
            for group in range(file.num_row_groups) if groups is None else groups:
                yield from file.iter_batches(_BATCH_ROWS, [group], columns, use_threads=False)

    def numbers(self, column: str) -> np.ndarray:
        """As float64, with NaN where a row has no value."""
        values, at = np.empty(len(self)), 0
        for batch in self.batches([column]):
            floats = batch[column].cast(pa.float64(), safe=False)
            values[at : (at := at + len(batch))] = floats.to_numpy(zero_copy_only=False)
        return values

    def labels(self, column: str) -> CodedColumn:
        known: dict[str | None, int] = {None: 0}
        numbers, at = np.zeros(len(self), np.uint16), 0
        if not pa.types.is_null(self.schema.field(column).type):
            for batch in self.batches([column], encoded=True):
                part = pc.dictionary_encode(batch[column])
                own = [known.setdefault(name, len(known)) for name in part.dictionary.to_pylist()]
                places = np.nan_to_num(part.indices.to_numpy(zero_copy_only=False), nan=len(own))
                numbers[at : (at := at + len(part))] = np.take([*own, 0], places.astype(np.intp))
        return CodedColumn(list(known), numbers)

    def hashes(self, *columns: str, is_random: bool = False) -> np.ndarray:
        """64 bits for each row's values. It is quicker if one `is_random`, as a digest is."""
        names = [f"c{place}" for place in range(len(self.columns))]  # No user's text becomes SQL.
        wanted = ", ".join(names[self.columns.index(column)] for column in columns)
        # DuckDB's own hash is not made to keep apart texts that differ in only a few places.
        key = wanted if is_random else f"md5_number(({wanted})::VARCHAR)"
        file = f"read_parquet({literal(self.path)}, hive_partitioning = false)"
        hashes, at = np.empty(len(self), np.uint64), 0
        with connect("") as database:  # Nothing is kept, so nothing can spill.
            rows = database.sql(f"SELECT hash({key}) FROM {file} AS t({', '.join(names)})")
            for batch in pa.RecordBatchReader.from_stream(rows):
                hashes[at : (at := at + len(batch))] = batch[0].to_numpy()
        return hashes

    def take(self, rows: np.ndarray, columns: Sequence[str]) -> pa.Table:
        """These rows, in this order. Only the row groups that hold them are read."""
        order = rows.argsort(kind="stable")
        rising, taken, start = rows[order], [], 0
        for group in range(self._metadata.num_row_groups):
            at, start = start, start + self._metadata.row_group(group).num_rows
            own = rising[slice(*rising.searchsorted([at, start]))]
            for batch in self.batches(columns, [group]) if len(own) else ():
                taken.append(batch.take(own[slice(*own.searchsorted([at, at + len(batch)]))] - at))
                if (at := at + len(batch)) > own[-1]:
                    break
        if not taken:
            return self.schema.empty_table().select(list(columns))
        return pa.Table.from_batches(taken).take(order.argsort())

    def where(self, wanted: pc.Expression, columns: Sequence[str]) -> Iterator[dict[str, object]]:
        """The rows that pass a test of these columns, each with its place as `place`."""
        at = 0
        for batch in self.batches(columns):
            places = pa.array(np.arange(at, at := at + len(batch)))
            yield from pa.table(batch.append_column("place", places)).filter(wanted).to_pylist()

    @cached_property
    def is_accepted(self) -> np.ndarray:
        """For each row of a sample table."""
        return self.labels("status").among("accepted")


def literal(path: Path) -> str:
    """For SQL. DuckDB takes every path for a pattern."""
    return "'" + glob.escape(str(path)).replace("'", "''") + "'"
