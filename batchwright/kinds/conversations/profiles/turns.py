"""Changes to turns that keep their placeholders and their loss in the right places."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

from batchwright.kinds.conversations.records import MEDIA_TAG, Conversation, Piece, Turn


def with_pieces(turn: Turn, pieces: Iterable[Piece]) -> Turn:
    """The turn with these pieces as its text. A tag inside a piece of text stays text."""
    text, untrained, placeholders = "", [], set()
    for piece in pieces:
        if piece.kind != "text":
            placeholders.add(len(text))
        elif turn.trained and piece.text and not piece.trained:
            untrained.append((len(text), len(text) + len(piece.text)))
        text += piece.text
    literal = [tag.start() for tag in MEDIA_TAG.finditer(text) if tag.start() not in placeholders]
    return replace(turn, text=text, untrained_spans=tuple(untrained), literal_tags=tuple(literal))


def tags_as_text(turn: Turn, tag: str) -> Turn:
    if tag not in turn.text:
        return turn
    places = {found.start() for found in turn.placeholders() if found[0] == tag}
    return replace(turn, literal_tags=tuple(sorted({*turn.literal_tags, *places})))


def with_system_prompt(turns: Sequence[Turn], prompt: str | None) -> list[Turn]:
    """A conversation's own system prompt wins."""
    if prompt is None or turns[0].role == "system":
        return list(turns)
    return [_system_turn(prompt), *turns]


@lru_cache(8)
def _system_turn(prompt: str) -> Turn:
    return with_pieces(Turn("system", ""), [Piece("text", prompt, False)])


def with_last_answer_only(turns: Sequence[Turn]) -> tuple[Turn, ...]:
    last = max((place for place, turn in enumerate(turns) if turn.trained), default=0)
    return (*(turn.untrained() for turn in turns[:last]), *turns[last:])


def uses_tools(conversation: Conversation) -> bool:
    turns = conversation.turns
    return bool(conversation.tools) or any(turn.calls or turn.role == "tool" for turn in turns)
