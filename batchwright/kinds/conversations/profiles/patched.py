"""The encoder of the families that write ChatML and cut pictures into patches: Ovis and Qwen."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from batchwright.errors import Rejected, UsageError
from batchwright.kinds.conversations.media.rendering import Renderer
from batchwright.kinds.conversations.media.sampling import Sampling
from batchwright.kinds.conversations.media.visuals import Visual, digest_of_source, sample_video
from batchwright.kinds.conversations.profiles import boxes
from batchwright.kinds.conversations.profiles.base import BareRow, EncodedRecord, Encoder
from batchwright.kinds.conversations.profiles.chatml import (
    END,
    START,
    ChatMLWriter,
    ChatTokens,
    with_tools_as_text,
)
from batchwright.kinds.conversations.profiles.counts import placeholder_values
from batchwright.kinds.conversations.profiles.rows import TokenRow
from batchwright.kinds.conversations.profiles.sizing import Sizing
from batchwright.kinds.conversations.profiles.tokenizing import load_tokenizer, special_tokens
from batchwright.kinds.conversations.profiles.turns import (
    tags_as_text,
    uses_tools,
    with_pieces,
    with_system_prompt,
)
from batchwright.kinds.conversations.records import IMAGE_TAG, VIDEO_TAG, Conversation, Piece, Turn
from batchwright.kinds.conversations.stored.tensor_format import TensorFormat
from batchwright.store.hashing import digest_of

if TYPE_CHECKING:
    from batchwright.kinds.conversations.settings import ConversationSettings

_SHRINK_STEP = 0.95


class _Written(NamedTuple):
    tokens: ChatTokens
    prompt_length: int


class PatchEncoder(Encoder):
    stop_token = END

    def __init__(self, settings: ConversationSettings, content: bytes) -> None:
        self._tokenizer = load_tokenizer(content)
        super().__init__(settings, special_tokens(self._tokenizer).values())
        profile, self._family = self.profile, self.profile.family
        if self.system_prompt is None:
            self.system_prompt = self._family.system_prompt
        as_text = self.control_token if self.fixes.control_tokens else None
        self._writer = ChatMLWriter(self._tokenizer, content, self._family, as_text)
        ends, pad_token = [self._id(START), self._id(END)], settings.pad_token or "<|endoftext|>"
        if (pad_id := self._tokenizer.token_to_id(pad_token)) is None or pad_id in ends:
            raise UsageError(
                f"{pad_token} cannot pad: the tokenizer lacks it, or it is part of every turn. Set "
                "pad_token to a token that no text uses."
            )
        markers = {str(kind): ids for kind, ids in profile.visual_token_ids.items()}
        markers = {
            kind: markers.get(kind) or [t if isinstance(t, int) else self._id(t) for t in tokens]
            for kind, tokens in self._family.markers.items()
        }
        self.layout = TensorFormat(
            profile.name,
            max(*self._tokenizer.get_vocab().values(), *map(max, markers.values())) + 1,
            pad_id,
            markers,
            *(profile.patch_size, profile.hidden_stride, profile.temporal_patch_size),
            *(profile.image_mean, profile.image_std, profile.tokens_per_second),
        )
        renderer = Renderer(
            profile.patch_size, profile.hidden_stride, profile.resample, self._family
        )
        self.render, self.recipe = renderer, digest_of(renderer.recipe, self.rules.changes())
        self._non_finite_levels = int((~np.isfinite(self.layout.levels())).sum())

    def stored_bytes(self, visual: Visual) -> int:
        return visual.frame_count * visual.height * visual.width * 3

    def _plain_ids(self, text: str, is_whole: bool) -> Sequence[int]:
        return self._writer.framed("", text, END if is_whole else "")

    def _encode(self, sides: Sequence[Conversation], encoded: EncodedRecord) -> list[TokenRow]:
        sides = [self._as_the_family_reads(side) for side in sides]
        record = sides[0]
        encoded.values.update(placeholder_values(record.turns))
        if record.images or record.videos or record.objects:
            rows = self._rows_with_media(sides, encoded)
        else:
            rows = [self._text_row(side, encoded) for side in sides]
        # A stray visual token on either side shows as a mismatch.
        counts = [self._rows_in_tokens(row.ids[: row.kept]) for row in rows]
        encoded.values["rows_in_tokens"] = max(counts)
        return rows

    def _bare_rows(self, conversations: Sequence[Sequence[Turn]]) -> list[BareRow]:
        return [(tokens.ids, tokens.trained) for tokens in self._writer.write_many(conversations)]

    def _text_row(self, side: Conversation, encoded: EncodedRecord) -> TokenRow:
        text, prompt_length = self._write(side, ())
        kept = min(len(text.ids), self._max_length(encoded) or len(text.ids))
        encoded.values.update(lost_visuals=0, patch_rows=0)
        ids, trained = np.array(text.ids, np.int64), np.frombuffer(text.trained, np.bool_)
        return TokenRow(ids, trained, kept, prompt_length)

    def _rows_with_media(
        self, sides: Sequence[Conversation], encoded: EncodedRecord
    ) -> list[TokenRow]:
        record, times = sides[0], list[list[float]]()
        stored = [self._see_images([image], "image", encoded) for image in record.images]
        for number in range(len(record.videos)):
            video, moments = self._see_video(record, number, encoded)
            stored.append(video)
            times.append(moments)
        sizing, limit = Sizing(self.profile, record, stored), self._max_length(encoded)
        convention, markup = self.profile.boxes, self._family.markup
        while True:
            resized = sizing.visuals()
            for visual in resized:  # A record's own budget could ask for any size.
                self.rules.require("pixels", visual.height * visual.width, "Resized, a visual")
            grounded = [boxes.ground(side, stored, resized, convention, markup) for side in sides]
            written = [self._write(side, times) for side in grounded]
            fixed = max(len(one.tokens.ids) for one in written)
            fixed += 2 * sum(len(self._blocks(visual)) for visual in resized)
            room = limit - fixed if self.fixes.shrink_to_fit and limit and resized else 0
            needed = sum(sum(self._blocks(visual)) for visual in resized)
            if not 0 < room < needed or not sizing.shrink(min(room / needed, _SHRINK_STEP)):
                break
        sizes = [(visual.height, visual.width) for visual in resized]
        encoded.findings += boxes.stale_coordinates(sides, stored, sizes, convention)
        encoded.note_grounded(grounded)
        rows = [self._assemble(one, resized, limit, encoded) for one in written]
        if stored:
            non_finite = sum(seen.non_finite for seen in encoded.seen.values())
            encoded.values.update(sizing.values(resized))
            encoded.values["non_finite"] = non_finite + self._non_finite_levels
        return rows

    def _as_the_family_reads(self, side: Conversation) -> Conversation:
        if not self._family.has_tools and uses_tools(side):
            raise Rejected(
                "unsupported_tools",
                f"It has tools, for which {self.profile.name} has no format. Remove them, or train "
                "a model that has one, under the profile qwen2.5-vl, qwen3-vl or processor.",
            )
        if self._family.mixes_media:
            return side
        if (count := len(side.videos)) > 1:
            message = f"It has {count} videos, and Ovis takes one. Split it, or use `qwen2-vl`."
            raise Rejected("unsupported_content", message)
        if self.fixes.video_beside_image and side.images and side.videos:
            return side
        if not any(VIDEO_TAG in turn.text for turn in side.turns):
            return side
        # In a turn that has a video, Ovis reads <image> as text.
        turns = [
            tags_as_text(turn, IMAGE_TAG)
            if any(found[0] == VIDEO_TAG for found in turn.placeholders())
            else turn
            for turn in side.turns
        ]
        return replace(side, turns=tuple(turns))

    def _see_video(
        self, record: Conversation, number: int, encoded: EncodedRecord
    ) -> tuple[Visual, list[float]]:
        """The video at its stored size, and the second at which each chosen frame is shown."""
        video = record.videos[number]
        sampling = Sampling.of(self.profile, record.options_of("video", number))
        if isinstance(video, list):
            chosen, rate = sampling.listed(len(video)), sampling.list_rate
            visual = self._see_images([video[index] for index in chosen], "video", encoded)
            seconds = sampling.seconds_apart(len(video), rate, len(chosen))
            return visual._replace(seconds=seconds), [index / rate for index in chosen]
        digest = digest_of_source(video, encoded.digests or {})
        seen = sample_video(video, digest, encoded.root, self.rules, sampling, encoded.held)
        encoded.seen[video] = seen
        visual = Visual("video", [video], [digest], seen.frames, *seen.size, seen.seconds)
        return visual, [index / seen.rate for index in seen.frames]

    def _write(self, side: Conversation, times: Sequence[Sequence[float]]) -> _Written:
        turns = with_system_prompt(side.turns, self.system_prompt)
        prompt_turns = side.prompt_turns + len(turns) - len(side.turns)
        if self._family.timestamps and times:
            waiting = iter(times)
            turns = [with_pieces(turn, self._timed(turn, waiting)) for turn in turns]
        if uses_tools(side):
            if side.prompt_turns:
                prompt_turns = len(with_tools_as_text(turns[:prompt_turns], side.tools))
            turns = with_tools_as_text(turns, side.tools)
        tokens = self._writer.write(turns, bool(side.objects))
        return _Written(tokens, tokens.header_ends[min(prompt_turns, len(turns) - 1)])

    def _timed(self, turn: Turn, times: Iterator[Sequence[float]]) -> Iterator[Piece]:
        """The turn's pieces, with a time and a placeholder for each step of each video."""
        frames = self.profile.temporal_patch_size
        for piece in turn.pieces():
            if piece.kind != "video":
                yield piece
                continue
            moments = next(times, ())
            for start in range(0, len(moments), frames):
                step = moments[start : start + frames]
                yield Piece("text", f"<{(step[0] + step[-1]) / 2:.1f} seconds>", False)
                yield piece

    def _blocks(self, visual: Visual) -> list[int]:
        """The number of visual tokens in each of the blocks that stand for a visual."""
        steps, rows, columns = self.layout.grid(visual.frame_count, visual.height, visual.width)
        tokens = rows * columns // self.profile.hidden_stride**2
        return [tokens] * steps if self._family.timestamps else [tokens * steps]

    def _assemble(
        self,
        written: _Written,
        visuals: Sequence[Visual],
        limit: int | None,
        encoded: EncodedRecord,
    ) -> TokenRow:
        """Puts each visual's tokens at its placeholder, and finds where to cut."""
        text, prompt_length = written
        waiting = {
            kind: iter(
                [(n, b) for n, v in enumerate(visuals) if v.kind == kind for b in self._blocks(v)]
            )
            for kind in self.layout.markers
        }
        places: list[int] = []
        added: list[int] = []
        spans: dict[int, tuple[int, int]] = {}
        for position, kind in text.slots:
            if block := next(waiting[kind], None):
                number, count = block
                begin, fill, end = self.layout.markers[kind]
                start = spans[number][0] if number in spans else position + len(added)
                added += [begin, *[fill] * count, end]
                places += [position] * (count + 2)
                spans[number] = (start, position + len(added))
        ids, trained = np.array(text.ids, np.int64), np.array(text.trained, np.bool_)
        if added:
            ids, trained = np.insert(ids, places, added), np.insert(trained, places, False)
            prompt_length += int(np.searchsorted(places, prompt_length))
        kept = self._kept(list(spans.values()), min(len(ids), limit or len(ids)))
        encoded.visuals = [visuals[number] for number, (_, stop) in spans.items() if stop <= kept]
        tokens = sum(sum(self._blocks(visual)) for visual in encoded.visuals)
        encoded.values.update(
            lost_visuals=len(spans) - len(encoded.visuals),
            patch_rows=tokens * self.profile.hidden_stride**2,
        )
        return TokenRow(ids, trained, kept, prompt_length)

    def _kept(self, spans: Sequence[tuple[int, int]], limit: int) -> int:
        """How many tokens survive a cut at `limit`, which never leaves part of a visual."""
        kept = next((start for start, stop in spans if start < limit < stop), limit)
        if kept < limit and self._family.cuts_adjoining_visuals:
            for start, stop in reversed(spans):
                kept = start if stop == kept else kept
        return kept

    def _id(self, token: str) -> int:
        ids = self._tokenizer.encode(token, add_special_tokens=False).ids
        if len(ids) != 1 or self._tokenizer.token_to_id(token) != ids[0]:
            raise UsageError(
                f"The tokenizer has no token {token}, which the profile {self.profile.name} needs. "
                "Set `tokenizer` to that model's own. For any other model, remove `tokenizer` and "
                "set `profile.name: processor`, with its folder or hub name as `profile.model`."
            )
        return ids[0]
