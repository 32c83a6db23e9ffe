"""A row of tokens, and what each objective makes of a record's rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from batchwright.findings import Finding
from batchwright.kinds.conversations.records import Conversation, Piece


@dataclass
class TokenRow:
    """The tokens of one conversation, before any are cut off."""

    ids: np.ndarray
    trained: np.ndarray
    kept: int
    """How many survive truncation."""
    prompt_length: int = 0
    """For a preference or an unpaired example, how many it shares with the prompt alone."""
    more: Sequence[np.ndarray] = ()
    """A processor's further outputs with one value a token."""


def common_prefix(first: Sequence[object], second: Sequence[object]) -> int:
    """Halves the range each time, since comparing slices is far quicker than a loop."""
    low, high = 0, min(len(first), len(second))
    if first[:high] == second[:high]:
        return high
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def common_suffix(first: Sequence[object], second: Sequence[object]) -> int:
    return common_prefix(first[::-1], second[::-1])


def loss_mask(
    pieces: Sequence[Piece], ids: Sequence[int], encode: Callable[[str], Sequence[int]]
) -> list[bool]:
    """Which of `ids`, the tokens of these pieces of text and of what follows them, are trained.

    A token that straddles two pieces belongs to the later one.
    """
    mask, text = [True] * len(ids), ""
    for piece in pieces:
        before, text = text, text + piece.text
        if not piece.trained:
            start = common_prefix(encode(before), ids) if before else 0
            stop = max(start, common_prefix(encode(text), ids))
            mask[start:stop] = [False] * (stop - start)
    return mask


def score_whole_answers(rows: Sequence[TokenRow], sides: Sequence[Conversation]) -> None:
    """Extends the loss to all that follows the prompt, as TRL's preference trainers do.

    Both sides then start at one token, and include the template's text around their answer.
    What a record itself leaves out of the loss stays out.
    """
    start = min(row.prompt_length for row in rows)
    for row, side in zip(rows, sides, strict=True):
        answer, places = side.turns[side.prompt_turns :], np.flatnonzero(row.trained)
        if not len(places):
            continue
        if answer[0].trained and all(first > 0 for first, _ in answer[0].untrained_spans):
            row.trained[start : places[0]] = True
        if answer[-1].trained:
            row.trained[places[-1] :] = True
        row.trained[:start] = False


def pair_findings(chosen: TokenRow, rejected: TokenRow, setting: str) -> Iterator[Finding]:
    """`setting` is the maximum length that applies."""
    if np.array_equal(chosen.ids, rejected.ids):
        yield Finding(
            "equal_answers",
            "Its chosen and rejected answers become the same tokens, so it teaches nothing. "
            "Make them differ, or remove it.",
        )
    elif np.array_equal(chosen.ids[: chosen.kept], rejected.ids[: rejected.kept]):
        same = common_prefix(chosen.ids.tolist(), rejected.ids.tolist())
        yield Finding(
            "difference_truncated",
            f"Its answers first differ at token {same + 1:,}, and only {chosen.kept:,} tokens are "
            f"kept. Raise profile.{setting}, or shorten the prompt.",
        )


def window_sizes(length: int, limit: int | None) -> list[int]:
    """Cuts a document into windows that hold each of its tokens once."""
    if limit is None or length <= limit:
        return [length]
    sizes = [min(limit, length - start) for start in range(0, length, limit)]
    if sizes[-1] == 1 and limit > 2:  # A lone token has nothing to be predicted from.
        sizes[-2:] = limit - 1, 2
    return sizes
