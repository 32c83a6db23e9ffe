"""Spares a scan when nothing that the last one looked at has been touched."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from batchwright.sources.blocks import CACHE_BYTES, cache_limit
from batchwright.sources.folders import CLOCK_TICK_NS
from batchwright.sources.paths import Signature, outermost, signature
from batchwright.sources.source import files_on_disk
from batchwright.sources.urls import is_url
from batchwright.stages import STAGES
from batchwright.store.artifact import ArtifactRecord
from batchwright.store.cache import Cache
from batchwright.store.hashing import digest_of
from batchwright.version import __version__

if TYPE_CHECKING:
    from batchwright.context import Context


def _digest(signatures: Iterable[tuple[str, Signature]]) -> str:
    digest = hashlib.sha256()
    for entry in signatures:
        digest.update(ascii(entry).encode())
    return digest.hexdigest()


class ScanMemo:
    """Watches every file in the source, every file of a sample, and the folders of the latter."""

    def __init__(self, context: Context, inputs: Mapping[str, bytes]) -> None:
        self._path = context.workspace.local / "cache" / "scans.sqlite"
        self._key = os.fsencode(context.folder)
        self._root = str(context.root)
        self._started = time.time_ns()
        source = files_on_disk(context.source)
        self._in_source = {f"{source.path}/{n}": source.signature(n) for n in source.names()}
        self._unclaimed = {path for path, found in self._in_source.items() if found is None}
        self._source = f"{source.path}/"
        self._elsewhere: dict[str, Signature] = {}
        self._say, self._downloads, self._download_bytes = context.say, set[str](), 0
        self._situation = digest_of(
            __version__,
            [context.revision(step) for step in ("measure", *STAGES)],
            dict(context.kind.revisions),
            context.all_settings.model_dump(mode="json"),
            {setting: digest_of(content) for setting, content in inputs.items()},
            _digest(self._in_source.items()),
        )

    def vouches_for(self, manifest: ArtifactRecord) -> bool:
        with Cache(self._path) as cache:
            memo = cache.get_many([self._key]).get(self._key)
        if memo is None or memo[:2] != (self._situation, manifest.fingerprint):
            return False
        return bool(memo[3] == _digest((path, signature(path)) for path in memo[2]))

    def watch(self, signatures: Mapping[str, Signature]) -> None:
        self._unclaimed.difference_update(signatures)
        for path, found in signatures.items():
            if path not in self._in_source and (archive := outermost(path)) != path:
                # Watching the members would mean listing, and so downloading, their archive.
                path, found = archive, signature(archive)
            if found and is_url(path):
                self._count_download(path, found[0])
            if path not in self._in_source:
                self._elsewhere[path] = found
                # A new neighbour can be a sidecar, or a better match for a misspelt name.
                while len(path := path.rpartition("/")[0]) >= len(self._root):
                    if path in self._elsewhere:
                        break
                    self._elsewhere[path] = signature(path)

    def _count_download(self, path: str, size: int) -> None:
        if path in self._downloads:
            return
        self._downloads.add(path)
        before, self._download_bytes = self._download_bytes, self._download_bytes + max(size, 0)
        if before <= (limit := cache_limit()) < self._download_bytes:
            self._say(
                f"the source is larger than the cache of downloads ({limit:,} bytes), so later "
                f"stages download parts of it again. Raise {CACHE_BYTES} if the disk has room."
            )

    def dead_links(self) -> list[str]:
        """Those in the source that are no watched sample's file, from the source's folder."""
        return sorted(path.removeprefix(self._source) for path in self._unclaimed)

    def save(self, manifest: ArtifactRecord) -> None:
        seen = (*self._in_source.values(), *self._elsewhere.values())
        if all(found is None or found[2] < self._started - CLOCK_TICK_NS for found in seen):
            watched = (list(self._elsewhere), _digest(self._elsewhere.items()))
            with Cache(self._path) as cache:
                cache.put_many({self._key: (self._situation, manifest.fingerprint, *watched)})
