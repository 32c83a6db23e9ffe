"""Finds media that a manifest names as if the archives beside it had been unpacked."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from batchwright.errors import Rejected
from batchwright.sources import archives
from batchwright.sources.paths import below
from batchwright.sources.source import is_archive_file, open_source


class PackedMedia:
    """`names_in(folder)` lists a folder of the root."""

    def __init__(self, root: Path, names_in: Callable[[str], list[str]]) -> None:
        self._root, self._names_in = root, names_in
        self._archives_in, self._members_in = cache(self._archives), cache(self._members)

    def archive_near(self, path: str) -> str | None:
        """One in a folder above `path`, without looking into it."""
        return next((one for folder in _above(path) for one in self._archives_in(folder)), None)

    def find(self, path: str) -> str | None:
        """Its path through the one archive that holds it."""
        found = [one for folder in _above(path) for one in self._members_in(folder).get(path, ())]
        if len(found) > 1:
            raise Rejected(
                "unreadable_media",
                f"{path} could mean {found[0]} or {found[1]}. Write the one that is meant.",
            )
        return found[0] if found else None

    def _archives(self, folder: str) -> list[str]:
        names = filter(archives.is_archive, self._names_in(folder))
        paths = (posixpath.join(folder, name) for name in names)
        return [path for path in paths if is_archive_file(below(self._root, path))]

    def _members(self, folder: str) -> dict[str, list[str]]:
        found = defaultdict(list)
        for archive in self._archives_in(folder):
            for name in open_source(below(self._root, archive)).names():
                for place in archives.unpacked_places(archive, name):
                    found[place].append(f"{archive}/{name}")
        return found


def _above(path: str) -> Iterator[str]:
    while path and not path.startswith(("/", "../")):
        yield (path := posixpath.dirname(path))
