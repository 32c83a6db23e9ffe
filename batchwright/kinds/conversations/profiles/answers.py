"""Finds the assistant's answers in the text that any chat template makes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from batchwright.errors import Rejected
from batchwright.kinds.conversations.records import IMAGE_TAG, SPEAKERS

Message = dict[str, Any]
_MARK = "\U0010fffd"  # For private use, so no template writes it.


def messages_of(turns: Sequence[Sequence[str]]) -> list[Message]:
    messages = []
    for role, text in turns:
        parts: list[dict[str, str]] = []
        for number, piece in enumerate(text.split(IMAGE_TAG)):
            parts += [{"type": "image"}] * (number > 0)
            parts += [{"type": "text", "text": piece}] * bool(piece or not text)
        messages.append({"role": SPEAKERS[role], "content": parts})
    return messages


def answer_spans(
    turns: Sequence[Sequence[str]], text: str, render: Callable[[list[Message]], str]
) -> Iterator[tuple[int, int, int]]:
    """Each trained answer's start and end in `text`, and the number of images before it.

    An answer is what changes when a mark takes its place, and then whatever closes the turn. This
    needs no `{% generation %}` in the template, which few have.
    """
    images = 0
    for number, (role, value) in enumerate(turns):
        if role == "gpt":
            if IMAGE_TAG in value:
                message = f"Turn {number + 1} is an answer with an image. Move it to a user's turn."
                raise Rejected("unsupported_content", message)
            marked = messages_of([*turns[:number], [role, _MARK], *turns[number + 1 :]])
            before, mark, after = render(marked).partition(_MARK)
            if not mark:
                raise template_fault(f"the template leaves out turn {number + 1}")
            start = common_prefix(text, before)
            stop = len(text) - common_suffix(text[start:], after)
            closing = render(marked[: number + 1]).partition(_MARK)[2].rstrip()
            yield start, stop + len(closing) * text.startswith(closing, stop), images
        images += value.count(IMAGE_TAG)


def common_prefix(first: Sequence[Any], second: Sequence[Any]) -> int:
    unequal = (place for place, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(unequal, min(len(first), len(second)))


def common_suffix(first: Sequence[Any], second: Sequence[Any]) -> int:
    return common_prefix(first[::-1], second[::-1])


def template_fault(reason: str) -> Rejected:
    message = (
        f"Its answers cannot be told from the rest: {reason}. Use another profile or template."
    )
    return Rejected("processor_refused", message)
