"""What a run shows in Prefect's UI for each dataset: a summary, its rejections and its report."""

import re
import string
from collections.abc import Mapping, Sequence

from prefect.artifacts import create_link_artifact, create_markdown_artifact, create_table_artifact

from batchwright import terminal
from batchwright.errors import BatchwrightError
from batchwright.report.folder import page_name
from batchwright.store.outcome import Outcome
from batchwright.workspace import Workspace

_REJECTIONS_SHOWN = 200
_PUNCTUATION = re.compile(f"[{re.escape(string.punctuation)}]")
_MARKUP = re.compile(
    r"[<\[`*~\\@]|&#?\w+;|://|www\.|\b_|_\b|^(?:[\s#>+-]|\d+[.)](?:\s|$))", re.IGNORECASE
)


def publish(
    workspace: Workspace,
    names: Sequence[str],
    failures: Mapping[str, BatchwrightError],
    report_url: str,
) -> None:
    if report_url and names:
        from batchwright.report.site import write_reports

        write_reports(workspace, names, workspace.reports, failures)
    for name in names:
        outcome, key = Outcome.read(workspace, name), re.sub("[^a-z0-9]", "-", name.lower())
        link = f"{report_url.rstrip('/')}/{page_name(name)}" if report_url else None
        summary = summary_markdown(outcome, failures.get(name), link)
        create_markdown_artifact(summary, f"{key}-summary", f"Summary of {as_text(name)}")
        if rejections := _rejections(workspace, outcome):
            about = f"Rejected samples of {as_text(name)} (at most {_REJECTIONS_SHOWN})"
            create_table_artifact(rejections, f"{key}-rejections", about)
        if link:
            title = f"Report on {as_text(name)}"
            create_link_artifact(link, title, f"{key}-report", description=title)


def summary_markdown(outcome: Outcome, failure: BatchwrightError | None, link: str | None) -> str:
    blocks = [f"## {as_text(outcome.name)}: {'failed' if failure else 'built'}"]
    if failure:
        blocks.append(as_text(str(failure)))
    blocks.append("\n".join(f"- {as_text(line)}" for line in outcome.describe()))
    blocks.append(f"[Open the report]({link})" if link else "For more, run `batchwright report`.")
    return "\n\n".join(blocks)


def as_text(text: str) -> str:
    """Markdown that shows `text` as it is, on one line."""
    plain = " ".join(terminal.printable(text).split())
    # Renderers link bare addresses even when they are escaped, so a word joiner breaks them up.
    plain = re.sub(
        r"(?i)(://|@|www\.)", lambda found: f"\u2060{found[0]}".replace(".", "\u2060."), plain
    )
    return _PUNCTUATION.sub(r"\\\g<0>", plain)


def as_cell(text: str) -> str:
    """Prefect's V1 UI reads a table's cells as Markdown, and V2 as text. Code suits both."""
    plain = terminal.printable(text).replace("\n", "\\n")
    if not _MARKUP.search(plain):
        return plain
    fence = "`" * (1 + max(map(len, re.findall("`+", plain)), default=0))
    return f"{fence} {plain} {fence}"


def _rejections(workspace: Workspace, outcome: Outcome) -> list[dict[str, str]]:
    if not outcome.verdict or not outcome.verdict["rejected"]:
        return []
    from batchwright.store.rejections import read_rejections

    rows = read_rejections(workspace.built / outcome.name, limit=_REJECTIONS_SHOWN)
    return [{key: as_cell(value) for key, value in row.items()} for row in rows]
