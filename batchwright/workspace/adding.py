"""Works out the params.yaml entry for a source."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from batchwright.declaration import Detection
from batchwright.errors import SourceError, UsageError
from batchwright.registry import declaration_of, kind_modules
from batchwright.settings import set_at, value_at
from batchwright.sources.paths import given_path
from batchwright.sources.source import count_by_type, open_source
from batchwright.sources.urls import check_url, is_url
from batchwright.workspace.checking import COMMON_PATHS, checked_settings
from batchwright.workspace.layout import Workspace
from batchwright.workspace.params import check_name, dataset_entries, parse_yaml


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """Nested settings from `dotted.key=YAML` strings."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key.strip():
            raise UsageError(f"--set {assignment} needs the form KEY=VALUE, as in split.valid=0.2.")
        set_at(values, key.strip(), parse_yaml(text, f"The value of {key}"))
    return values


def new_entry(
    workspace: Workspace,
    name: str,
    source: str | Path,
    kind_name: str | None,
    given: dict[str, Any],
) -> tuple[dict[str, Any], Detection]:
    """A checked entry, and what was found. Paths in `given` start at the current folder."""
    check_name(name)
    entries = dataset_entries(workspace)
    if taken := next((other for other in entries if other.lower() == name.lower()), None):
        raise UsageError(
            f"There is a dataset named {taken} already. Edit it in params.yaml, delete its "
            "entry there and add it again, or choose another name."
        )
    for setting, url in _urls({**given, "source": str(source)}):
        check_url(url, setting)
    source = given_path(source)
    if not source.exists():
        raise UsageError(f"The source {source} does not exist. Check the path.")
    kind_name, detection = _detect(source, kind_name or str(given.get("kind") or ""), given)
    own = {"kind": kind_name, "source": _as_setting(workspace, source)}
    entry: dict[str, Any] = own | given | own
    _advise_on_splits(detection, given)
    for setting in detection.settings:  # As `profile: x` is short for `profile: {name: x}`.
        if "." in setting and isinstance(
            short := entry.get(group := setting.partition(".")[0]), str
        ):
            entry[group] = {"name": short}
    for setting, value in detection.settings.items():
        if value is None:
            _remove(entry, setting)
        elif value_at(entry, setting) is None:
            set_at(entry, setting, value)
    detection.settings = {k: v for k, v in detection.settings.items() if v is not None}
    checked_settings(name, {**entries, name: entry})
    for setting in (*COMMON_PATHS, *declaration_of(kind_name).path_settings):
        if not isinstance(text := value_at(entry, setting), str):
            continue
        if (path := given_path(text)).exists():
            set_at(entry, setting, _as_setting(workspace, path))
        # A kind's setting may name a model or a dataset instead.
        elif setting in COMMON_PATHS and not workspace.resolve(text).exists():
            raise UsageError(f"{setting} names {path}, which does not exist. Check the path.")
    return entry, detection


def _urls(values: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    """Those of settings that may name a file, under whichever kind."""
    settings = (one for name in kind_modules() for one in declaration_of(name).path_settings)
    for setting in ("source", *COMMON_PATHS, *(settings if "://" in str(values) else ())):
        if isinstance(text := value_at(values, setting), str) and is_url(text):
            yield setting, text


def _advise_on_splits(detection: Detection, given: Mapping[str, object]) -> None:
    """Turns on what a new dataset needs for its splits to be as they were asked for."""
    detection.settings.setdefault("split.near_duplicates", True)
    lacks_valid = "train" in set(detection.splits) <= {"train", "test"}
    if not lacks_valid or value_at(given, "split.valid_from_train") is not None:
        return
    if share := value_at(given, "split.valid"):
        detection.settings["split.valid_from_train"] = True
    elif share is None:
        detection.notes.append(
            "The source gives no validation split. To take one from train, set "
            "split.valid_from_train to true."
        )


def _remove(entry: dict[str, object], setting: str) -> None:
    parent, _, key = setting.rpartition(".")
    if isinstance(section := value_at(entry, parent) if parent else entry, dict):
        section.pop(key, None)


def _detect(source: Path, kind_name: str | None, given: Mapping[str, Any]) -> tuple[str, Detection]:
    found, complaints = {}, []
    for name in [kind_name] if kind_name else kind_modules():
        try:
            if detection := declaration_of(name).detect(source, given):
                found[name] = detection
        except SourceError as error:
            complaints.append(str(error))
    if len(found) == 1:
        return found.popitem()
    if found:
        readings = "; ".join(f"{name}: {one.summary}" for name, one in found.items())
        raise UsageError(f"{source} holds more than one kind ({readings}). Choose with --kind.")
    if complaints:
        raise UsageError(complaints[0])
    if source.is_dir() and not any(source.iterdir()):
        raise UsageError(f"{source} is empty. Name the folder that holds the data.")
    if kind_name:
        raise UsageError(
            f"Found no {kind_name} data in {source}, which has {_seen(source)}. Check the path, or "
            "leave out --kind to try every kind."
        )
    raise UsageError(
        f"Found no known kind of data in {source}, which has {_seen(source)}. "
        "Name a folder or archive of MIDI files, a manifest of conversations, or a folder of "
        "image pairs (such as A/, B/ and label/)."
    )


def _seen(source: Path) -> str:
    if not (names := list(open_source(source).names())):
        return "no files"
    return f"{count_by_type(names)}, such as {names[0]}"


def _as_setting(workspace: Workspace, path: Path) -> str:
    """Relative if it is in the workspace, or was given so: then both can move together."""
    if is_url(str(path)):
        return str(path)
    if ".." in (path := Path(str(path))).parts:
        return os.path.relpath(path.parent.resolve() / path.name, workspace.root)
    return str(path.relative_to(workspace.root) if path.is_relative_to(workspace.root) else path)
