"""Works on many pieces of different lengths at once, where they lie in one array."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

if TYPE_CHECKING:
    import pyarrow as pa

Binaries: TypeAlias = "pa.Array | pa.ChunkedArray"


def binary_parts(column: Binaries) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each chunk, its bytes and the offsets of its values in them. A null is empty."""
    import pyarrow as pa

    for chunk in column.chunks if isinstance(column, pa.ChunkedArray) else [column]:
        if len(chunk):
            values = chunk.cast(pa.large_binary())
            values = values.fill_null(b"") if values.null_count else values
            _, places, content = values.buffers()
            offsets = np.frombuffer(places, np.int64, len(values) + 1, 8 * values.offset)
            own = np.frombuffer(content or b"", np.uint8)[offsets[0] : offsets[-1]]
            yield own, offsets - offsets[0]


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The places from each start on, as many as its size, one range after another."""
    places = np.repeat(starts - (sizes.cumsum() - sizes), sizes)
    places += np.arange(len(places))
    return places
