"""Versions of a workspace's data: the one on disk, and those that git and DVC keep."""

from __future__ import annotations

import json
import shutil
import subprocess
import tempfile
import weakref
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from batchwright.errors import BatchwrightError, UsageError
from batchwright.report.status import time_of
from batchwright.stages import STAGES_WITH_SETTINGS
from batchwright.store.history import previous_build
from batchwright.store.outcome import Outcome
from batchwright.workspace import Workspace
from batchwright.workspace.params import dataset_entries, parse_yaml

if TYPE_CHECKING:
    from batchwright.dvc_adapter.stored import StoredFiles


class Commit(NamedTuple):
    sha: str
    date: str
    subject: str


def find_commit(workspace: Workspace, revision: str) -> Commit:
    sha = _git(
        workspace, "rev-parse", "--verify", "-q", "--end-of-options", f"{revision}^{{commit}}"
    )
    if commit := sha and _newest(workspace, sha):
        return commit
    if _newest(workspace, "HEAD"):
        raise UsageError(
            f"Git knows no revision {revision!r}. Give a commit, a branch or a tag; to choose a "
            "dataset, use --dataset."
        )
    raise UsageError(
        "Nothing is committed yet, so there is no version to compare with. After a run, commit "
        "dvc.lock, dvc.yaml and params.yaml."
    )


def last_committed_build(workspace: Workspace) -> Commit | None:
    """The two files of a version may be committed one after the other."""
    locked = _newest(workspace, "HEAD", "--", "dvc.lock")
    return locked and _newest(workspace, "HEAD", "--", "dvc.lock", "params.yaml")


class Version(ABC):
    label: str

    @property
    @abstractmethod
    def entries(self) -> dict[str, object]:
        """The datasets of params.yaml."""

    @abstractmethod
    def is_validated(self, name: str) -> bool: ...

    @abstractmethod
    def file(self, name: str, path: str) -> Path:
        """A file among a dataset's artifacts. It lasts as long as this version does."""

    def settings(self, name: str, as_written: bool = True) -> dict[str, object]:
        """By dotted path: those that the stages saw, and as written those that only scans read."""
        built: dict[str, object] = {}
        for stage in STAGES_WITH_SETTINGS:
            view = json.loads(self.file(name, f"manifest/settings/{stage}.json").read_bytes())
            built |= _flat(view["settings"]) | _flat({"algorithm": view["revisions"]})
        entry = self.entries.get(name)
        written = _flat(entry) if as_written and isinstance(entry, dict) else {}
        groups = {path.rsplit(".", depth)[0] for path in built for depth in range(4)}
        return {path: value for path, value in written.items() if path not in groups} | built


class OnDisk(Version):
    label = "the workspace"

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    @cached_property
    def entries(self) -> dict[str, object]:
        try:
            return dataset_entries(self._workspace)
        except UsageError:  # A report says so, and still describes the artifacts.
            return {folder.name: None for folder in self._workspace.leftovers(())}

    def is_validated(self, name: str) -> bool:
        return name in self.entries and Outcome.read(self._workspace, name).verdict is not None

    def file(self, name: str, path: str) -> Path:
        return self._workspace.built / name / path


class PreviousBuild(Version):
    """The copy that a run kept of one dataset, before it built the present version."""

    label = "the previous build"

    def __init__(self, name: str, folder: Path) -> None:
        self._name, self._folder = name, folder
        self.built_at = time_of(folder / "validate" / "samples.parquet")

    @classmethod
    def before(cls, workspace: Workspace, outcome: Outcome) -> PreviousBuild | None:
        folder = previous_build(workspace, outcome) if outcome.verdict else None
        return cls(outcome.name, folder) if folder else None

    @property
    def entries(self) -> dict[str, object]:
        return {}

    def is_validated(self, name: str) -> bool:
        return name == self._name

    def file(self, name: str, path: str) -> Path:
        return self._folder / path


class Committed(Version):
    """Reads from DVC's cache, and with `use_remote` from its remote what the cache lacks."""

    def __init__(self, workspace: Workspace, commit: Commit, *, use_remote: bool) -> None:
        self._workspace, self._sha, self._use_remote = workspace, commit.sha, use_remote
        self.label = commit.sha[:7]

    @cached_property
    def entries(self) -> dict[str, object]:
        return self._yaml("params.yaml").get("datasets") or {}

    def is_validated(self, name: str) -> bool:
        # dvc.lock keeps a dataset that was removed, but may also be committed before params.yaml.
        is_listed = name in self.entries or not self._was_ever_listed(name)
        return is_listed and f"validate@{name}" in self._locked

    def file(self, name: str, path: str) -> Path:
        stage, _, file = path.partition("/")
        outputs = self._locked.get(f"{stage}@{name}", {}).get("outs", ())
        for output in (out for out in outputs if out["path"].endswith(f"/{name}/{stage}")):
            listing = json.loads(self._stored(output["md5"], name).read_bytes())
            for entry in (entry for entry in listing if entry["relpath"] == file):
                return self._stored(entry["md5"], name)
        raise BatchwrightError(f"The dvc.lock of {self.label} has no {path} for {name}.")

    def _was_ever_listed(self, name: str) -> bool:
        key = f"-G(^|[^[:alnum:]_-]){name}[\"']?[[:space:]]*:"
        return bool(_newest(self._workspace, key, self._sha, "--", "params.yaml"))

    def _stored(self, md5: str, name: str) -> Path:
        # By hash, since DVCFileSystem finds no workspace in a subfolder of an earlier commit.
        reason = ""
        if cached := self._files.in_cache(md5):
            return cached
        try:
            if self._use_remote and (fetched := self._files.download(md5, self._scratch / md5)):
                return fetched
        except Exception as error:  # Each kind of remote has errors of its own.
            reason = f", and its remote did not give it ({type(error).__name__}: {error})"
        raise BatchwrightError(
            f"DVC's cache does not hold {name} as of {self.label}{reason}. Push it from where it "
            f"was built, and run `dvc fetch --all-commits manifest@{name} validate@{name}`."
        )

    @cached_property
    def _scratch(self) -> Path:
        folder = tempfile.mkdtemp(prefix="batchwright-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    @cached_property
    def _locked(self) -> dict[str, Any]:
        return self._yaml("dvc.lock").get("stages") or {}

    @cached_property
    def _files(self) -> StoredFiles:
        from batchwright.dvc_adapter.stored import StoredFiles

        return StoredFiles(self._workspace)

    def _yaml(self, file: str) -> dict[str, Any]:
        text = _git(self._workspace, "show", f"{self._sha}:./{file}")
        return parse_yaml(text, f"{file} of {self.label}") or {}


def _flat(values: dict[str, object], prefix: str = "") -> dict[str, object]:
    flat: dict[str, object] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _newest(workspace: Workspace, *arguments: str) -> Commit | None:
    line = _git(workspace, "log", "-1", "--no-show-signature", "--format=%H %cs %s", *arguments)
    return Commit(*f"{line} ".split(" ", 2)) if line else None


def _git(workspace: Workspace, *arguments: str) -> str:
    """What git prints, or nothing if it fails or is not installed."""
    try:
        done = subprocess.run(["git", *arguments], cwd=workspace.root, capture_output=True)
    except FileNotFoundError:
        return ""
    return "" if done.returncode else done.stdout.decode("utf-8-sig", "replace").rstrip()
