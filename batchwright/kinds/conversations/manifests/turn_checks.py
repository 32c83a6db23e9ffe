"""Finds what is wrong with a conversation's turns, whatever model is to learn from them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from batchwright.errors import Rejected
from batchwright.findings import Finding
from batchwright.kinds.conversations.manifests.content import IMG_ELEMENT
from batchwright.kinds.conversations.manifests.tools import paired
from batchwright.kinds.conversations.manifests.values import unsupported_audio
from batchwright.kinds.conversations.records import BOX_TAG, REF_TAG, Conversation, Turn, excerpt

_BOX_TAGS = re.compile(f"{BOX_TAG}|{REF_TAG}")
_AUDIO_ELEMENT = re.compile(r"<audio>[^<>\n]{1,500}\.(?:wav|mp3|flac|ogg|m4a|opus)</audio>", re.I)


def checked(conversation: Conversation, literal_tags: bool) -> tuple[Conversation, list[Finding]]:
    """The conversation with its results tied to their calls, and the first finding of each code."""
    findings: list[Finding] = []
    sides = []
    for side, name in zip(conversation.sides(), ("", "On the rejected side: "), strict=False):
        turns: Sequence[Turn] = side.turns
        found: list[Finding] = []
        if any(turn.calls or turn.role == "tool" for turn in turns):
            turns, found = paired(turns, side.tools)
        sides.append(turns)
        found += _on_turns(turns, side.plain)
        if not side.plain and any("<" in turn.text for turn in turns):
            found += _on_tags(side, literal_tags)
        findings += [Finding(code, name + message) for code, message in found]
    if sides[0] is not conversation.turns or conversation.rejected:
        rejected = sides[1][conversation.prompt_turns :] if conversation.rejected else ()
        conversation = replace(conversation, turns=tuple(sides[0]), rejected=tuple(rejected))
    if conversation.rejected and _said(sides[0]) == _said(sides[1]):
        message = "Its chosen and rejected answers are the same, so it teaches nothing. Remove it."
        findings.append(Finding("equal_answers", message))
    firsts = {finding.code: finding for finding in reversed(findings)}
    return conversation, [finding for finding in findings if firsts[finding.code] is finding]


def _said(turns: Sequence[Turn]) -> list[object]:
    return [(turn.role, turn.text, [call[:2] for call in turn.calls]) for turn in turns]


def _on_turns(turns: Sequence[Turn], is_plain: bool) -> Iterator[Finding]:
    before = "system"
    for number, turn in enumerate(turns, 1):
        role = turn.role
        if role == "assistant" and turn.trained and not (turn.calls or turn.text.strip()):
            message = f"Turn {number} is an empty answer, which teaches the model to say nothing."
            yield Finding("empty_answer", f"{message} Fill it, or remove it.")
        if not is_plain and (fault := _out_of_order(role, before, number, len(turns))):
            yield Finding("turn_order", f"Turn {number} {fault}")
        before = role


def _out_of_order(role: str, before: str, number: int, count: int) -> str | None:
    if role == "system" and number > 1:
        return "is a system prompt that is not the first turn. Move it there."
    if role == "assistant" and count == 1:
        return "is an answer to no question. For plain documents, set `objective` to text."
    if role == "assistant" and before == "system":
        return "is an answer with no question before it. Check that the roles are not swapped."
    if role == before == "assistant":
        return "is an answer right after another. If they are one, set fixes.join_answers."
    if role == before == "user":
        return "is a question right after another. Join them, or add the answer between them."
    return None


def _on_tags(conversation: Conversation, literal_tags: bool) -> Iterator[Finding]:
    is_markup = any("</bbox>" in turn.text for turn in conversation.turns)
    for number, turn in enumerate(conversation.turns, 1):
        audio = _AUDIO_ELEMENT.search(turn.text)
        if audio and turn.role != "assistant":  # No model hears audio in its own answer.
            raise unsupported_audio(f"Turn {number} holds {excerpt(audio[0])}")
        spelled = [turn.text[start:].partition(">")[0] + ">" for start in turn.literal_tags[:1]]
        spelled += [found[0]] if (found := audio or IMG_ELEMENT.search(turn.text)) else []
        if not (conversation.objects or is_markup) and (found := _BOX_TAGS.search(turn.text)):
            is_bare = not _BOX_TAGS.sub("", turn.text).strip()
            if is_bare or ((conversation.images or conversation.videos) and not literal_tags):
                hint = "" if is_bare else " If the tag is meant as text, set fixes.literal_tags."
                raise Rejected(
                    "bad_box",
                    f"Turn {number} holds {found[0]}, but the record has no `objects` to put in "
                    f"its place. Add them, or remove the record.{hint}",
                )
            spelled.append(found[0])
        for tag in spelled[:1]:
            message = f"Turn {number} holds {excerpt(tag)}, which is read as plain text."
            yield Finding("literal_tag", f"{message} If it stands for something, supply that.")
