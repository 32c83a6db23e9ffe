"""Finds parts among millions by their keys, which are 32 hexadecimal digits."""

import numpy as np

from batchwright.store.shards import Shards, pieces_of


def key_halves(keys: np.ndarray) -> np.ndarray:
    """Two numbers a key, which sort as the keys do."""
    content = bytes.fromhex(keys.tobytes().decode())
    return np.frombuffer(content, ">u8").astype(np.uint64).reshape(-1, 2).T


class PartNumbers:
    """Does what `Shards.find` does, for many calls, in 16 bytes a part."""

    def __init__(self, shards: Shards) -> None:
        self._halves, first = np.empty((2, len(shards)), np.uint64), 0
        for piece in pieces_of(shards.records):
            self._halves[:, first : first + len(piece)] = key_halves(piece["key"])
            first += len(piece)

    def find(self, keys: np.ndarray) -> np.ndarray:
        (high, low), (stored_high, stored_low) = key_halves(keys), self._halves
        numbers = stored_high.searchsorted(high)
        while (numbers < len(stored_high)).all() and (stored_high[numbers] == high).all():
            if not (later := stored_low[numbers] != low).any():
                return np.asarray(numbers, np.int64)
            numbers += later
        raise KeyError("the index asks for a part that the encode stage did not store")
