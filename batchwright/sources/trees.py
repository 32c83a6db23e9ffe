"""What a bucket and an archive have in common: files under names, each with a signature."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import IO, Protocol

Stamp = tuple[int, int, int, int]
"""A file's size, mtime, ctime and inode. Off the disk, the last stands for its version."""
FOLDER: Stamp = (-1, 0, 0, 0)


class Tree(Protocol):
    """Names have forward slashes, and the top folder's is empty."""

    def stamp(self, name: str) -> Stamp | None:
        """`FOLDER` for a folder, and None if there is nothing."""

    def children(self, folder: str) -> list[str]: ...

    def files(self, folder: str) -> Iterator[str]:
        """All below it, in the order of a folder on disk."""

    def open(self, name: str, stamp: Stamp) -> IO[bytes]: ...


class KnownFiles:
    """A whole listing, held in memory."""

    def __init__(self, stamps: Mapping[str, Stamp]) -> None:
        self._folders: dict[str, dict[str, Stamp]] = {"": {}}
        for name, stamp in stamps.items():
            folder, _, base = name.rpartition("/")
            self._made(folder).setdefault(base, stamp)

    def stamp(self, name: str) -> Stamp | None:
        folder, _, base = name.rpartition("/")
        return self._folders.get(folder, {}).get(base) if name else FOLDER

    def children(self, folder: str) -> list[str]:
        return sorted(self._folders.get(folder, ()))

    def files(self, folder: str) -> Iterator[str]:
        for base, stamp in sorted(self._folders.get(folder, {}).items()):
            if stamp == FOLDER:
                yield from (f"{base}/{name}" for name in self.files(joined(folder, base)))
            else:
                yield base

    def _made(self, folder: str) -> dict[str, Stamp]:
        if folder not in self._folders:
            parent, _, base = folder.rpartition("/")
            self._made(parent)[base] = FOLDER
            self._folders[folder] = {}
        return self._folders[folder]

    def hidden(self, stamps: Mapping[str, Stamp]) -> str | None:
        """One of those names that no path reaches: it is a folder's too, or has an odd part."""
        for name, stamp in stamps.items():
            is_odd = not {"", ".", ".."}.isdisjoint(name.split("/"))
            if is_odd or (name in self._folders and stamp[0] > 0):
                return name
        return None


def joined(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder and name else folder or name


def version_of(*facts: object) -> int:
    """A number that fits where an inode would."""
    return int.from_bytes(hashlib.sha256(ascii(facts).encode()).digest()[:8], "little") >> 1
