"""Reads and writes dvc.lock, which also records the outputs of the user's own stages.

DVC reruns a stage that the file does not record, and first deletes its outputs. So the file is
never just set aside.
"""

import hashlib
import re
from pathlib import Path

from dvc.repo import Repo
from dvc.schema import COMPILED_LOCKFILE_SCHEMA
from dvc.stage import PipelineStage, Stage
from dvc.stage.serialize import to_single_stage_lockfile
from dvc.utils import strictyaml
from dvc.utils.serialize import EncodingError, dumps_yaml, parse_yaml_for_update

from batchwright import terminal
from batchwright.atomic import write_atomically
from batchwright.dvc_adapter.repository import dataset_of, name_of
from batchwright.errors import BatchwrightError
from batchwright.workspace import Workspace

_MERGE_MARKER = re.compile(rb"^(<{7}|={7}|>{7})", re.MULTILINE)
_HEADER = "schema: '2.0'\nstages:\n"
_ENTRY = re.compile(r"^  ([\w@.-]+):\n(?:    .*\n)+", re.MULTILINE)


class LockFile:
    """Use it while holding the repository's lock."""

    def __init__(self, repo: Repo, workspace: Workspace) -> None:
        self._repo, self._workspace = repo, workspace
        self._path, self._copy = workspace.root / "dvc.lock", workspace.local / "dvc.lock.copy"
        self._expected: bytes | None = None
        """What it holds, as far as we know. None once somebody else has written it."""

    def check(self) -> None:
        """Refuses an unfinished merge, and replaces a torn file with our copy of it."""
        if self._path.exists():
            self._check(self._path.read_bytes())
        self._expected = self._content()

    def md5(self) -> str | None:
        """Of the content that describes the stages as DVC holds them, if that is known."""
        if self._expected is None:
            return None
        return hashlib.md5(self._expected, usedforsecurity=False).hexdigest()

    def _content(self) -> bytes:
        return self._path.read_bytes() if self._path.exists() else _HEADER.encode()

    def _check(self, content: bytes) -> None:
        copy = self._copy.read_bytes() if self._copy.exists() else None
        if content == copy:
            return
        if _MERGE_MARKER.search(content):
            raise BatchwrightError(
                "dvc.lock holds the markers of an unfinished git merge. Resolve them, or keep one "
                "side with `git checkout --ours dvc.lock`, and run again."
            )
        if _is_valid(self._path) and not (copy and _is_cut_short(content, copy)):
            write_atomically(self._copy, content)
        else:
            self._restore(content, copy if copy and _is_valid(self._copy) else None)

    def record(self, stage: Stage) -> None:
        """DVC's own `dump` rewrites the file in place, even if nothing in it has changed."""
        if not isinstance(stage, PipelineStage) or Path(stage.path).parent != self._path.parent:
            stage.dump(update_pipeline=False)
            return
        if (before := self._content()) != self._expected:
            self._expected = None
        text = _with_entry(before.decode(), str(stage.name), to_single_stage_lockfile(stage))
        if (content := text.encode()) == before:
            return
        write_atomically(self._path.resolve(), content)
        write_atomically(self._copy, content)
        self._expected = self._expected and content
        self._repo.scm_context.track_file(self._path.name)

    def _restore(self, torn: bytes, copy: bytes | None) -> None:
        write_atomically(kept := self._workspace.local / "dvc.lock.damaged", torn)
        try:
            write_atomically(self._path.resolve(), copy or b"schema: '2.0'\nstages: {}\n")
            if endangered := self._unrecorded_stages():
                raise BatchwrightError(
                    f"dvc.lock is damaged, and without it DVC would delete the outputs of your "
                    f"stage {endangered[0]}. Bring it back with `git checkout dvc.lock`, or delete "
                    f"it and record them as they are with `dvc commit -f {' '.join(endangered)}`."
                )
        except BaseException:
            write_atomically(self._path.resolve(), torn)
            raise
        done = "is restored from the last run's copy" if copy else "will be written anew"
        terminal.say(f"dvc.lock was damaged, and {done}. The damaged one is {kept}.")

    def _unrecorded_stages(self) -> list[str]:
        return [
            name_of(stage)
            for stage in self._repo.index.stages
            if Path(stage.path) == self._path.with_suffix(".yaml")
            and not dataset_of(name_of(stage))
            and any(out.exists and out.workspace_status() for out in stage.outs)
        ]


def _with_entry(text: str, name: str, entry: dict[str, object]) -> str:
    """In DVC's own layout only that entry is parsed and written, or each would cost as all do."""
    if _ENTRY.sub("", text) != _HEADER:
        return _whole_with_entry(text, name, entry)
    old = next((found for found in _ENTRY.finditer(text) if found[1] == name), None)
    start, end = old.span() if old else (len(text), len(text))
    alone = _whole_with_entry(_HEADER + text[start:end], name, entry)
    return text[:start] + alone.removeprefix(_HEADER) + text[end:]


def _whole_with_entry(text: str, name: str, entry: dict[str, object]) -> str:
    document = parse_yaml_for_update(text, "dvc.lock")
    stages = document["stages"] = document.get("stages") or {}
    if stages.get(name) == entry:
        return text
    stages[name] = entry
    return str(dumps_yaml(document))


def _is_valid(path: Path) -> bool:
    try:
        strictyaml.load(str(path), schema=COMPILED_LOCKFILE_SCHEMA)
    except (strictyaml.YAMLSyntaxError, strictyaml.YAMLValidationError, EncodingError):
        return False
    return True


def _is_cut_short(content: bytes, copy: bytes) -> bool:
    """The first part of a YAML file is often valid. A whole one ends between two stages."""
    if not content.endswith(b"\n"):
        return len(content) < len(copy.rstrip())
    return copy.startswith(content) and copy[len(content) :].startswith(b"    ")
