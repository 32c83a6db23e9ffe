"""Writes the reference of commands, settings and finding codes from the code: `make docs`."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from batchwright.cli import COMMANDS, create_app
from batchwright.findings import COMMON_CODES, Code
from batchwright.flows.schedule import When
from batchwright.kinds.base import get_kind
from batchwright.registry import SHIPPED
from batchwright.settings import Settings, described_settings

INTRODUCTION = """\
# Reference

This page lists every command, setting, finding code and limit. `make docs` writes it from the code.

[Commands](#commands) · [Environment](#environment) · [Every kind](#every-kind) · [midi](#midi) ·
[change](#change) · [conversations](#conversations) · [Limits](#limits) · [Schedule](#schedule)
"""
ENVIRONMENT = [
    ("`BATCHWRIGHT_WORKERS`", "Does what `--workers` does, and also under `dvc repro`."),
    ("`BATCHWRIGHT_SCHEDULER`", "Does what `--scheduler` does, and also under `dvc repro`."),
    ("`BATCHWRIGHT_VERBOSE`", "Does what `--verbose` does, if it is not empty."),
    (
        "`BATCHWRIGHT_CACHE_DIR`, `BATCHWRIGHT_CACHE_BYTES`",
        "The folder and the size of the [cache of downloads and archives](sources.md#the-cache).",
    ),
    ("`BATCHWRIGHT_REMOTE_PATIENCE`", "For how many seconds a failed request is tried again."),
    (
        "`PREFECT_API_URL`",
        "The address of a Prefect server of your own. Your active Prefect profile may name it too.",
    ),
]


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = ([" ".join(cell.split()).replace("|", "\\|") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells)


def commands() -> Iterator[str]:
    app = create_app()
    for name in (name for names in COMMANDS.values() for name in names):
        command: Any = app[name]
        yield f"### batchwright {name}\n"
        about = re.split(r"\n\s*Parameters\n", command.default_command.__doc__)[0]
        yield "\n".join(line.strip() for line in about.strip().splitlines()) + "\n"
        arguments = command.assemble_argument_collection(parse_docstring=True)
        rows = [(_flag_name(each), _flag_default(each), each.parameter.help) for each in arguments]
        yield table(["Argument", "Default", "Meaning"], rows)


def _flag_default(argument: Any) -> str:
    default = argument.field_info.default
    if default is argument.field_info.empty:
        return "required" if argument.required else ""
    return "" if default is False or default in (None, ()) else f"`{default}`"


def _flag_name(argument: Any) -> str:
    """As people type it: by position, where the command takes it so."""
    is_positional = argument.field_info.is_positional
    return f"`{argument.name.lstrip('-').upper() if is_positional else argument.name}`"


def setting_row(path: str, field: Any) -> tuple[str, str, str]:
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    shown = "" if default is None or isinstance(default, BaseModel) else f"`{json.dumps(default)}`"
    members = (field.annotation, *get_args(field.annotation))
    choices = [c for member in members if get_origin(member) is Literal for c in get_args(member)]
    unnamed = choices and not all(f"`{choice}`" in field.description for choice in choices)
    listed = f" One of: {', '.join(f'`{choice}`' for choice in choices)}." if unnamed else ""
    return f"`{path}`", "required" if field.is_required() else shown, field.description + listed


def settings_table(fields: dict[str, Any]) -> str:
    rows = (setting_row(*pair) for pair in fields.items() if not pair[0].startswith("limits."))
    return table(["Setting", "Default", "Meaning"], rows)


def codes_table(codes: Iterable[Code]) -> str:
    rows = ((f"`{c.name}`", "always rejects" if c.final else c.severity, c.meaning) for c in codes)
    return table(["Code", "Default", "Meaning"], rows)


def blocks() -> Iterator[str]:
    yield from (INTRODUCTION, "## Commands\n", *commands())
    yield from ("## Environment\n", table(["Variable", "Meaning"], ENVIRONMENT))
    common = described_settings(Settings)
    yield "## Every kind\n"
    yield (
        "Settings go under a dataset's name in `params.yaml`. Each dot stands for a level, so "
        "`split.valid` is written `split: {valid: 0.2}`.\n"
    )
    yield from (settings_table(common), codes_table(COMMON_CODES))
    owners = {"all": common}
    for kind in map(get_kind, SHIPPED):
        own = {k: v for k, v in described_settings(kind.settings_model).items() if k not in common}
        owners[kind.name] = own
        yield from (f"## {kind.name}\n", settings_table(own))
        yield f"Further `weights.method` values: `{'`, `'.join(kind.weight_methods)}`.\n"
        yield codes_table(kind.codes)
    yield from (
        "## Limits\n",
        "Each limit is a setting. A sample that exceeds one is rejected.\n",
    )
    limits = (
        (owner, *setting_row(path, field))
        for owner, fields in owners.items()
        for path, field in fields.items()
        if path.startswith("limits.")
    )
    yield table(["Kind", "Setting", "Default", "Meaning"], limits)
    yield from ("## Schedule\n", settings_table(described_settings(When, "schedule.")))


if __name__ == "__main__":
    Path(sys.argv[1]).write_text("\n".join(blocks()), encoding="utf-8")
