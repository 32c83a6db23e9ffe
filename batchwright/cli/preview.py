from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from batchwright import terminal
from batchwright.cli.report import InBrowser, offer
from batchwright.display import Attachment, Excerpt, Faulty, Passage, Picture, Remark, SourceBlock
from batchwright.errors import BatchwrightError, UsageError


def preview(
    name: str,
    wanted: Annotated[str | None, Parameter(name="ID")] = None,
    /,
    *,
    split: str | None = None,
    count: int = 4,
    out: Path | None = None,
    in_browser: InBrowser = False,
) -> None:
    """Show a few items as the model will see them, in the terminal and on a web page.

    The terminal shows their text. The web page also has their pictures and music.

    Example: `batchwright preview songs bach/846.mid --open`

    Parameters
    ----------
    name
        The name of the dataset.
    wanted
        The id of the sample or item to show. The sample may be a rejected one. By default, items
        are taken from all over the split.
    split
        The split to take items from. The default is train, or the split that holds ID.
    count
        The most items to show.
    out
        The folder to write the page to. The default is `.batchwright/reports`.
    in_browser
        Open the page in a browser.
    """
    from batchwright.report.cards import build_key
    from batchwright.report.folder import report_folder
    from batchwright.report.previews import find_id, previews, typical_rows
    from batchwright.report.rendering import render
    from batchwright.report.unseen import unseen_sample
    from batchwright.samples import SPLITS, checked_split
    from batchwright.store.built import Built
    from batchwright.store.outcome import Outcome
    from batchwright.workspace import Workspace, expanded

    if count < 1:
        raise UsageError(f"--count is {count}. Give a number from 1 up.")
    workspace, split = Workspace.find(), split and checked_split(split)
    outcome, unseen = Outcome.read(workspace, name), None
    # A dataset that failed validation has no items, but its samples can be looked at.
    only_validated = wanted is not None and outcome.verdict and not outcome.complete
    built = None if only_validated else Built(workspace, name)
    if built and wanted is None:
        rows = typical_rows(built, split or "train", count)
    else:
        found = find_id(workspace.built / name, built, wanted or "")
        rows = [
            r for r in found.items if built and split in (None, SPLITS[built.arrays["split"][r]])
        ]
        if found.sample is not None and not found.items:
            unseen = unseen_sample(workspace, name, found.sample, is_built=bool(built))
        elif not rows:
            raise UsageError(f"{wanted} has no item in {split}. Leave out --split.")
    items = previews(built, rows[:count]) if built else []
    page, file = (
        render("preview.html", name=name, previews=items, unseen=unseen),
        f"{name}.preview.html",
    )
    with report_folder(workspace, expanded(out).absolute() if out else workspace.reports) as to:
        to.renew(f"{name}.preview", build_key(outcome), {file: page})
    to.require_pages()
    for item in items:
        _show(f"{item.id} ({item.split})", item.blocks)
    if unseen:
        _show(f"{unseen.id} (as it is in the source)", unseen.blocks)
    if len(rows) > count:
        terminal.say(f"These are {count:,} of its {len(rows):,} items. --count shows more.")
    offer(to.path / file, in_browser)
    if unseen:
        raise BatchwrightError(unseen.reason)


def _show(heading: str, blocks: Iterable[SourceBlock]) -> None:
    lines = (line for block in blocks for line in _as_lines(block))
    terminal.show("\n  ".join([heading, *lines]) + "\n")


def _as_lines(block: SourceBlock) -> Iterator[str]:
    from batchwright.report.rendering import marked_pieces, number

    if isinstance(block, Faulty):
        first, *rest = _as_lines(block.block)
        yield from (f"{first} [{block.code}]", *rest)
    elif isinstance(block, Remark):
        yield block.text
    elif isinstance(block, Excerpt):
        yield block.caption + (" (⟪at fault⟫)" if block.marks else "")
        text = "".join(f"⟪{piece}⟫" if code else piece for piece, code in marked_pieces(block))
        yield from (f"  {line}" for line in text.split("\n"))
    elif isinstance(block, Picture):
        yield f"Picture: {block.caption}"
    elif isinstance(block, Attachment):
        yield f"File: {block.filename} ({terminal.size(len(block.content))})"
    elif isinstance(block, Passage):
        yield f"{block.caption} (⟦trained on⟧)"
        text = "".join(f"⟦{piece}⟧" if trained else piece for piece, trained in block.spans)
        yield from (f"  {line}" for line in text.replace("⟧⟦", "").split("\n"))
    else:
        yield block.caption
        cells = [list(map(number, row)) for row in (block.header, *block.rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=False)]
        yield from ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
