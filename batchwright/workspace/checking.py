"""Checks a dataset's entry in params.yaml against its kind."""

from collections.abc import Mapping
from typing import Any

from batchwright.errors import UsageError, unknown
from batchwright.registry import declaration_of, kind_modules
from batchwright.settings import Settings, parse, value_at
from batchwright.sources.urls import check_url, is_url
from batchwright.workspace.layout import Workspace
from batchwright.workspace.params import dataset_entries

COMMON_PATHS = ("metadata.file", "exclude.file")
COMMON_WEIGHT_METHODS = ("uniform", "group", "balanced", "column")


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
        kind = declaration_of(entry["kind"])
    except UsageError as error:
        raise UsageError(f"{where}kind: {error}") from None
    for setting in ("source", *COMMON_PATHS, *kind.path_settings):
        if isinstance(text := value_at(entry, setting), str) and is_url(text):
            check_url(text, where + setting)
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
