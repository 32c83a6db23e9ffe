"""Merge tables on disk: a JSON list of `[left, right, merged]`."""

import json
import os
from pathlib import Path

from batchwright.atomic import write_atomically
from batchwright.bpe.checks import Merge, Merges, checked_merges
from batchwright.errors import UsageError


def save(merges: Merges, path: str | os.PathLike[str]) -> None:
    """Writes the merges as JSON, and creates parent folders. It never leaves half a file."""
    rows = ",".join(f"\n  {list(merge)}" for merge in checked_merges(merges))
    write_atomically(_file(path), f"[{rows}\n]\n".encode())


def load(path: str | os.PathLike[str]) -> list[Merge]:
    """Reads the merges that `save` wrote. It returns `[]` if there is no such file.

    A damaged file is refused.
    """
    try:
        content = _file(path).read_bytes()
    except FileNotFoundError:
        return []
    return loads(content, os.fspath(path))


def loads(content: bytes, origin: str) -> list[Merge]:
    """The table in `content`. `origin` names it in errors."""
    try:
        rows = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise _damaged(origin, f"It is not valid JSON: {error}.") from None
    if not isinstance(rows, list):
        raise _damaged(origin, "It must hold a JSON list of [left, right, merged].")
    try:
        return checked_merges(rows)
    except UsageError as error:
        raise _damaged(origin, str(error)) from None


def _file(path: str | os.PathLike[str]) -> Path:
    if Path(path).is_dir():
        raise UsageError(f"{Path(path)} is a folder. Name the merge table's JSON file.")
    return Path(path)


def _damaged(origin: str, fault: str) -> UsageError:
    return UsageError(
        f"Cannot use {origin} as a merge table. {fault} "
        "Restore the file from a good copy, or train the merges again."
    )
