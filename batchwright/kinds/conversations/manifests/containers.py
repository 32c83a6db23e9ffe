"""Streams the rows of a manifest file. Its content, not its name, decides how it is read."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, nullcontext, suppress
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING

from batchwright.errors import SourceError, is_machine_fault
from batchwright.kinds.conversations.manifests.csv_text import csv_rows
from batchwright.kinds.conversations.manifests.json_text import (
    Row,
    json_lines,
    json_values,
    text_lines,
    too_large,
)
from batchwright.sources.compression import without_compression
from batchwright.sources.expansion import expanded

if TYPE_CHECKING:
    import pyarrow as pa

    from batchwright.kinds.conversations.settings import ConversationLimits

SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".arrow", ".feather")
_HEAD_BYTES, _ARROW_ROWS = 1 << 16, 64
_JSON_TYPE = "arrow.json"
_TWO_LINES_OF_JSON = re.compile(r"(?:\}[ \t]*[\r\n]\s*|[\r\n])\{[ \t]*\"")


class StructRow(dict[str, object]):
    """A row of Parquet or Arrow, in which each object has every key that its column has."""


def read_rows(
    path: Path,
    name: str,
    limits: ConversationLimits,
    holds_turns: Callable[[str], bool],
    *,
    as_documents: bool = False,
) -> Generator[Row]:
    """`holds_turns(column)` finds the header of a CSV file. `name` is the file's, for messages.

    With `as_documents`, each line of a .txt file is a record of plain text.
    """
    try:
        with path.open("rb") as packed, expanded(packed, path, name) as file:
            suffix = PurePosixPath(without_compression(path.name)).suffix.lower()
            head = file.read(_HEAD_BYTES)
            file.seek(0)
            if head.startswith((b"PAR1", b"ARROW1", b"FEA1", b"\xff\xff\xff\xff")):
                is_plain = file is packed and isinstance(path, Path)
                yield from _columnar_rows(path if is_plain else file, name, head, limits)
                return
            encoding = json.detect_encoding(head)
            start = head.decode(encoding, "replace").lstrip()
            # Bytes that are not UTF-8 survive as surrogates, which reject only their own record.
            with io.TextIOWrapper(file, encoding, "surrogateescape") as text:
                if as_documents and suffix == ".txt":
                    yield from text_lines(text, limits)
                elif _is_json_lines(start, suffix):
                    yield from json_lines(text, limits)
                elif start.startswith(("[", "{")):
                    yield from json_values(text, name, limits)
                elif start:
                    yield from csv_rows(text, name, limits, holds_turns)
    except (OSError, UnicodeError) as error:
        if is_machine_fault(error):
            raise
        reason = getattr(error, "strerror", None) or error
        raise SourceError(f"Cannot read {name}: {reason}. Check the file.") from None


def _is_json_lines(start: str, suffix: str) -> bool:
    if re.match(r"\[\s*(\{|\]|$)", start) or re.match(r"\{[ \t]*[\r\n]", start):
        return False
    if start.startswith("{"):
        # One object spread over indented lines is not a broken line followed by others.
        return not re.match(r"[^\r\n]*[,\[{][ \t]*[\r\n]+[ \t]+[^{\s]", start)
    is_named_so = suffix in (".jsonl", ".ndjson", ".json")
    return is_named_so and not start.startswith("[") and bool(_TWO_LINES_OF_JSON.search(start))


def _columnar_rows(
    path: Path | IO[bytes], name: str, head: bytes, limits: ConversationLimits
) -> Iterator[Row]:
    import pyarrow as pa

    number = 0
    try:
        with closing(_record_batches(path, head)) as batches:
            for batch in batches:
                for start in range(0, len(batch), _ARROW_ROWS):
                    for row in _plain_rows(batch.slice(start, _ARROW_ROWS), limits):
                        number += 1
                        yield f"row {number}", row
    except (pa.ArrowException, OSError) as error:
        if is_machine_fault(error):
            raise
        raise SourceError(
            f"{name} is damaged or incomplete after {number:,} rows. Copy or download it again."
        ) from None


def _record_batches(path: Path | IO[bytes], head: bytes) -> Generator[pa.RecordBatch]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with pa.OSFile(str(path)) if isinstance(path, Path) else nullcontext(path) as file:
        if head.startswith(b"PAR1"):
            parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            yield from parquet.iter_batches(_ARROW_ROWS, use_threads=False)
        elif head.startswith(b"\xff"):
            yield from pa.ipc.open_stream(file)
        else:
            reader = pa.ipc.open_file(file)
            yield from map(reader.get_batch, range(reader.num_record_batches))


def _plain_rows(batch: pa.RecordBatch, limits: ConversationLimits) -> list[object]:
    if batch.nbytes > limits.record_bytes:
        if len(batch) == 1:
            return [too_large(limits)]
        return [row for n in range(len(batch)) for row in _plain_rows(batch.slice(n, 1), limits)]
    rows = [StructRow(row) for row in batch.to_pylist()]
    for column in batch.schema:
        if _JSON_TYPE in str(column.type):
            for row in rows:
                row[column.name] = _with_json_parsed(row[column.name], column.type)
    return list(rows)


def _with_json_parsed(value: object, kind: pa.DataType) -> object:
    """Hugging Face's `datasets` stores objects whose keys vary, such as messages, as JSON text."""
    if isinstance(value, list):
        return [_with_json_parsed(item, getattr(kind, "value_type", kind)) for item in value]
    if isinstance(value, dict):
        return {key: _with_json_parsed(item, kind.field(key).type) for key, item in value.items()}
    if isinstance(value, str) and getattr(kind, "extension_name", "") == _JSON_TYPE:
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def first_rows(rows: Generator[Row], count: int) -> list[Row]:
    with closing(rows):
        return list(islice(rows, count))
