"""Marks where a sample that is too long was cut, in its item and in its source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from batchwright.display import Excerpt, Faulty, Mark, Passage, Remark, SourceBlock
from batchwright.terminal import counted

if TYPE_CHECKING:
    from batchwright.report.previews import Preview

CUT_TOKENS = "cut_tokens"
"""The column in which a kind counts the tokens that it removed from a sample's end."""
_CODE = "truncated"
_LEAST_COMPARED, _MOST_COMPARED = 8, 1000


def item_with_cut(item: Preview, tokens: int) -> Preview:
    places = [place for place, block in enumerate(item.blocks) if isinstance(block, Passage)]
    if not places:
        return item
    where = "It is cut here" if len(places) == 1 else "The longer of these is cut at its end"
    remark = Remark(f"{where}. The model never sees the {counted(tokens, 'token')} after that.")
    blocks = list(item.blocks)
    blocks.insert(places[-1] + 1, Faulty(_CODE, remark))
    return item._replace(blocks=blocks)


def source_with_cut(source: Sequence[SourceBlock], item: Preview) -> list[SourceBlock]:
    """Marks the lost end of the source's first text, if the item's last words show where it is."""
    blocks, passages = list(source), [one for one in item.blocks if isinstance(one, Passage)]
    first = next((one for one in blocks if isinstance(one, Excerpt)), None)
    if first and len(passages) == 1:
        # A cut inside a character leaves a replacement character.
        kept = "".join(text for text, _ in passages[0].spans).rstrip("\ufffd")
        if (start := _end_of(kept, first.text)) is not None:
            lost = Mark(start, len(first.text), _CODE)
            marks = [*(mark for mark in first.marks if mark.end <= start), lost]
            blocks[blocks.index(first)] = first._replace(marks=marks)
    return blocks


def _end_of(kept: str, text: str) -> int | None:
    """Where `text` has the longest ending of `kept` that it has at all, if only in one place."""
    for length in range(min(len(kept), _MOST_COMPARED), _LEAST_COMPARED - 1, -1):
        if (start := text.find(ending := kept[-length:])) >= 0:
            return start + length if text.find(ending, start + 1) < 0 else None
    return None
