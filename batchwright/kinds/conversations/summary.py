"""What the encode and index stages need of a partition's records, as arrays."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from batchwright.kinds.conversations.records import Objective
from batchwright.kinds.conversations.stored.tensor_format import MODALITIES
from batchwright.samples import Measurement

if TYPE_CHECKING:
    from batchwright.kinds.conversations.measure import Measured, PlannedVisual


class RecordSummary(NamedTuple):
    token_keys: np.ndarray
    """By a record's place in the partition, as are `token_bytes` and `visuals`."""
    token_bytes: np.ndarray
    visuals: dict[int, list[PlannedVisual]]
    items: dict[str, np.ndarray]
    """The index's arrays that a record alone decides, with its `place` and each item's `number`."""


class _Tokens(Mapping[str, np.ndarray]):
    """It holds each array as its number of rows and its bytes, which are quicker to pickle."""

    def __init__(self, packed: dict[str, tuple[int, bytes]]) -> None:
        self._packed = packed

    def __getitem__(self, key: str) -> np.ndarray:
        rows, content = self._packed[key]
        return np.frombuffer(content, "<i4").reshape(rows, -1)

    def __iter__(self) -> Iterator[str]:
        return iter(self._packed)

    def __len__(self) -> int:
        return len(self._packed)


def summarise(
    measurements: Sequence[Measurement[Measured] | None], objective: Objective
) -> tuple[RecordSummary, _Tokens]:
    """With the tokens, by their keys."""
    keys, sizes = [""] * len(measurements), [0] * len(measurements)
    visuals, tokens, items = {}, {}, defaultdict(list)
    for place, measurement in enumerate(measurements):
        if measurement is None:
            continue
        key, rows, content, _, planned = measurement.data
        keys[place], sizes[place] = key, len(content)
        tokens[key] = rows, content
        if planned:
            visuals[place] = planned
        shared = {"place": place, "modality": MODALITIES.index(measurement.values["modality"])}
        for number, item in enumerate(_items(measurement, objective)):
            for name, value in (*shared.items(), ("number", number), *item.items()):
                items[name].append(value)
    arrays = {name: np.array(values, np.int64) for name, values in items.items()}
    return RecordSummary(np.array(keys, "S32"), np.array(sizes), visuals, arrays), _Tokens(tokens)


def _items(measurement: Measurement[Measured], objective: Objective) -> Iterator[dict[str, int]]:
    """For each item that a record makes, the arrays that depend on the objective."""
    sizes, values = measurement.data[3], measurement.values
    if objective == "text":
        for size, stop in zip(sizes, accumulate(sizes), strict=True):
            yield {"length": size, "trained_tokens": size, "start": stop - size, "stop": stop}
        return
    item = {"length": sum(sizes), "trained_tokens": values["trained_tokens"]}
    if objective == "preference":
        item["chosen_length"] = sizes[0]
    if objective == "unpaired":
        item["desirable"] = values["desirable"]
    yield item
