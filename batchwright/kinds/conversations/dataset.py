"""One split of a built conversations dataset."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from batchwright.kinds.conversations.batches.base import Rendered, Tensors
from batchwright.kinds.conversations.batches.items import ConversationItems, ItemContents
from batchwright.kinds.conversations.stored.opening import open_build
from batchwright.kinds.conversations.stored.tensor_format import VISUAL_KINDS
from batchwright.loading.dataset import BuiltDataset
from batchwright.loading.identity import digest_of_arrays
from batchwright.store.shards import map_file

if TYPE_CHECKING:
    from batchwright.display import Block
    from batchwright.kinds.conversations.profiles.from_source import SourceRenderer
    from batchwright.kinds.conversations.profiles.tokenizing import Tokenizer
    from batchwright.store.built import Built

_CUTS = ("length", "start", "chosen_length", "desirable")
"""The arrays that say what an item makes of its stored tokens."""


class BuiltConversations(ConversationItems, BuiltDataset):
    """With `pixels="uint8"`, items hold bytes, for `normalize` to finish on the accelerator."""

    def __init__(self, built: Built, split: str, *, pixels: str = "float32") -> None:
        self._stored = open_build(built)
        super().__init__(built, split, pixels=pixels)
        self._layout = self._stored.layout
        self._set_layout(self._layout, self._stored.objective, pixels, self._stored.dummy_image)
        setting = "tokenizer" if self._layout.family.patched else "profile.model"
        self._model_files = map_file(built.input(setting))

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The one that made the ids."""
        from batchwright.kinds.conversations.profiles.tokenizing import load_tokenizer

        if self._layout.family.patched:
            return load_tokenizer(self._model_files[:])
        from batchwright.kinds.conversations.profiles.pretrained import load_pretrained

        return load_pretrained(self._model_files[:]).tokenizer.backend_tokenizer

    def stored_content(self, checksums: np.ndarray) -> Mapping[str, str]:
        arrays, tables = self.built.arrays, self.built.tables
        first, counts = arrays["first_visual"][self.rows], arrays["visuals"][self.rows]
        used = np.repeat(first - (counts.cumsum() - counts), counts) + np.arange(counts.sum())
        shapes, seconds = tables["visual_shape"][used], tables["visual_seconds"][used]
        tokens = checksums[arrays["tokens_part"][self.rows]]
        cuts = [arrays[name][self.rows] for name in _CUTS if name in arrays]
        return {
            "tokens": digest_of_arrays(tokens, *cuts),
            "visuals": digest_of_arrays(
                counts, checksums[tables["visual_part"][used]], shapes, seconds
            ),
            "tokenizer or profile": digest_of_arrays(self.vocabulary),
            **({"dummy image": digest_of_arrays(self._layout.dummy)} if self._layout.dummy else {}),
            # A video in another split changes the dummies of this one.
            **({"dummy visuals": "images and videos"} if self._layout.has_both_visuals else {}),
        }

    def loading_settings(self) -> Sequence[str]:
        if self._stored.keeps_pixels:
            return ("dummy_image",)
        fixes = ("fixes.exif_orientation", "fixes.alpha", "fixes.sixteen_bit")
        return ("dummy_image", "profile.resample", "profile.processor_options", *fixes)

    def measure_batch(self, batch: Tensors) -> dict[str, int]:
        return self._batcher.measure(batch)

    def preview(self, index: int) -> Sequence[Block]:
        from batchwright.kinds.conversations.preview import preview

        return preview(self._contents(index), self._layout, self.tokenizer)

    def _contents(self, index: int) -> ItemContents:
        row, arrays, tables = self.rows[index], self.built.arrays, self.built.tables
        first, visuals = arrays["first_visual"][row], []
        tokens = self.built.shards[arrays["tokens_part"][row]]
        for number in range(first, first + arrays["visuals"][row]):
            kind, height, width = tables["visual_shape"][number].tolist()
            content = self.built.shards[tables["visual_part"][number]]
            if not self._stored.keeps_pixels:
                content = self._from_source(json.loads(content.tobytes()))
            seconds = float(tables["visual_seconds"][number])
            visuals.append(Rendered(VISUAL_KINDS[kind], height, width, seconds, content))
        if self.objective == "text":
            return ItemContents(tokens[:, arrays["start"][row] : arrays["stop"][row]])
        if self.objective == "preference":
            chosen, rejected = np.hsplit(tokens, [arrays["chosen_length"][row]])
            return ItemContents(chosen, visuals, rejected)
        is_desirable = bool(arrays["desirable"][row]) if self.objective == "unpaired" else None
        return ItemContents(tokens, visuals, desirable=is_desirable)

    @cached_property
    def _visual_kinds(self) -> frozenset[str]:
        numbers = np.unique(self.built.tables["visual_shape"][:, 0])
        return frozenset(VISUAL_KINDS[number] for number in numbers)

    @cached_property
    def _from_source(self) -> SourceRenderer:
        from batchwright.kinds.conversations.profiles.from_source import SourceRenderer

        return SourceRenderer(self.built, self._stored, self._model_files)


DATASET = BuiltConversations
