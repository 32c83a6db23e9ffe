"""The objects of a bucket as a tree of files, asked for in as few requests as will do."""

import hashlib
import io
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache, partial
from typing import IO, Any

import fsspec

from batchwright.errors import BatchwrightError, SourceError
from batchwright.sources.blocks import SMALL_BYTES, CachedBlocks, ranged_file
from batchwright.sources.remote import ObjectMissing, Remote, time_limit
from batchwright.sources.trees import FOLDER, KnownFiles, Stamp, joined, version_of

# As GCS, S3, Azure and the Hugging Face hub call it, and then what plainer stores offer.
_VERSIONS = ("generation", "ETag", "etag", "blob_id", "mtime", "created")
# These list all below a folder at once. Others' `find` passes over a folder that it cannot list.
_FLAT_STORES = ("gs://", "gcs://", "az://", "abfs://", "hf://")
_SINGLE_LOOKS, _FOLDERS_LOOKED_INTO = 3, 16
_PAGE_BYTES = 500_000

_Details = Mapping[str, object]


class Bucket:
    """Remembers each answer, so that one process sees one version of each object.

    It asks for a few names one by one, and lists their folder once more are wanted. When files are
    found in many folders, it lists everything below the folder that holds those.
    """

    def __init__(self, url: str) -> None:
        self._url, self._remote, self._lock = url, Remote(url), threading.RLock()
        self._single: dict[str, Stamp | None] = {}
        self._shallow: dict[str, dict[str, Stamp]] = {}
        self._deep: dict[str, KnownFiles] = {}
        self._looks: Counter[str] = Counter()
        self._with_files: set[str] = set()
        self._spread: Counter[str] = Counter()
        self._large = lru_cache(8)(self._blocks)

    def stamp(self, name: str) -> Stamp | None:
        folder, _, base = name.rpartition("/")
        with self._lock:
            if name in self._single:
                return self._single[name]
            if (known := self._known(name)) and (known[1] or known[0].children("")):
                return known[0].stamp(known[1])
            self._looks[folder] += 1
            if name and (folder in self._shallow or self._looks[folder] > _SINGLE_LOOKS):
                found = self._listed(folder).get(base)
            else:
                found = self._single[name] = self._asked(name)
            if found not in (None, FOLDER):
                self._note_file_in(folder)
            return found

    def children(self, folder: str) -> list[str]:
        with self._lock:
            known = self._known(folder)
            return known[0].children(known[1]) if known else sorted(self._listed(folder))

    def files(self, folder: str) -> Iterator[str]:
        with self._lock:
            known, inner = self._known(folder) or (self._list_all(folder), "")
        return known.files(inner)

    def open(self, name: str, stamp: Stamp) -> IO[bytes]:
        if stamp[0] > SMALL_BYTES:
            return ranged_file(stamp[0], self._large(name, stamp).read_at)
        # At once, since a decoder might take a fault of the network for one of the file.
        return io.BytesIO(ranged_file(stamp[0], self._blocks(name, stamp).read_at).read())

    def _blocks(self, name: str, stamp: Stamp) -> CachedBlocks:
        return CachedBlocks(
            ascii((self._url, name, stamp)), stamp[0], partial(self._fetch, name, stamp)
        )

    def _fetch(self, name: str, stamp: Stamp, start: int, stop: int) -> bytes:
        """Bytes of another version must never be kept under this one's signature."""
        size = stamp[0]

        def is_right(content: bytes) -> bool:
            # The ETag of most small objects is their MD5, which spares a request.
            md5 = hashlib.md5(content, usedforsecurity=False).hexdigest()
            if stop - start < size or version_of(md5) != stamp[3]:
                self._require_unchanged(name, stamp)
            return True

        try:
            return self._remote.read(name, start, stop, is_right=is_right)
        except BatchwrightError:
            self._require_unchanged(name, stamp)
            raise

    def _require_unchanged(self, name: str, stamp: Stamp) -> None:
        if self._url.startswith("hf://"):  # A commit cannot change, and the hub limits requests.
            return
        if (now := self._asked(name)) != stamp:
            self._single[name] = now
            raise BatchwrightError(
                f"{self._remote.shown(name)} changed during the run. Run again once it is written."
            ) from None

    def _known(self, name: str) -> tuple[KnownFiles, str] | None:
        """A whole listing that covers the name, and the name within it."""
        top = name
        while top not in self._deep:
            if not top:
                return None
            top = top.rpartition("/")[0]
        return self._deep[top], name[len(top) :].lstrip("/")

    def _note_file_in(self, folder: str) -> None:
        if folder in self._with_files:
            return
        self._with_files.add(folder)
        parts = folder.split("/")
        above = ["/".join(parts[:depth]) for depth in reversed(range(len(parts)))]
        self._spread.update(above)
        if crowded := [top for top in above if self._spread[top] > _FOLDERS_LOOKED_INTO]:
            self._list_all(crowded[0])
            self._spread.subtract(dict.fromkeys(above, self._spread[crowded[0]]))

    def _asked(self, name: str) -> Stamp | None:
        with suppress(ObjectMissing):
            return self._stamp_of(name, self._remote.retried(name, _details))
        return None

    def _listed(self, folder: str) -> dict[str, Stamp]:
        if folder not in self._shallow:
            self._shallow[folder] = self._stamps(folder, deep=False)
        return self._shallow[folder]

    def _list_all(self, folder: str) -> KnownFiles:
        known = KnownFiles(stamps := self._stamps(folder, deep=True))
        if (hidden := known.hidden(stamps)) is not None:
            raise SourceError(
                f"{self._remote.shown(joined(folder, hidden))} has a name that no file could have: "
                "a folder has it too, or a part of it is empty or only dots. Rename or remove it."
            )
        self._deep[folder] = known
        return known

    def _stamps(self, folder: str, deep: bool) -> dict[str, Stamp]:
        stamps: dict[str, Stamp] = {}
        listing = self._s3_pages if self._url.startswith("s3://") else self._listing
        try:
            for name, details in listing(folder, deep):
                # A console makes a folder by storing an empty object whose name ends in a slash.
                if name and not name.endswith("/") and stamps.get(name) != FOLDER:
                    stamps[name] = self._stamp_of(joined(folder, name), details)
        except ObjectMissing:
            if stamps:  # Part of a listing must not pass for the whole.
                raise
        return stamps

    def _listing(self, folder: str, deep: bool) -> Iterator[tuple[str, _Details]]:
        at_once = deep and self._url.startswith(_FLAT_STORES)

        def once(files: fsspec.AbstractFileSystem, url: str) -> list[tuple[str, _Details]]:
            files.invalidate_cache()
            found = files.find(url, detail=True).values() if at_once else files.ls(url, detail=True)
            start = len(files.info(url)["name"].strip("/")) + 1
            return [(_name_in(details)[start:], details) for details in found]

        for name, details in self._remote.retried(folder, once):
            yield name, details
            if deep and not at_once and name and details["type"] == "directory":
                for inner, own in self._listing(joined(folder, name), deep):
                    yield f"{name}/{inner}", own

    def _s3_pages(self, folder: str, deep: bool) -> Iterator[tuple[str, _Details]]:
        """s3fs would start again after a fault, and takes quadratic time over many folders."""
        prefix = f"{folder}/" if folder else ""
        asked = {"Bucket": self._url[len("s3://") :], "Prefix": prefix}
        asked |= {} if deep else {"Delimiter": "/"}

        def once(files: fsspec.AbstractFileSystem, _: str) -> dict[str, Any]:
            limit = time_limit(files, _PAGE_BYTES)
            return files.call_s3("list_objects_v2", **asked, **files.req_kw, **limit)

        while True:
            page = self._remote.retried(folder, once)
            for one in page.get("Contents", ()):
                yield one["Key"][len(prefix) :], {"type": "file", "size": one["Size"], **one}
            for one in page.get("CommonPrefixes", ()):
                yield one["Prefix"][len(prefix) : -1], {"type": "directory"}
            if not page.get("IsTruncated"):
                return
            asked["ContinuationToken"] = page["NextContinuationToken"]

    def _stamp_of(self, name: str, details: _Details) -> Stamp:
        if details["type"] == "directory":
            return FOLDER
        size, version = details.get("size"), next(filter(None, map(details.get, _VERSIONS)), None)
        if not isinstance(size, int) or version is None:
            raise SourceError(
                f"The store gives no size or no version for {self._remote.shown(name)}, so a "
                "change would go unnoticed. Download it, and name the copy."
            )
        if isinstance(version, datetime):  # A driver may spell one time in two ways.
            version = version.timestamp()
        return size, 0, 0, version_of(str(version).strip('"'))


def _details(files: fsspec.AbstractFileSystem, url: str) -> _Details:
    files.invalidate_cache()
    details: _Details = files.info(url, **time_limit(files))
    return details


def _name_in(details: _Details) -> str:
    name = str(details["name"]).lstrip("/")
    return name.rstrip("/") if details["type"] == "directory" else name
