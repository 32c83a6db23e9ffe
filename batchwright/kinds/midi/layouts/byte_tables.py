"""Parquet and Arrow files in which a column holds whole MIDI files, as the Hub's collections do."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from batchwright.errors import Rejected, SourceError, decoding, unknown
from batchwright.kinds.midi.scores.score import Limits

_ROWS_A_BATCH, _HEAD_BYTES, _BUFFER_BYTES = 64, 4096, 2**20
_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())


class TableRow(NamedTuple):
    content: bytes | None
    columns: dict[str, object]
    """The row's other cells, as JSON values."""


def _damage() -> AbstractContextManager[None]:
    return decoding("unreadable", "the table", "Download or save it again.")


def _batches(
    path: Path, columns: list[str] | None = None, from_row: int = 0
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Each with the number of its first row. They may start before `from_row`."""
    with _damage(), path.open("rb") as file:
        magic, is_local = file.read(6), isinstance(path, Path)
        file.seek(0)
        start = 0
        if magic.startswith(b"PAR1"):
            where = path if is_local else file
            with pq.ParquetFile(where, buffer_size=_BUFFER_BYTES, pre_buffer=False) as table:
                for group in range(table.num_row_groups):
                    if start + (rows := table.metadata.row_group(group).num_rows) <= from_row:
                        start += rows
                        continue
                    for batch in table.iter_batches(_ROWS_A_BATCH, [group], columns, False):
                        yield start, batch
                        start += len(batch)
            return
        with pa.memory_map(os.fspath(path)) if is_local else nullcontext(file) as mapped:
            if magic == b"ARROW1":
                reader = pa.ipc.open_file(mapped)
                stored = map(reader.get_batch, range(reader.num_record_batches))
            else:
                stored = pa.ipc.open_stream(mapped)
            for whole in stored:
                whole.validate(full=True)  # Arrow's own reader trusts the offsets in a file.
                for at in range(0, len(whole), _ROWS_A_BATCH):
                    yield start + at, whole.slice(at, _ROWS_A_BATCH)
                start += len(whole)


def _holds_bytes(kind: pa.DataType) -> bool:
    """A struct of `bytes` and `path` is how the `datasets` library stores a file."""
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0 and kind.field("bytes").type in _BINARY
    return (kind.value_type if pa.types.is_dictionary(kind) else kind) in _BINARY


def _contents(cells: pa.Array) -> list[bytes | None]:
    return [cell["bytes"] if isinstance(cell, dict) else cell for cell in cells.to_pylist()]


def midi_column(path: Path, name: str, chosen: str | None) -> str | None:
    """The column whose first files are MIDI, if there is one. Raises `Rejected` for damage."""
    undecided: list[str] | None = None
    for _, batch in _batches(path):
        if undecided is None:
            undecided = [field.name for field in batch.schema if _holds_bytes(field.type)]
            if chosen in undecided:
                return chosen
        cells = {column: list(filter(None, _contents(batch[column]))) for column in undecided}
        found = [c for c in undecided if any(b"MThd" in one[:_HEAD_BYTES] for one in cells[c])]
        if found and chosen is not None:
            raise SourceError(f"midi_column, in {name}: {unknown('column', chosen, found)}")
        if len(found) > 1:
            raise SourceError(
                f"{name} holds MIDI in the columns {' and '.join(found)}. Name the one to read in "
                "the setting midi_column."
            )
        undecided = [column for column in undecided if not cells[column]]
        if found or not undecided:
            return next(iter(found), None)
    return None


def table_rows(path: Path, column: str, limits: Limits) -> Iterator[TableRow]:
    """Other columns of bytes, such as audio, are left out. Raises `Rejected`."""
    size, expanded = path.stat().st_size, 0
    for _, batch in _batches(path):
        if (expanded := expanded + batch.nbytes) > max(
            size * limits.archive_ratio, limits.file_bytes
        ):
            raise Rejected(
                "archive_too_large",
                f"Its {size:,} bytes expand to {expanded:,} or more. Raise limits.archive_ratio "
                "if you trust it.",
            )
        plain = [field.name for field in batch.schema if "binary" not in str(field.type)]
        with _damage():
            others = json.loads(json.dumps(batch.select(plain).to_pylist(), default=str))
            cells = batch[column].to_pylist()
        for cell, columns in zip(cells, others, strict=True):
            if isinstance(cell, dict):
                yield TableRow(cell["bytes"], {"path": cell.get("path"), **columns})
            else:
                yield TableRow(cell, columns)


class _Cursor(threading.local):
    """Where this thread read last, so that a worker that goes forward unpacks each row once."""

    def __init__(self) -> None:
        self.key: object = None
        self.batches: Iterator[tuple[int, pa.RecordBatch]] = iter(())
        self.start = 0
        self.contents: list[bytes | None] = []


_cursor = _Cursor()


def read_row(path: Path, version: str, column: str, row: int) -> bytes:
    key = os.getpid(), path, version, column
    if _cursor.key != key or row < _cursor.start:
        _cursor.batches, _cursor.start, _cursor.contents = _batches(path, [column], row), 0, []
    _cursor.key = None
    while row >= _cursor.start + len(_cursor.contents):
        if (following := next(_cursor.batches, None)) is None:
            raise Rejected("unreadable", "The table no longer has this row. Run again.")
        start, batch = following
        if row < start + len(batch):
            _cursor.start, _cursor.contents = start, _contents(batch[column])
    _cursor.key = key
    return _cursor.contents[row - _cursor.start] or b""
