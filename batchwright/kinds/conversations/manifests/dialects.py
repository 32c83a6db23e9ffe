"""Reads a row of any dialect as one `Conversation`, and accounts for each of its keys."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from batchwright.kinds.conversations.manifests import objectives
from batchwright.kinds.conversations.manifests.attachments import BUDGET_KEYS, with_media
from batchwright.kinds.conversations.manifests.containers import StructRow
from batchwright.kinds.conversations.manifests.csv_text import Cells
from batchwright.kinds.conversations.manifests.forms import LIST_KEYS, QUESTION_KEYS, is_document
from batchwright.kinds.conversations.manifests.messages import require_alike
from batchwright.kinds.conversations.manifests.pairs import PAIR_KEYS, PairForm, rejected_key
from batchwright.kinds.conversations.manifests.reading import Reading
from batchwright.kinds.conversations.manifests.tools import definitions
from batchwright.kinds.conversations.manifests.values import (
    Fields,
    bad_record,
    is_given,
    listed,
    transposed,
    unpacked,
    unsupported,
    unsupported_audio,
    unsupported_key,
)
from batchwright.kinds.conversations.records import Conversation, excerpt

if TYPE_CHECKING:
    from batchwright.kinds.conversations.settings import ConversationSettings

_SIDE_KEYS = frozenset(
    ("prompt", "completion", *filter(None, (*PAIR_KEYS, *PAIR_KEYS.values())), "completions")
)
"""Each holds a text or a list of messages."""
_FORM_KEYS = _SIDE_KEYS | {"text"}
"""A scalar under one of these is a column, unless the record's form takes it."""
_MEDIA_KEYS = frozenset(("image", "images", "video_frames", "video", "videos"))
_TOOL_KEYS = ("tools", "functions")
_CANNOT_APPLY = {
    **{
        f"rejected_{key}": f"gives the rejected answer other {key}"
        for key in ("images", "videos", "audios", "tools", "objects")
    },
    **dict.fromkeys(
        ("loss_mask", "completion_mask", "assistant_masks", "loss_scale"),
        "chooses the tokens to train",
    ),
}
_REFUSED_KEYS = frozenset(("audio", "audios", "completions", *_CANNOT_APPLY))
_NESTED_KEYS = frozenset(
    (
        *(*LIST_KEYS, *_MEDIA_KEYS, *_TOOL_KEYS, "audio", "audios", "history", "objects"),
        *("chat_template_kwargs", "image_options", "video_options"),
    )
)
_ALPACA_KEYS = frozenset(("instruction", "input", "output", "query", "response", "history"))
_NEVER_COLUMNS = _NESTED_KEYS | _ALPACA_KEYS | {"id", "system", *BUDGET_KEYS}
_OFTEN_COLUMNS = frozenset(("text", "prompt", "completion"))
_NAMED_ONCE = (_NEVER_COLUMNS | _FORM_KEYS) - _OFTEN_COLUMNS
"""Two keys that mean one of these must agree. So must two of the others, if the form reads them."""
_MAY_BE_EMPTY = _ALPACA_KEYS | {"prompt", "completion", "chosen", "rejected", "text"}
_HEADER_KEYS = frozenset((*LIST_KEYS, *QUESTION_KEYS, *_FORM_KEYS, "output", "response"))
_ANSWERED = (*LIST_KEYS, "output", "response")
_BEYOND_PLAIN = _MEDIA_KEYS | _REFUSED_KEYS | {"objects", "chat_template_kwargs", *BUDGET_KEYS}
KNOWN_KEYS = _NEVER_COLUMNS | _FORM_KEYS | _REFUSED_KEYS | {*objectives.LABEL_KEYS}
"""Every key that can change how a record without media is read."""


class Imported(NamedTuple):
    conversation: Conversation
    read: set[str]
    """The keys of the record that went into it."""
    unread: list[str]
    """The keys, of the record or within it, that are neither read nor columns."""


class Importer:
    def __init__(
        self, settings: ConversationSettings, keys: Mapping[str, str], roles: Mapping[str, str]
    ) -> None:
        """`keys` and `roles` come with the data, and `settings.rename` overrides them."""
        self._settings, self._nesting = settings, settings.limits.nesting
        self._keys = _folded(keys) | _folded(settings.rename.keys)
        self.roles = _folded(roles) | _folded(settings.rename.roles)
        self.key: Callable[[str], str] = lru_cache(4096)(self._known_key)

    def holds_turns(self, key: str) -> bool:
        return self.key(key) in _HEADER_KEYS

    def may_be_column(self, key: str) -> bool:
        return self.key(key) not in _NEVER_COLUMNS

    def fields(self, row: object) -> Fields:
        """The row's values under our spelling of its keys, with those in table cells unpacked."""
        if not isinstance(row, dict):
            raise bad_record(f"It is {excerpt(row)}, not an object")
        fields: Fields = {}
        for theirs, value in row.items():
            key = self.key(theirs)
            if key in fields and key in _NAMED_ONCE:
                require_alike(theirs, value, row, self._reading(row))
            if isinstance(value, str):
                if key in _NESTED_KEYS:
                    value = unpacked(value, self._nesting)
                elif key in _SIDE_KEYS and isinstance(row, Cells):
                    value = _messages_or_text(value, self._nesting)
            if isinstance(value, dict) and (key in LIST_KEYS or key in _SIDE_KEYS):
                value = transposed(value)
            if is_given(value) or (value == "" and key in _MAY_BE_EMPTY and key not in fields):
                fields[key] = value
        return fields

    def columns(self, row: Mapping[str, object], read: Iterable[str] | None) -> Fields:
        """The user's own scalar values. `read` is None for a record that could not be read."""
        taken = _FORM_KEYS if read is None else _FORM_KEYS.intersection(read)
        return {
            key: value
            for key, value in row.items()
            if (ours := self.key(key)) not in _NEVER_COLUMNS
            and ours not in taken
            and is_given(value)
            and not isinstance(value, list | dict | bytes)
        }

    def conversation(self, row: object, fields: Fields) -> Imported:
        settings, reading = self._settings, self._reading(row)
        if refusable := _REFUSED_KEYS.intersection(fields):
            _refuse_what_cannot_be_read(fields)
        form = PairForm(
            fields, reading, settings.fixes.join_answers, settings.text_prompts == "plain"
        )
        conversation, read = objectives.read(form, settings.objective), form.read
        if isinstance(row, dict) and len(row) > len(fields) and (taken := _OFTEN_COLUMNS & read):
            for theirs in (key for key in row if self.key(key) in taken):
                require_alike(theirs, row[theirs], row, reading)
        read.update(refusable - {"completions"})  # These are empty, or repeat another key.
        if not _BEYOND_PLAIN.isdisjoint(fields) or any(reading.inline.values()):
            conversation = with_media(conversation, fields, reading, read)
        if key := next((key for key in _TOOL_KEYS if key in fields), None):
            read.add(key)
            conversation = replace(conversation, tools=definitions(fields[key], reading))
        if conversation.plain and (
            conversation.images or conversation.videos or conversation.tools
        ):
            raise unsupported(
                "It is a document of plain text with media or tools, which need a chat template",
                "Make it a conversation, with a question for the text to answer.",
            )
        reading.unread += [
            f"`{key}`"
            for key, value in fields.items()
            if key not in read
            and key != "id"
            and value != ""
            and (key in _NEVER_COLUMNS or isinstance(value, list | dict | bytes))
        ]
        return Imported(conversation, read, list(dict.fromkeys(reading.unread)))

    def dialect(self, fields: Fields) -> str | None:
        """`text` or a name from `writing.DIALECTS`, if the record is in any."""
        pair = rejected_key(fields)
        if key := next((key for key in (*LIST_KEYS, "chosen_messages") if key in fields), None):
            return self._dialect_of_turns(fields[key], fields, pair)
        if "instruction" in fields or fields.keys() >= {"input", "output"}:
            return "alpaca"
        if "query" in fields:
            return "swift-query"
        if pair == "non_preferred_output":
            return "openai"
        if pair or ("prompt" in fields and fields.keys() & {"completion", "output", "response"}):
            return "trl"
        is_asked_for = "text" in fields and self._settings.objective == "text"
        return "text" if is_asked_for or is_document(fields) else None

    def _dialect_of_turns(self, given: object, fields: Fields, pair: str | None) -> str | None:
        turns = [
            {self.key(key): value for key, value in turn.items() if value is not None}
            for turn in listed(given)
            if isinstance(turn, dict)
        ]
        if any("human" in turn for turn in turns):
            return "swift-pairs"
        if any("from" in turn for turn in turns):
            is_ovis = not (pair or fields.keys() & {"images", "videos", "system", "tools"})
            return "ovis" if is_ovis else "sharegpt"
        lists = [turn["content"] for turn in turns if isinstance(turn.get("content"), list)]
        if parts := [part for parts in lists for part in parts if isinstance(part, dict)]:
            return "llamafactory-v1" if any("value" in part for part in parts) else "openai"
        if any(turn.get("tool_calls") for turn in turns):
            return "openai"
        if pair not in (None, "rejected") or any(t.get("role") == "tool_call" for t in turns):
            return "swift"
        return "messages" if any("role" in turn for turn in turns) else None

    def _reading(self, row: object) -> Reading:
        return Reading(self.key, self.roles, self._nesting, isinstance(row, StructRow))

    def _known_key(self, key: object) -> str:
        key = str(key).strip().lower()
        return self._keys.get(key, key)


def _folded(names: Mapping[str, str]) -> dict[str, str]:
    return {theirs.strip().lower(): ours.lower() for theirs, ours in names.items()}


def _messages_or_text(cell: str, nesting: int) -> object:
    """A cell of CSV may spell messages. An answer that is other JSON stays text."""
    value = unpacked(cell, nesting)
    entries = listed(value)
    are_messages = all(isinstance(e, dict) and e.keys() & {"role", "from"} for e in entries)
    return value if entries and are_messages else cell


def _refuse_what_cannot_be_read(fields: Fields) -> None:
    for key in ("audio", "audios"):
        if listed(fields.get(key)):
            raise unsupported_audio(f"It has `{key}`")
    if fields.keys() >= {"completions", "labels"} and fields.keys().isdisjoint(_ANSWERED):
        raise unsupported(
            "It is stepwise supervision, with a label for each of its `completions`, which trains "
            "a process reward model",
            "Batchwright does not prepare that. TRL's PRMTrainer reads such records as they are.",
        )
    for key, effect in _CANNOT_APPLY.items():
        idle = fields.get(key.removeprefix("rejected_")) if key.startswith("rejected_") else 1
        if key in fields and fields[key] != idle:
            raise unsupported_key(key, "It", effect)
