"""Reads what a message has beyond plain text: parts, reasoning and loss marks."""

from typing import Any

from batchwright.kinds.conversations.manifests.values import (
    bad_record,
    checked_text,
    is_given,
    unsupported,
)
from batchwright.kinds.conversations.records import IMAGE_TAG, VIDEO_TAG, excerpt


def thinking(thought: str) -> str:
    return f"<think>\n{thought.strip()}\n</think>\n\n"


def is_trained(message: dict[str, Any], number: int) -> bool:
    for key in ("loss", "loss_weight", "loss_scale", "weight", "train", "training"):
        if (weight := message.get(key, 1)) not in (0, 1):
            raise unsupported(f"{key}: {weight}", f"Turn {number} has")
        if not weight:
            return False
    return True


def part_text(part: Any, number: int, inline: dict[str, list[Any]]) -> str:
    """The text that stands for one part of a turn. Its media go to `inline`."""
    if isinstance(part, str):
        return part
    if not isinstance(part, dict):
        raise bad_record(f"Turn {number} holds {excerpt(part)}, not a part with a type")
    keys = ("value", "text", "image_url", "image", "video_url", "video", "url", "path")
    key = next((key for key in keys if is_given(part.get(key))), None)
    kind = str(part.get("type") or key).lower().removeprefix("input_").removeprefix("output_")
    if kind in ("text", "reasoning"):
        given = part.get("value") if part.get("text") is None else part["text"]
        text = checked_text(given, f"The text of a part of turn {number}")
        return text if kind == "text" else thinking(text)
    if (kind := kind.removesuffix("_url")) not in inline:
        raise unsupported(kind, f"Turn {number} has a part of the type")
    for end in ("video_start", "video_end"):
        if is_given(part.get(end)) and part[end] != 0:
            raise unsupported(end, f"Turn {number} takes a stretch of a video by")
    if key:
        inline[kind].append(part[key])
    return IMAGE_TAG if kind == "image" else VIDEO_TAG
