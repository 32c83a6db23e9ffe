"""Token items, which hold `input_ids`, `attention_mask` and `labels`, and their batches."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from batchwright.errors import UsageError
from batchwright.loading.dataset import Item, ItemDataset

IGNORED = -100
"""The label that torch's cross entropy skips."""


class TokenItems(ItemDataset):
    """Pads, packs and makes filler for a Dataset whose `read` returns a `token_item`."""

    vocab_size: int
    pad_id: int

    def collate(self, items: Sequence[Item]) -> dict[str, Any]:
        return pad_batch(items, self.pad_id)

    def collate_packed(self, rows: Sequence[Sequence[Item]], length: int) -> dict[str, Any]:
        return pack_batch(rows, length, self.pad_id)

    def as_filler(self, item: Item) -> Item:
        return without_labels(item)


def token_item(ids: np.ndarray, untrained: int = 0) -> Item:
    """Makes an item whose labels are its ids. The loss ignores the first `untrained` of them."""
    labels = ids.astype(np.int64)
    labels[:untrained] = IGNORED
    return _tensors(ids.astype(np.int64), np.ones(len(ids), np.bool_), labels)


def pad_batch(
    items: Sequence[Mapping[str, Any]], pad_id: int, extra_column: bool = False
) -> dict[str, Any]:
    """Pads on the right to the longest item.

    With `extra_column`, a batch in which no row needs padding gets one column of it.
    """
    tokens = [_array(item["input_ids"]) for item in items]
    lengths = [len(row) for row in tokens]
    width = max(lengths) + (extra_column and min(lengths) == max(lengths))
    input_ids = np.full((len(items), width), pad_id, np.int64)
    labels = np.full(input_ids.shape, IGNORED, np.int64)
    mask = np.zeros(input_ids.shape, np.bool_)
    for row, (item, length) in enumerate(zip(items, lengths, strict=True)):
        input_ids[row, :length] = tokens[row]
        labels[row, :length] = _per_token(item, "labels", length)
        mask[row, :length] = _per_token(item, "attention_mask", length)
    return _tensors(input_ids, mask, labels)


def pad_ids(rows: Sequence[np.ndarray], pad_id: int, untrained: int = 0) -> dict[str, Any]:
    """What `pad_batch` makes of each row's `token_item`, in one step."""
    input_ids = np.full((len(rows), max(map(len, rows))), pad_id, np.int64)
    labels = np.full(input_ids.shape, IGNORED, np.int64)
    mask = np.zeros(input_ids.shape, np.bool_)
    for place, row in enumerate(rows):
        real = place, slice(len(row))
        input_ids[real], labels[real], mask[real] = row, row, True
    labels[:, :untrained] = IGNORED
    return _tensors(input_ids, mask, labels)


def pack_batch(
    rows: Sequence[Sequence[Mapping[str, Any]]], length: int, pad_id: int
) -> dict[str, Any]:
    """Joins each row's items and pads it to `length`, under the names that transformers reads.

    `position_ids` restart with each item, and in the padding, which is cut into sequences no
    longer than the row's items so that a model with learnt positions has one for every token.
    `cu_seq_lens_*` are the same boundaries in the flattened batch, and `seq_idx` numbers each
    token's sequence, for convolutions and state-space layers. Each item's first label is ignored,
    since it would be predicted from the item before.

    There is no `attention_mask`, and `use_cache` is false: given a mask or a cache, transformers
    does not look for boundaries in `position_ids`, and lets the items attend to one another.
    """
    input_ids = np.full(len(rows) * length, pad_id, np.int64)
    labels = np.full(input_ids.shape, IGNORED, np.int64)
    bounds = [0]
    for number, row in enumerate(rows, 1):
        for item in row:
            tokens = _array(item["input_ids"])
            start, stop = bounds[-1], bounds[-1] + len(tokens)
            if stop > number * length:
                raise UsageError(
                    f"Items of {sum(len(one['input_ids']) for one in row)} tokens do not fit in "
                    f"a packed row of {length}. A transform must not lengthen packed items."
                )
            input_ids[start:stop] = tokens
            labels[start + 1 : stop] = _per_token(item, "labels", len(tokens))[1:]
            if stop > start:
                bounds.append(stop)
        if bounds[-1] < number * length:
            longest = max((len(item["input_ids"]) for item in row), default=0) or length
            bounds += [*range(bounds[-1] + longest, number * length, longest), number * length]
    sizes = np.diff(bounds)
    positions = np.arange(len(input_ids)) - np.repeat(bounds[:-1], sizes)
    sequences = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    boundaries = torch.tensor(bounds, dtype=torch.int32)
    return {
        "input_ids": torch.from_numpy(input_ids.reshape(-1, length)),
        "labels": torch.from_numpy(labels.reshape(-1, length)),
        "position_ids": torch.from_numpy(positions.reshape(-1, length)),
        "seq_idx": torch.from_numpy(sequences.reshape(-1, length)),
        "cu_seq_lens_q": boundaries,
        "cu_seq_lens_k": boundaries,
        "max_length_q": int(sizes.max()),
        "max_length_k": int(sizes.max()),
        "use_cache": False,
    }


def without_labels(item: Mapping[str, Any]) -> dict[str, Any]:
    return {**item, "labels": torch.full((len(item["labels"]),), IGNORED)}


def _tensors(input_ids: np.ndarray, mask: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    return {
        "input_ids": torch.from_numpy(input_ids),
        "attention_mask": torch.from_numpy(mask),
        "labels": torch.from_numpy(labels),
    }


def _array(values: Any) -> np.ndarray:
    return values.numpy() if isinstance(values, torch.Tensor) else np.asarray(values)


def _per_token(item: Mapping[str, Any], key: str, length: int) -> np.ndarray:
    values = _array(item[key])
    if len(values) != length:
        raise UsageError(
            f"An item has {length} input_ids but {len(values)} values in {key}. A transform that "
            "changes an item's length must change input_ids, attention_mask and labels alike."
        )
    return values
