"""Remembers what DVC last found in order, so that a run with nothing to do need not load DVC."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from batchwright.store.cache import Cache
from batchwright.store.file_index import FileIndex
from batchwright.store.hashing import digest_of
from batchwright.version import __version__
from batchwright.workspace import Workspace


class Inventory(NamedTuple):
    """Every file that decides whether some stages are up to date."""

    md5s: dict[str, str]
    """By path. A file that must not exist has the empty string."""
    outputs: list[str]
    """The files and folders that DVC tracks. No other file may appear in them."""


def keep_inventory(workspace: Workspace, datasets: Sequence[str], inventory: Inventory) -> None:
    with _cache(workspace) as cache:
        cache.put_many({_key(workspace, datasets): tuple(inventory)})


def matches_inventory(workspace: Workspace, datasets: Sequence[str]) -> bool:
    """Whether DVC would surely find up to date what a run of `datasets`, or of all, needs."""
    with _cache(workspace) as cache:
        kept = cache.get_many([key := _key(workspace, datasets)]).get(key)
    if kept is None:
        return False
    md5s, outputs = kept
    if any(path not in md5s for path in files_in(outputs)):
        return False
    with FileIndex(workspace, "md5") as files:
        return all(md5 == md5s[path] for path, (md5, _) in files.look_up(md5s).items())


def files_in(outputs: Iterable[str]) -> Iterator[str]:
    for output in outputs:
        if Path(output).is_dir():
            yield from (f"{root}/{name}" for root, _, names in os.walk(output) for name in names)
        else:
            yield output


def _cache(workspace: Workspace) -> Cache:
    return Cache(workspace.local / "cache" / "inventories.sqlite")


def _key(workspace: Workspace, datasets: Sequence[str]) -> bytes:
    return digest_of(__version__, os.fsencode(workspace.root), sorted(datasets)).encode()
