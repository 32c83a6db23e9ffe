"""One version of a dataset in a DVC remote, and the local copy of its small files."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePosixPath

from batchwright.errors import BatchwrightError, MachineError, explained
from batchwright.sources.disk_cache import DiskCache
from batchwright.sources.remote import ObjectMissing, Remote, WrongReply, patience
from batchwright.streaming.dvc_lock import LockedFolder
from batchwright.streaming.threads import all_at_once


class Mirror:
    """`folder` looks like `data/built/<name>`, but holds only what `bring` has been asked for."""

    def __init__(
        self, name: str, artifacts: Mapping[str, LockedFolder], remote: Remote, cache: DiskCache
    ) -> None:
        self.name, self.cache, self._artifacts, self._remote = name, cache, artifacts, remote
        self.folder = cache.group(json.dumps([name, artifacts], sort_keys=True), self)
        self.nbytes = sum(artifact.nbytes for artifact in artifacts.values())
        self._hashes: dict[str, dict[str, str]] = {}
        self._brought: set[str] = set()

    def files(self, stages: Iterable[str]) -> list[str]:
        """The paths, from `folder`, of these stages' files."""
        known = [stage for stage in stages if stage in self._artifacts]
        all_at_once(self._list, [stage for stage in known if stage not in self._hashes])
        return [f"{stage}/{path}" for stage in known for path in self._hashes[stage]]

    def bring(self, paths: Iterable[str]) -> None:
        """Downloads those of these `files` that are not here, or are damaged."""
        wanted = [path for path in paths if path not in self._brought]
        all_at_once(lambda path: self._bring(path, self._md5(path)), wanted)
        self._brought.update(wanted)

    def read(self, path: str, start: int, stop: int, is_right: Callable[[bytes], bool]) -> bytes:
        """A range of one of its `files`."""
        return self._read(path, self._md5(path), is_right, start, stop)

    def _md5(self, path: str) -> str:
        stage, _, name = path.partition("/")
        return self._hashes[stage][name]

    def _list(self, stage: str) -> None:
        self._bring(path := f"{stage}.dir", self._artifacts[stage].md5)
        entries = json.loads((self.folder / path).read_bytes())
        hashes = {entry["relpath"]: entry["md5"] for entry in entries}
        for name in map(PurePosixPath, hashes):
            if name.is_absolute() or ".." in name.parts or "\n" in str(name):
                raise BatchwrightError(
                    f"The {stage} stage of {self.name} lists the file {str(name)!r}, which lies "
                    "outside its folder. Build and push it again."
                )
        self._hashes[stage] = hashes

    def _bring(self, path: str, md5: str) -> None:
        file, expected = self.folder / path, md5.removesuffix(".dir")

        def is_right(content: bytes) -> bool:
            return hashlib.md5(content, usedforsecurity=False).hexdigest() == expected

        if _md5_of(file) == expected:
            return
        seconds = 3 * patience() + self._most_bytes(path) / 1e6
        with explained(), self.cache.claim(str(file), seconds) as is_ours:
            if _md5_of(file) == expected:
                return
            if not is_ours:
                raise MachineError(
                    f"Another process has been fetching {path} of {self.name} for {seconds:.0f} s. "
                    "End it if it is stuck, or use another cache_dir."
                )
            self.cache.put_in(self.folder, path, self._read(path, md5, is_right))

    def _most_bytes(self, path: str) -> int:
        stage = path.partition("/")[0]
        # Shards are nearly all of their stage's size, and are never brought.
        nbytes = self._artifacts[stage].nbytes if stage in self._artifacts else 0
        return nbytes // 100 if stage == "encode" else nbytes

    def _read(
        self,
        path: str,
        md5: str,
        is_right: Callable[[bytes], bool],
        start: int | None = None,
        stop: int | None = None,
    ) -> bytes:
        place, most = f"files/md5/{md5[:2]}/{md5[2:]}", self._most_bytes(path)
        try:
            return self._remote.read(place, start, stop, is_right=is_right, most_bytes=most)
        except ObjectMissing as error:
            raise ObjectMissing(
                f"{error} It holds {path} of {self.name}, so this version was never pushed, or "
                "`dvc gc` has removed it. Run `dvc push` in a workspace that has it, or give "
                "another version as `rev`."
            ) from None
        except WrongReply as error:
            raise WrongReply(
                f"{error} It holds {path} of {self.name}. If the network is sound, that object is "
                "damaged: delete it from the remote, and run `dvc push` in a workspace that has it."
            ) from None


def _md5_of(file: Path) -> str | None:
    try:
        with file.open("rb") as opened:
            return hashlib.file_digest(
                opened, lambda: hashlib.md5(usedforsecurity=False)
            ).hexdigest()
    except FileNotFoundError:
        return None
