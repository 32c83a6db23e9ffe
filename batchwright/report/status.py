"""Whether a dataset can be trained on, and what to do about it. No source is scanned."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from batchwright.context import Context
from batchwright.errors import BatchwrightError, explained
from batchwright.stages import STAGES
from batchwright.store.artifact import RECORD
from batchwright.store.built import Built
from batchwright.store.hashing import are_equal, digest_of, json_bytes, read_json, write_json
from batchwright.store.outcome import Outcome, last_failure
from batchwright.terminal import counted
from batchwright.workspace import Workspace
from batchwright.workspace.params import dataset_entries

Tone = Literal["good", "warn", "bad", "idle"]


@dataclass
class DatasetStatus:
    tone: Tone
    label: str
    headline: str
    advice: list[str]
    notes: list[str] = field(default_factory=list)
    built_at: str | None = None
    """When its last finished stage was built or pulled, in ISO 8601."""
    is_run_due: bool = False


def status_of(workspace: Workspace, outcome: Outcome, refusal: str | None = None) -> DatasetStatus:
    """`refusal` is what `open_dataset` raised, for a caller that has tried it."""
    name, notes, changed, mistake = outcome.name, [], None, None
    try:
        with explained():
            context = Context.load(workspace, name)
            changed = _what_has_changed(context, outcome)
            # A store is not asked, so that a report needs no network and no credentials.
            if isinstance(context.source, Path) and not context.source.exists():
                notes.append(
                    f"Its source, {context.all_settings.source}, is missing, so it cannot be built "
                    f"here. Restore it, or correct `datasets.{name}.source` in params.yaml."
                )
    except BatchwrightError as error:
        mistake = str(error)
    failure = mistake or _failure_of_last_run(workspace, outcome)
    if not outcome.complete and not changed:
        failure = failure or last_failure(workspace, name)
    if outcome.complete:
        refusal = refusal or _refusal_of_artifacts(workspace, name)

    status = _of_failure(outcome, failure, refusal) or _of_build(outcome)
    if mistake:
        status.headline = "Its settings cannot be read"
    if changed:
        status.is_run_due = True
        due = f"A run is due: {changed} changed since this build. Run `batchwright run {name}`."
        status.advice.insert(0, due)
        if status.tone == "good":
            status.tone, status.label = "warn", "Out of date"
            status.headline = "Built with earlier settings"
    status.notes = [*notes, *outcome.warnings]
    if outcome.verdict:
        status.built_at = time_of([*outcome.records.values()][-1].folder / RECORD)
    return status


def note_run(workspace: Workspace, name: str, failure: BatchwrightError | None) -> None:
    """Keeps how a run ended, since a failure to scan leaves no trace in the artifacts."""
    path = workspace.local_path("last-runs", f"{name}.json")
    if failure is None:
        path.unlink(missing_ok=True)
    else:
        situation = _situation(workspace, Outcome.read(workspace, name))
        write_json(path, {"situation": situation, "failure": str(failure)})


def time_of(file: Path) -> str | None:
    try:
        return datetime.fromtimestamp(int(file.stat().st_mtime), UTC).isoformat()
    except FileNotFoundError:  # A run has just removed it.
        return None


def _failure_of_last_run(workspace: Workspace, outcome: Outcome) -> str | None:
    with suppress(OSError, ValueError, KeyError):
        noted = read_json(workspace.local / "last-runs" / f"{outcome.name}.json")
        if noted["situation"] == _situation(workspace, outcome):
            return str(noted["failure"])
    return None


def _situation(workspace: Workspace, outcome: Outcome) -> str:
    """Changes when the dataset is built again, by any driver, or its settings are edited."""
    try:
        written = repr(dataset_entries(workspace).get(outcome.name))
    except BatchwrightError:
        written = ""
    return digest_of(written, [record.fingerprint for record in outcome.records.values()])


def _refusal_of_artifacts(workspace: Workspace, name: str) -> str | None:
    try:
        with explained():
            Built(workspace, name)
    except BatchwrightError as error:
        return str(error)
    return None


def _of_failure(outcome: Outcome, failure: str | None, refusal: str | None) -> DatasetStatus | None:
    causes = outcome.verdict["failures"] if outcome.verdict else []
    closed = f"It will not open for training until `batchwright run {outcome.name}` passes."
    if failure and not (causes and causes[0] in failure):
        opens = "The last build still opens for training, and the rest of this page is of it."
        sequel = opens if outcome.complete and not refusal else closed
        return DatasetStatus("bad", "Failed", "The last run failed", [failure, *causes, sequel])
    if causes:
        return DatasetStatus("bad", "Failed", "Validation failed", [*causes, closed])
    if refusal:
        return DatasetStatus("bad", "Failed", "It cannot be trained on now", [refusal])
    return None


def _of_build(outcome: Outcome) -> DatasetStatus:
    name, verdict = outcome.name, outcome.verdict
    remedy = f"run `batchwright run {name}`, or `dvc pull`."
    if not outcome.records:
        return DatasetStatus("idle", "Not built", "Not built yet", [f"To build it, {remedy}"])
    if not verdict or not outcome.complete:
        gap = (
            f"Its {STAGES[len(outcome.records)]} stage is missing or out of date, so it does not "
            f"open for training. Unless a run is under way, {remedy}"
        )
        headline = "Validated, but not fully built" if verdict else "Not validated"
        return DatasetStatus("warn", "Unfinished", headline, [gap])
    advice = []
    if rejected := verdict["rejected"] - verdict["rejected_uncounted"]:
        share = rejected / (verdict["accepted"] + rejected)
        advice.append(
            f"{counted(rejected, 'sample')} ({share:.1%}) failed a check and will not be trained "
            f"on; `validate.max_rejected` allows {verdict['max_rejected'] * 100:g}%. Each has its "
            "remedy under Findings."
        )
    advice.append(f'Open it with `bw.open_dataset("{name}", "train")`.')
    return DatasetStatus("good", "Passed", "Ready to train", advice)


def _what_has_changed(context: Context, outcome: Outcome) -> str | None:
    """Completes "... changed since this build"."""
    if "manifest" not in outcome.records:
        return None
    settings = context.all_settings
    for setting, file, subject in (
        ("exclude.file", settings.exclude.file, "the samples to exclude have"),
        ("metadata.file", settings.metadata.file, "its metadata has"),
    ):
        built = context.input(setting)
        now = context.workspace.resolve(file) if file else None
        if now is not None and not isinstance(now, Path):
            continue
        # Like a missing source, a missing side file does not outdate a build that was pulled.
        if built.is_file() if now is None else now.is_file() and not are_equal(now, built):
            return subject
    views = (context.folder / "manifest" / "settings").glob("*.json")
    if any(path.read_bytes() != json_bytes(context.at(path.stem).view()) for path in views):
        return "its settings, or the version of Batchwright, have"
    return None
