"""Has DVC run one of our stages without reading or copying the files that it left as they were."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from dvc.stage import PipelineStage, Stage
from dvc.stage.decorators import rwlocked
from dvc_data.hashfile.hash_info import HashInfo

from batchwright.dvc_adapter.inventory import files_in
from batchwright.sources.paths import signature
from batchwright.store.file_index import FileIndex
from batchwright.workspace import Workspace

_LARGE_BYTES, _COPIES_AT_ONCE = 1 << 20, 4


class _OwnStage(PipelineStage):
    workspace: Workspace

    @rwlocked(write=["outs"])
    def remove_outs(self, ignore_remove: bool = False, force: bool = False) -> None:
        """Leaves kept outputs alone, since our stages replace files and never edit them.

        DVC would copy each linked file, and chmod the others so that they all look changed.
        """
        for out in self.outs:
            if force or not out.persist:
                out.remove(ignore_remove=ignore_remove)

    def save_outs(self, allow_missing: bool = False) -> None:
        """Tells DVC the MD5s first. The stage has noted those of its largest files."""
        with FileIndex(self.workspace, "md5") as files:
            found = files.look_up(self._files())
        known = ((path, HashInfo("md5", md5), None) for path, (md5, _) in found.items() if md5)
        self.repo.state.save_many(known, self.repo.fs)
        super().save_outs(allow_missing)

    def commit(
        self, allow_missing: bool = False, filter_info: str | None = None, **options: object
    ) -> None:
        """Notes the digests of what DVC adds to its cache, which would else be read back."""
        with FileIndex(self.workspace, "md5") as md5s, FileIndex(self.workspace) as sha256s:
            before = md5s.look_up(self._files())
            entries = {p: self.repo.cache.local.oid_to_path(m) for p, (m, _) in before.items() if m}
            new = sha256s.look_up(p for p, entry in entries.items() if not Path(entry).exists())
            self._copy_side_by_side({before[path][0]: path for path in new})
            super().commit(allow_missing, filter_info, **options)
            # A hard link changes only a file's ctime. After any other change, it is read again.
            kept = [path for path in new if _is_same_file(before[path][1], signature(path))]
            md5s.note({name: before[path][0] for path in kept for name in (path, entries[path])})
            sha256s.note({path: new[path][0] for path in kept})

    def _copy_side_by_side(self, paths: dict[str, str]) -> None:
        """Adds the large ones of these files, by MD5, to a cache of copies. DVC uses one thread."""
        cache = self.repo.cache.local
        large = [md5 for md5, path in paths.items() if Path(path).stat().st_size > _LARGE_BYTES]
        if len(large) > 1 and cache.cache_types[0] in ("reflink", "copy"):
            with ThreadPoolExecutor(_COPIES_AT_ONCE) as threads:
                list(threads.map(lambda md5: cache.add(paths[md5], self.repo.fs, md5), large))

    def _files(self) -> Iterator[str]:
        return files_in(out.fs_path for out in self.outs)


@contextmanager
def as_own(stage: Stage, workspace: Workspace) -> Iterator[None]:
    """For a stage whose command is only ours. DVC has no hook between a stage's steps."""
    usual, stage.__class__ = type(stage), _OwnStage
    vars(stage)["workspace"] = workspace
    try:
        yield
    finally:
        stage.__class__ = usual


def _is_same_file(before: tuple[int, ...] | None, now: tuple[int, ...] | None) -> bool:
    return bool(before and now and (*before[:2], before[3]) == (*now[:2], now[3]))
