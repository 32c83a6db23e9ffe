"""A model's chat template, and turns in the form of the messages that it reads."""

from __future__ import annotations

import datetime
import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import groupby, product
from typing import NamedTuple

from batchwright.errors import UsageError
from batchwright.kinds.conversations.profiles.pretrained import Pretrained
from batchwright.kinds.conversations.records import JsonObject, ToolCall, Turn

Message = dict[str, object]
_REASONING = re.compile(r"\s*<think>\n?(.*?)\n?</think>\n{0,2}", re.DOTALL)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_PROBE = "Probe7Word"
_QUESTION = Turn("user", "Why?")
_PARAMETERS = {"type": "object", "properties": {"a": {"type": "string", "description": "A."}}}
_TOOL: JsonObject = {
    "type": "function",
    "function": {"name": "f", "description": "F.", "parameters": _PARAMETERS},
}


class CallStyle(NamedTuple):
    """How a template wants a turn that calls tools. Templates disagree, and none declares it."""

    no_text: str | None = ""
    """The content of a turn that has only calls."""
    arguments_as_text: bool = False
    own_ids: bool = True
    """Whether it takes any id for a call. Mistral's take only those of nine characters."""


def split_reasoning(text: str) -> tuple[str | None, str]:
    """The reasoning that opens an answer, if there is any, and the rest."""
    found = _REASONING.match(text)
    return (found[1], text[found.end() :]) if found else (None, text)


class ChatTemplate:
    def __init__(
        self, model: Pretrained, options: Mapping[str, object], date: datetime.date | None
    ) -> None:
        """`options` are variables of the template. `date` is the one that it takes for today."""
        self._model, self._variables = model, dict(options)
        self.stop_token: str | None = model.tokenizer.eos_token
        for name in options:
            if not re.search(rf"\b{re.escape(name)}\b", " ".join(model.templates.values())):
                raise UsageError(
                    f"The model's chat template never reads {name}. Remove it from "
                    "profile.template_options, or correct its spelling."
                )
        self._sources = {name: _dated(text, date) for name, text in model.templates.items()}

    def render(
        self, messages: Sequence[Message], tools: Sequence[JsonObject] = (), *, prompt: bool = False
    ) -> str:
        """With `prompt`, the text ends where the model would begin to answer."""
        return self.render_many([messages], tools, prompt=prompt)[0]

    def render_many(
        self,
        conversations: Sequence[Sequence[Message]],
        tools: Sequence[JsonObject] = (),
        *,
        prompt: bool = False,
    ) -> list[str]:
        """A call costs transformers about as much as a short conversation does."""
        name = "tool_use" if tools and "tool_use" in self._sources else "default"
        return self._model.apply_template(
            conversations,
            chat_template=self._sources.get(name),
            tools=list(tools) or None,
            add_generation_prompt=prompt,
            **self._variables,
        )

    def messages(self, turns: Sequence[Turn], style: CallStyle | None = None) -> list[Message]:
        messages, unanswered, count = [], list[tuple[ToolCall, str]](), 0
        for turn in turns:
            message = self._message(turn)
            if turn.calls:
                style, unanswered = style or self._call_style, []
                for call in turn.calls:
                    count += 1
                    unanswered.append(
                        (call, call.id if style.own_ids and call.id else f"{count:09}")
                    )
                message["tool_calls"] = [_call(call, id, style) for call, id in unanswered]
                message["content"] = message["content"] or style.no_text
            if turn.role == "tool":
                message |= _answered(turn, unanswered)
            messages.append(message)
        return messages

    @cached_property
    def sample(self) -> str:
        """The text of a small conversation, or nothing if the template cannot make it."""
        return self._tried([_QUESTION, Turn("assistant", _PROBE)])

    @cached_property
    def closes_answers(self) -> bool:
        return bool(self.sample.partition(_PROBE)[2].strip())

    @cached_property
    def between_turns(self) -> str:
        """What follows an answer that is not the last turn."""
        return self._tried([_QUESTION, Turn("assistant", _PROBE), _QUESTION]).partition(_PROBE)[2]

    @cached_property
    def opens_answers(self) -> bool:
        """Whether the template knows where the model begins to write."""
        return self._tried([_QUESTION], prompt=True) != self._tried([_QUESTION])

    @cached_property
    def lists_tools(self) -> bool:
        return self._tried([_QUESTION], tools=[_TOOL]) != self._tried([_QUESTION])

    def _message(self, turn: Turn) -> Message:
        message: Message = {"role": turn.role}
        reasoning, text = split_reasoning(turn.text) if turn.role == "assistant" else (None, "")
        if reasoning is not None and not turn.placeholders() and self._reasoning_key:
            message[self._reasoning_key] = reasoning
            turn = Turn(turn.role, text, calls=turn.calls)
            return message | {"content": self._content(turn, text_only=True)}
        return message | {"content": self._content(turn, text_only=not turn.placeholders())}

    def _content(self, turn: Turn, text_only: bool) -> str | list[dict[str, str]]:
        is_bare = turn.role == "tool" or (turn.calls and not turn.text)
        if text_only and (is_bare or not self._reads_parts):
            return turn.text
        if text_only:
            return [{"type": "text", "text": turn.text}]
        parts: list[dict[str, str]] = []
        for kind, run in groupby(turn.pieces(), lambda piece: piece.kind):
            if kind == "text":
                parts.append({"type": "text", "text": "".join(piece.text for piece in run)})
            else:
                parts += [{"type": kind} for _ in run]
        return parts

    @cached_property
    def _reads_parts(self) -> bool:
        """A processor's template reads a list of parts, and most tokenizers' read a string."""
        if self._model.processor is not None:
            return True
        as_text, in_parts = (
            _PROBE in self._tried_messages([{"role": "user", "content": content}])
            for content in (_PROBE, [{"type": "text", "text": _PROBE}])
        )
        return in_parts and not as_text

    @cached_property
    def _reasoning_key(self) -> str | None:
        """The key under which the template wants an answer's reasoning, if it has one."""
        question, answer = self.messages([_QUESTION, Turn("assistant", "So.")])
        for key in ("reasoning_content", "thinking", "reasoning"):
            if _PROBE in self._tried_messages([question, {**answer, key: _PROBE}]):
                return key
        return None

    @cached_property
    def _call_style(self) -> CallStyle:
        call = Turn("assistant", "", calls=(ToolCall("f", {"a": _PROBE}, "call_of_any_length"),))
        for own_ids, no_text, as_text in product((True, False), ("", None), (False, True)):
            style = CallStyle(no_text, as_text, own_ids)
            text = self._tried_messages(self.messages([_QUESTION, call], style), [_TOOL])
            # A template that prints a dictionary as Python does wants the arguments as text.
            if _PROBE in text and f"{{'a': '{_PROBE}'}}" not in text:
                return style
        return CallStyle()

    def _tried(
        self, turns: Sequence[Turn], tools: Sequence[JsonObject] = (), prompt: bool = False
    ) -> str:
        return self._tried_messages(self.messages(turns), tools, prompt)

    def _tried_messages(
        self, messages: Sequence[Message], tools: Sequence[JsonObject] = (), prompt: bool = False
    ) -> str:
        try:
            return self.render(messages, tools, prompt=prompt)
        except Exception:  # A template may raise anything. A record that needs this will show it.
            return ""


def _dated(source: str, date: datetime.date | None) -> str:
    """transformers passes no function to a template, so the date is written into its text."""
    if date is None:
        return source
    return _TODAY.sub(lambda call: json.dumps(date.strftime(call[2])), source)


def _call(call: ToolCall, id: str, style: CallStyle) -> JsonObject:
    arguments: object = call.arguments
    if style.arguments_as_text:
        arguments = json.dumps(call.arguments, ensure_ascii=False)
    return {"id": id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def _answered(result: Turn, unanswered: list[tuple[ToolCall, str]]) -> Message:
    """The name and id of the call that a result answers, which leaves `unanswered`."""

    def likeness(pair: tuple[ToolCall, str]) -> tuple[bool, bool]:
        call = pair[0]
        return bool(result.call_id) and call.id == result.call_id, call.name == result.tool_name

    if not unanswered:
        return {"name": result.tool_name, "tool_call_id": result.call_id}
    unanswered.remove(pair := max(unanswered, key=likeness))
    return {"name": pair[0].name, "tool_call_id": pair[1]}
