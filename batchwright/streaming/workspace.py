"""A workspace whose datasets are read from its DVC remote."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from batchwright.arguments import whole_number
from batchwright.errors import BatchwrightError, UsageError, unknown
from batchwright.sources.disk_cache import DiskCache
from batchwright.stages import STAGES
from batchwright.store.artifact import ArtifactRecord, read_record
from batchwright.store.places import Detached
from batchwright.store.shards import Shards
from batchwright.streaming.dvc_config import dvc_remote
from batchwright.streaming.dvc_lock import LockedFolder, file_at, locked_datasets
from batchwright.streaming.mirror import Mirror
from batchwright.streaming.shards import StreamedShards
from batchwright.workspace import Workspace, expanded

CACHE_BYTES = 20 * 10**9
_SHARD = ".shard"
# These come together, in one round of requests. Any other file comes when it is asked for.
_READ_TO_OPEN = re.compile(
    r"\w+/record\.json|manifest/(settings|inputs)/.*|validate/verdict\.json"
    r"|encode/(parts\.npy|shards\.json)|(bpe|index|weights|loader)/.*"
)


@dataclass(frozen=True, kw_only=True)
class Streamed(Detached):
    """It keeps the versions that were locked when it was made, and pickles with no credential."""

    remote: str | None
    rev: str | None
    cache_dir: Path
    cache_bytes: int
    datasets: Mapping[str, Mapping[str, LockedFolder]] = field(hash=False, repr=False)
    stand_in: Path | None = None
    """A folder that looks like `data/built`, for code that reads it directly."""

    @property
    def built(self) -> Path:
        return self.stand_in or super().built

    @property
    def params(self) -> Path:
        return self.stand_in / "params.yaml" if self.stand_in and self.rev else super().params

    def mirror(self, name: str) -> Mirror:
        if name not in self.datasets:
            raise unknown(f"dataset{self._where}", name, self.datasets)
        if not self.datasets[name]:
            raise BatchwrightError(f"{name} is not in dvc.lock{self._where}. {self.remedy(name)}")
        if name not in self._mirrors:
            remote = dvc_remote(self.root, self.remote)
            cache = DiskCache(self.cache_dir, self.cache_bytes)
            self._mirrors[name] = Mirror(name, self.datasets[name], remote, cache)
        return self._mirrors[name]

    def folder_of(self, name: str) -> Path:
        return self.mirror(name).folder

    def remedy(self, name: str) -> str:
        return f"Where its source is, run `batchwright run {name}` and `dvc push`, then commit."

    def provide(self, name: str, path: str | None = None) -> None:
        mirror = self.mirror(name)
        if path is None:
            mirror.bring(filter(_READ_TO_OPEN.fullmatch, mirror.files(STAGES)))
        else:
            start, files = f"{path.rstrip('/')}/", mirror.files([path.partition("/")[0]])
            mirror.bring(one for one in files if f"{one}/".startswith(start))

    def damage(self, name: str, record: ArtifactRecord) -> Iterable[tuple[Path, str]]:
        stage = record.folder.name
        listed = set(self.mirror(name).files([stage]))
        lost = (file for file in record.files if f"{stage}/{file}" not in listed)
        return [(Path(stage, file), "was missing when it was pushed") for file in lost]

    def shards_of(self, name: str, record: ArtifactRecord, checksums: np.ndarray | None) -> Shards:
        return StreamedShards(self.mirror(name), record, checksums)

    def __getstate__(self) -> dict[str, object]:
        return {one.name: getattr(self, one.name) for one in fields(self)}

    @cached_property
    def _mirrors(self) -> dict[str, Mirror]:
        return {}

    @property
    def _where(self) -> str:
        return f" at {self.rev}" if self.rev else ""


def streamed(
    workspace: Workspace,
    stream: bool | str = True,
    rev: str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    cache_bytes: int | None = None,
) -> Streamed:
    """The arguments are those of `open_dataset`."""
    if not isinstance(stream, bool | str):
        raise UsageError(f"stream must be True or the name of a DVC remote, not {stream!r}.")
    if isinstance(cache_bytes, float) and cache_bytes.is_integer():  # As in 50e9.
        cache_bytes = int(cache_bytes)
    return Streamed(
        workspace.root,
        remote=stream if isinstance(stream, str) else None,
        rev=rev,
        cache_dir=(
            workspace.local / "stream" if cache_dir is None else expanded(cache_dir)
        ).resolve(),
        cache_bytes=whole_number(
            "cache_bytes", CACHE_BYTES if cache_bytes is None else cache_bytes, 0
        ),
        datasets=locked_datasets(workspace, rev),
    )


@contextmanager
def small_artifacts(workspace: Streamed, names: Sequence[str]) -> Iterator[Workspace]:
    """The same workspace, whose `built` folder has all of these datasets but their shards.

    Each shard has an empty stand-in of its size, which `Built` does not read: it streams them.
    """
    with tempfile.TemporaryDirectory(prefix="batchwright-") as folder:
        workspace = replace(workspace, stand_in=Path(folder))
        if workspace.rev:  # A version is judged by the settings of its own time.
            workspace.params.write_bytes(file_at(workspace, workspace.rev, "params.yaml"))
        for name in names:
            mirror = workspace.mirror(name)
            small = [path for path in mirror.files(STAGES) if not path.endswith(_SHARD)]
            mirror.bring(small)
            for path in small:
                (link := workspace.built / name / path).parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(mirror.folder / path)
            encoded = read_record(workspace.built / name / "encode")
            for shard, known in encoded.files.items() if encoded else ():
                if shard.endswith(_SHARD):
                    with (workspace.built / name / "encode" / shard).open("wb") as file:
                        file.truncate(known["bytes"])
        yield workspace
