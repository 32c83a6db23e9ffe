"""Cuts many texts into words at once, so that Python looks up each distinct word only once."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow as pa

_CHARACTER_BYTES = 4


def ids_by_words(
    texts: Sequence[str], ids_of: Callable[[str], bytes], white: re.Pattern[str]
) -> list[bytes]:
    """Of each text, the joined ids of its words. One begins at a space that follows no `white`."""
    content = "".join(texts).encode("utf-32-le")
    points = np.frombuffer(content, "<u4")
    bounds = np.cumsum([0, *map(len, texts)])
    begins = np.zeros(len(points) + 1, bool)
    spaces = np.flatnonzero(points[1:] == ord(" "))
    begins[1:][spaces] = ~_marks(white).take(points[spaces], mode="clip")
    begins[bounds] = True
    starts = np.flatnonzero(begins)

    words = _binaries(content, starts * _CHARACTER_BYTES).dictionary_encode()
    spelling, edges = _parts(words.dictionary)
    distinct, places = str(spelling, "utf-32-le"), (edges // _CHARACTER_BYTES).tolist()
    known = [ids_of(distinct[start:stop]) for start, stop in pairwise(places)]
    table = _binaries(b"".join(known), np.cumsum([0, *map(len, known)]))
    ids, ends = _parts(table.take(words.indices))
    return [ids[start:stop] for start, stop in pairwise(ends[starts.searchsorted(bounds)].tolist())]


@cache
def _marks(characters: re.Pattern[str]) -> np.ndarray:
    """By code point. All white space lies below the last."""
    return np.array([bool(characters.match(chr(point))) for point in range(0x3002)])


def _binaries(content: bytes, offsets: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets.astype(np.int64, copy=False)), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def _parts(binaries: pa.Array) -> tuple[bytes, np.ndarray]:
    _, offsets, content = binaries.buffers()
    ends = np.frombuffer(offsets, np.int64, len(binaries) + 1)
    return content[: ends[-1]].to_pybytes(), ends
