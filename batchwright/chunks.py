"""Handles a stream in pieces that fit in memory."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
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


def consume_behind(consume: Callable[[T], object], items: Iterable[T]) -> None:
    """Consumes each item in another thread, while this one makes the next."""
    with ThreadPoolExecutor(1) as thread:
        last = None
        for item in items:
            if last:
                last.result()
            last = thread.submit(consume, item)
        if last:
            last.result()
