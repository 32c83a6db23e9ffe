"""One turn of a conversation: who speaks, what is said or called, and which of it is trained."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, NamedTuple, Self

IMAGE_TAG, VIDEO_TAG = "<image>", "<video>"
BOX_TAG, REF_TAG = "<bbox>", "<ref-object>"
MEDIA_TAG = re.compile(f"{IMAGE_TAG}|{VIDEO_TAG}")
Role = Literal["system", "user", "assistant", "tool"]
JsonObject = dict[str, object]


class ToolCall(NamedTuple):
    name: str
    arguments: JsonObject
    id: str = ""


class Piece(NamedTuple):
    """A run of a turn's text, or one placeholder, whose text is then its tag."""

    kind: Literal["text", "image", "video"]
    text: str
    trained: bool


@dataclass(frozen=True, slots=True)
class Turn:
    role: Role
    text: str
    trained: bool = False
    """Whether the loss covers this turn: its text, its calls and the token that ends it."""
    calls: tuple[ToolCall, ...] = ()
    """The tools that an assistant's turn calls, after its text."""
    tool_name: str = ""
    call_id: str = ""
    """With `tool_name`, the call that a turn of the role `tool` answers."""
    untrained_spans: tuple[tuple[int, int], ...] = ()
    """The ranges of characters that a trained turn leaves out of the loss, in rising order."""
    literal_tags: tuple[int, ...] = ()
    """Where `text` spells <image> or <video> as mere text, which stands for no medium."""

    def placeholders(self) -> list[re.Match[str]]:
        if "<" not in self.text:
            return []
        literal = set(self.literal_tags)
        return [tag for tag in MEDIA_TAG.finditer(self.text) if tag.start() not in literal]

    def pieces(self) -> Iterator[Piece]:
        """The text, cut at each placeholder and wherever the loss starts or stops."""
        tags = {tag.span(): tag[0] for tag in self.placeholders()}
        if self.text and not (tags or self.untrained_spans):
            yield Piece("text", self.text, self.trained)
            return
        inside = {place for start, stop in tags for place in range(start + 1, stop)}
        edges = {edge for span in (*tags, *self.untrained_spans) for edge in span} - inside
        for start, stop in pairwise(sorted({0, len(self.text), *edges})):
            if tag := tags.get((start, stop)):
                yield Piece("image" if tag == IMAGE_TAG else "video", tag, False)
            else:
                yield Piece("text", self.text[start:stop], self.trains(start))

    def trains(self, position: int) -> bool:
        """Whether the loss covers the character there."""
        before = bisect_right(self.untrained_spans, position, key=lambda span: span[0])
        return self.trained and not (before and position < self.untrained_spans[before - 1][1])

    def untrained(self) -> Self:
        return replace(self, trained=False, untrained_spans=())
