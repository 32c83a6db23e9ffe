"""Renames the keys and roles of every dialect to those of one `Record`."""

from __future__ import annotations

import base64
import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from batchwright.kinds.conversations.manifests.content import is_trained, part_text, thinking
from batchwright.kinds.conversations.manifests.csv_text import Cells
from batchwright.kinds.conversations.manifests.values import (
    UNSUPPORTED,
    bad_record,
    cell_value,
    checked_text,
    is_given,
    scalar,
    transposed,
    unpacked,
    unsupported,
)
from batchwright.kinds.conversations.records import Record, excerpt, has_box_tags

LIST_KEYS = ("conversations", "messages", "conversation")
_TURN_KEYS = (*LIST_KEYS, "instruction", "query")
_MEDIA_KEYS = ("image", "images", "video_frames", "video", "videos")
_REFUSED_KEYS = frozenset(("audio", "audios", "tools", "functions"))
_PREFERENCE_KEYS = frozenset(
    ("chosen", "chosen_messages", "rejected_response", "rejected_messages")
)
_NESTED_KEYS = frozenset(
    (*LIST_KEYS, *_MEDIA_KEYS, *_REFUSED_KEYS, "history", "objects", "chat_template_kwargs")
)
_ALPACA_KEYS = ("instruction", "input", "output", "query", "response", "history")
_READ_KEYS = _NESTED_KEYS | {"id", "system", "min_pixels", "max_pixels", *_ALPACA_KEYS}
_THOUGHT_KEYS = ("reasoning_content", "reasoning", "thinking")
_ROLES = {"user": "human", "assistant": "gpt", "developer": "system"}


class Importer:
    def __init__(self, keys: Mapping[str, str], roles: Mapping[str, str], nesting: int) -> None:
        self._nesting = nesting
        self._keys = {theirs.strip().lower(): ours.lower() for theirs, ours in keys.items()}
        self._roles = {theirs.strip().lower(): ours.lower() for theirs, ours in roles.items()}
        self._key = lru_cache(4096)(self._known_key)

    def holds_turns(self, key: str) -> bool:
        return self._key(key) in _TURN_KEYS

    def fields(self, row: Any) -> dict[str, Any]:
        """The row's values under our spelling of its keys, with those in table cells unpacked."""
        if not isinstance(row, dict):
            raise bad_record(f"It is {excerpt(row)}, not an object")
        fields = {}
        for theirs, value in row.items():
            key = self._key(theirs)
            if key in _NESTED_KEYS and isinstance(value, str):
                value = unpacked(value, self._nesting)
            if key in _TURN_KEYS and isinstance(value, dict):
                value = transposed(value)
            if is_given(value) or (value == "" and key in _ALPACA_KEYS):
                fields[key] = value
        return fields

    def columns(self, row: dict[str, Any]) -> dict[str, Any]:
        """The user's own scalar values."""
        return {
            key.strip(): cell_value(value) if isinstance(row, Cells) else scalar(value)
            for key, value in row.items()
            if self._key(key) not in _READ_KEYS
            and is_given(value)
            and not isinstance(value, list | dict | bytes)
        }

    def record(self, fields: dict[str, Any]) -> Record:
        _refuse_what_cannot_be_expressed(fields)
        inline: dict[str, list[Any]] = {"image": [], "video": []}
        turns = [
            self._turn(message, number, inline)
            for number, message in enumerate(self._messages(fields), 1)
        ]
        if "system" in fields and not (turns and turns[0][0] == "system"):
            turns.insert(0, ["system", checked_text(fields["system"], "`system`")])
        record: Record = {"turns": turns}
        if images := _chosen(_listed_images(fields), inline["image"]):
            record["images"] = [_source(image) for image in images]
        if videos := _chosen(_listed_videos(fields), inline["video"]):
            record["videos"] = [
                [_source(frame) for frame in video] if isinstance(video, list) else _source(video)
                for video in videos
            ]
        _add_extras(record, fields)
        return record

    def dialect(self, fields: dict[str, Any]) -> str | None:
        """A name from `writing.DIALECTS`, if the record is in any."""
        key = next((key for key in _TURN_KEYS if key in fields), None)
        if key in (None, "instruction", "query"):
            return {"instruction": "alpaca", "query": "swift-query"}.get(key or "")
        listed = fields[key] if isinstance(fields[key], list) else []
        turns = [self._renamed(turn) for turn in listed if isinstance(turn, dict)]
        if any("human" in turn for turn in turns):
            return "swift-pairs"
        if any("from" in turn for turn in turns):
            return "sharegpt" if fields.keys() & {"images", "videos", "system"} else "ovis"
        lists = [turn["content"] for turn in turns if isinstance(turn.get("content"), list)]
        if parts := [part for parts in lists for part in parts if isinstance(part, dict)]:
            return "llamafactory-v1" if any("value" in part for part in parts) else "openai"
        return "messages" if any("role" in turn for turn in turns) else None

    def _known_key(self, key: Any) -> str:
        key = str(key).strip().lower()
        return self._keys.get(key, key)

    def _renamed(self, turn: dict[str, Any]) -> dict[str, Any]:
        return {self._key(key): value for key, value in turn.items() if value is not None}

    def _messages(self, fields: dict[str, Any]) -> Iterator[dict[str, Any]]:
        key = next((key for key in _TURN_KEYS if key in fields), None)
        if key is None and fields.keys() >= {"input", "output"}:
            key = "instruction"  # A table leaves an empty cell out.
        if key is None:
            raise bad_record(
                f"It has no turns, only the keys {excerpt(list(fields), 120)}",
                "Give it conversations, messages, instruction or query, or map your key under "
                "rename.keys.",
            )
        if key in ("instruction", "query"):
            yield from _question_and_answer(fields)
            return
        if not isinstance(fields[key], list):
            raise bad_record(f"`{key}` is {excerpt(fields[key])}, not a list of turns")
        for turn in fields[key]:
            if not isinstance(turn, dict):
                raise bad_record(f"`{key}` holds {excerpt(turn)}, not a turn")
            turn = self._renamed(turn)
            if "human" in turn:
                if turn.get("system"):
                    yield {"from": "system", "value": turn["system"]}
                yield from _pair(turn["human"], turn.get("assistant"))
            else:
                yield turn

    def _turn(
        self, message: dict[str, Any], number: int, inline: dict[str, list[Any]]
    ) -> list[str]:
        given = message.get("from", message.get("role"))
        if not isinstance(given, str):
            raise bad_record(f"Turn {number} has no role, only the keys {excerpt(list(message))}")
        role = given.strip().lower()
        role = self._roles.get(role, role)
        role = _ROLES.get(role, role)
        if role in UNSUPPORTED:
            raise unsupported(role, f"Turn {number} has the role")
        text = message.get("value", message.get("content"))
        if len(message) == 2 and isinstance(text, str):
            return [role, text]
        for key in message:
            if (key in UNSUPPORTED or key in _MEDIA_KEYS) and is_given(message[key]):
                raise unsupported(key, f"Turn {number} has")
        if isinstance(text, list):
            text = "".join(part_text(part, number, inline) for part in text)
        text = checked_text(text, f"The text of turn {number}")
        if thought := next(filter(None, map(message.get, _THOUGHT_KEYS)), None):
            text = thinking(checked_text(thought, f"The reasoning of turn {number}")) + text
        return ["ignored_gpt" if role == "gpt" and not is_trained(message, number) else role, text]


def _refuse_what_cannot_be_expressed(fields: dict[str, Any]) -> None:
    for key, value in fields.items():
        is_disliked = key == "kto_tag" and str(value).lower() in ("false", "0")
        is_preference = key in _PREFERENCE_KEYS and not isinstance(value, int | float)
        if key in _REFUSED_KEYS or is_preference or is_disliked:
            raise unsupported(key, "It has")


def _pair(question: Any, answer: Any) -> list[dict[str, Any]]:
    return [{"from": "human", "value": question}, {"from": "gpt", "value": answer}]


def _question_and_answer(fields: dict[str, Any]) -> Iterator[dict[str, Any]]:
    history = fields.get("history") or []
    for pair in history if isinstance(history, list) else [history]:
        if not isinstance(pair, list) or len(pair) != 2:
            raise bad_record(f"`history` holds {excerpt(pair)}, not a question and an answer")
        yield from _pair(*pair)
    halves = [_either(fields, "instruction", "query"), fields.get("input")]
    texts = [checked_text(half, "The question") for half in halves if half is not None]
    yield from _pair("\n".join(filter(None, texts)), _either(fields, "output", "response"))


def _either(fields: dict[str, Any], first: str, second: str) -> Any:
    """Two dialects' names for one text. A table of both leaves one of them empty."""
    given = [fields[key] for key in (first, second) if key in fields]
    filled = [text for text in given if text != ""]
    if len(filled) == 2 and filled[0] != filled[1]:
        remedy = "Remove one, or give it another name under rename.keys."
        raise bad_record(f"Its `{first}` and `{second}` differ, and only one can be read", remedy)
    return next(iter(filled or given), None)


def _listed_images(fields: dict[str, Any]) -> list[Any]:
    lists = [_as_list(fields.get(key)) for key in ("image", "images")]
    return _chosen(*lists)


def _listed_videos(fields: dict[str, Any]) -> list[Any]:
    if frames := fields.get("video_frames"):
        if not isinstance(frames, list):
            raise bad_record(f"`video_frames` is {excerpt(frames)}, not a list of paths")
        return [frames]
    return _chosen(_as_list(fields.get("video")), _as_list(fields.get("videos")))


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, dict) and not any(value.values()):
        return []  # A null struct, as some writers of Parquet spell it.
    return [] if value is None else value if isinstance(value, list) else [value]


def _chosen(first: list[Any], second: list[Any]) -> list[Any]:
    if first and second and first != second:
        raise bad_record("It lists different media in two places", "Keep one list.")
    return first or second


def _source(media: Any) -> str:
    if isinstance(media, dict):
        media = media.get("bytes") or media.get("url") or media.get("path")
    if isinstance(media, bytes) and media:
        return f"data:application/octet-stream;base64,{base64.b64encode(media).decode()}"
    if not isinstance(media, str) or not media.strip():
        raise bad_record(f"Its media include {excerpt(media)}, which is neither a path nor bytes")
    return media


def _add_extras(record: Record, fields: dict[str, Any]) -> None:
    objects = fields.get("objects")
    # Where the text has no place for them, a plain list is the user's own, such as tags.
    if objects and not (isinstance(objects, list) and not has_box_tags(record)):
        if not isinstance(objects, dict):
            raise bad_record(
                f"`objects` is {excerpt(objects)}, not an object with `ref` and `bbox`"
            )
        keys = ("ref", "bbox", "bbox_type", "image_id")
        if given := {key: objects[key] for key in keys if is_given(objects.get(key))}:
            record["objects"] = json.loads(json.dumps(given, default=str))
    options = fields.get("chat_template_kwargs")
    for key in ("min_pixels", "max_pixels"):
        value = fields.get(key, options.get(key) if isinstance(options, dict) else None)
        if value is not None:
            digits = str(value).strip().removesuffix(".0")
            if not digits.isdecimal() or len(digits) > 12 or not int(digits):
                raise bad_record(f"`{key}` is {excerpt(value)}, not a whole number above 0")
            record[key] = int(digits)
