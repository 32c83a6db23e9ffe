"""Measures and trims the untracked caches."""

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from batchwright.context import Context
from batchwright.kinds.partitioned import PartitionedKind
from batchwright.samples import Sample
from batchwright.store.artifact import is_current, read_record
from batchwright.store.file_index import FileIndex, file_cache
from batchwright.work.measuring import measurement_cache
from batchwright.work.parallel import paths_of
from batchwright.work.partitions import STATES, partition_cache
from batchwright.workspace import Workspace
from batchwright.workspace.params import dataset_entries

_PLACES = {
    "Measurements": [
        f"cache/{name}" for name in ("measurements.sqlite", "partitions", "listings", "layouts")
    ],
    "File hashes": [
        f"cache/{name}.sqlite" for name in ("files", "md5", "scans", "checksums", "inventories")
    ],
    "Scratch files": ["scratch", "borrowed", "prefect/storage", "explorer"],
}


def cache_sizes(workspace: Workspace) -> dict[str, int]:
    return {
        what: sum(_size(workspace.local / place) for place in places)
        for what, places in _PLACES.items()
    }


def trim_caches(workspace: Workspace, everything: bool) -> None:
    # Folders first, since trimming a database needs room on a disk that may be full.
    for folder in [*_PLACES["Scratch files"], *(["cache"] if everything else [])]:
        shutil.rmtree(workspace.local / folder, ignore_errors=True)
    if not everything:
        contexts = [Context.load(workspace, name) for name in dataset_entries(workspace)]
        with measurement_cache(workspace) as cache:
            cache.keep_only(key for context in contexts for key in _measurement_keys(context))
        _trim_partitions(workspace, contexts)
        with file_cache(workspace) as cache:
            cache.keep_only(os.fsencode(path) for context in contexts for path in _paths(context))


def _trim_partitions(workspace: Workspace, contexts: Sequence[Context]) -> None:
    used: set[str] = set()
    for context in contexts:
        if isinstance(kind := context.kind, PartitionedKind) and _is_validated(context):
            used.update(kind.partitions(context).cached_keys())
    for path in partition_cache(workspace.local).glob("*"):
        if path.stem not in used:
            path.unlink()
    for folder in (workspace.local / "cache" / "listings").glob("*"):
        if folder.name not in {context.name for context in contexts}:
            shutil.rmtree(folder)


def _is_validated(context: Context) -> bool:
    with FileIndex(context.workspace) as files:
        folder = context.folder
        is_whole = all(is_current(folder, name, files.digest) for name in ("manifest", "validate"))
    return is_whole and (folder / "validate" / STATES).is_file()


def _samples(context: Context) -> Iterator[Sample]:
    if (record := read_record(context.folder / "manifest")) and not any(record.damage()):
        yield from context.samples()


def _measurement_keys(context: Context) -> Iterator[bytes]:
    prefix = context.measurer().cache_prefix
    return (prefix + sample.digest.encode() for sample in _samples(context))


def _paths(context: Context) -> Iterator[str | Path]:
    yield from context.folder.rglob("*")
    if context.source.exists():
        yield from (path for sample in _samples(context) for path in paths_of(sample, context.root))


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
