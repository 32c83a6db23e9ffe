"""Writes a conversation as ChatML tokens, the text that Ovis and Qwen share."""

from __future__ import annotations

import json
import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

from batchwright.kinds.conversations.families import Family
from batchwright.kinds.conversations.profiles.rows import common_prefix, loss_mask
from batchwright.kinds.conversations.profiles.tokenizing import (
    Encode,
    Tokenizer,
    literal_encoder,
)
from batchwright.kinds.conversations.profiles.turns import with_pieces
from batchwright.kinds.conversations.profiles.words import WordTokenizer
from batchwright.kinds.conversations.records import JsonObject, Piece, Turn

START, END = "<|im_start|>", "<|im_end|>"
_ENDING = f"{END}\n"
# Qwen2.5 and Qwen3-VL were trained on these exact words.
_BEFORE_TOOLS = (
    "# Tools\n\nYou may call one or more functions to assist with the user query.\n\n"
    "You are provided with function signatures within <tools></tools> XML tags:\n<tools>"
)
_AFTER_TOOLS = (
    "\n</tools>\n\nFor each function call, return a json object with function name and arguments "
    'within <tool_call></tool_call> XML tags:\n<tool_call>\n{"name": <function-name>, '
    '"arguments": <args-json-object>}\n</tool_call>'
)


@dataclass
class ChatTokens:
    """A conversation's tokens, before its visuals go in."""

    ids: array[int] = field(default_factory=lambda: array("i"))
    trained: bytearray = field(default_factory=bytearray)
    """1 for each token that the loss covers, and 0 for any other."""
    slots: list[tuple[int, str]] = field(default_factory=list)
    """Where each block of visual tokens goes, and whether it is an image or a video."""
    header_ends: list[int] = field(default_factory=list)
    """For each turn, the first token that does not belong to its header alone."""


class ChatMLWriter:
    def __init__(
        self, tokenizer: Tokenizer, content: bytes, family: Family, as_text: re.Pattern[str] | None
    ) -> None:
        """`as_text` finds the control tokens that a turn's text must not become."""
        self._tokenizer, self._content = tokenizer, content
        self._family, self._as_text = family, as_text
        self._words = WordTokenizer(tokenizer, content)
        self.ids = self._words.ids
        self._headers: dict[str, array[int]] = {}
        marks = as_text.findall("".join(family.markup)) if as_text else ()
        self._box_marks = re.compile(f"({'|'.join(map(re.escape, marks)) or '(?!)'})")

    def write(self, turns: Sequence[Turn], has_boxes: bool) -> ChatTokens:
        tokens = ChatTokens()
        for turn in turns:
            self._write_turn(turn, tokens, has_boxes)
        if _is_answer(turns[-1]) and not self._family.final_line_break:
            del tokens.ids[-1], tokens.trained[-1]
        return tokens

    def write_many(self, conversations: Sequence[Sequence[Turn]]) -> list[ChatTokens]:
        """For those with no boxes."""
        every = (turn for turns in conversations for turn in turns)
        with self._words.expecting([self._header(turn) + turn.text + _ENDING for turn in every]):
            return [self.write(turns, False) for turns in conversations]

    def framed(self, header: str, text: str, ending: str, has_boxes: bool = False) -> array[int]:
        """The tokens of a record's `text` between a header and an ending of our own."""
        if not (self._as_text and self._as_text.search(text)):
            return self.ids(header + text + ending)
        # The header's own control tokens, <think> among them, must stay what they are.
        own_end = max((found.end() for found in self._as_text.finditer(header)), default=0)
        ids, rest = self.ids(header[:own_end]), header[own_end:] + text
        # So must those that we have written around boxes, which the split leaves at odd places.
        for place, piece in enumerate(self._box_marks.split(rest) if has_boxes else [rest]):
            encode = self._tokenizer.encode if place % 2 else self._encode_literally
            ids.extend(encode(piece, add_special_tokens=False).ids)
        return ids + self.ids(ending)

    def _header(self, turn: Turn) -> str:
        header = f"{START}{turn.role}\n"
        if _is_answer(turn) and not ("<think>" in turn.text and "</think>" in turn.text):
            return header + self._family.empty_reasoning
        return header

    def _write_turn(self, turn: Turn, tokens: ChatTokens, has_boxes: bool) -> None:
        header, start = self._header(turn), len(tokens.ids)
        if turn.untrained_spans or turn.placeholders():
            self._write_pieces(turn, header, tokens, has_boxes)
        else:
            tokens.ids += self.framed(header, turn.text, _ENDING, has_boxes)
            tokens.trained += bytes([turn.trained]) * (len(tokens.ids) - start)
        if header not in self._headers:
            self._headers[header] = self.ids(header)
        own = self._headers[header]
        stop = min(start + len(own), len(tokens.ids))
        tokens.trained[start:stop], tokens.trained[-1] = bytes(stop - start), False
        tokens.header_ends.append(start + common_prefix(own, tokens.ids[start:stop]))

    def _write_pieces(self, turn: Turn, header: str, tokens: ChatTokens, has_boxes: bool) -> None:
        def write(opening: str, run: Sequence[Piece], ending: str) -> None:
            ids = self.framed(opening, "".join(piece.text for piece in run), ending, has_boxes)
            tokens.ids += ids
            if turn.trained and turn.untrained_spans:
                mask = loss_mask(run, ids, lambda text: self.framed(opening, text, "", has_boxes))
                tokens.trained.extend(mask)
            else:
                tokens.trained += bytes([turn.trained]) * len(ids)

        opening, run = header, list[Piece]()
        for piece in turn.pieces():
            if piece.kind == "text":
                run.append(piece)
                continue
            write(opening, run, "")
            tokens.slots.append((len(tokens.ids), piece.kind))
            opening, run = "", []
        write(opening, run, _ENDING)

    @cached_property
    def _encode_literally(self) -> Encode:
        return literal_encoder(self._content)


def _is_answer(turn: Turn) -> bool:
    return turn.role == "assistant" and turn.trained


def with_tools_as_text(turns: Sequence[Turn], tools: Sequence[JsonObject]) -> list[Turn]:
    """Ordinary turns that spell the tools, calls and results as Qwen3-VL's template does."""
    turns = list(turns)
    if tools:
        listed = _BEFORE_TOOLS + "".join(f"\n{_json(tool)}" for tool in tools) + _AFTER_TOOLS
        own = [*turns.pop(0).pieces(), _text("\n\n")] if turns[0].role == "system" else []
        turns.insert(0, with_pieces(Turn("system", ""), [*own, _text(listed)]))
    written: list[Turn] = []
    for is_result, run in groupby(turns, lambda turn: turn.role == "tool"):
        if is_result:
            written.append(with_pieces(Turn("user", ""), _results(list(run))))
        else:
            written += map(_with_calls, run)
    return written


def _with_calls(turn: Turn) -> Turn:
    pieces = list(turn.pieces())
    for call in turn.calls:
        body = f'{{"name": "{call.name}", "arguments": {_json(call.arguments)}}}'
        gap = "\n" if pieces else ""
        pieces.append(Piece("text", f"{gap}<tool_call>\n{body}\n</tool_call>", turn.trained))
    return with_pieces(turn, pieces) if turn.calls else turn


def _results(turns: Sequence[Turn]) -> Iterator[Piece]:
    for place, turn in enumerate(turns):
        yield _text("\n<tool_response>\n" if place else "<tool_response>\n")
        yield from turn.pieces()
        yield _text("\n</tool_response>")


def _text(text: str) -> Piece:
    return Piece("text", text, False)


def _json(value: JsonObject) -> str:
    return json.dumps(value, ensure_ascii=False)
