"""Finds the file that a manifest means by a path, without leaving the media root."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from batchwright.errors import Rejected
from batchwright.kinds.conversations.manifests.packed_media import PackedMedia
from batchwright.kinds.conversations.records import excerpt
from batchwright.sources.paths import below, is_file, path_at, signature
from batchwright.sources.source import as_folder
from batchwright.sources.urls import is_url, masked

_DRIVE = re.compile(r"[A-Za-z]:/")
_FOLDERS_SEARCHED, _SEARCHES = 300, 20


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().strip()


class MediaRoot:
    """`shown` is the root as the settings give it. Messages and suggestions start from that."""

    def __init__(self, folder: Path, shown: str, allow_outside: bool) -> None:
        self.folder, self.shown, self._allow_outside = folder, shown, allow_outside
        self._prefixes = [f"{folder}/"]
        if not is_url(str(folder)):
            spellings = (os.path.normpath(str(folder.absolute())), folder.resolve())
            self._prefixes = [f"{spelling}/".replace("//", "/") for spelling in spellings]
        self.packed = PackedMedia(folder, self._names_in)
        self._listing = lru_cache(256)(self._list)
        self._better_root: str | None = None
        self._searches = 0

    def locate(self, written: str, subfolder: str = "", packed: bool = False) -> tuple[str, bool]:
        """The path from the root, and whether it is there. `subfolder` is tried first.

        With `packed`, a file that is not there is looked for inside archives.
        """
        if written[:7].lower() == "file://":
            written = unquote(written[7:])
        elif is_url(written):
            written, subfolder = self._under_root(written), ""
        written = written.replace("\\", "/")
        beside = self._inside(posixpath.join(subfolder, written)) if subfolder else None
        if beside and (found := self._match(beside) or (packed and self.packed.find(beside))):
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
        found = self._match(path) or (packed and self.packed.find(path))
        return found or path, bool(found)

    def _under_root(self, url: str) -> str:
        path = posixpath.normpath(url.removeprefix(self._prefixes[0]).replace("\\", "/"))
        if url.startswith(self._prefixes[0]) and path.partition("/")[0] not in ("", ".."):
            return path
        raise Rejected(
            "remote_media",
            f"{excerpt(masked(url), 120)} is a URL outside the media root, so it is not fetched. "
            "Download it into the media root and give its path, or set media_root to its bucket.",
        )

    def missing(self, path: str, packed: bool = True) -> str:
        """The message for a file that is not there."""
        parent, name = posixpath.split(path)
        if len(rivals := self._listing(parent).get(_folded(name), ())) > 1:
            return f"{path} could mean any of {', '.join(rivals)}. Spell it exactly."
        remedy = "Restore the file, or correct its path or media_root."
        if better := self.better_root(path):
            remedy = f"It is under {better}, so try setting media_root to that."
        elif not packed and (archive := self.packed.archive_near(path)):
            remedy = f"If it is inside an archive such as {archive}, set read_packed to true."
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
        better = f"{self.shown}/{self._better_root}"
        return str(path_at(better)) if is_url(better) else posixpath.normpath(better)

    def _inside(self, written: str) -> str | None:
        """By spelling alone: links that the user has put in the root are followed."""
        if _DRIVE.match(written):
            return None
        path = posixpath.normpath(written)
        if not path.startswith(("/", "../")) and path != "..":
            return path
        if is_url(self._prefixes[0]):
            path = str(self.folder / path)
        else:
            path = posixpath.normpath(posixpath.join(self._prefixes[0], path))
        return next((path[len(p) :] for p in self._prefixes if path.startswith(p)), None)

    def _is_file(self, path: str) -> bool:
        return is_file(path if path.startswith("/") else f"{self.folder}/{path}")

    def _is_folder(self, path: str) -> bool:
        with suppress(OSError):  # A link may loop, or lead somewhere forbidden.
            return (self.folder / path).is_dir()
        return False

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
        for name in self._names_in(folder):
            by_folded[_folded(name)].append(name)
        return dict(by_folded)

    def _names_in(self, folder: str) -> list[str]:
        try:
            return sorted(path.name for path in as_folder(below(self.folder, folder)).iterdir())
        except (FileNotFoundError, NotADirectoryError, PermissionError, ValueError):
            return []
        except OSError:
            if signature(str(self.folder / folder)) is None:  # A name too long, or a loop.
                return []
            raise

    def _nearby(self) -> Iterator[str]:
        def inside(folder: str) -> list[str]:
            paths = (f"{folder}/{name}" for name in self._names_in(folder) if name[0] != ".")
            return list(filter(self._is_folder, paths))

        children = inside(".")
        if is_url(self._prefixes[0]):  # No setting names the rest of the bucket.
            yield from children
            return
        yield from ("..", *children, "../..")
        yield from inside("..")
        for child in children:
            yield from inside(child)
