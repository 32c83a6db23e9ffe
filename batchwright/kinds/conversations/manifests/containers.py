"""Streams the rows of a manifest file. Its content, not its name, decides how it is read."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from batchwright.errors import Rejected, SourceError, is_machine_fault
from batchwright.kinds.conversations.manifests.json_text import (
    Row,
    json_lines,
    json_values,
    too_large,
)

if TYPE_CHECKING:
    from batchwright.kinds.conversations.settings import ConversationLimits

SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".parquet", ".arrow", ".feather")
_HEAD_BYTES, _HEADER_LINES, _ARROW_ROWS = 1 << 16, 30, 64
_TWO_LINES_OF_JSON = re.compile(r"(?:\}[ \t]*[\r\n]\s*|[\r\n])\{[ \t]*\"")


class Cells(dict[str, str]):
    """A row of CSV, in which numbers are text too."""


def read_rows(
    path: Path, name: str, limits: ConversationLimits, holds_turns: Callable[[str], bool]
) -> Generator[Row]:
    """`holds_turns(column)` finds the header of a CSV file. `name` is the file's, for messages."""
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
            file.seek(0)
            if head.startswith((b"PAR1", b"ARROW1", b"FEA1", b"\xff\xff\xff\xff")):
                yield from _columnar_rows(path, name, head, limits)
                return
            encoding = json.detect_encoding(head)
            start = head.decode(encoding, "replace").lstrip()
            # Bytes that are not UTF-8 survive as surrogates, which reject only their own record.
            with io.TextIOWrapper(file, encoding, "surrogateescape") as text:
                if _is_json_lines(start, path):
                    yield from json_lines(text, limits)
                elif start.startswith(("[", "{")):
                    yield from json_values(text, name, limits)
                elif start:
                    yield from _csv_rows(text, name, limits, holds_turns)
    except (OSError, UnicodeError) as error:
        if is_machine_fault(error):
            raise
        reason = getattr(error, "strerror", None) or error
        raise SourceError(f"Cannot read {name}: {reason}. Check the file.") from None


def _is_json_lines(start: str, path: Path) -> bool:
    if re.match(r"\[\s*(\{|\]|$)", start) or re.match(r"\{[ \t]*[\r\n]", start):
        return False
    if start.startswith("{"):
        # One object spread over indented lines is not a broken line followed by others.
        return not re.match(r"[^\r\n]*[,\[{][ \t]*[\r\n]+[ \t]+[^{\s]", start)
    is_named_so = path.suffix.lower() in (".jsonl", ".ndjson", ".json")
    return is_named_so and not start.startswith("[") and bool(_TWO_LINES_OF_JSON.search(start))


def _csv_rows(
    text: IO[str], name: str, limits: ConversationLimits, holds_turns: Callable[[str], bool]
) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.record_bytes))
    skipped, delimiter, header = _find_header(text, name, holds_turns)
    is_spaced = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    while True:
        first = skipped + reader.line_num + 1
        place = f"line {first}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            yield place, Rejected("bad_record", f"It is not valid CSV: {error}. Check its quotes.")
            # An open quote swallows the lines after it, and each of them may be a record.
            message = f"A quote in the record at line {first} runs on into it. Mend that one."
            for line in range(first + 1, skipped + reader.line_num + 1):
                yield f"line {line}", Rejected("bad_record", message)
            continue
        if not any(map(str.strip, cells)) or cells == header:
            continue
        if sum(map(len, cells)) > limits.record_bytes:
            yield place, too_large(limits)
        elif any(cells[len(header) :]):
            counts = f"It has {len(cells)} cells under a header of {len(header)}"
            yield place, Rejected("bad_record", f"{counts}. Quote cells that hold {delimiter!r}.")
        else:
            yield place, Cells(pair for pair in zip(header, cells, strict=False) if all(pair))


def _find_header(
    text: IO[str], name: str, holds_turns: Callable[[str], bool]
) -> tuple[int, str, list[str]]:
    """Reads past any title. Gives the lines read, the delimiter and the names of the columns."""
    for count in range(1, _HEADER_LINES + 1):
        line = text.readline(_HEAD_BYTES)
        splits = [(d, next(csv.reader([line], delimiter=d), [])) for d in ",;\t|"]
        delimiter, header = max(splits, key=lambda split: len(split[1]))
        if any(map(holds_turns, header)):
            named = [column.strip().lower() for column in header if column.strip()]
            if repeated := [column for column in named if named.count(column) > 1]:
                raise SourceError(f"{name} has two columns named {repeated[0]!r}. Rename one.")
            return count, delimiter, header
    raise SourceError(
        f"{name} is not JSON, JSONL, Parquet or Arrow, nor CSV with a column such as "
        "conversations, messages, instruction or query. Convert or unpack it, or map your column "
        "under rename.keys."
    )


def _columnar_rows(path: Path, name: str, head: bytes, limits: ConversationLimits) -> Iterator[Row]:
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


def _record_batches(path: Path, head: bytes) -> Generator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with pa.OSFile(str(path)) as file:
        if head.startswith(b"PAR1"):
            parquet = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            yield from parquet.iter_batches(_ARROW_ROWS, use_threads=False)
        elif head.startswith(b"\xff"):
            yield from pa.ipc.open_stream(file)
        else:
            reader = pa.ipc.open_file(file)
            yield from map(reader.get_batch, range(reader.num_record_batches))


def _plain_rows(batch: Any, limits: ConversationLimits) -> list[Any]:
    if batch.nbytes <= limits.record_bytes:
        return batch.to_pylist()
    rows = (batch.slice(row, 1) for row in range(len(batch)))
    return [too_large(limits) if r.nbytes > limits.record_bytes else r.to_pylist()[0] for r in rows]


def first_rows(rows: Generator[Row], count: int) -> list[Any]:
    with closing(rows):
        return [row for _, row in islice(rows, count)]
