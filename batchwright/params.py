"""Reads and edits params.yaml, as YAML 1.2 like DVC, keeping its comments."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedMap

from batchwright.errors import UsageError, unknown
from batchwright.kinds import get_kind, kind_modules
from batchwright.settings import Settings, parse
from batchwright.store.hashing import write_atomically
from batchwright.workspace import Workspace

COMMON_WEIGHT_METHODS = ("uniform", "group", "balanced", "column")
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")


def _yaml() -> YAML:
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


def parse_yaml(text: str, origin: str, *, editable: bool = False) -> Any:
    try:
        return (_yaml() if editable else YAML(typ="safe", pure=True)).load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error)
        raise UsageError(
            f"{origin}{where} is not valid YAML: {problem}. Indent with spaces, and put text "
            "that holds a colon, a backslash or a bracket in single quotes."
        ) from None


def read_yaml(path: Path, *, editable: bool = False) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    except UnicodeDecodeError:
        raise UsageError(f"{path.name} is not UTF-8, which DVC needs. Save it as that.") from None
    document = parse_yaml(text, path.name, editable=editable)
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


def load_settings(workspace: Workspace, name: str) -> Settings:
    entries = dataset_entries(workspace)
    if name not in entries:
        raise unknown("dataset", name, entries)
    return checked_settings(name, entries)


def checked_settings(name: str, entries: Mapping[str, Any]) -> Settings:
    entry, where = entries[name], f"datasets.{name}."
    if not isinstance(entry, dict) or not isinstance(entry.get("kind"), str):
        raise UsageError(f"{where}kind is missing. Set it to one of: {', '.join(kind_modules())}.")
    if dotted := next((key for key in entry if "." in str(key)), None):
        group, _, rest = str(dotted).partition(".")
        raise UsageError(f"{where}{dotted}: in params.yaml, put `{rest}:` under `{group}:`.")
    try:
        kind = get_kind(entry["kind"])
    except UsageError as error:
        raise UsageError(f"{where}kind: {error}") from None
    settings: Settings = parse(kind.settings_model, entry, where)

    def check(key: str, what: str, given: str, choices: list[str]) -> None:
        if given not in choices:
            raise UsageError(f"{where}{key}: {unknown(what, given, choices)}")

    codes = kind.all_codes()
    own_codes: dict[str, str] = {}
    for place, rule in enumerate(settings.validation.expectations):
        code = rule.code or rule.type
        if code in codes or own_codes.setdefault(code, rule.severity) != rule.severity:
            owner = "Batchwright's own" if code in codes else "that of one with another severity"
            raise UsageError(
                f"{where}validate.expectations.{place} has the code {code}, which is {owner}. "
                "Give it a `code` of its own."
            )
    for code, severity in settings.validation.severity.items():
        check("validate.severity", "finding code", code, sorted([*codes, *own_codes]))
        if code in codes and codes[code].final and severity == "warn":
            raise UsageError(
                f"{where}validate.severity.{code} cannot be `warn`: such a sample has nothing to "
                "encode. Raise validate.max_rejected, or list the samples under `exclude`."
            )
    if method := settings.weights.method:
        check("weights.method", "method", method, [*COMMON_WEIGHT_METHODS, *kind.weight_methods])
        if method in ("balanced", "column") and not settings.weights.column:
            raise UsageError(f"{where}weights.method is {method}, so set weights.column too.")
    for other in settings.validation.against:
        check("validate.against", "other dataset", other, [key for key in entries if key != name])
    return settings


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
