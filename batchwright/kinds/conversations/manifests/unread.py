"""Spots keys that seem meant for the model, but mean other things too often to act on."""

from collections.abc import Iterator

from batchwright.findings import Finding
from batchwright.kinds.conversations.manifests.attachments import idle_options
from batchwright.kinds.conversations.manifests.dataset_info import UNUSED
from batchwright.kinds.conversations.manifests.dialects import Imported
from batchwright.kinds.conversations.manifests.forms import LIST_KEYS, QUESTION_KEYS
from batchwright.kinds.conversations.manifests.objectives import names_its_label
from batchwright.kinds.conversations.manifests.values import Fields, truth_of
from batchwright.kinds.conversations.records import Conversation

_LIKE = {
    "context": "input",
    "system_prompt": "system",
    **dict.fromkeys(("prompt", "question"), "instruction"),
    **dict.fromkeys(("image_path", "image_file", "image_url", "img", "img_path"), "image"),
    **dict.fromkeys(("video_path", "video_file", "video_url"), "video"),
    "fps": "sample_fps",
    "nframes": "sample_nframes",
    **dict.fromkeys(("start", "start_time"), "video_start"),
    **dict.fromkeys(("end", "end_time"), "video_end"),
}
_NEEDS = {
    **dict.fromkeys(("resized_height", "resized_width"), "give both a height and a width"),
    **dict.fromkeys(("video_start", "video_end"), "give the clip's times as numbers of seconds"),
}
SUSPECTS = frozenset((*_LIKE, *_NEEDS, "history", "label"))
DOUBTS = ("ambiguous_key", "disliked_answer")
"""The codes of keys that have two readings."""
_KEYS_NAMED = 6
_IF_KTO = (
    "If it marks a bad answer, as in KTO, set `objective` to unpaired, or leave such records out "
    f"by mapping label to kto_tag under rename.keys. If it does not, map it to {UNUSED}label."
)


def suspect_keys(fields: Fields, conversation: Conversation) -> Iterator[Finding]:
    """Each message completes "Some records have ..."."""
    for key in sorted(SUSPECTS.intersection(fields)):
        if key == "label":
            if _is_disliked(fields, conversation):
                said = "`label: false` or 0, and such answers are trained like the rest."
                yield Finding("disliked_answer", f"{said} {_IF_KTO}")
        elif key == "history":
            if fields[key] and _lists_turns(fields):
                said = "`history` beside a list of turns, and it is not read."
                yield Finding("ambiguous_key", f"{said} Move it into the list.")
        elif key in _NEEDS:
            has_medium = conversation.videos or (conversation.images and "resized" in key)
            if has_medium and key in idle_options(fields):
                yield Finding(
                    "ambiguous_key",
                    f"`{key}`, which does not change what the model sees. If it should, "
                    f"{_NEEDS[key]}, and if not, map it to {UNUSED}{key} under rename.keys.",
                )
        elif _lacks(_LIKE[key], fields, conversation):
            yield Finding(
                "ambiguous_key",
                f"`{key}`, which does not change what the model sees. If it should, map it to "
                f"{_LIKE[key]} under rename.keys, and if not, to {UNUSED}{key}.",
            )


def may_hide_media(fields: Fields) -> bool:
    return any(_LIKE.get(key) in ("image", "video") for key in fields)


def key_findings(fields: Fields, imported: Imported, doubts: list[Finding]) -> Iterator[Finding]:
    """`doubts` are those of `suspect_keys`."""
    if unread := imported.unread:
        named = ", ".join(unread[:_KEYS_NAMED]) + ", and more" * (len(unread) > _KEYS_NAMED)
        yield Finding(
            "unread_key",
            f"The model does not see {named}. If it should, map the key to a known one under "
            "rename.keys, or move its content into the turns.",
        )
    if "label" in fields and _is_disliked(fields, imported.conversation):
        message = f"Its `label` is {fields['label']}, and its answer is trained like the rest."
        yield Finding("disliked_answer", f"{message} {_IF_KTO}")
    if keys := [message for code, message in doubts if code == "ambiguous_key"]:
        yield Finding("ambiguous_key", " ".join(f"It has {message}" for message in keys))


def _is_disliked(fields: Fields, conversation: Conversation) -> bool:
    is_false = truth_of(fields["label"]) is False
    return is_false and conversation.objective == "sft" and not names_its_label(fields)


def _lists_turns(fields: Fields) -> bool:
    return not fields.keys().isdisjoint(LIST_KEYS)


def _lacks(ours: str, fields: Fields, conversation: Conversation) -> bool:
    if conversation.objective == "text":
        return False
    if ours == "input":
        return not (_lists_turns(fields) or fields.get("input"))
    if ours == "instruction":
        is_asked = _lists_turns(fields) or not fields.keys().isdisjoint(QUESTION_KEYS)
        return fields.keys() >= {"input", "output"} and not is_asked
    if ours == "system":
        return all(turn.role != "system" for turn in conversation.turns)
    if ours in ("image", "video"):
        return not (conversation.images or conversation.videos)
    return bool(conversation.videos) and ours not in fields
