"""The text that a chat template makes of a conversation, and which of it is trained.

Finding a turn costs a few renderings, so a long conversation is searched in excerpts, which keeps
the time linear. Each has the opening turns, a few from the middle and the closing ones. Excerpts
are used only if their texts add up to the whole text exactly.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from batchwright.errors import Rejected, is_machine_fault
from batchwright.findings import Finding
from batchwright.kinds.conversations.profiles.answers import TrainedSpan, TurnFinder, tools_dropped
from batchwright.kinds.conversations.profiles.rows import common_prefix
from batchwright.kinds.conversations.profiles.template import ChatTemplate
from batchwright.kinds.conversations.records import JsonObject, Turn

_ANSWERS_IN_AN_EXCERPT = 2
_ANSWERS_SEARCHED_WHOLE = 12
_MOST_TURNS_AT_ONCE = 500


class _Excerpt(NamedTuple):
    finder: TurnFinder
    own: range
    """The places in it of the turns that it is there to find."""
    offset: int
    """How much later those turns lie in the whole text."""


class Transcript:
    def __init__(
        self,
        template: ChatTemplate,
        turns: Sequence[Turn],
        tools: Sequence[JsonObject],
        first_number: int,
        with_preamble: bool,
    ) -> None:
        """Findings call the first turn `first_number`."""
        self._template, self._turns, self._tools = template, turns, tools
        self._first_number, self._with_preamble = first_number, with_preamble
        if tools and not template.lists_tools:
            raise tools_dropped("the definitions of its tools")
        self._messages = template.messages(turns)
        whole = self._finder(range(len(turns)))
        self.text = whole.text
        excerpts = (
            self._cut_after("user", "tool")
            or self._cut_after("user")
            or [_Excerpt(whole, range(len(turns)), 0)]
        )
        if max(len(excerpt.own) for excerpt in excerpts) > _MOST_TURNS_AT_ONCE:
            raise Rejected(
                "too_large",
                f"It has {len(turns):,} turns, and the model's chat template cannot write them a "
                f"few at a time. Split it into records of at most {_MOST_TURNS_AT_ONCE} turns.",
            )
        self._places = [(excerpt, place) for excerpt in excerpts for place in excerpt.own]

    def omissions(self) -> Iterator[Finding]:
        return filter(None, (excerpt.finder.omission(place) for excerpt, place in self._places))

    def trained_spans(self) -> Iterator[TrainedSpan]:
        images = 0
        for turn, ((finder, _, offset), place) in zip(self._turns, self._places, strict=True):
            for start, stop, ends_turn in finder.trained(place, self._with_preamble):
                yield TrainedSpan(start + offset, stop + offset, images, ends_turn)
            images += len(turn.placeholders())

    def _finder(self, places: Sequence[int]) -> TurnFinder:
        turns, messages = [self._turns[p] for p in places], [self._messages[p] for p in places]
        numbers = [place + self._first_number for place in places]
        return TurnFinder(self._template, turns, messages, self._tools, numbers)

    def _cut_after(self, *roles: str) -> list[_Excerpt]:
        """Excerpts that begin at answers to these roles. Empty if they would not do."""
        answers = [
            place
            for place, (before, turn) in enumerate(pairwise(self._turns), 1)
            if turn.role == "assistant" and before.role in roles
        ]
        if len(answers) <= _ANSWERS_SEARCHED_WHOLE:
            return []
        cuts = [*answers[:-2:_ANSWERS_IN_AN_EXCERPT], answers[-2]]
        head, tail = range(cuts[0]), range(cuts[-1], len(self._turns))
        middles = [range(start, stop) for start, stop in pairwise(cuts)]
        # Where a turn ends may depend on the next, so each excerpt also has the next one's turns.
        onward = [*middles[1:], range(0)]
        try:
            frame = self._finder([*head, *tail]).text
            texts = [self._finder([*head, *middle, *tail]).text for middle in middles]
            pairs = zip(middles, onward, strict=True)
            finders = [self._finder([*head, *middle, *more, *tail]) for middle, more in pairs]
        except Exception as error:  # A template may raise anything at turns that it finds odd.
            if is_machine_fault(error):
                raise
            return []
        seam = min(common_prefix(frame, text) for text in texts)
        inserts = [text[seam : seam + len(text) - len(frame)] for text in texts]

        def framed(some: Sequence[str]) -> str:
            return frame[:seam] + "".join(some) + frame[seam:]

        excerpts, offset = [], 0
        for number, (finder, middle) in enumerate(zip(finders, middles, strict=True)):
            if finder.text != framed(inserts[number : number + 2]):
                return []
            stop = len(head) + len(middle) + (len(tail) if middle is middles[-1] else 0)
            excerpts.append(_Excerpt(finder, range(len(head) if number else 0, stop), offset))
            offset += len(inserts[number])
        return excerpts if self.text == framed(inserts) else []
