"""Cuts a stream into lists that fit in memory."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
_BATCH_BYTES = 32 << 20


def batched(items: Iterable[T], size: int, weigh: Callable[[T], int]) -> Iterator[list[T]]:
    """Lists of `size` items, or of fewer where they weigh many bytes."""
    batch, nbytes = [], 0
    for item in items:
        batch.append(item)
        nbytes += weigh(item)
        if len(batch) == size or nbytes > _BATCH_BYTES:
            yield batch
            batch, nbytes = [], 0
    if batch:
        yield batch
