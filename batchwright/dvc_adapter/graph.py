"""The stages of dvc.yaml, run one at a time by DVC itself."""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import networkx
import psutil
from dvc.repo import Repo
from dvc.repo.reproduce import get_active_graph
from dvc.stage import Stage

from batchwright.dvc_adapter.cache import CheckedCache, recorded_outputs
from batchwright.dvc_adapter.inventory import Inventory, keep_inventory
from batchwright.dvc_adapter.lock_file import LockFile
from batchwright.dvc_adapter.locks import holding_repository
from batchwright.dvc_adapter.own_stage import as_own
from batchwright.dvc_adapter.repository import (
    dataset_of,
    name_of,
    open_repository,
    translated,
)
from batchwright.dvc_adapter.turns import Turns, taking_turns
from batchwright.errors import BatchwrightError, UsageError
from batchwright.stages import STAGES
from batchwright.store.artifact import (
    RECORD,
    NewerFormat,
    in_known_formats,
    is_current,
    read_record,
)
from batchwright.store.file_index import FileIndex, hash_file
from batchwright.workspace import Workspace, scripts_folder


@dataclass(frozen=True)
class Step:
    name: str
    """As DVC addresses it: `validate@songs`."""
    upstream: tuple[str, ...]
    dataset: str | None
    """None for a stage of the user's own."""

    @property
    def stage(self) -> str:
        return self.name.partition("@")[0]


class Graph:
    def __init__(self, workspace: Workspace, repo: Repo) -> None:
        self._workspace, self._lock_file = workspace, LockFile(repo, workspace)
        self._lock_file.check()
        self._repo = repo
        definitions = [workspace.root / name for name in ("dvc.yaml", "params.yaml", ".dvcignore")]
        definitions += map(Path, repo.config.files.values())
        self._definitions = {path: hash_file(path, "md5") for path in definitions}
        repo.stage_cache = self._cache = CheckedCache(repo, workspace)
        self._graph = get_active_graph(repo.index.graph)
        self._stages: dict[str, Stage] = {name_of(stage): stage for stage in self._graph}
        self._interrupted: set[str] = set()

    def plan(self, datasets: Sequence[str], everything: bool) -> list[Step]:
        """What the datasets need, one dataset after another, and then the rest of dvc.yaml."""
        targets = [f"{STAGES[-1]}@{name}" for name in datasets]
        if missing := [name for name in targets if name not in self._stages]:
            raise UsageError(f"dvc.yaml has no stage {missing[0]}. `batchwright init` restores it.")
        if everything:
            main = str(self._workspace.root / "dvc.yaml")
            targets += [name for name, stage in self._stages.items() if stage.path == main]
        ordered = {
            name_of(stage): stage
            for target in targets
            for stage in networkx.dfs_postorder_nodes(self._graph, self._stages[target])
        }
        # Every stage needs the manifest, and an arrow to each would crowd Prefect's picture.
        nearest = networkx.transitive_reduction(self._graph)
        return [
            Step(name, tuple(map(name_of, nearest.successors(stage))), dataset_of(name))
            for name, stage in ordered.items()
        ]

    def relink(self, steps: Sequence[Step]) -> None:
        """Renews links into DVC's cache, which lead nowhere once it or the workspace has moved."""
        with translated(self._workspace):
            for stage in (self._stage(step) for step in steps if step.dataset):
                if _remove_dead_links(stage):
                    self._cache.drop_damaged(recorded_outputs(stage).values())
                    stage.checkout(force=True, allow_missing=True)

    def drop_misnumbered_records(self, steps: Sequence[Step]) -> None:
        """Deletes each record that differs from dvc.lock's only by a higher format number.

        It would pass for a newer Batchwright's, which no stage may replace.
        """
        with translated(self._workspace):
            for stage in (self._stage(step) for step in steps if step.dataset):
                for folder, md5 in recorded_outputs(stage).items():
                    try:
                        if folder.is_dir():
                            read_record(folder)
                    except NewerFormat:
                        contents = in_known_formats(folder)
                        if any(self._cache.records(md5, RECORD, one) for one in contents):
                            (folder / RECORD).unlink()

    def is_stale(self, step: Step) -> bool:
        with translated(self._workspace):
            return self._is_damaged(step) or bool(self._stage(step).changed())

    def is_recorded(self, step: Step) -> bool:
        """Whether dvc.lock describes it as it is. A scan is stale even then."""
        if not step.dataset or step.stage != STAGES[0]:
            return not self.is_stale(step)
        with translated(self._workspace):
            stage = self._stage(step)
            if self._is_damaged(step) or stage.changed_stage() or stage.changed_outs():
                return False
            return bool(stage.deps_cached())

    def run(self, step: Step, environment: Mapping[str, str], forking: Mapping[str, str]) -> None:
        """Runs it or restores it from DVC's cache, and records it only if the result is sound."""
        path = os.pathsep.join([scripts_folder(), os.environ.get("PATH", os.defpath)])
        with translated(self._workspace):
            stage = self._stage(step)
            # A fork would escape what a user wraps the command in, such as `nice` or `srun`.
            if is_own := _has_our_command(stage, step):
                environment = {**environment, **forking}
            self._interrupted.add(step.name)
            # What is restored may be another input's result. What is then made anew may meet a
            # damaged entry of the same name. Each is found only afterwards.
            for force in (False, True, True):
                with as_own(stage, self._workspace) if is_own else nullcontext():
                    _run_interruptibly(stage, force, {**environment, "PATH": path})
                if not self._is_damaged(step):
                    self._lock_file.record(stage)
                    self._interrupted.remove(step.name)
                    return
        raise BatchwrightError(
            f"Its {step.stage} stage is still damaged or out of date after three tries. Check the "
            "disk, and that dvc.yaml does not freeze the stage."
        )

    def taking_turns(self) -> AbstractContextManager[Turns]:
        """Within it, threads may run stages side by side."""
        return taking_turns(self._repo)

    def take_inventory(self, datasets: Sequence[str], steps: Sequence[Step]) -> None:
        """Call it once all these steps are recorded. Only DVC can judge what a user has added."""
        root, lock_md5 = self._workspace.root, self._lock_file.md5()
        if not lock_md5 or b"vars" in (root / "dvc.yaml").read_bytes():
            return
        md5s, outputs = {**self._definitions, root / "dvc.lock": lock_md5}, []
        for step in steps:
            stage = self._stage(step)
            if not _has_our_command(stage, step) or stage.always_changed != (not step.upstream):
                return
            if any(md5s.get(Path(dep.fs_path), "") != dep.hash_info.value for dep in stage.deps):
                return
            md5s.update(self._cache.expected_md5s(recorded_outputs(stage)))
            outputs += [out.fs_path for out in stage.outs]
        inventory = Inventory({str(path): md5 for path, md5 in md5s.items()}, outputs)
        keep_inventory(self._workspace, datasets, inventory)

    def _stage(self, step: Step) -> Stage:
        # After a failed try it holds the hashes of the new inputs beside those of the old outputs,
        # and would restore those outputs as if they were new.
        if step.name in self._interrupted and self._stages[step.name].cmd:
            self._stages[step.name] = self._stages[step.name].reload()
            self._interrupted.remove(step.name)
        return self._stages[step.name]

    def _is_damaged(self, step: Step) -> bool:
        """DVC trusts sizes, times and dvc.lock, and we do not. Damage in its cache is deleted."""
        if step.dataset is None:
            return False
        stage, folder = self._stages[step.name], self._workspace.built / step.dataset
        outputs = recorded_outputs(stage)
        if self._cache.drop_damaged(outputs.values()) | _remove_dead_links(stage):
            return True
        with FileIndex(self._workspace) as files:
            if not is_current(folder, step.stage, files.digest):
                return True
        # The record vouches for the rest.
        return self._cache.differs(
            outputs, lambda path: path.name == RECORD or path.parent == folder / "metrics"
        )


@contextmanager
def open_graph(workspace: Workspace) -> Iterator[Graph]:
    """Call it with the workspace's own lock held."""
    with (
        open_repository(workspace) as repo,
        holding_repository(repo, workspace),
        repo.scm_context(quiet=True),
    ):
        yield Graph(workspace, repo)


def _has_our_command(stage: Stage, step: Step) -> bool:
    return bool(stage.cmd == f"sh .dvc/batchwright.sh {step.stage} {step.dataset}")


def _remove_dead_links(stage: Stage) -> bool:
    outputs = [Path(out.fs_path) for out in stage.outs]
    paths = (path for output in outputs for path in (output, *output.rglob("*")))
    dead = [path for path in paths if path.is_symlink() and not path.exists()]
    for path in dead:
        path.unlink()
    return bool(dead)


def _run_interruptibly(stage: Stage, force: bool, environment: Mapping[str, str]) -> None:
    """On the main thread, DVC would ignore Ctrl-C for as long as the command runs."""
    with ThreadPoolExecutor(1) as thread:
        work = thread.submit(stage.run, force=force, run_env=environment)
        try:
            work.result()
        finally:
            while not work.done():
                end_commands()
                wait([work], timeout=0.2)


def end_commands() -> None:
    """Of every stage that this process is running."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "DVC_STAGE" in process.environ():
                process.terminate()
