"""Tells whether a dataset is up to date, without changing it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from batchwright.context import Context
from batchwright.errors import BatchwrightError, MachineError
from batchwright.stages import STAGES
from batchwright.store.artifact import RECORD, read_record
from batchwright.store.built import Built
from batchwright.store.file_index import FileIndex
from batchwright.store.outcome import Outcome, last_failure
from batchwright.tasks.stages.manifest import is_untouched, scanned

State = Literal["fresh", "stale", "failed", "no_source"]


@dataclass
class Freshness:
    state: State
    reason: str
    outcome: Outcome


def freshness(context: Context) -> Freshness:
    outcome = Outcome.read(context.workspace, context.name)
    with context.workspace.with_writable_caches() as workspace:
        return Freshness(*_state(replace(context, workspace=workspace), outcome), outcome)


def require_ready(context: Context) -> None:
    """Raises unless the dataset opens, and matches its source and settings as they are now."""
    if (found := freshness(context)).state != "fresh":
        raise BatchwrightError(
            f"{context.name} is not up to date at the end of the run. {found.reason} Run it again "
            "once nothing is being written to its source or settings."
        )
    Built(context.workspace, context.name)


def is_surely_ready(context: Context) -> bool:
    """Like `require_ready`, but it says no where only a scan of the source could tell."""
    if not is_untouched(context) or _damage(context, STAGES):
        return False
    Built(context.workspace, context.name)
    return True


def _state(context: Context, outcome: Outcome) -> tuple[State, str]:
    try:
        if not context.source.exists():
            return "no_source", f"{context.source} does not exist."
        with scanned(context) as now:
            stored = outcome.records.get("manifest")
            if stored is None:
                if (context.folder / "manifest" / RECORD).is_symlink():
                    return "stale", "Its links into DVC's cache lead nowhere. A run renews them."
                return "stale", _damage(context, ["manifest"]) or "It is not built."
            if differing := [n for n in now.files if now.files[n] != stored.files.get(n)]:
                return "stale", f"Its {_what_has(differing)} changed."
    except MachineError:
        raise
    except BatchwrightError as error:
        return "failed", str(error)
    if outcome.verdict and outcome.verdict["failures"]:
        return "failed", " ".join(outcome.verdict["failures"])
    if not outcome.complete:
        if failure := last_failure(context.workspace, context.name):
            return "failed", failure
        return "stale", f"Its {STAGES[len(outcome.records)]} stage is missing or out of date."
    damage = _damage(context, STAGES)
    return "stale" if damage else "fresh", damage


def _damage(context: Context, stages: Sequence[str]) -> str:
    with FileIndex(context.workspace) as files:
        for record in filter(None, (read_record(context.folder / stage) for stage in stages)):
            for path, fault in record.damage(files.digest):
                return f"{path.relative_to(context.workspace.root)} {fault}."
    return ""


def _what_has(differing: list[str]) -> str:
    """Names the cause of a difference in these files of the manifest."""
    if inputs := [name.removeprefix("inputs/") for name in differing if name.startswith("inputs/")]:
        return f"{inputs[0]} has"
    settings = any(name.startswith("settings/") for name in differing)
    return "settings have" if settings else "source has"
