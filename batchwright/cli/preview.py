from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from batchwright import terminal
from batchwright.cli.report import InBrowser, offer
from batchwright.display import Attachment, Block, Passage, Picture
from batchwright.errors import UsageError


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
    """Show what the model will see: text in the terminal, and all of it on a web page.

    Example: `batchwright preview songs bach/846.mid --open`

    Parameters
    ----------
    name
        The dataset.
    wanted
        The id of a sample, or of one item. Default: items from all over the split.
    split
        Where to take items from. Default: train, or wherever ID is.
    count
        The most items to show.
    out
        The folder to write to. Default: `.batchwright/reports`.
    in_browser
        Open the page in a browser.
    """
    from batchwright.report.folder import report_folder
    from batchwright.report.previews import playable_notes, previews, rows_named, typical_rows
    from batchwright.report.rendering import render
    from batchwright.samples import SPLITS, checked_split
    from batchwright.store.built import Built
    from batchwright.workspace import Workspace, expanded

    if count < 1:
        raise UsageError(f"--count is {count}. Give a number from 1 up.")
    workspace, split = Workspace.find(), split and checked_split(split)
    built = Built(workspace, name)
    if wanted is None:
        rows = typical_rows(built, split or "train", count)
    else:
        found = {row: SPLITS[built.arrays["split"][row]] for row in rows_named(built, wanted)}
        if not (rows := [row for row in found if split in (None, found[row])]):
            raise UsageError(f"{wanted} has no item in {split}. Leave out --split.")
    items = previews(built, rows[:count])
    page = render("preview.html", name=name, previews=items, playable_notes=playable_notes)
    with report_folder(workspace, expanded(out).absolute() if out else workspace.reports) as to:
        to.write({f"{name}.preview.html": page})
    for item in items:
        lines = (line for block in item.blocks for line in _as_lines(block))
        terminal.show("\n  ".join([f"{item.id} ({item.split})", *lines]) + "\n")
    if len(rows) > count:
        terminal.say(f"These are {count:,} of its {len(rows):,} items. --count shows more.")
    offer(to.path / f"{name}.preview.html", in_browser)


def _as_lines(block: Block) -> Iterator[str]:
    from batchwright.report.rendering import number

    if isinstance(block, Picture):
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
