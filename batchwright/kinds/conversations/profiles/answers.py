"""Finds the turns of a conversation in the text that any chat template makes of it.

Each turn in its turn is replaced by a mark, and the conversation is written again. What stands
before and after the mark shows where the turn lies. This needs no `{% generation %}` in the
template, which few have, and works when a template rewrites earlier turns, as many do.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple, cast

from batchwright.errors import Rejected
from batchwright.findings import Finding
from batchwright.kinds.conversations.profiles.rows import common_prefix, common_suffix
from batchwright.kinds.conversations.profiles.template import ChatTemplate, Message, split_reasoning
from batchwright.kinds.conversations.profiles.turns import with_pieces
from batchwright.kinds.conversations.records import JsonObject, Piece, Turn

_CONTROL_TOKEN = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")
_LONGEST_TOKEN = 64
_ANOTHER_TEMPLATE = "Remove the record, or use a model or a chat_template.jinja that has tools."


class TrainedSpan(NamedTuple):
    start: int
    stop: int
    images_before: int
    ends_turn: bool


class _Marked(NamedTuple):
    """The text on either side of one turn's content."""

    before: str
    after: str


class TurnFinder:
    """Writes its turns about three times for each one, so it is for a few turns."""

    def __init__(
        self,
        template: ChatTemplate,
        turns: Sequence[Turn],
        messages: Sequence[Message],
        tools: Sequence[JsonObject],
        numbers: Sequence[int],
    ) -> None:
        """`numbers` are those by which findings name the turns."""
        self._template, self._turns, self._tools = template, turns, tools
        self._messages, self._numbers = messages, numbers
        self.text = template.render(messages, tools)
        self._mark = "Mark7Word"
        while self._mark in self.text:
            self._mark += "Z"
        self._found: dict[int, _Marked | None] = {}

    def omission(self, place: int) -> Finding | None:
        """Reports text that the template leaves out. Raises if that is a tool call or an answer."""
        turn, marked, name = self._turns[place], self._marked(place), self._name(place)
        if marked is None and (turn.calls or turn.role == "tool"):
            raise tools_dropped(f"the {'call' if turn.calls else 'result'} in {name}")
        if marked is None and turn.trained:
            raise template_fault(f"the template leaves out {name}")
        reasoning, rest = split_reasoning(turn.text)
        # A result may be quoted as JSON, so that its own spelling is not to be found.
        texts = [] if turn.role == "tool" else re.split("<image>|<video>", rest)
        if marked is None or any(text.strip() not in self.text for text in texts):
            what, remedy = f"some or all of {name}", "Move that text to another turn."
        elif reasoning and turn.role != "tool" and reasoning.strip() not in self.text:
            what = f"the reasoning in {name}"
            remedy = "To train on it, give the model a chat_template.jinja that keeps it."
        else:
            return None
        return Finding("text_dropped", f"The model's chat template leaves out {what}. {remedy}")

    def trained(self, place: int, with_preamble: bool) -> Iterator[tuple[int, int, bool]]:
        """Where each trained range of a turn starts and stops, and whether it ends the turn."""
        turn = self._turns[place]
        if not (turn.trained and (marked := self._marked(place))):
            return
        if turn.placeholders():
            raise Rejected(
                "unsupported_content",
                f"{self._name(place).capitalize()} is trained and has an image. Move the image to "
                "a user's turn that is not trained.",
            )
        start, stop = self._start(place, marked, with_preamble), self._stop(place, marked)
        for first, last in sorted(self._left_out(place, start, stop)):
            yield start, max(start, first), False
            start = max(start, last)
        yield start, stop, True

    def _marked(self, place: int) -> _Marked | None:
        if place not in self._found:
            self._found[place] = self._around(place, len(self._turns))
        return self._found[place]

    def _start(self, place: int, marked: _Marked, with_preamble: bool) -> int:
        """A call, or an answer with its preamble, starts where the model takes over."""
        turn, content = self._turns[place], common_prefix(self.text, marked.before)
        has_preamble = with_preamble and turn.role == "assistant" and self._template.opens_answers
        if not (has_preamble or turn.calls):
            return content
        previous = self._marked(place - 1) if place else None
        handover = previous and self._around(place - 1, place, prompt=True)
        if not (previous and handover and self.text.endswith(previous.after)):
            return content
        shared = common_prefix(previous.after, handover.after)
        for token in _CONTROL_TOKEN.finditer(previous.after, 0, shared + _LONGEST_TOKEN):
            if token.start() < shared < token.end():  # Two tokens that only begin alike.
                shared = token.start()
        start = len(self.text) - len(previous.after) + shared
        return start if self.text[start:content].strip() else content

    def _stop(self, place: int, marked: _Marked) -> int:
        """A turn ends with what would close it if it were the last."""
        alone = marked if place == len(self._turns) - 1 else self._around(place, place + 1)
        closing, after = alone.after.rstrip() if alone else "", marked.after
        if stop_token := self._template.stop_token:  # The model writes nothing after it.
            closing = "".join(closing.partition(stop_token)[:2])
        length = common_prefix(closing, after)
        if length < len(closing):  # The last turn closes otherwise, so keep to whole tokens.
            ends = [found.end() for found in _CONTROL_TOKEN.finditer(after, 0, length)]
            first = _CONTROL_TOKEN.match(after, len(after) - len(after.lstrip()))
            length = ends[-1] if ends else first.end() if first else 0
            usual = _CONTROL_TOKEN.match(self._template.between_turns)
            if usual and after.startswith(usual[0], length):
                length += len(usual[0])
        if not self._template.closes_answers and (token := _CONTROL_TOKEN.match(after, length)):
            length = token.end()  # As in GLM, whose model stops by opening the next turn.
        return len(self.text) - common_suffix(self.text, after[length:])

    def _left_out(self, place: int, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """The ranges of a trained turn's text that stay out of the loss."""
        turn = self._turns[place]
        if turn.calls:
            yield from self._results_within(place, start, stop)
        if not turn.untrained_spans:
            return
        reasoning, rest = split_reasoning(turn.text)
        sections = [(len(turn.text) - len(rest.lstrip()), rest.strip())]
        if reasoning and reasoning.strip() in self.text[start:stop]:
            inner = reasoning.strip()
            sections.insert(0, (turn.text.index(inner, turn.text.index(">") + 1), inner))
        cursor = start
        for offset, text in sections:
            if (found := self.text.find(text, cursor, stop)) < 0:
                raise template_fault(f"the template rewrites {self._name(place)}")
            for first, last in turn.untrained_spans:
                # What the template writes before a section goes with the section's beginning.
                low = cursor if first < max(offset, 1) else found + first - offset
                if last >= offset and first < offset + len(text):
                    yield low, found + min(last - offset, len(text))
            cursor = found + len(text)

    def _results_within(self, place: int, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Gemma 4 writes the results of a turn's calls between the calls and the turn's text."""
        later = range(place + 1, len(self._turns))
        places = takewhile(lambda other: self._turns[other].role == "tool", later)
        results = [marked for other in places if (marked := self._marked(other))]
        if not results or (first := common_prefix(self.text, results[0].before)) >= stop:
            return
        last = len(self.text) - common_suffix(self.text, results[-1].after)
        silent = self._in_place_of(place, replace(self._turns[place], text=""))
        calls = [*self._messages[:place], silent]
        ending = _CONTROL_TOKEN.findall(self._template.render(calls, self._tools))[-1:]
        if ending and (found := self.text.find(ending[0], start, first)) >= 0:
            first = found + len(ending[0])
        own_text = self.text.find(split_reasoning(self._turns[place].text)[1].strip(), last, stop)
        yield first, max(last, own_text)

    def _around(self, place: int, turns: int, prompt: bool = False) -> _Marked | None:
        """None if the template leaves the marked turn out of the first `turns`."""
        messages = [*self._messages[:turns]]
        messages[place] = self._with_mark(place)
        text = self._template.render(messages, self._tools, prompt=prompt)
        calls = range(len(self._turns[place].calls))
        if self._mark not in text or any(f"{self._mark}{n}x" not in text for n in calls):
            return None
        return _Marked(text.partition(self._mark)[0], text.rpartition(self._mark)[2])

    def _with_mark(self, place: int) -> Message:
        turn, mark = self._turns[place], self._mark
        text = Piece("text", mark, False)
        pieces = [text if piece.kind == "text" else piece for piece in turn.pieces()]
        if turn.calls and not split_reasoning(turn.text)[1]:
            pieces = []
        elif text not in pieces:
            pieces.append(text)
        calls = [c._replace(arguments={f"{mark}{n}x": mark}) for n, c in enumerate(turn.calls)]
        return self._in_place_of(place, replace(with_pieces(turn, pieces), calls=tuple(calls)))

    def _in_place_of(self, place: int, turn: Turn) -> Message:
        """The turn's message, with the ids of calls that the whole conversation has decided."""
        [message], own = self._template.messages([turn]), self._messages[place]
        if turn.calls:
            calls, with_ids = (cast(list[JsonObject], m["tool_calls"]) for m in (message, own))
            pairs = zip(calls, with_ids, strict=True)
            message["tool_calls"] = [{**call, "id": other["id"]} for call, other in pairs]
        return message | {key: own[key] for key in ("name", "tool_call_id") if key in own}

    def _name(self, place: int) -> str:
        number = self._numbers[place]
        return f"turn {number}" if number else "system_prompt"


def with_stop_tokens(
    text: str, spans: Sequence[TrainedSpan], stop_token: str, control_tokens: Iterable[str]
) -> tuple[str, list[TrainedSpan]]:
    """Adds the stop token after each trained turn that the template leaves open."""
    closed, shift, stops = [], 0, tuple(control_tokens)
    for span in spans:
        start, stop = span.start + shift, span.stop + shift
        is_followed = text[stop:].strip() and text.endswith(stops, 0, stop)
        if span.ends_turn and not (is_followed or text.endswith(stop_token, 0, stop)):
            text = text[:stop] + stop_token + text[stop:]
            stop, shift = stop + len(stop_token), shift + len(stop_token)
        closed.append(span._replace(start=start, stop=stop))
    return text, closed


def template_fault(reason: str) -> Rejected:
    message = (
        f"Its answers cannot be told from the rest: {reason}. Use another profile or template."
    )
    return Rejected("processor_refused", message)


def tools_dropped(what: str) -> Rejected:
    message = f"The model's chat template leaves out {what}. {_ANOTHER_TEMPLATE}"
    return Rejected("tools_dropped", message)
