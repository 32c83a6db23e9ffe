"""Writes a record in each dialect, so that the importer reads the same record back."""

import re
from collections.abc import Callable
from typing import Any

from batchwright.kinds.conversations.records import IMAGE_TAG, SPEAKERS, VIDEO_TAG, Record

_TAGS = re.compile(f"({IMAGE_TAG}|{VIDEO_TAG})")
Row = dict[str, Any]


class Inexpressible(Exception):
    """The dialect has no way to write the record. The message says what the record has."""


def _media_lists(record: Record) -> Row:
    return {key: value for key, value in record.items() if key in ("images", "videos")}


def _ovis(record: Record) -> Row:
    row: Row = {"conversations": [{"from": role, "value": text} for role, text in record["turns"]]}
    if images := record.get("images"):
        row["image"] = images if len(images) > 1 else images[0]
    if videos := record.get("videos"):
        if len(videos) > 1:
            return row | {"video": videos}
        row["video" if isinstance(videos[0], str) else "video_frames"] = videos[0]
    return row


def _sharegpt(record: Record) -> Row:
    turns = [{"from": role, "value": text} for role, text in record["turns"]]
    return {"conversations": turns, **_media_lists(record)}


def _message(role: str, content: Any, untrained: Row) -> Row:
    return {
        "role": SPEAKERS[role],
        "content": content,
        **(untrained if role == "ignored_gpt" else {}),
    }


def _messages(record: Record) -> Row:
    turns = [_message(role, text, {"loss": False}) for role, text in record["turns"]]
    return {"messages": turns, **_media_lists(record)}


def _in_parts(record: Record, part: Callable[[str, Any], Row], untrained: Row) -> Row:
    waiting: dict[str, list[Any]] = {
        IMAGE_TAG: list(record.get("images", ())),
        VIDEO_TAG: list(record.get("videos", ())),
    }
    messages = []
    for role, text in record["turns"]:
        parts = [
            part(f"{piece[1:-1]}_url", waiting[piece].pop(0))
            if waiting.get(piece)
            else part("text", piece)
            for piece in _TAGS.split(text)
            if piece
        ]
        messages.append(_message(role, parts, untrained))
    return {"messages": messages}


def _openai(record: Record) -> Row:
    def part(kind: str, value: Any) -> Row:
        is_file = kind != "text" and isinstance(value, str)
        return {"type": kind, kind: {"url": value} if is_file else value}

    return _in_parts(record, part, {"weight": 0})


def _llamafactory_v1(record: Record) -> Row:
    return _in_parts(record, lambda kind, value: {"type": kind, "value": value}, {"loss_weight": 0})


def _pairs(record: Record) -> tuple[Row, list[list[str]]]:
    """The keys beside the turns, and the questions with their answers."""
    turns, row = record["turns"], _media_lists(record)
    if turns[0][0] == "system" and turns[0][1]:
        row["system"], turns = turns[0][1], turns[1:]
    if not turns or [role for role, _ in turns] != ["human", "gpt"] * (len(turns) // 2):
        raise Inexpressible("turns that are not questions and trained answers, one after the other")
    return row, [[turns[place][1], turns[place + 1][1]] for place in range(0, len(turns), 2)]


def _alpaca(record: Record) -> Row:
    row, (*history, (question, answer)) = _pairs(record)
    return {"instruction": question, "input": "", "output": answer, "history": history, **row}


def _swift_query(record: Record) -> Row:
    row, (*history, (question, answer)) = _pairs(record)
    return {"query": question, "response": answer, "history": history, **row}


def _swift_pairs(record: Record) -> Row:
    row, pairs = _pairs(record)
    return {"conversation": [{"human": asked, "assistant": said} for asked, said in pairs], **row}


DIALECTS: dict[str, Callable[[Record], Row]] = {
    "ovis": _ovis,
    "sharegpt": _sharegpt,
    "messages": _messages,
    "openai": _openai,
    "llamafactory-v1": _llamafactory_v1,
    "alpaca": _alpaca,
    "swift-query": _swift_query,
    "swift-pairs": _swift_pairs,
}


def written(record: Record, dialect: str) -> Row:
    extras = {k: v for k, v in record.items() if k in ("objects", "min_pixels", "max_pixels")}
    return DIALECTS[dialect](record) | extras
