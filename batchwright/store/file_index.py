"""Hashes files, skipping those whose signature is as last time."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Self

from batchwright.errors import is_machine_fault
from batchwright.sources.folders import CLOCK_TICK_NS
from batchwright.sources.paths import Signature, path_at, signature
from batchwright.sources.urls import is_url
from batchwright.store.cache import Cache
from batchwright.workspace import Workspace

_WORTH_THREADS_BYTES, _DOWNLOADS = 256 << 10, 16


def hash_file(path: str | Path, algorithm: str) -> str:
    """The empty string if it cannot be read, unless the machine is at fault."""
    try:
        with path_at(path).open("rb") as file:
            digest = hashlib.new(algorithm, usedforsecurity=False)
            return hashlib.file_digest(file, lambda: digest).hexdigest()
    except OSError as error:
        if is_machine_fault(error):
            raise
        return ""


def _tick(changed_ns: int) -> int:
    """A time with digits below 10 ms comes from a clock that ticks at least that often."""
    return 50 * 10**6 if changed_ns % 10**7 else CLOCK_TICK_NS


def file_cache(workspace: Workspace, algorithm: str = "sha256") -> Cache:
    name = "files" if algorithm == "sha256" else algorithm
    return Cache(workspace.local / "cache" / f"{name}.sqlite")


class FileIndex:
    def __init__(self, workspace: Workspace, algorithm: str = "sha256") -> None:
        self._cache, self._algorithm = file_cache(workspace, algorithm), algorithm
        self._opened = time.time_ns()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cache.close()

    def look_up(
        self, paths: Iterable[str], hash_many: Callable[[list[str]], Iterable[str]] | None = None
    ) -> dict[str, tuple[str, Signature]]:
        """Each path's digest, or "" if it cannot be read, and its signature beforehand.

        `hash_many` gives the `hash_file` of those that must be read, as on a cluster's workers.
        """
        signatures = {path: signature(path) for path in dict.fromkeys(paths)}
        files = {path: found for path, found in signatures.items() if found and found[0] >= 0}
        known = self._cache.get_many([os.fsencode(path) for path in files])
        digests, stale = {}, []
        for path, found in files.items():
            digest, then, hashed_at = known.get(os.fsencode(path), ("", None, 0))
            settled = hashed_at - found[2] > _tick(found[2]) or hashed_at >= self._opened
            if then == found and settled:
                digests[path] = digest
            else:
                stale.append(path)
        now, hashed = time.time_ns(), partial(hash_file, algorithm=self._algorithm)
        is_remote = any(map(is_url, stale))
        are_large = sum(files[path][0] for path in stale) > len(stale) * _WORTH_THREADS_BYTES
        if hash_many and stale:
            digests.update(zip(stale, hash_many(stale), strict=True))
        elif len(stale) > 1 and (is_remote or are_large):
            with ThreadPoolExecutor(_DOWNLOADS if is_remote else None) as threads:
                digests.update(zip(stale, threads.map(hashed, stale), strict=True))
        else:
            digests.update(zip(stale, map(hashed, stale), strict=True))
        self._cache.put_many(
            {
                os.fsencode(path): (digests[path], files[path], now)
                for path in stale
                if digests[path]
            }
        )
        return {path: (digests.get(path, ""), found) for path, found in signatures.items()}

    def note(self, digests: Mapping[str, str]) -> None:
        """For files that we have just written, so that they need not be read back."""
        self._cache.put_many(
            {
                os.fsencode(path): (digest, found, found[2] + CLOCK_TICK_NS + 1)
                for path, digest in digests.items()
                if (found := signature(path))
            }
        )

    def digest(self, path: Path) -> str:
        return self.look_up([str(path)])[str(path)][0]
