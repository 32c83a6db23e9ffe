"""The explorer's only write: the ids in a dataset's `exclude.file`."""

import codecs
import secrets
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count
from pathlib import Path

from batchwright.atomic import write_atomically
from batchwright.errors import BatchwrightError, UsageError
from batchwright.sources.matching import spelling
from batchwright.sources.text import decode_text
from batchwright.validation.exclusion import unquoted
from batchwright.workspace import Workspace
from batchwright.workspace.checking import load_settings
from batchwright.workspace.locking import LockHeld, locked
from batchwright.workspace.params import dataset_entries, read_yaml, write_yaml

_ENCODINGS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    b"": "utf-8",
}


@dataclass
class ExclusionEdit:
    file: str
    """As params.yaml names it."""
    ids: list[str]
    excludes: bool
    """False if the ids were taken out of the file."""
    contents: dict[Path, tuple[bytes | None, bytes]] = field(default_factory=dict)
    """What each file that was written held before and after."""
    are_positions: bool = False
    """Whether the ids are positions in the source, which shift when it is edited."""
    key: str = field(default_factory=lambda: secrets.token_hex(8))


class ListedIds:
    """The ids in `exclude.file` now, which the build may not know of yet."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        self._ids: frozenset[str] = frozenset()
        with suppress(BatchwrightError, OSError):  # The page's banner, or the next run, says why.
            if file := load_settings(workspace, name).exclude.file:
                self._ids = _ids_in(workspace.resolve(file).read_bytes())

    def __contains__(self, sample_id: str) -> bool:
        return spelling(sample_id) in self._ids


def exclude(workspace: Workspace, name: str, ids: Sequence[str]) -> ExclusionEdit:
    """Adds the ids to the dataset's file, which is made and named in params.yaml if need be."""
    for sample_id in ids:
        if len(sample_id.splitlines()) != 1:
            raise UsageError(
                f"The id {sample_id!r} holds a line break, and `exclude.file` has one id a line. "
                "List it under `exclude.ids` in params.yaml. Nothing was excluded."
            )
    with _alone(workspace):
        named = load_settings(workspace, name).exclude.file
        edit = ExclusionEdit(named or _unused_name(workspace, name), [], excludes=True)
        path = _on_disk(workspace, edit.file)
        lines = _lines_of(path)
        listed = set(map(_id_on, lines))
        edit.ids = [sample_id for sample_id in ids if spelling(sample_id) not in listed]
        ending = "\r\n" if lines and lines[0].endswith("\r\n") else "\n"
        if lines and not lines[-1].endswith(("\r", "\n")):
            lines[-1] += ending
        if edit.ids:
            _write_lines(path, [*lines, *(_quoted(one) + ending for one in edit.ids)], edit)
        if edit.ids and not named:
            try:
                _name_in_params(workspace, name, edit)
            except BaseException:
                path.unlink()
                raise
    return edit


def include(workspace: Workspace, name: str, ids: Sequence[str]) -> ExclusionEdit:
    """Takes the ids out of the dataset's file."""
    with _alone(workspace):
        named = load_settings(workspace, name).exclude.file
        lines = _lines_of(_on_disk(workspace, named)) if named else []
        listed = set(map(_id_on, lines))
        if not named or not (found := [one for one in ids if spelling(one) in listed]):
            raise UsageError(
                "`exclude.file` lists none of these samples. If they are left out, that is by "
                "another setting under `exclude` in params.yaml, or a run is due."
            )
        edit, unwanted = ExclusionEdit(named, found, excludes=False), set(map(spelling, found))
        kept = [line for line in lines if _id_on(line) not in unwanted]
        _write_lines(_on_disk(workspace, named), kept, edit)
    return edit


def undo(workspace: Workspace, name: str, edit: ExclusionEdit) -> None:
    """Puts back the files' bytes, or if they have been edited since, reverses only this edit."""
    with _alone(workspace):
        untouched = all(_content(path) == after for path, (_, after) in edit.contents.items())
        if untouched and not (len(edit.contents) > 1 and _is_running(workspace)):
            for path, (before, _) in reversed(edit.contents.items()):
                if before is None:
                    path.unlink()
                else:
                    write_atomically(path, before)
            return
    (include if edit.excludes else exclude)(workspace, name, edit.ids)


def _on_disk(workspace: Workspace, file: str) -> Path:
    if not isinstance(path := workspace.resolve(file), Path):
        raise UsageError(
            "`exclude.file` is at a URL or in an archive, and those are never changed. Edit it "
            "there, or name a file in the workspace."
        )
    return path.resolve()


def _alone(workspace: Workspace) -> AbstractContextManager[None]:
    return locked(workspace.local_path("locks", "exclude"), "another edit of exclude.file")


@lru_cache(2)
def _ids_in(content: bytes) -> frozenset[str]:
    return frozenset(map(_id_on, decode_text(content, "exclude.file").splitlines()))


def _id_on(line: str) -> str:
    return spelling(unquoted(line))


def _quoted(sample_id: str) -> str:
    is_plain = _id_on(sample_id) == spelling(sample_id)
    return sample_id if is_plain else '"{}"'.format(sample_id.replace('"', '""'))


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _lines_of(path: Path) -> list[str]:
    return decode_text(_content(path) or b"", "exclude.file").splitlines(keepends=True)


def _write_lines(path: Path, lines: Sequence[str], edit: ExclusionEdit) -> None:
    """In the encoding that the file has."""
    before = _content(path)
    mark = next(mark for mark in _ENCODINGS if (before or b"").startswith(mark))
    after = mark + "".join(lines).encode(_ENCODINGS[mark])
    write_atomically(path, after)
    edit.contents[path] = before, after


def _unused_name(workspace: Workspace, name: str) -> str:
    names = (f"{name}.exclude{f'-{n}' if n > 1 else ''}.txt" for n in count(1))
    return next(file for file in names if not (workspace.root / file).exists())


def _is_running(workspace: Workspace) -> bool:
    try:
        with locked(workspace.local_path("locks", "run")):
            return False
    except LockHeld:
        return True


def _name_in_params(workspace: Workspace, name: str, edit: ExclusionEdit) -> None:
    if _is_running(workspace):
        raise BatchwrightError(
            "A run is under way, and would fail if params.yaml changed now. Exclude these when "
            "it has ended."
        )
    before, document = workspace.params.read_bytes(), read_yaml(workspace.params, editable=True)
    others = {key: value for key, value in dataset_entries(workspace).items() if key != name}
    entry = document["datasets"][name]
    if dict(entry.non_merged_items()).get("exclude"):
        entry["exclude"]["file"] = edit.file
    else:
        entry["exclude"] = {**(entry.get("exclude") or {}), "file": edit.file}
    # Only reading it again shows whether an anchor carries the change to another dataset.
    write_yaml(draft := workspace.local_path("explorer", "params.yaml"), document)
    if any(read_yaml(draft)["datasets"][key] != value for key, value in others.items()):
        raise UsageError(
            f"{name} shares its settings with another dataset through a YAML anchor. Give it an "
            "`exclude.file` of its own in params.yaml, and exclude these again."
        )
    write_atomically(workspace.params.resolve(), draft.read_bytes())
    edit.contents[workspace.params.resolve()] = before, draft.read_bytes()
