"""What every profile's encoder does alike."""

from __future__ import annotations

import operator
import re
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from batchwright.errors import Rejected
from batchwright.findings import Finding
from batchwright.kinds.conversations.media.sources import Decoding
from batchwright.kinds.conversations.media.visuals import (
    HeldPictures,
    Seen,
    Visual,
    digest_of_source,
    identify_file,
    identify_image,
    opener_at,
    pictures,
    see_image,
)
from batchwright.kinds.conversations.profiles.counts import (
    Values,
    placeholder_values,
    record_values,
)
from batchwright.kinds.conversations.profiles.rows import (
    TokenRow,
    common_prefix,
    loss_mask,
    pair_findings,
    score_whole_answers,
    window_sizes,
)
from batchwright.kinds.conversations.profiles.turns import (
    tags_as_text,
    with_last_answer_only,
    with_system_prompt,
)
from batchwright.kinds.conversations.records import (
    EMBEDDED,
    IMAGE_TAG,
    VIDEO_TAG,
    Conversation,
    Record,
    Turn,
    excerpt,
)
from batchwright.kinds.conversations.stored.tensor_format import TensorFormat, pack_tokens

if TYPE_CHECKING:
    from PIL.Image import Image

    from batchwright.kinds.conversations.settings import ConversationSettings

NO_STOP_TOKEN = Finding(
    "no_stop_token",
    "Nothing ends its answer, so the model will not learn to stop. Set `eos_token` in the "
    "model's tokenizer_config.json.",
)


@dataclass
class EncodedRecord:
    root: Path
    digests: Mapping[str, str] | None
    """Of the files. Without them the record is wanted at once, and its images get no signature."""
    tokens: np.ndarray = field(init=False)
    """As `pack_tokens` makes them. A pair's rejected side follows its chosen one."""
    sizes: list[int] = field(init=False)
    """How `tokens` divides into the two sides of a pair, or into the windows of a document."""
    grounded: Conversation = field(init=False)
    """The record with its `objects` written into its text."""
    visuals: list[Visual] = field(default_factory=list)
    """Those that survive truncation, in the order of their placeholders."""
    values: Values = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    seen: dict[str, Seen] = field(default_factory=dict)
    """By source."""
    held: HeldPictures = field(default_factory=HeldPictures)
    processed: Mapping[str, np.ndarray] = field(default_factory=dict)
    """What a model's own processor has made of its images."""

    def note_grounded(self, sides: Sequence[Conversation]) -> None:
        if (record := self.grounded).objects:
            rejected = sides[-1].turns[record.prompt_turns :] if record.rejected else ()
            self.grounded = replace(record, turns=sides[0].turns, rejected=rejected, objects={})

    @property
    def length_setting(self) -> str:
        return "text_max_length" if self.values["modality"] == "text" else "multimodal_max_length"


BareRow = tuple["array[int]", bytearray]
"""The ids, and a 1 for each that the loss covers."""
Keep = Callable[[Visual, EncodedRecord, np.ndarray], None]
"""Takes one of a record's visuals, the record, and the array that `Encoder.render` gives for it."""


class Encoder(ABC):
    layout: TensorFormat
    render: Callable[[Visual, Iterable[Image]], np.ndarray]
    """Gives the array that is stored for a visual, from its pictures."""
    recipe: str
    """A digest of all that decides what `render` makes of a visual."""
    stop_token: str | None
    """Ends plain text, which no chat template closes."""

    def __init__(self, settings: ConversationSettings, control_tokens: Iterable[str]) -> None:
        self.profile, self.fixes = settings.profile, settings.fixes
        self.system_prompt, self._train_on = settings.system_prompt, settings.train_on
        self.rules = Decoding.of(vars(settings.fixes), vars(settings.limits))
        spellings = sorted(set(control_tokens) - {IMAGE_TAG, VIDEO_TAG})
        self.control_token = re.compile("|".join(map(re.escape, spellings)) or "(?!)")

    def encode(
        self,
        record: Record,
        root: Path,
        digests: Mapping[str, str] | None = None,
        keep: Keep | None = None,
    ) -> EncodedRecord:
        """Decodes all media. The result is usable only if its values meet the final constraints.

        At the end, `keep` gets each visual that can be rendered without decoding again. That leaves
        out an image file that a recent record had, and pictures too large to hold in memory.
        """
        conversation, encoded = Conversation.from_spec(record), EncodedRecord(root, digests)
        encoded.grounded = conversation
        encoded.values.update(record_values(conversation))
        sides: Sequence[Conversation] = conversation.sides()
        if self._train_on == "last_answer":
            sides = [replace(side, turns=with_last_answer_only(side.turns)) for side in sides]
        self._note_control_tokens(sides, encoded)
        if conversation.plain:
            rows = [self._plain_row(side, encoded) for side in sides]
        else:
            _require_shared_media(conversation)
            rows = self._encode(sides, encoded)
        if conversation.objective in ("preference", "unpaired"):
            score_whole_answers(rows, sides)
        if conversation.objective == "preference":
            encoded.findings += pair_findings(rows[0], rows[1], encoded.length_setting)
        self._store(rows, conversation, encoded)
        if encoded.findings or encoded.seen:
            by_code = {f.code: f for seen in reversed(encoded.seen.values()) for f in seen.findings}
            encoded.findings = list(dict.fromkeys([*encoded.findings, *by_code.values()]))
        for visual in encoded.visuals:
            if keep and (decoded := encoded.held.of(visual)):
                keep(visual, encoded, self._rendered(visual, decoded, encoded))
        return encoded

    def bare_rows(self, conversations: Sequence[Sequence[Turn]]) -> Sequence[BareRow | None]:
        """For turns with no media, tools or control tokens. None for those that need `encode`."""
        if self._train_on == "last_answer":
            conversations = list(map(with_last_answer_only, conversations))
        return self._bare_rows(
            [with_system_prompt(one, self.system_prompt) for one in conversations]
        )

    def pictures(self, visual: Visual, encoded: EncodedRecord) -> Iterable[Image]:
        opener = opener_at(encoded.root, self.rules)
        return encoded.held.of(visual) or pictures(visual, opener, self.rules)

    def evening_out(self, kinds: Collection[str]) -> TensorFormat:
        """The layout of a dataset that has `dummy_image` and these kinds of visual."""
        return self.layout.evening_out(kinds)

    @abstractmethod
    def stored_bytes(self, visual: Visual) -> int: ...

    @abstractmethod
    def _encode(self, sides: Sequence[Conversation], encoded: EncodedRecord) -> list[TokenRow]:
        """One row for each side. The sides have the same media."""

    @abstractmethod
    def _bare_rows(self, conversations: Sequence[Sequence[Turn]]) -> Sequence[BareRow | None]: ...

    @abstractmethod
    def _plain_ids(self, text: str, is_whole: bool) -> Sequence[int]:
        """The tokens of text that no template frames. If it is whole, the stop token ends it."""

    def _rendered(self, visual: Visual, decoded: list[Image], encoded: EncodedRecord) -> np.ndarray:
        return self.render(visual, decoded)

    def _max_length(self, encoded: EncodedRecord) -> int | None:
        return getattr(self.profile, encoded.length_setting)

    def _plain_row(self, side: Conversation, encoded: EncodedRecord) -> TokenRow:
        def beginning(text: str) -> Sequence[int]:
            return self._plain_ids(text, False)

        text = "".join(turn.text for turn in side.turns)
        ids = self._plain_ids(text, not text.endswith(self.stop_token or ""))
        if self.stop_token is None:
            encoded.findings.append(NO_STOP_TOKEN)
        turns = [tags_as_text(tags_as_text(turn, IMAGE_TAG), VIDEO_TAG) for turn in side.turns]
        mask = loss_mask([piece for turn in turns for piece in turn.pieces()], ids, beginning)
        prompt = "".join(turn.text for turn in side.turns[: side.prompt_turns])
        limit = None if side.objective == "text" else self._max_length(encoded)
        encoded.values.update(placeholder_values(()), lost_visuals=0)
        if self.profile.family.patched:
            encoded.values.update(patch_rows=0, rows_in_tokens=self._rows_in_tokens(np.array(ids)))
        return TokenRow(
            np.array(ids, np.int64),
            np.array(mask, np.bool_),
            min(len(ids), limit or len(ids)),
            common_prefix(beginning(prompt), ids),
        )

    def _rows_in_tokens(self, ids: np.ndarray) -> int:
        """How many rows of pixels the visual tokens among `ids` stand for."""
        tokens = sum([int(np.count_nonzero(ids == fill)) for fill in self.layout.fills])
        return tokens * self.layout.hidden_stride**2

    def _store(
        self, rows: Sequence[TokenRow], record: Conversation, encoded: EncodedRecord
    ) -> None:
        stored, ids, trained, lengths = [], [], [], []
        for row in rows:
            stored.append(pack_tokens(row.ids, row.trained, *row.more)[:, : row.kept])
            ids.append(row.ids[: row.kept])
            trained.append(int(np.count_nonzero(row.trained[: row.kept])))
            lengths.append(len(row.ids))
        encoded.tokens, encoded.sizes = np.concatenate(stored, axis=1), [row.kept for row in rows]
        cut = max(map(operator.sub, lengths, encoded.sizes))
        if record.objective == "text":
            encoded.sizes = window_sizes(rows[0].kept, self.profile.text_max_length)
        kept = np.concatenate(ids) if len(ids) > 1 else ids[0]
        encoded.values.update(
            tokens=max(encoded.sizes),
            # A pair with nothing to score on one side teaches nothing.
            trained_tokens=sum(trained) if all(trained) else 0,
            cut_tokens=cut,
            uncut_tokens=max(lengths),
            pad_tokens=self.layout.stray_pads(kept),
            # On short arrays these are several times quicker than `min` and `max`.
            lowest_id=int(kept[kept.argmin()]) if len(kept) else 0,
            highest_id=max(int(kept[kept.argmax()]), 0) if len(kept) else 0,
        )

    def _see_images(self, sources: Sequence[str], kind: str, encoded: EncodedRecord) -> Visual:
        """At the first one's stored size."""
        digests = [digest_of_source(source, encoded.digests or {}) for source in sources]
        for source, digest in zip(sources, digests, strict=True):
            if source in encoded.seen:
                continue
            if encoded.digests is None:
                seen, image = see_image(source, encoded.root, self.rules)
                encoded.held.hold(image, source)
            elif source.startswith(EMBEDDED):
                seen = identify_image(source, encoded.root, self.rules, encoded.held)
            else:
                seen = identify_file(source, digest, encoded.root, self.rules, encoded.held)
            encoded.seen[source] = seen
        return Visual(kind, list(sources), digests, (), *encoded.seen[sources[0]].size)

    def _note_control_tokens(self, sides: Sequence[Conversation], encoded: EncodedRecord) -> None:
        if self.fixes.control_tokens:
            return
        for number, turn in (pair for side in sides for pair in enumerate(side.turns, 1)):
            if found := self.control_token.search(f"{turn.text}{turn.calls or ''}"):
                fix = ", or set fixes.control_tokens" if self.profile.family.patched else ""
                message = f"Turn {number} holds {excerpt(found[0])}, which becomes a control token."
                encoded.findings.append(Finding("control_token", f"{message} Remove it{fix}."))
                return


def _require_shared_media(conversation: Conversation) -> None:
    answers = (*conversation.turns[conversation.prompt_turns :], *conversation.rejected)
    if conversation.rejected and any(turn.placeholders() for turn in answers):
        raise Rejected(
            "unsupported_content",
            "One of its two answers holds <image> or <video>, but a pair shares its media. Move "
            "the placeholder into the prompt, or set fixes.literal_tags if it is mere text.",
        )
