"""What a run shows in Prefect's UI for each dataset: a summary, its rejections and its report."""

import re
import string
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import cast
from uuid import UUID

from httpx import HTTPError
from prefect.artifacts import (
    create_link_artifact,
    create_markdown_artifact,
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)

from batchwright import terminal
from batchwright.errors import BatchwrightError
from batchwright.flows.connection import is_temporary
from batchwright.report import links
from batchwright.report.folder import page_name
from batchwright.report.rendering import shortened
from batchwright.report.runs import renew_reports
from batchwright.store.history import is_remembered
from batchwright.store.outcome import Outcome
from batchwright.workspace import Workspace

Rejection = Mapping[str, str]
_REJECTIONS_SHOWN, _EXPLAINED_A_CODE = 200, 5
_PUNCTUATION = re.compile(f"[{re.escape(string.punctuation)}]")
_JOINER, _UNSEEN_SPACE = "\u2060", "\ufeff"
_ADDRESS = re.compile(r"(?i)(?=://|@)|(?<=www)(?=\.)")
_MARKUP = re.compile(
    r"(?<=<)(?=[A-Za-z/!?])|(?<=\])(?=[(:])|(?<=&)(?=#?\w+;)|(?<=\\)(?=\W|_)"
    r"|^(?=[\s#>+*~=-]|\d+[.)](?:\s|$))"
)
_EMPHASIS = re.compile(r"(?<=[*~])(?=\S)|(?<=(?<![^\W_])_)(?=\S)")
_BEFORE_LAST_SENTENCE = re.compile(r"^.*[.)] (?=[A-Z])", re.DOTALL)


class ProgressArtifact:
    """A stage's progress bar in Prefect. It appears only once the stage reports some progress."""

    def __init__(self) -> None:
        self._id: UUID | None = None

    def follow(self, line: str) -> None:
        """Takes each line that the stage says."""
        if (share := terminal.share_done(line)) is not None and not is_temporary():
            self._show(share, as_text(line))

    def finish(self) -> None:
        if self._id:
            self._show(1, "Done")

    def _show(self, share: float, description: str) -> None:
        with suppress(HTTPError):  # A bar that lags is no reason to fail a stage.
            if self._id:
                update_progress_artifact(self._id, 100 * share, description)
            else:
                self._id = cast(UUID, create_progress_artifact(100 * share, None, description))


def publish(
    workspace: Workspace,
    names: Sequence[str],
    failures: Mapping[str, BatchwrightError],
    report_url: str,
) -> None:
    site = f"{report_url.rstrip('/')}/" if report_url else None
    for name in () if is_temporary() else names:
        outcome, key = Outcome.read(workspace, name), re.sub("[^a-z0-9]", "-", name.lower())
        rejections = _rejections(workspace, outcome)
        blocks = [
            *_verdict(outcome, failures.get(name)),
            *_changes(workspace, outcome),
            f"[Open the report]({site}{page_name(name)})"
            if site
            else "To look at the samples, run `batchwright report --serve`.",
            *_remedies(outcome, rejections, site),
        ]
        title = f"Summary of {as_text(name)}"
        create_markdown_artifact("\n\n".join(blocks), f"{key}-summary", title)
        # Also when it is empty, since Prefect shows a key's last artifact as the present one.
        about = "\n\n".join(
            [_about_rejections(outcome, len(rejections)), *_remedies_by_code(rejections)]
        )
        create_table_artifact(list(map(_table_row, rejections)), f"{key}-rejections", about)
        if site:
            title = f"Report on {as_text(name)}"
            create_link_artifact(site + page_name(name), title, f"{key}-report", description=title)
    renew_reports(workspace, names, failures, are_served=bool(site))


def as_text(text: str) -> str:
    """Markdown that shows `text` as it is, on one line."""
    # Renderers link bare addresses even when they are escaped, so a word joiner breaks them up.
    plain = _ADDRESS.sub(_JOINER, " ".join(terminal.printable(text).split()))
    return _PUNCTUATION.sub(r"\\\g<0>", plain)


def as_message(text: str) -> str:
    """Like `as_text`, but what one of our own messages has in backticks is set as code."""
    pieces = re.split(r"(?<!`)(`[\w .<>=-]+`)(?!`)", " ".join(text.split()))
    # `as_text` would strip the spaces around a piece.
    return "".join(
        piece if place % 2 else as_text(f"({piece})")[2:-2] for place, piece in enumerate(pieces)
    )


def as_cell(text: str) -> str:
    """Prefect's V1 UI reads a table's cells as Markdown, and V2 as text.

    V2 would show escapes, so what V1 would take for markup is broken up by unseen characters.
    """
    plain = terminal.printable(text).replace("\n", "\\n")
    plain = _ADDRESS.sub(_JOINER, _MARKUP.sub(_JOINER, _EMPHASIS.sub(_UNSEEN_SPACE, plain)))
    return plain.replace("`", "'")


def _verdict(outcome: Outcome, failure: BatchwrightError | None) -> Iterator[str]:
    yield f"## {as_text(outcome.name)}: {'failed' if failure else 'built'}"
    if failure:
        yield as_message(str(failure))
    if failure and outcome.complete:
        yield "The last build is still in place:"
    yield "\n".join(f"- {as_message(line)}" for line in outcome.describe())


def _changes(workspace: Workspace, outcome: Outcome) -> Iterator[str]:
    if not outcome.verdict:
        return
    if is_remembered(workspace, outcome):
        yield "**This run changed no sample or setting.**"
        return
    from batchwright.report.changes import compare, summary_of
    from batchwright.report.versions import OnDisk, PreviousBuild

    try:
        if previous := PreviousBuild.before(workspace, outcome):
            changes = compare(outcome.name, previous, OnDisk(workspace), 0)
            yield f"**Since the previous build:** {as_text(summary_of(changes))}."
    except (OSError, ValueError) as error:  # A damaged copy must not hide the verdict.
        yield as_text(f"The previous build could not be compared: {error}")


def _remedies(outcome: Outcome, rejections: Sequence[Rejection], site: str | None) -> Iterator[str]:
    """A few samples of each code with their whole messages, which Prefect's table cuts short."""
    by_code: dict[str, list[Rejection]] = {}
    for rejection in rejections:
        by_code.setdefault(rejection["code"], []).append(rejection)
    for code, found in by_code.items():
        if code == "excluded" or not outcome.verdict:
            continue
        count = terminal.counted(outcome.verdict["codes"][code]["samples"], "sample")
        url = links.samples_url(outcome.name, code=code)
        yield f"### {as_text(code)}: {_linked(count, site, url)}"
        yield "\n".join(_remedy(outcome.name, one, site) for one in found[:_EXPLAINED_A_CODE])


def _remedy(name: str, rejection: Rejection, site: str | None) -> str:
    line = f"- {as_text(rejection['id'])}: {as_message(shortened(rejection['message']))}"
    # The id is not the link's text, in which the V1 UI would show its escapes.
    return f"{line} [Open it]({site}{links.sample_url(name, rejection['id'])})" if site else line


def _linked(markdown: str, site: str | None, url: str) -> str:
    return f"[{markdown}]({site}{url})" if site else markdown


def _about_rejections(outcome: Outcome, shown: int) -> str:
    name = as_text(outcome.name)
    if not outcome.verdict:
        return f"{name} was not validated, so no rejection is known"
    if shown < (rejected := outcome.verdict["rejected"]):
        return f"The first {shown:,} of the {rejected:,} rejected samples of {name}"
    return f"Rejected samples of {name}" if shown else f"No sample of {name} is rejected"


def _remedies_by_code(rejections: Sequence[Rejection]) -> Iterator[str]:
    """For above the table, whose cells do not wrap in Prefect's V2 UI."""
    firsts = {one["code"]: one["message"] for one in reversed(rejections)}
    for code, message in sorted(firsts.items()):
        remedy = _BEFORE_LAST_SENTENCE.sub("", message, count=1)
        yield f"**{as_text(code)}:** {as_message(shortened(remedy))}"


def _table_row(rejection: Rejection) -> dict[str, str]:
    """A message ends with its remedy, which gets a column that is in sight."""
    remedy = _BEFORE_LAST_SENTENCE.sub("", rejection["message"], count=1)
    cells = {"id": rejection["id"], "code": rejection["code"], "remedy": remedy}
    return {key: as_cell(text) for key, text in {**cells, "message": rejection["message"]}.items()}


def _rejections(workspace: Workspace, outcome: Outcome) -> Sequence[Rejection]:
    if not outcome.verdict or not outcome.verdict["rejected"]:
        return []
    from batchwright.store.rejections import read_rejections

    return read_rejections(workspace.built / outcome.name, limit=_REJECTIONS_SHOWN)
