"""Items and batches of Ovis and Qwen, whose pixels are rows of patches with a grid."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from batchwright.kinds.conversations.batches.base import (
    Batcher,
    Items,
    OpenItem,
    Rendered,
    Tensors,
    concatenated,
)
from batchwright.kinds.conversations.batches.pixels import (
    LazyItem,
    Pending,
    PixelRows,
    pixel_parts,
)
from batchwright.kinds.conversations.stored.tensor_format import TensorFormat, pack_tokens

_KINDS = ("image", "video")
_SECONDS = "second_per_grid_ts"


class PatchBatcher(Batcher):
    def __init__(self, layout: TensorFormat, dtype: type[np.generic], dummy_image: bool) -> None:
        self._family = layout.family
        token_keys = ["mm_token_type_ids"] if self._family.spatial_positions else []
        super().__init__(layout, token_keys, dummy_image)
        self._rows = PixelRows(layout, dtype)
        self._key_pairs = list(dict.fromkeys(self._family.visual_keys.values()))

    def text(self, tokens: np.ndarray) -> dict[str, torch.Tensor]:
        text = super().text(tokens)
        if self._family.spatial_positions:
            image, video = (text["input_ids"] == self.layout.markers[k][1] for k in _KINDS)
            text["mm_token_type_ids"] = image + 2 * video
        return text

    def item(self, tokens: np.ndarray, visuals: Sequence[Rendered]) -> OpenItem:
        item: OpenItem = {**self.text(tokens)}
        for pair in self._key_pairs:
            own = [visual for visual in visuals if self._family.visual_keys[visual.kind] == pair]
            grids = [self.layout.grid(len(v.content), v.height, v.width) for v in own]
            item[pair[0]] = Pending(self._rows, [v.content for v in own]) if own else None
            item[pair[1]] = torch.tensor(grids) if own else None
        if self._family.seconds_per_step:
            frames = self.layout.temporal_patch_size
            seconds = [frames * visual.seconds for visual in visuals if visual.kind == "video"]
            item[_SECONDS] = torch.tensor(seconds, dtype=torch.float32) if seconds else None
        return LazyItem(item) if visuals else item

    def normalize(self, pixel_values: torch.Tensor) -> torch.Tensor:
        return self._rows.normalize(pixel_values)

    def collate_packed(self, rows: Sequence[Items], length: int) -> Tensors:
        batch = super().collate_packed(rows, length)
        if self._family.needs_mask_key:
            batch["attention_mask"] = None
        if self._family.spatial_positions:
            batch["position_ids"] = self._packed_positions(batch)
        return batch

    def measure(self, batch: Tensors) -> dict[str, int]:
        fills = torch.tensor([*self.layout.fills])
        tokens = int(torch.isin(batch["input_ids"], fills).sum())
        pairs = [(batch[a], batch[b]) for a, b in self._key_pairs if batch[a] is not None]
        return super().measure(batch) | {
            "patch_rows": sum(len(rows) for rows, _ in pairs),
            "rows_in_grids": sum(int(grids.prod(1).sum()) for _, grids in pairs),
            "rows_in_tokens": tokens * self.layout.hidden_stride**2,
        }

    def _visuals(self, items: Items) -> Tensors:
        batch = {}
        for rows, grids in self._key_pairs:
            parts = [part for item in items for part in pixel_parts(item, rows)]
            batch[rows] = self._rows.of_batch(parts) if parts else None
            batch[grids] = concatenated(items, grids)
        if self._family.seconds_per_step:
            batch[_SECONDS] = concatenated(items, _SECONDS)
        return batch

    def _kinds_in(self, items: Items) -> list[str]:
        keys = self._family.visual_keys.items()
        return [kind for kind, (rows, _) in keys if any(pixel_parts(i, rows) for i in items)]

    def _dummy(self, kinds: Sequence[str]) -> OpenItem:
        patch, stride = self.layout.patch_size, self.layout.hidden_stride
        black = np.zeros((1, stride**2, 3, patch**2), np.uint8)
        ids = np.concatenate([self.layout.markers[kind] for kind in kinds])
        tokens = pack_tokens(ids, np.zeros(len(ids), np.bool_))
        visuals = [Rendered(kind, patch * stride, patch * stride, 0, black) for kind in kinds]
        return self.item(tokens, visuals)

    def _packed_positions(self, batch: Tensors) -> torch.Tensor:
        """The plain positions, which show the boundaries, and then time, height and width."""
        plain = batch["position_ids"].numpy().reshape(-1)
        types = batch["mm_token_type_ids"].numpy().reshape(-1)
        bounds, axes = batch["cu_seq_lens_q"].numpy(), np.tile(plain, (3, 1))
        blocks = {number: self._offsets(batch, kind) for number, kind in enumerate(_KINDS, 1)}
        for start in np.flatnonzero((types > 0) & (np.diff(types, prepend=0) != 0)):
            offsets = next(blocks[int(types[start])])
            stop, end = start + offsets.shape[1], bounds[bounds.searchsorted(start, "right")]
            axes[:, start:stop] = axes[0, start] + offsets
            axes[:, stop:end] = axes[:, start:stop].max() + 1 + np.arange(end - stop)
        stacked = np.concatenate([plain[None], axes]).reshape(4, *batch["input_ids"].shape)
        return torch.from_numpy(stacked)

    def _offsets(self, batch: Tensors, kind: str) -> Iterator[np.ndarray]:
        """For each block of visual tokens of one kind, their time, row and column within it."""
        stride, grids = self.layout.hidden_stride, batch[self._family.visual_keys[kind][1]]
        for number, (steps, rows, columns) in enumerate(grids.tolist()):
            blocks, steps = (steps, 1) if self._family.timestamps else (1, steps)
            offsets = np.indices((steps, rows // stride, columns // stride)).reshape(3, -1)
            if kind == "video" and self._family.seconds_per_step:
                interval = self.layout.tokens_per_second * batch[_SECONDS][number]
                offsets[0] = (torch.from_numpy(offsets[0]) * interval).long().numpy()
            yield from [offsets] * blocks
