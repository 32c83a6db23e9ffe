"""A record as every dialect's importer leaves it, and the rules that hold for it from then on."""

from collections.abc import Callable
from typing import Any, NotRequired, TypedDict

from batchwright.errors import Rejected

IMAGE_TAG, VIDEO_TAG = "<image>", "<video>"
BOX_TAG, REF_TAG = "<bbox>", "<ref-object>"
EMBEDDED = "data:"
"""Starts a source that is a data URI. Any other is a path from the media root."""
SPEAKERS = {"system": "system", "human": "user", "gpt": "assistant", "ignored_gpt": "assistant"}
"""Our roles, and what chat templates call them."""


class Record(TypedDict):
    turns: list[list[str]]
    """Each is a role and a text."""
    images: NotRequired[list[str]]
    videos: NotRequired[list[str | list[str]]]
    """Each is one file, or a list of frames."""
    objects: NotRequired[dict[str, Any]]
    """ms-swift's structured boxes."""
    min_pixels: NotRequired[int]
    max_pixels: NotRequired[int]


def check_record(record: Record) -> None:
    if not record["turns"]:
        raise Rejected("bad_record", "Its list of turns is empty. Add turns, or remove the record.")
    for number, (role, text) in enumerate(record["turns"], 1):
        if role not in SPEAKERS:
            raise Rejected(
                "unknown_role",
                f"Turn {number} has the role {excerpt(role)}. Use system, user or assistant, or "
                "map it to one under rename.roles.",
            )
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise Rejected(
                "bad_record",
                f"Turn {number} is not valid Unicode at {excerpt(text[max(error.start - 9, 0) :])}"
                ". Save the manifest as UTF-8, with no half of a surrogate pair.",
            ) from None
    for media in (
        record.get("images", True),
        record.get("videos", True),
        *record.get("videos", ()),
    ):
        if not media:
            raise Rejected("bad_record", "It has an empty list of media. Fill it, or remove it.")


def has_box_tags(record: Record) -> bool:
    return any(BOX_TAG in text or REF_TAG in text for _, text in record["turns"])


def sources_of(record: Record) -> list[str]:
    videos = [[video] if isinstance(video, str) else video for video in record.get("videos", ())]
    return [*record.get("images", ()), *(source for video in videos for source in video)]


def with_sources(record: Record, change: Callable[[str], str]) -> Record:
    changed = record.copy()
    if "images" in record:
        changed["images"] = [change(image) for image in record["images"]]
    if "videos" in record:
        changed["videos"] = [
            change(video) if isinstance(video, str) else [change(frame) for frame in video]
            for video in record["videos"]
        ]
    return changed


def label_of(source: str) -> str:
    """How a message names a source."""
    return "its embedded media" if source.startswith(EMBEDDED) else source


def excerpt(value: object, length: int = 60) -> str:
    text = repr(value[: length + 1] if isinstance(value, str | bytes) else value)
    return text if len(text) <= length else f"{text[:length]}..."
