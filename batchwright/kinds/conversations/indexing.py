"""From the summaries of partitions to the index that finds their parts again."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from batchwright.kinds.conversations.measure import encoder_of, layout_of
from batchwright.kinds.conversations.profiles.model_files import model_setting
from batchwright.kinds.conversations.shards import visual_key
from batchwright.kinds.conversations.stored.opening import ConversationsInfo, open_visual
from batchwright.kinds.conversations.stored.tensor_format import VISUAL_KINDS, TensorFormat
from batchwright.samples import Index
from batchwright.store.manifest import read_partition
from batchwright.store.part_numbers import PartNumbers
from batchwright.store.shards import Shards

if TYPE_CHECKING:
    from batchwright.kinds.conversations.measure import Step
    from batchwright.kinds.conversations.summary import RecordSummary
    from batchwright.work.partitions import Partition, Partitions


def index_pieces(
    partitions: Partitions[RecordSummary], context: Step, shards: Shards
) -> Iterator[Index]:
    indexer, piece = _Indexer(context, _layout(partitions, context), shards), None
    for partition, accepted, summary in partitions.summaries():
        if accepted.any():
            if piece:
                yield piece
            piece = indexer.piece(partition, accepted, summary)
    assert piece, "the gate lets no dataset pass without an accepted record"
    yield replace(piece, info=indexer.info(), metrics=indexer.metrics)


def _layout(partitions: Partitions[RecordSummary], context: Step) -> TensorFormat:
    if not context.settings.dummy_image:
        return layout_of(context)
    kinds = {
        open_visual(fields).kind
        for _, accepted, summary in partitions.summaries()
        for place, planned in summary.visuals.items()
        for _, _, fields in planned
        if accepted[place]
    }
    return encoder_of(context).evening_out(kinds)


class _Indexer:
    def __init__(self, context: Step, layout: TensorFormat, shards: Shards) -> None:
        self._context, self._layout, self._parts = context, layout, PartNumbers(shards)
        self._visuals = 0
        self._pixel_keys: list[np.ndarray] = []
        self._pixel_bytes: list[np.ndarray] = []
        self.metrics = {"tokens": 0, "trained_tokens": 0}

    def piece(self, partition: Partition, accepted: np.ndarray, summary: RecordSummary) -> Index:
        kept = accepted[summary.items["place"]]
        arrays = {name: values[kept] for name, values in summary.items.items()}
        places, numbers = arrays.pop("place"), arrays.pop("number")
        counts, kinds, tables = self._visual_tables(accepted, summary)
        arrays["first_visual"] = self._visuals + (counts.cumsum() - counts)[places]
        arrays["visuals"] = counts[places]
        arrays["tokens_part"] = self._parts.find(summary.token_keys[places])
        if self._context.settings.dummy_image:
            lacking = np.maximum(len(self._layout.dummies(())) - kinds[places], 0)
            arrays["length"] += self._layout.dummy_tokens * lacking
        self._visuals += int(counts.sum())
        self.metrics["tokens"] += int(arrays["length"].sum())
        self.metrics["trained_tokens"] += int(arrays["trained_tokens"].sum())

        names = read_partition(self._context.manifest, partition.number, ["id"])["id"].to_pylist()
        ids = [names[place] for place in places.tolist()]
        if self._context.settings.objective == "text":
            ids = [f"{name}#{number}" for name, number in zip(ids, numbers.tolist(), strict=True)]
        return Index(ids, partition.rows.start + places, arrays, tables=tables)

    def info(self) -> ConversationsInfo:
        content = self._context.input(model_setting(self._context.settings)).read_bytes()
        _, firsts = np.unique(np.concatenate(self._pixel_keys), return_index=True)
        return ConversationsInfo(
            layout=self._layout.stored(),
            vocabulary=self._layout.vocabulary(content),
            distinct_visuals=len(firsts),
            pixel_bytes=int(np.concatenate(self._pixel_bytes)[firsts].sum()),
        )

    def _visual_tables(
        self, accepted: np.ndarray, summary: RecordSummary
    ) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """With each record's number of visuals, and of kinds of them."""
        counts, kinds = np.zeros((2, len(accepted)), np.int64)
        every, visuals = [], []
        for place, planned in summary.visuals.items():
            if accepted[place]:
                own = [open_visual(fields) for _, _, fields in planned]
                counts[place], kinds[place] = len(own), len({visual.kind for visual in own})
                every += planned
                visuals += own
        self._pixel_keys.append(np.array([key for key, _, _ in every], "S32"))
        self._pixel_bytes.append(np.array([nbytes for _, nbytes, _ in every], np.int64))
        keys = np.array([visual_key(planned, self._context) for planned in every], "S32")
        shapes = [(VISUAL_KINDS.index(one.kind), one.height, one.width) for one in visuals]
        tables = {
            "visual_part": self._parts.find(keys),
            "visual_shape": np.array(shapes, np.int64).reshape(-1, 3),
            "visual_seconds": np.array([one.seconds for one in visuals], np.float64),
        }
        return counts, kinds, tables
