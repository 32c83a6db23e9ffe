"""Recognises a dataset's own table of files and splits, such as MAESTRO's CSV or JSON."""

import re
from pathlib import Path

from batchwright.errors import SourceError, UsageError, is_machine_fault
from batchwright.sources.tables import Columns, MissingColumn, read_side_table

_EXTENSIONS = (".csv", ".tsv", ".json", ".jsonl")
_MAX_DEPTH = 2
_SPLIT_WORD = re.compile(
    rb"""(?im)(?:^|[,;\t|"\xbf\xfe]) *split *(?:[,;\t|"\r]|$)|"train(?:ing)?"\s*:\s*\["""
)


def may_be_listing(name: str) -> bool:
    return name.lower().endswith(_EXTENSIONS) and name.count("/") <= _MAX_DEPTH


def is_listing(content: bytes, name: str) -> bool:
    """Whether the reader of side tables finds a column of splits in it."""
    try:
        read_side_table(content, name, "split", keyed_as="file")
    except MissingColumn:
        return False
    except UsageError:
        # Many files have these extensions. One that is no table stops the scan only if it may have
        # been meant to give splits. Without its zero bytes, the ASCII in UTF-16 reads as ASCII.
        return _SPLIT_WORD.search(content.replace(b"\0", b"")) is not None
    return True


def keep_if_listing(path: Path, name: str, tables: dict[str, bytes]) -> None:
    try:
        if is_listing(content := path.read_bytes(), name):
            tables[name] = content
    except OSError as error:
        if is_machine_fault(error):
            raise
        if not isinstance(error, FileNotFoundError):
            raise SourceError(f"Cannot read {path}: {error.strerror}. Set listing: none.") from None


def read_columns(content: bytes, origin: str) -> Columns:
    """Empty if the table has no column of splits."""
    try:
        return read_side_table(content, origin, "split", keyed_as="file")
    except MissingColumn:
        return {}
    except UsageError as error:
        raise SourceError(f"{error} To do without that table, set listing: none.") from None
