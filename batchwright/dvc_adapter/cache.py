"""Finds and removes damage in DVC's cache.

DVC never reads a write-protected entry again. It would link a damaged one into the workspace, keep
it in place of a repaired file, and push it to colleagues.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from dvc.exceptions import DvcException
from dvc.repo import Repo
from dvc.stage import Stage
from dvc.stage.cache import StageCache, _can_hash, _get_cache_hash, _get_stage_hash
from dvc.utils.serialize import load_yaml

from batchwright.dvc_adapter.repository import dataset_of, name_of, open_repository
from batchwright.store.file_index import FileIndex, hash_file
from batchwright.workspace import Workspace

Hashes = Callable[[Sequence[Path]], Sequence[str]]


def recorded_outputs(stage: Stage) -> dict[Path, str]:
    """The MD5 of each output. That of a folder ends in `.dir`, and names a list of its files."""
    return {Path(out.fs_path): out.hash_info.value for out in stage.outs if out.hash_info.value}


class CheckedCache(StageCache):
    """Takes the place of DVC's run cache, so that it restores nothing damaged."""

    def __init__(self, repo: Repo, workspace: Workspace) -> None:
        super().__init__(repo)
        self._workspace = workspace

    def drop_damaged(self, outputs: Iterable[str]) -> bool:
        """Deletes the damaged entries of these outputs, and says whether there were any."""
        with FileIndex(self._workspace, "md5") as files:

            def hashes(paths: Sequence[Path]) -> list[str]:
                found = files.look_up(map(str, paths))
                return [found[str(path)][0] for path in paths]

            damaged = set(_damaged_entries(self.repo, outputs, hashes))
        for entry in damaged:
            entry.unlink()
        return bool(damaged)

    def differs(self, outputs: Mapping[Path, str], is_wanted: Callable[[Path], bool]) -> bool:
        """Reads the wanted files of these outputs, where DVC would only look at their times."""
        return any(
            hash_file(output / name, "md5") != md5
            for output, listed in outputs.items()
            for name, md5 in _files_of(self.repo, listed).items()
            if is_wanted(output / name)
        )

    def records(self, output: str, name: str, content: bytes) -> bool:
        """Whether the folder with the MD5 `output` held this content under that name."""
        md5 = hashlib.md5(content, usedforsecurity=False).hexdigest()
        return _files_of(self.repo, output).get(name) == md5

    def expected_md5s(self, outputs: Mapping[Path, str]) -> Iterator[tuple[Path, str]]:
        """Of each file of these outputs, in the workspace and in the cache."""
        for output, listed in outputs.items():
            yield _entry(self.repo, listed), listed.removesuffix(".dir")
            for name, md5 in _files_of(self.repo, listed).items():
                yield from ((output / name, md5), (_entry(self.repo, md5), md5))

    def save(self, stage: Stage) -> None:
        self._sound_runs(stage)
        super().save(stage)

    def _load(self, stage: Stage) -> object:
        if not dataset_of(name_of(stage)):
            return super()._load(stage)
        self.drop_damaged(outputs := self._sound_runs(stage))
        return super()._load(stage) if outputs else None

    def _sound_runs(self, stage: Stage) -> list[str]:
        """The outputs of earlier runs on the same inputs. It deletes damaged notes of runs."""
        if not dataset_of(name_of(stage)) or not _can_hash(stage):
            return []
        outputs = []
        for note in Path(self._get_cache_dir(_get_stage_hash(stage))).glob("*"):
            with suppress(DvcException, ValueError, TypeError):
                if _get_cache_hash(run := load_yaml(note)) == note.name:
                    outputs += [out["md5"] for out in run["outs"]]
                    continue
            note.unlink()
        return outputs


def damaged_cache_entries(workspace: Workspace, names: Sequence[str]) -> dict[str, list[Path]]:
    """Reads every entry that dvc.lock records for these datasets. It deletes nothing."""
    damaged: dict[str, list[Path]] = {name: [] for name in names}
    with open_repository(workspace) as repo:
        for stage in repo.index.stages:
            if (dataset := dataset_of(name_of(stage))) in damaged:
                damaged[str(dataset)] += _damaged_entries(
                    repo,
                    recorded_outputs(stage).values(),
                    lambda paths: [hash_file(path, "md5") for path in paths],
                )
    for entry in (entry for entries in damaged.values() for entry in entries):
        with suppress(OSError):
            os.utime(entry)  # So that the next run reads it too.
    return damaged


def _entry(repo: Repo, md5: str) -> Path:
    return Path(repo.cache.local.oid_to_path(md5))


def _files_of(repo: Repo, output: str) -> dict[str, str]:
    """By path within the output. Nothing is known of a folder whose list is gone or damaged."""
    if not output.endswith(".dir"):
        return {"": output}
    if f"{hash_file(listing := _entry(repo, output), 'md5')}.dir" != output:
        return {}
    return {file["relpath"]: file["md5"] for file in json.loads(listing.read_bytes())}


def _damaged_entries(repo: Repo, outputs: Iterable[str], hashes: Hashes) -> Iterator[Path]:
    wanted = [md5 for output in outputs for md5 in (output, *_files_of(repo, output).values())]
    entries = {_entry(repo, md5): md5.removesuffix(".dir") for md5 in wanted}
    for (entry, md5), found in zip(entries.items(), hashes(list(entries)), strict=True):
        if found and found != md5:
            yield entry
