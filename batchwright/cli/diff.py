import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from batchwright import terminal
from batchwright.cli.status import AsJson
from batchwright.errors import BatchwrightError, unknown

if TYPE_CHECKING:
    from batchwright.report.changes import Changes

_LISTED, _LINES_AT_ONCE = 10, 4096


def diff(
    old: str = "HEAD",
    new: str | None = None,
    /,
    *,
    dataset: tuple[str, ...] = (),
    everything: Annotated[bool, Parameter(name="--all")] = False,
    as_json: AsJson = False,
) -> None:
    """Say what changed between two versions of the data: samples, settings and distributions.

    Example: `batchwright diff v1.0 v1.1 --dataset songs`

    Parameters
    ----------
    old
        The git revision of the earlier version.
    new
        The git revision of the later version. By default, it is the workspace as last built.
    dataset
        Compare only this dataset. You can give the option several times.
    everything
        List every sample, not only the first ten of each sort.
    as_json
        Print the result as JSON, with every sample.
    """
    from batchwright.report.changes import compare
    from batchwright.report.versions import Committed, OnDisk, find_commit
    from batchwright.workspace import Workspace
    from batchwright.workspace.params import dataset_entries

    workspace = Workspace.find()
    dataset_entries(workspace)  # A mistake in params.yaml is the first thing to say.
    before = Committed(workspace, find_commit(workspace, old), use_remote=True)
    commit = find_commit(workspace, new) if new else None
    after = Committed(workspace, commit, use_remote=True) if commit else OnDisk(workspace)
    known = after.entries | before.entries
    for name in set(dataset) - known.keys():
        raise unknown("dataset", name, known)
    results: dict[str, object] = {}
    failures, limit = [], None if everything or as_json else _LISTED
    if not as_json:
        terminal.show(f"From {before.label} to {after.label}")
    for name in dict.fromkeys(dataset) or known:
        state = _state(name in after.entries, before.is_validated(name), after.is_validated(name))
        changes = None
        if state != "not_built":
            try:
                changes = compare(name, before, after, limit)
            except BatchwrightError as error:
                failures.append(str(error))
                continue
        state = state or ("changed" if changes else "unchanged")
        results[name] = {"state": state, **(_as_json(changes) if changes is not None else {})}
        if not as_json:
            terminal.show(f"\n{name}: {state.replace('_', ' ')}")
            _show(f"  {line}" for line in (_as_lines(changes, limit) if changes else ()))
    if as_json:
        _show(_json_lines({"datasets": results}))
    if failures:
        raise BatchwrightError("\n".join(failures))


def _show(lines: Iterable[str]) -> None:
    rest = iter(lines)
    while some := list(islice(rest, _LINES_AT_ONCE)):
        terminal.show("\n".join(some))


def _json_lines(value: object, start: str = "", end: str = "", indent: str = "") -> Iterator[str]:
    """Indented JSON. An iterator, which may be of millions, is a list with a member a line."""
    if isinstance(value, dict) and value:
        yield f"{indent}{start}{{"
        for number, (key, inner) in enumerate(value.items(), 1):
            comma = "," * (number < len(value))
            yield from _json_lines(inner, f"{json.dumps(key)}: ", comma, f"{indent}  ")
        yield f"{indent}}}{end}"
    elif isinstance(value, Iterator):
        line, comma = f"{indent}{start}[", ""
        for member in value:
            yield line + comma
            line, comma = f"{indent}  {json.dumps(member)}", ","
        yield from (line, f"{indent}]{end}") if comma else [f"{line}]{end}"]
    else:
        yield f"{indent}{start}{json.dumps(value, default=str)}{end}"


def _state(is_listed: bool, was_built: bool, is_built: bool) -> str | None:
    """None if both versions have the dataset, so that only comparing them can tell."""
    if is_built:
        return None if was_built else "added"
    return "removed" if was_built and not is_listed else "not_built"


def _as_json(changes: "Changes") -> dict[str, object]:
    def paired(pairs: Mapping[str, tuple[object, object]]) -> dict[str, object]:
        return {key: {"before": before, "after": after} for key, (before, after) in pairs.items()}

    return {
        "totals": paired(changes.totals),
        "samples": {
            sort: ({"id": name, "detail": detail} for name, detail in listed.examples)
            for sort, listed in changes.samples.items()
        },
        "settings": paired(changes.settings),
        "shifts": [shift._asdict() for shift in changes.shifts],
    }


def _as_lines(changes: "Changes", limit: int | None) -> Iterator[str]:
    from batchwright.report.changes import TITLES, setting_text
    from batchwright.report.rendering import number

    if totals := [f"{key} {a:,} -> {b:,}" for key, (a, b) in changes.totals.items() if a != b]:
        yield ", ".join(totals)
    for sort, (count, examples) in changes.samples.items():
        if count:
            yield f"{count:,} {TITLES[sort]}"
            yield from (f"  {name}  ({detail})".replace("\n", "\\n") for name, detail in examples)
        if limit and count > limit:
            yield f"  and {count - limit:,} more, which --all lists"
    if changes.settings:
        yield "settings"
    for path, (before, after) in changes.settings.items():
        yield f"  {path}: {setting_text(before)} -> {setting_text(after)}"
    if changes.shifts:
        yield "distributions, among accepted samples (distance: 0 is the same, 1 is no overlap)"
    for shift in changes.shifts:
        moved = f"{shift.measure} {number(shift.before)} -> {number(shift.after)}"
        yield f"  {shift.column}: {moved}, distance {shift.distance:.2g}"
