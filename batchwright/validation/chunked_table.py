"""The sample table while it is being made. It lies on disk, by column and in fixed chunks."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from batchwright.store.spool import Spool
from batchwright.store.table import to_frame

CHUNK_ROWS = 1 << 16
CHUNKS_AT_ONCE = 4
"""An expectation that judges each row alone is shown this many together."""
_RECORDS_AT_ONCE = 4096


class ChunkedTable:
    """A column whose name starts with a NUL is validation's own, and is not among `columns`."""

    def __init__(self, total: int, folder: Path | None = None) -> None:
        self.total, self.folder = total, folder
        self.chunks = [range(at, min(at + CHUNK_ROWS, total)) for at in range(0, total, CHUNK_ROWS)]
        self._types: dict[str, pa.DataType] = {}
        self._spool: Spool[pa.Array] = Spool(folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def __contains__(self, name: object) -> bool:
        return name in self._types

    @property
    def columns(self) -> list[str]:
        return [name for name in self._types if not name.startswith("\0")]

    def fill(self, pieces: Iterable[pa.Table]) -> None:
        """From pieces of any length, whose columns and types may differ."""
        chunks, held, rows = iter(self.chunks), list[pa.Table](), 0
        chunk = next(chunks, None)
        for piece in pieces:
            held.append(piece)
            rows += len(piece)
            while chunk and rows >= len(chunk):
                joined = pa.concat_tables(held, promote_options="permissive")
                for name in joined.column_names:
                    self.put_chunk(name, chunk, joined[name][: len(chunk)])
                held, rows, chunk = [joined[len(chunk) :]], rows - len(chunk), next(chunks, None)

    def put(self, name: str, arrays: Iterable[pa.Array | pa.ChunkedArray]) -> None:
        """Adds or replaces a column, from an array for each chunk."""
        for chunk, array in zip(self.chunks, arrays, strict=True):
            self.put_chunk(name, chunk, array)

    def put_frame(self, frame: pd.DataFrame) -> None:
        """Adds or replaces its columns, which have a value for every row."""
        whole = pa.Table.from_pandas(frame, preserve_index=False)
        for name in whole.column_names:
            self._types[name] = pa.null()
            self.put(name, (whole[name][rows.start : rows.stop] for rows in self.chunks))

    def array(self, name: str, chunk: range) -> pa.Array:
        stored = next(self._spool.values((name, chunk.start)), pa.nulls(len(chunk)))
        return stored.cast(self._types[name])

    def read(self, columns: Sequence[str], chunks: Sequence[range]) -> pa.Table:
        return pa.table(
            {name: pa.chunked_array(self.array(name, one) for one in chunks) for name in columns}
        )

    def frame(
        self, columns: Sequence[str] | None = None, chunks: Sequence[range] | None = None
    ) -> pd.DataFrame:
        """Of consecutive chunks, or of all. Its index holds the rows' numbers."""
        chunks = chunks or self.chunks
        rows = pd.RangeIndex(chunks[0].start, chunks[-1].stop)
        names = self.columns if columns is None else columns
        return (
            to_frame(self.read(names, chunks)).set_axis(rows) if names else pd.DataFrame({}, rows)
        )

    def frames(
        self, columns: Sequence[str], among: np.ndarray, chunks_at_once: int = 1
    ) -> Iterator[pd.DataFrame]:
        """The rows that `among` marks, in order. No frame is empty."""
        for first in range(0, len(self.chunks), chunks_at_once):
            chunks = self.chunks[first : first + chunks_at_once]
            if (chosen := among[chunks[0].start : chunks[-1].stop]).any():
                frame = self.frame(columns, chunks)
                yield frame if chosen.all() else frame[chosen]

    def equals(self, name: str, value: object) -> np.ndarray:
        """Marks the rows that have this value. None does if there is no such column."""
        if name not in self:
            return np.zeros(self.total, bool)
        columns = (self.frame([name], [chunk])[name] for chunk in self.chunks)
        return np.concatenate([(one == value).to_numpy(bool, na_value=False) for one in columns])

    def reorder(self, columns: Iterable[str]) -> None:
        self._types = {name: self._types[name] for name in columns} | self._types

    def records(
        self, rows: np.ndarray, columns: Sequence[str] | None = None
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each of `rows`, which are in order, with its values."""
        among = np.zeros(self.total, bool)
        among[rows] = True
        for frame in self.frames(self.columns if columns is None else columns, among):
            for first in range(0, len(frame), _RECORDS_AT_ONCE):
                some = frame.iloc[first : first + _RECORDS_AT_ONCE]
                records: list[Any] = some.to_dict("records") or [{}] * len(some)
                yield from zip(some.index.tolist(), records, strict=True)

    def put_chunk(self, name: str, chunk: range, array: pa.Array | pa.ChunkedArray) -> None:
        # A copy, since a slice would be pickled with all that it was cut from.
        whole = pa.concat_arrays(getattr(array, "chunks", [array]))
        if (known := self._types.setdefault(name, whole.type)) != whole.type:
            both = [pa.schema({name: known}), pa.schema({name: whole.type})]
            self._types[name] = pa.unify_schemas(both, promote_options="permissive").types[0]
        self._spool.replace((name, chunk.start), whole)


def texts_at(texts: Sequence[str] | pa.Array, places: np.ndarray) -> pa.Array:
    """The text at each of `places`, or null where that is negative."""
    known = texts if isinstance(texts, pa.Array) else pa.array(texts, pa.large_string())
    return known.take(pa.array(places, mask=places < 0))
