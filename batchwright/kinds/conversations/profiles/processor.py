"""The profile that leaves text and images to a model's own chat template and processor."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from batchwright.errors import BatchwrightError, Rejected, UsageError, decoding, is_machine_fault
from batchwright.kinds.conversations.media.visuals import Visual
from batchwright.kinds.conversations.profiles import boxes
from batchwright.kinds.conversations.profiles.answers import (
    TrainedSpan,
    template_fault,
    with_stop_tokens,
)
from batchwright.kinds.conversations.profiles.base import (
    NO_STOP_TOKEN,
    BareRow,
    EncodedRecord,
    Encoder,
)
from batchwright.kinds.conversations.profiles.counts import placeholder_values
from batchwright.kinds.conversations.profiles.outline import Outlines, Written
from batchwright.kinds.conversations.profiles.pretrained import load_pretrained
from batchwright.kinds.conversations.profiles.processed_images import (
    ProcessorRenderer,
    dummy_outputs,
    sample_image,
)
from batchwright.kinds.conversations.profiles.rows import TokenRow, common_prefix, common_suffix
from batchwright.kinds.conversations.profiles.template import ChatTemplate
from batchwright.kinds.conversations.profiles.transcript import Transcript
from batchwright.kinds.conversations.profiles.turns import (
    tags_as_text,
    with_pieces,
    with_system_prompt,
)
from batchwright.kinds.conversations.records import VIDEO_TAG, Conversation, Turn
from batchwright.kinds.conversations.stored.processed import is_narrowed, to_bytes, to_text
from batchwright.kinds.conversations.stored.tensor_format import TensorFormat
from batchwright.store.hashing import digest_of

if TYPE_CHECKING:
    from PIL.Image import Image

    from batchwright.kinds.conversations.settings import ConversationSettings, Profile

_REMEDY = "Make the record suit the model, or remove it."


class ProcessorEncoder(Encoder):
    def __init__(self, settings: ConversationSettings, content: bytes) -> None:
        profile = settings.profile
        self._model = load_pretrained(content, profile.processor_options)
        self._tokenizer = tokenizer = self._model.tokenizer
        added = tokenizer.added_tokens_decoder.values()
        super().__init__(settings, [token.content for token in added if token.special])
        self._template = ChatTemplate(self._model, profile.template_options, profile.template_date)
        self._outlines = Outlines(self._template, profile.train_preamble)
        self.stop_token, vocabulary = tokenizer.eos_token, tokenizer.get_vocab()
        pad_token = settings.pad_token or tokenizer.pad_token or self.stop_token
        if pad_token not in vocabulary:
            raise UsageError(f"The model's tokenizer cannot pad with {pad_token}. Set pad_token.")
        token_keys, visual_keys = self._sorted_outputs()
        self.layout = TensorFormat(
            profile.name,
            max(vocabulary.values()) + 1,
            vocabulary[pad_token],
            token_keys=token_keys,
            visual_keys=visual_keys,
            pad_in_text=pad_token == self.stop_token or pad_token in self._template.sample,
        )
        self.render = self._renderer = ProcessorRenderer(
            content, profile.processor_options, visual_keys, profile.compact_pixels
        )
        self.recipe = digest_of(content, self.rules.changes(), *_departures(profile))
        sample = {}
        if visual_keys:
            sample = self._renderer.stored(self._model.asked_about([sample_image()]))
        self._narrowed_keys = {key for key in visual_keys if is_narrowed(key, sample)}

    def stored_bytes(self, visual: Visual) -> int:
        return visual.width

    def evening_out(self, kinds: Collection[str]) -> TensorFormat:
        if self._model.processor is None:
            raise UsageError(
                "This model reads no images, so it needs no dummy. Remove dummy_image."
            )
        outputs = dummy_outputs(self._model, self.layout.token_keys)
        tokens = len(outputs["input_ids"])
        return replace(super().evening_out(kinds), dummy_tokens=tokens, dummy=to_text(outputs))

    def _rendered(self, visual: Visual, decoded: list[Image], encoded: EncodedRecord) -> np.ndarray:
        return to_bytes(self._renderer.stored(encoded.processed))

    def _sorted_outputs(self) -> tuple[list[str], list[str]]:
        """Two questions of unlike length about one image show which outputs follow the text."""
        if self._model.processor is None:
            return [], []
        if not self._model.templates:
            raise UsageError(
                "profile.model has a processor but no chat template. Name a chat model, or put a "
                "chat_template.jinja in its folder."
            )
        try:
            short, long = (self._model.asked_about([sample_image()], q) for q in ("?", "? ? ? ?"))
        except Exception as error:  # Neither a template nor a processor raises anything narrower.
            if isinstance(error, BatchwrightError) or is_machine_fault(error):
                raise
            raise UsageError(
                f"profile.model cannot take a question about one image ({str(error)[:200]}). "
                "Check its files, and profile.processor_options."
            ) from None
        token_keys, visual_keys = [], []
        for key in sorted(short.keys() - {"input_ids"}):
            if all(outputs[key].shape == outputs["input_ids"].shape for outputs in (short, long)):
                token_keys.append(key)
            elif short[key].dtype.kind in "biuf" and np.array_equal(short[key], long[key]):
                visual_keys.append(key)
            else:
                raise UsageError(
                    f"profile.model: its processor gives {key}, which is neither one value a token "
                    "nor a property of the images. Batchwright cannot batch it."
                )
        return token_keys, visual_keys

    def _plain_ids(self, text: str, is_whole: bool) -> Sequence[int]:
        ending = (self.stop_token or "") * is_whole
        return self._model.ids(text + ending, add_special_tokens=True)

    def _plain_row(self, side: Conversation, encoded: EncodedRecord) -> TokenRow:
        row = super()._plain_row(side, encoded)
        return replace(row, more=[np.zeros_like(row.ids)] * len(self.layout.token_keys))

    def _bare_rows(self, conversations: Sequence[Sequence[Turn]]) -> Sequence[BareRow | None]:
        found: Sequence[Written | None] = [None] * len(conversations)
        if self._model.processor is None and self._template.closes_answers:
            with suppress(Rejected), _refusals():  # `encode` will find the record to blame.
                found = self._outlines.written(conversations)
        with self._model.expecting([one[0] for one in found if one]):
            return [self._located(*one) if one else None for one in found]

    def _located(self, text: str, spans: Sequence[TrainedSpan]) -> BareRow | None:
        ids, overlaps = self._model.locate(text, [span[:2] for span in spans], False)
        marks = np.frombuffer(trained := bytearray(len(ids)), np.bool_)
        for places in overlaps:
            marks[places] = True
        return (ids, trained) if ids else None

    def _encode(self, sides: Sequence[Conversation], encoded: EncodedRecord) -> list[TokenRow]:
        self._require_expressible(record := sides[0])
        turns = [turn for side in sides for turn in side.turns]
        if not (record.images or record.objects or any(map(Turn.placeholders, turns))):
            encoded.values.update(placeholder_values(()), lost_visuals=0)
            return [self._row(side, (), encoded)[0] for side in sides]
        stored = [self._see_images([image], "image", encoded) for image in sides[0].images]
        markup = self.profile.family.markup
        as_written = sides
        sides = [boxes.ground(side, stored, stored, self.profile.boxes, markup) for side in sides]
        encoded.note_grounded(sides)
        sides = [
            replace(s, turns=tuple(tags_as_text(t, VIDEO_TAG) for t in s.turns)) for s in sides
        ]
        encoded.values.update(placeholder_values(sides[0].turns), lost_visuals=0)
        if encoded.values["image_placeholders"] != len(stored):
            # The processor would raise. The constraints say more, so give them values to judge.
            sides, stored = [_without_placeholders(side) for side in sides], []
        sources, digests = [v.sources[0] for v in stored], [v.digests[0] for v in stored]
        visual = Visual("processed", sources, digests, (), 0, 0)
        images, rows = list(self.pictures(visual, encoded)), []
        for side in sides:
            row, outputs = self._row(side, images, encoded)
            rows.append(row)
        if stored:
            seen_at = self._model.sizes_in(outputs, len(stored))
            encoded.findings += boxes.stale_coordinates(
                as_written, stored, seen_at, self.profile.boxes
            )
            encoded.processed = arrays = {key: outputs[key] for key in self.layout.visual_keys}
            sizes = [
                a.size if key in self._narrowed_keys else a.nbytes for key, a in arrays.items()
            ]
            # It has no one size, so it stands as a single line of its bytes.
            encoded.visuals = [visual._replace(height=1, width=sum(sizes))]
            encoded.values.update(
                stored_pixels=max(image.height * image.width for image in stored),
                non_finite=sum(int((~np.isfinite(array)).sum()) for array in arrays.values())
                + sum(seen.non_finite for seen in encoded.seen.values()),
            )
        return rows

    def _require_expressible(self, record: Conversation) -> None:
        if not self._model.templates:
            raise Rejected(
                "processor_refused",
                "It is a conversation, and the model has no chat template. Name a chat model, or "
                "put a chat_template.jinja in its folder.",
            )
        if self._model.processor is None and (record.images or record.videos):
            fault = "media, and the model reads only text. Remove it, or name a vision model"
        elif record.videos:
            fault = "a video, which only the Ovis and Qwen profiles take. Remove it, or use one"
        elif record.images and (
            record.min_pixels or record.max_pixels or any(record.image_options)
        ):
            fault = (
                "an image size of its own, which a processor cannot take. Remove that, and set "
                "profile.processor_options for all records"
            )
        else:
            return
        raise Rejected("unsupported_content", f"It has {fault}.")

    def _row(
        self, side: Conversation, images: Sequence[Image], encoded: EncodedRecord
    ) -> tuple[TokenRow, dict[str, np.ndarray]]:
        """The tokenizer finds the answers in the text. The processor then moves each by the
        tokens that it adds for the images before it.
        """
        self._refuse_spelt_image_token(side)
        with _refusals():
            text, spans, prompt = self._written(side, encoded)
            outputs = self._model.process(text, images) if self._model.processor else {}
        special = self._model.adds_special_tokens(text)
        spans = [span for span in spans if span.start < span.stop]
        plain, overlaps = self._model.locate(text, [span[:2] for span in spans], special)
        plain_ids = np.array(plain, np.int64)
        ids = outputs["input_ids"][0] if outputs else plain_ids
        shifts, trained = {0: 0, len(images): len(ids) - len(plain_ids)}, np.zeros(len(ids), bool)
        for (start, _, before, _), places in zip(spans, overlaps, strict=True):
            if not outputs:
                trained[places] = True
                continue
            if before not in shifts:
                # An image's tokens may depend on how many images there are, so all of them stay.
                marked = f"{text[:start]}Mark7Word{text[start:]}"
                with _refusals():
                    expanded = self._model.process(marked, images)["input_ids"][0].tolist()
                unexpanded = common_prefix(self._model.ids(marked, special), plain)
                shifts[before] = common_prefix(expanded, ids.tolist()) - unexpanded
            moved = np.arange(len(plain))[places] + shifts[before]
            if (moved >= len(ids)).any() or not np.array_equal(ids[moved], plain_ids[places]):
                raise template_fault("the processor changes the tokens of an answer")
            trained[moved] = True
        kept = min(len(ids), self._max_length(encoded) or len(ids))
        # The last of an image's tokens may equal its placeholder, and so seem to follow it.
        if images and len(ids) - common_suffix(ids.tolist(), list(plain)) >= kept:
            kept = len(ids)  # An image cannot be cut, so the record is too long.
        in_prompt = sum(len(turn.placeholders()) for turn in side.turns[: side.prompt_turns])
        shared = common_prefix(self._model.ids(prompt, special), plain) if prompt else 0
        more = [outputs[k][0] if k in outputs else ids * 0 for k in self.layout.token_keys]
        return TokenRow(ids, trained, kept, shared + shifts.get(in_prompt, 0), more), outputs

    def _written(
        self, side: Conversation, encoded: EncodedRecord
    ) -> tuple[str, list[TrainedSpan], str]:
        """The template's text, its trained spans, and the text of the prompt if there is one."""
        template, turns = self._template, with_system_prompt(side.turns, self.system_prompt)
        added = len(turns) - len(side.turns)
        if side.tools or not (found := self._outlines.written([turns])[0]):
            with_preamble = self.profile.train_preamble
            transcript = Transcript(template, turns, side.tools, 1 - added, with_preamble)
            encoded.findings += list(transcript.omissions())[:1]
            found = transcript.text, list(transcript.trained_spans())
        prompt = ""
        if side.prompt_turns:
            messages = template.messages(turns[: side.prompt_turns + added])
            prompt = template.render(messages, side.tools, prompt=True)
        if not template.closes_answers and self.stop_token is None:
            encoded.findings.append(NO_STOP_TOKEN)
        elif not template.closes_answers and self.stop_token is not None:
            found = with_stop_tokens(*found, self.stop_token, self._tokenizer.added_tokens_encoder)
        return (*found, prompt)

    def _refuse_spelt_image_token(self, side: Conversation) -> None:
        token = getattr(self._model.processor, "image_token", None)
        for number, turn in enumerate(side.turns if isinstance(token, str) else (), 1):
            if any(piece.kind == "text" and str(token) in piece.text for piece in turn.pieces()):
                raise Rejected(
                    "processor_refused",
                    f"Turn {number} holds {token} as text, but this model takes that token for an "
                    "image. Write it otherwise, or remove the record.",
                )


def _departures(profile: Profile) -> list[object]:
    """What makes a stored visual differ from release 0.1's, whose key it otherwise keeps."""
    # That release resized with torchvision wherever it was installed.
    if profile.processor_options or profile.compact_pixels or find_spec("torchvision"):
        return [profile.processor_options, profile.compact_pixels]
    return []


def _refusals() -> AbstractContextManager[None]:
    return decoding("processor_refused", "the record with the model's own files", _REMEDY)


def _without_placeholders(side: Conversation) -> Conversation:
    turns = (with_pieces(t, [p for p in t.pieces() if p.kind == "text"]) for t in side.turns)
    return replace(side, turns=tuple(turns))
