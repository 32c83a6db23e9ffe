"""Finds the file that a manifest means by a path, without leaving the media root."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from batchwright.errors import Rejected
from batchwright.kinds.conversations.records import excerpt
from batchwright.store.file_index import signature

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_DRIVE = re.compile(r"[A-Za-z]:/")
_FOLDERS_SEARCHED, _SEARCHES = 300, 20


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().strip()


class MediaRoot:
    """`shown` is the root as the settings give it. Messages and suggestions start from that."""

    def __init__(self, folder: Path, shown: str, allow_outside: bool) -> None:
        self.folder, self.shown, self._allow_outside = folder, shown, allow_outside
        self._prefixes = [
            f"{spelling}/".replace("//", "/")
            for spelling in (os.path.normpath(folder.absolute()), folder.resolve())
        ]
        self._listing = lru_cache(256)(self._list)
        self._better_root: str | None = None
        self._searches = 0

    def locate(self, written: str, subfolder: str = "") -> tuple[str, bool]:
        """The path from the root, and whether it is there. `subfolder` is tried first."""
        if written[:7].lower() == "file://":
            written = unquote(written[7:])
        elif _URL.match(written):
            raise Rejected(
                "remote_media",
                f"{excerpt(written, 120)} is a URL, and Batchwright fetches nothing. Download it "
                "into the media root, and give its path.",
            )
        written = written.replace("\\", "/")
        if subfolder:
            beside = self._inside(posixpath.join(subfolder, written))
            if beside and (found := self._match(beside)):
                return found, True
        path = self._inside(written)
        if path is None:
            if not self._allow_outside:
                raise Rejected(
                    "outside_media_root",
                    f"{excerpt(written, 120)} lies outside the media root, {self.shown}. Set "
                    "media_root to a folder that holds it, or allow_outside_root to true if you "
                    "trust the manifest.",
                )
            path = posixpath.normpath(written)
        found = self._match(path)
        return found or path, found is not None

    def missing(self, path: str) -> str:
        """The message for a file that is not there."""
        parent, name = posixpath.split(path)
        if len(rivals := self._listing(parent).get(_folded(name), ())) > 1:
            return f"{path} could mean any of {', '.join(rivals)}. Spell it exactly."
        remedy = "Restore the file, or correct its path or media_root."
        if better := self.better_root(path):
            remedy = f"It is under {better}, so try setting media_root to that."
        return f"{path} is not in the media root, {self.shown}. {remedy}"

    def better_root(self, path: str) -> str | None:
        """A folder near the root that does hold `path`."""
        if not (self._better_root and self._is_file(f"{self._better_root}/{path}")):
            self._searches += 1
            nearby = self._nearby() if self._searches <= _SEARCHES and path[:1] != "/" else ()
            candidates = islice(nearby, _FOLDERS_SEARCHED)
            found = next((one for one in candidates if self._is_file(f"{one}/{path}")), None)
            if found is None:
                return None
            self._better_root = found
        return posixpath.normpath(f"{self.shown}/{self._better_root}")

    def _inside(self, written: str) -> str | None:
        """By spelling alone: links that the user has put in the root are followed."""
        if _DRIVE.match(written):
            return None
        path = posixpath.normpath(written)
        if not path.startswith(("/", "../")) and path != "..":
            return path
        path = posixpath.normpath(posixpath.join(self._prefixes[0], path))
        return next((path[len(p) :] for p in self._prefixes if path.startswith(p)), None)

    def _is_file(self, path: str) -> bool:
        found = signature(path if path.startswith("/") else f"{self.folder}/{path}")
        return found is not None and found[0] >= 0

    def _match(self, path: str) -> str | None:
        if self._is_file(path):
            return path
        found = "/" if path.startswith("/") else ""
        for name in filter(None, path.split("/")):
            spellings = [name] if name == ".." else self._listing(found).get(_folded(name), [])
            if name not in spellings and len(spellings) != 1:
                return None
            found = posixpath.join(found, name if name in spellings else spellings[0])
        return found if self._is_file(found) else None

    def _list(self, folder: str) -> dict[str, list[str]]:
        by_folded = defaultdict(list)
        for entry in self._entries(folder):
            by_folded[_folded(entry.name)].append(entry.name)
        return dict(by_folded)

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(self.folder / folder) as entries:
                return sorted(entries, key=lambda entry: entry.name)
        except (FileNotFoundError, NotADirectoryError, PermissionError, ValueError):
            return []
        except OSError:
            if signature(str(self.folder / folder)) is None:  # A name too long, or a loop.
                return []
            raise

    def _nearby(self) -> Iterator[str]:
        def inside(folder: str) -> list[str]:
            entries = (e for e in self._entries(folder) if not e.name.startswith("."))
            # DirEntry.is_dir raises for a link that loops, or that leads somewhere forbidden.
            return [f"{folder}/{e.name}" for e in entries if os.path.isdir(e)]  # noqa: PTH112

        children = inside(".")
        yield from ("..", *children, "../..")
        yield from inside("..")
        for child in children:
            yield from inside(child)
