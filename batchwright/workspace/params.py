"""Reads and edits params.yaml, as YAML 1.2 like DVC, keeping its comments."""

import io
import re
from collections.abc import Mapping
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.anchor import Anchor
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.constructor import RoundTripConstructor, SafeConstructor
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.representer import RoundTripRepresenter

from batchwright.atomic import write_atomically
from batchwright.errors import UsageError, unknown
from batchwright.workspace.layout import Workspace
from batchwright.written import WrittenFloat, WrittenInt, WrittenNumber, number_written

_TAG = "tag:yaml.org,2002:"
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")


class _Reading(SafeConstructor):
    """Numbers keep their spelling, and dates are text, since no setting is a date."""

    def construct_number(self, node: ScalarNode) -> float:
        read = self.construct_yaml_int if node.tag == f"{_TAG}int" else self.construct_yaml_float
        return number_written(read(node), node.value)


class _Date(str):
    """Text that YAML takes for a date, and that is written back without quotes."""

    written: str


class _Editing(RoundTripConstructor):
    """ruamel respells some numbers and dates: the id `123_45` would be saved as `1_23_45`."""

    def construct_spelt(self, node: ScalarNode) -> object:
        kept: _Date | WrittenInt | WrittenFloat
        if node.tag == f"{_TAG}int":
            kept = WrittenInt(SafeConstructor.construct_yaml_int(self, node))
        elif node.tag == f"{_TAG}float":
            kept = WrittenFloat(SafeConstructor.construct_yaml_float(self, node))
        else:
            kept = _Date(node.value)
        kept.written = node.value
        if node.anchor:
            vars(kept)["anchor"] = anchor = Anchor()
            anchor.value, anchor.always_dump = node.anchor, True
        return kept


class _Writing(RoundTripRepresenter):
    def represent_spelt(self, value: WrittenNumber | _Date) -> ScalarNode:
        tag = _TAG + _SPELT[type(value)]
        return self.represent_scalar(tag, value.written, anchor=getattr(value, "anchor", None))


_SPELT: dict[type, str] = {WrittenInt: "int", WrittenFloat: "float", _Date: "timestamp"}
for _type, _name in _SPELT.items():
    _Editing.add_constructor(_TAG + _name, _Editing.construct_spelt)
    _Writing.add_representer(_type, _Writing.represent_spelt)
_Reading.add_constructor(f"{_TAG}int", _Reading.construct_number)
_Reading.add_constructor(f"{_TAG}float", _Reading.construct_number)
_Reading.add_constructor(f"{_TAG}timestamp", _Reading.construct_yaml_str)


def _plain_yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Reading
    return yaml


def _yaml() -> YAML:
    yaml = YAML()
    yaml.Constructor, yaml.Representer = _Editing, _Writing
    yaml.preserve_quotes, yaml.width = True, 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


def parse_yaml(text: str, origin: str, *, editable: bool = False) -> Any:
    try:
        return (_yaml() if editable else _plain_yaml()).load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error)
        raise UsageError(
            f"{origin}{where} is not valid YAML: {problem}. Indent with spaces, and put text "
            "that holds a colon, a backslash or a bracket in single quotes."
        ) from None


@lru_cache(2)
def _parsed(text: str, origin: str) -> object:
    return parse_yaml(text, origin)


def _read(text: str, origin: str) -> Any:
    """Each dataset's settings are loaded from the whole file, which is slow to parse."""
    return deepcopy(_parsed(text, origin))


def read_yaml(path: Path, *, editable: bool = False) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    except UnicodeDecodeError:
        raise UsageError(f"{path.name} is not UTF-8, which DVC needs. Save it as that.") from None
    document = parse_yaml(text, path.name, editable=True) if editable else _read(text, path.name)
    if document is None:
        document = CommentedMap()
        if editable and text.strip():
            document.yaml_set_start_comment(text.strip())
    if not isinstance(document, dict):
        raise UsageError(f"{path.name} must be a mapping, with lines of the form `key: value`.")
    return document


def write_yaml(path: Path, document: Mapping[str, Any]) -> None:
    text = io.StringIO()
    _yaml().dump(document, text)
    write_atomically(path.resolve(), text.getvalue().encode())


def check_name(name: object) -> None:
    # DVC skips integer names silently, fails on dots, and passes names to a shell.
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise UsageError(
            f"{name!r} cannot name a dataset. Start with a letter, and use only letters, digits, "
            "- and _."
        )


def dataset_entries(workspace: Workspace) -> dict[str, Any]:
    """The settings of each dataset, as written."""
    entries = read_yaml(workspace.params).get("datasets")
    if not isinstance(entries, dict):
        raise UsageError(
            "params.yaml needs `datasets`, a mapping from names to settings. For none, write "
            "`datasets: {}`. If this is not a workspace yet, run `batchwright init`."
        )
    for name in entries:
        check_name(name)
    return entries


def chosen_names(workspace: Workspace, names: list[str] | tuple[str, ...]) -> list[str]:
    """`names`, checked, or all datasets if there are none."""
    known = dataset_entries(workspace)
    for name in names:
        if name not in known:
            raise unknown("dataset", name, known)
    return list(dict.fromkeys(names or known))


def save_dataset(workspace: Workspace, name: str, entry: Mapping[str, Any]) -> None:
    document = read_yaml(workspace.params, editable=True)
    datasets = document["datasets"]
    datasets[name] = _styled(entry)
    if len(datasets) == 1:
        datasets.fa.set_block_style()
    write_yaml(workspace.params, document)


def _styled(value: Any) -> Any:
    """Puts lists of plain values on one line."""
    if isinstance(value, Mapping):
        return CommentedMap((key, _styled(inner)) for key, inner in value.items())
    if isinstance(value, list | tuple):
        sequence = _yaml().seq(map(_styled, value))
        if not any(isinstance(inner, Mapping) for inner in value):
            sequence.fa.set_flow_style()
        return sequence
    return value
