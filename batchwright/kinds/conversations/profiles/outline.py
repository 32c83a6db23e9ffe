"""Finds the answers of a plain conversation with one rendering of the chat template.

Most templates put the same text around the turns of every conversation that has the same roles.
That text, and where the loss starts and stops in it, is searched for once. A record uses the result
only if the template's real text for it is exactly that text around its own turns.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, compress
from typing import NamedTuple

from batchwright.errors import is_machine_fault
from batchwright.kinds.conversations.profiles.answers import TrainedSpan
from batchwright.kinds.conversations.profiles.template import ChatTemplate
from batchwright.kinds.conversations.profiles.transcript import Transcript
from batchwright.kinds.conversations.records import Turn
from batchwright.kinds.conversations.records.turns import Role

_MOST_TURNS = 200
_STAND_IN = re.compile(r"Turn(\d+)Text")
Written = tuple[str, list[TrainedSpan]]
"""The template's text, and its trained spans."""
_Roles = tuple[tuple[Role, bool], ...]
"""Each turn's role, and whether it is trained."""


class _Outline(NamedTuple):
    around: list[str]
    """The template's text before each turn, and after the last."""
    margins: list[tuple[int, int, int]]
    """Each trained turn's place, and how much of the text before and after it is trained too."""


class Outlines:
    def __init__(self, template: ChatTemplate, with_preamble: bool) -> None:
        self._template, self._with_preamble = template, with_preamble
        self._outline_of = lru_cache(512)(self._outline)

    def written(self, conversations: Sequence[Sequence[Turn]]) -> list[Written | None]:
        """None for each conversation that needs a `Transcript`."""
        expected = list(map(self._expected, conversations))
        asked = list(map(self._template.messages, compress(conversations, expected)))
        texts = iter(self._template.render_many(asked) if asked else ())
        return [one if one and next(texts) == one[0] else None for one in expected]

    def _expected(self, turns: Sequence[Turn]) -> Written | None:
        if len(turns) > _MOST_TURNS or not all(map(_is_plain, turns)):
            return None
        if not (outline := self._outline_of(tuple([(turn.role, turn.trained) for turn in turns]))):
            return None
        parts = [outline.around[0]]
        for turn, after in zip(turns, outline.around[1:], strict=True):
            parts += turn.text, after
        ends = list(accumulate(map(len, parts)))
        return "".join(parts), [
            TrainedSpan(ends[2 * place] - before, ends[2 * place + 1] + after, 0, True)
            for place, before, after in outline.margins
        ]

    def _outline(self, roles: _Roles) -> _Outline | None:
        turns = [Turn(role, f"Turn{n}Text", trained) for n, (role, trained) in enumerate(roles)]
        try:
            transcript = Transcript(self._template, turns, (), 1, self._with_preamble)
            spans, is_whole = list(transcript.trained_spans()), not any(transcript.omissions())
        except Exception as error:  # The search in the record itself will say what is wrong.
            if is_machine_fault(error):
                raise
            return None
        found = list(_STAND_IN.finditer(transcript.text))
        trained = [place for place, turn in enumerate(turns) if turn.trained]
        if not is_whole or [int(one[1]) for one in found] != list(range(len(turns))):
            return None
        around, margins = _STAND_IN.split(transcript.text)[::2], []
        for place, span in zip(trained, spans, strict=True):
            before, after = found[place].start() - span.start, span.stop - found[place].end()
            if not (0 <= before <= len(around[place]) and 0 <= after <= len(around[place + 1])):
                return None
            margins.append((place, before, after))
        return _Outline(around, margins)


def _is_plain(turn: Turn) -> bool:
    """Text that begins with white space or a bracket could pass for the template's own."""
    if turn.calls or turn.untrained_spans or turn.role == "tool" or turn.placeholders():
        return False
    return turn.text[:1].strip() not in ("", "<", "[")
