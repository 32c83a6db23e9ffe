"""The files of a source, whether that is a folder, an archive or one file, here or at a URL."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from batchwright.sources import archives
from batchwright.sources.folders import walk
from batchwright.sources.paths import Signature, below, inside, signature
from batchwright.terminal import counted

_TYPES_NAMED = 6


@dataclass
class Folder:
    """Names are relative paths with forward slashes. What tools and systems leave is left out."""

    path: Path

    def names(self) -> Iterator[str]:
        """Every file, in a stable order. Raises `SourceError` if some cannot be listed."""
        return walk(self.path)

    def signature(self, name: str) -> Signature:
        return signature(f"{self.path}/{name}")

    def open(self, name: str) -> IO[bytes]:
        return below(self.path, name).open("rb")


class SingleFile(Folder):
    """A source of one file, which has its own name in the folder at `path`."""

    def __init__(self, file: Path) -> None:
        super().__init__(file.parent)
        self._name = file.name

    def names(self) -> Iterator[str]:
        yield self._name


def files_on_disk(path: Path) -> Folder:
    """The folder or the single file at `path`. An archive counts as one file."""
    return Folder(path) if path.is_dir() else SingleFile(path)


def is_archive_file(path: Path) -> bool:
    return archives.is_archive(path.name) and path.is_file()


def as_folder(path: Path) -> Path:
    """The path itself, unless it is an archive."""
    return inside(path) if is_archive_file(path) else path


def open_source(path: Path) -> Folder:
    """The files of the folder or the archive at `path`, or else the one file there."""
    return files_on_disk(as_folder(path))


def count_by_type(names: Iterable[str]) -> str:
    """Such as "12 .json files and 1 .xml file", for what a scan passed over. Empty for none."""
    types = Counter(posixpath.splitext(name)[1].lower() or "extensionless" for name in names)
    ranked = sorted(types.items(), key=lambda pair: (-pair[1], pair[0]))
    counts = [counted(count, f"{suffix} file") for suffix, count in ranked[:_TYPES_NAMED]]
    if others := sum(count for _, count in ranked[_TYPES_NAMED:]):
        counts.append(counted(others, "other file"))
    return " and ".join(filter(None, [", ".join(counts[:-1]), *counts[-1:]]))
