"""Writes a record in each dialect, so that the importer reads the same record back."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from batchwright.kinds.conversations.manifests.written_turns import (
    Inexpressible,
    Media,
    TextMessages,
    compact,
    llamafactory_v1_messages,
    openai_messages,
    swift_messages,
    template_messages,
)
from batchwright.kinds.conversations.records import Conversation, JsonObject, Turn

_Writer = Callable[[Sequence[Turn], Media], list[JsonObject]]
_SHAREGPT, _MESSAGES = TextMessages("from", "value"), TextMessages("role", "content")


def _media_lists(record: Conversation) -> JsonObject:
    lists = {"images": list(record.images), "videos": list(record.videos)}
    return {key: value for key, value in lists.items() if value}


def _sides(record: Conversation, write: _Writer) -> list[list[JsonObject]]:
    """Each side whole. The importer knows that a prompt is untrained, so that is not marked."""
    sides = []
    for side in record.sides():
        prompt = [_unmarked(turn) for turn in side.turns[: side.prompt_turns]]
        media: Media = {"image": list(record.images), "video": list(record.videos)}
        sides.append(write([*prompt, *side.turns[side.prompt_turns :]], media))
    return sides


def _apart(record: Conversation, write: _Writer) -> list[list[JsonObject]]:
    """The prompt, and then what follows it on each side."""
    prompt = [_unmarked(turn) for turn in record.turns[: record.prompt_turns]]
    count = len(write(prompt, {"image": [], "video": []}))
    sides = _sides(record, write)
    return [sides[0][:count], *(side[count:] for side in sides)]


def _unmarked(turn: Turn) -> Turn:
    return replace(turn.untrained(), trained=turn.role == "assistant")


def _listed(record: Conversation, key: str, write: _Writer) -> JsonObject:
    if record.desirable is not None and record.prompt_turns < len(record.turns) - 1:
        raise Inexpressible("a label on more than its last turn")
    return {key: _sides(record, write)[0]}


def _llamafactory(record: Conversation, key: str, write: _Writer) -> JsonObject:
    if not record.rejected:
        return _listed(record, key, write) | _media_lists(record)
    prompt, chosen, rejected = _apart(record, write)
    if len(chosen) > 1 or len(rejected) > 1:
        raise Inexpressible("a chosen or rejected answer of several turns")
    return {key: prompt, "chosen": chosen[0], "rejected": rejected[0], **_media_lists(record)}


def _ovis(record: Conversation) -> JsonObject:
    row = _llamafactory(replace(record, images=(), videos=()), "conversations", _SHAREGPT)
    if images := list(record.images):
        row["image"] = images if len(images) > 1 else images[0]
    if len(videos := list(record.videos)) > 1:
        row["video"] = videos
    elif videos:
        row["video" if isinstance(videos[0], str) else "video_frames"] = videos[0]
    return row


def _swift(record: Conversation) -> JsonObject:
    row = _listed(record, "messages", swift_messages) | _media_lists(record)
    if not record.rejected:
        return row
    if record.turns[record.prompt_turns] == record.rejected[0] and len(record.rejected) > 1:
        raise Inexpressible("two answers that start with the same turn")
    return row | {"rejected_messages": _sides(record, swift_messages)[1]}


def _with_prompt(record: Conversation, write: _Writer) -> JsonObject:
    if not record.prompt_turns:
        return _listed(record, "messages", write)
    keys = ("prompt", "chosen", "rejected") if record.rejected else ("prompt", "completion")
    return dict(zip(keys, _apart(record, write), strict=True))


def _trl(record: Conversation) -> JsonObject:
    if not record.plain:
        return _with_prompt(record, template_messages) | _media_lists(record)
    keys = ("prompt", "chosen", "rejected") if record.rejected else ("prompt", "completion")
    return dict(zip(keys, [turn.text for turn in record.turns + record.rejected], strict=True))


def _llamafactory_v1(record: Conversation) -> JsonObject:
    if not record.rejected:
        return _listed(record, "messages", llamafactory_v1_messages)
    chosen, rejected = _sides(record, llamafactory_v1_messages)
    # This trainer takes its loss from the marks alone.
    for side in (chosen, rejected):
        for message in side[: record.prompt_turns]:
            message["loss_weight"] = 0
    return {"chosen_messages": chosen, "rejected_messages": rejected}


def _pairs(record: Conversation) -> tuple[JsonObject, list[list[str]]]:
    """The keys beside the turns, and the questions with their answers."""
    count, row = record.prompt_turns, _media_lists(record)
    turns = [*map(_unmarked, record.turns[:count]), *record.turns[count:]]
    if turns[0].role == "system" and turns[0].text and not turns[0].trained:
        row["system"], turns = turns[0].text, turns[1:]
    roles = [turn.role for turn in turns]
    are_bare = all(
        turn.trained == (turn.role == "assistant") and not (turn.calls or turn.untrained_spans)
        for turn in (*turns, *record.rejected)
    )
    ends_in_one = len(record.rejected) < 2 and count in (0, len(record.turns) - 1)
    alternates = roles == ["user", "assistant"] * (len(turns) // 2)
    if not (turns and are_bare and ends_in_one and alternates):
        raise Inexpressible("turns that are not questions and trained answers, one after the other")
    return row, [[turns[n].text, turns[n + 1].text] for n in range(0, len(turns), 2)]


def _alpaca(record: Conversation) -> JsonObject:
    row, (*history, (question, answer)) = _pairs(record)
    answers = {"output": answer}
    if record.rejected:
        answers = {"chosen": answer, "rejected": record.rejected[0].text}
    return {"instruction": question, "input": "", **answers, "history": history, **row}


def _rejected_response(record: Conversation) -> JsonObject:
    if record.rejected and not record.rejected[0].text:
        raise Inexpressible("an empty rejected answer")
    return {"rejected_response": record.rejected[0].text} if record.rejected else {}


def _swift_query(record: Conversation) -> JsonObject:
    row, (*history, (question, answer)) = _pairs(record)
    row |= _rejected_response(record)
    return {"query": question, "response": answer, "history": history, **row}


def _swift_pairs(record: Conversation) -> JsonObject:
    row, pairs = _pairs(record)
    row |= _rejected_response(record)
    return {"conversation": [{"human": asked, "assistant": said} for asked, said in pairs], **row}


DIALECTS: dict[str, Callable[[Conversation], JsonObject]] = {
    "ovis": _ovis,
    "sharegpt": partial(_llamafactory, key="conversations", write=_SHAREGPT),
    "messages": partial(_llamafactory, key="messages", write=_MESSAGES),
    "openai": partial(_with_prompt, write=openai_messages),
    "llamafactory-v1": _llamafactory_v1,
    "alpaca": _alpaca,
    "swift": _swift,
    "swift-query": _swift_query,
    "swift-pairs": _swift_pairs,
    "trl": _trl,
}


def written(record: Conversation, dialect: str) -> JsonObject:
    """A document is written as `text` in every dialect, since every trainer reads that."""
    if record.objective == "text" and record.turns[0].untrained_spans:
        return {"messages": template_messages(record.turns, {})}
    if record.objective == "text":
        return {"text": record.turns[0].text}
    extras = {
        "tools": _tools(record, dialect),
        "objects": record.objects,
        "min_pixels": record.min_pixels,
        "max_pixels": record.max_pixels,
        "image_options": list(record.image_options),
        "video_options": list(record.video_options),
    }
    row = DIALECTS[dialect](record) | {key: value for key, value in extras.items() if value}
    return row if record.desirable is None else row | {"label": record.desirable}


def _tools(record: Conversation, dialect: str) -> object:
    """As JSON text except for OpenAI, since a table cannot hold schemas that differ in shape."""
    if dialect == "openai" or not record.tools:
        return list(record.tools)
    is_wrapped = all(
        list(tool) == ["type", "function"] and tool["type"] == "function" for tool in record.tools
    )
    if is_wrapped and dialect in ("ovis", "sharegpt", "messages", "alpaca"):
        return compact([tool["function"] for tool in record.tools])
    return compact(record.tools)
