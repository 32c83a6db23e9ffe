"""The measurements of a record that need neither its tokens nor its pictures."""

from collections.abc import Sequence

from batchwright.kinds.conversations.records import IMAGE_TAG, VIDEO_TAG, Conversation, Turn

Values = dict[str, int | str]
_TURNS_NAMED = 12
_NO_PLACEHOLDERS: Values = {
    "image_placeholders": 0,
    "video_placeholders": 0,
    "placeholder_kinds": 0,
    "placeholders": "none",
}


def record_values(conversation: Conversation) -> Values:
    images, videos = len(conversation.images), len(conversation.videos)
    if videos:
        modality = "mixed" if images else "video"
    else:
        modality = "multiple_image" if images > 1 else "single_image" if images else "text"
    values: Values = {"modality": modality, "turns": len(conversation.turns)}
    values |= {"images": images, "videos": videos}
    if conversation.desirable is not None:
        values["desirable"] = int(conversation.desirable)
    return values


def placeholder_values(turns: Sequence[Turn]) -> Values:
    if not any(map(Turn.placeholders, turns)):
        return dict(_NO_PLACEHOLDERS)
    tags_by_turn = [[found[0] for found in turn.placeholders()] for turn in turns]
    places = [
        f"{tags.count(tag)} {tag} in turn {number}"
        for number, tags in enumerate(tags_by_turn, 1)
        for tag in dict.fromkeys(tags)
    ]
    tags = [tag for some in tags_by_turn for tag in some]
    more = ", ..." if len(places) > _TURNS_NAMED else ""
    return {
        "image_placeholders": tags.count(IMAGE_TAG),
        "video_placeholders": tags.count(VIDEO_TAG),
        "placeholder_kinds": len(set(tags)),
        "placeholders": ", ".join(places[:_TURNS_NAMED]) + more,
    }
