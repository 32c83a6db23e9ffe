"""Spots keys that seem meant for the model, but mean other things too often to act on."""

from collections.abc import Iterator
from typing import Any

from batchwright.kinds.conversations.records import Record

_LIKE = {
    "context": "input",
    "system_prompt": "system",
    **dict.fromkeys(("image_path", "image_file", "image_url", "img", "img_path"), "image"),
    **dict.fromkeys(("video_path", "video_file", "video_url"), "video"),
}
_SUSPECTS = frozenset((*_LIKE, "history", "label"))


def unread(fields: dict[str, Any], record: Record, lists_turns: bool) -> Iterator[str]:
    """Each completes "Some records have ..."."""
    for key in _SUSPECTS.intersection(fields):
        if key == "label":
            if fields[key] is False or fields[key] == "False":
                yield (
                    "`label: false`, and are trained on like the rest. If it marks a bad answer, "
                    "as in KTO, map it to kto_tag under rename.keys."
                )
        elif key == "history":
            if lists_turns and fields[key]:
                yield "`history` beside a list of turns, and it is not read. Move it into the list."
        elif _lacks(_LIKE[key], fields, record, lists_turns):
            yield (
                f"`{key}`, which the model will not see. If it should, map it to {_LIKE[key]} "
                "under rename.keys."
            )


def _lacks(ours: str, fields: dict[str, Any], record: Record, lists_turns: bool) -> bool:
    if ours == "input":
        return not (lists_turns or fields.get("input"))
    if ours == "system":
        return all(role != "system" for role, _ in record["turns"])
    return not record.keys() & {"images", "videos"}
