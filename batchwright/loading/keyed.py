"""Random numbers as functions of a key and a position.

Stored loader states depend on every bit of these, so they use integer arithmetic alone and none
of numpy's or torch's generators, whose streams may change between releases.
"""

import hashlib

import numpy as np

_SORTED_UP_TO = 4096
_ROUNDS = 6


def key_of(*words: int | str) -> int:
    """A 64-bit key. Keys of different words are unrelated, however near the words are."""
    text = " ".join(map(str, words))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little")


def bits(key: int, positions: np.ndarray) -> np.ndarray:
    """The outputs of SplitMix64 at these positions of the stream that `key` seeds."""
    state = positions.astype(np.uint64)
    state *= np.uint64(0x9E3779B97F4A7C15)
    state += np.uint64((key + 0x9E3779B97F4A7C15) % 2**64)
    state ^= state >> np.uint64(30)
    state *= np.uint64(0xBF58476D1CE4E5B9)
    state ^= state >> np.uint64(27)
    state *= np.uint64(0x94D049BB133111EB)
    state ^= state >> np.uint64(31)
    return state


def fractions(key: int, positions: np.ndarray) -> np.ndarray:
    """Uniform from 0 up to, but never, 1."""
    return (bits(key, positions) >> np.uint64(11)).view(np.int64) * 2.0**-53


def below(key: int, positions: np.ndarray, bound: int) -> np.ndarray:
    """Uniform integers from 0 up to, but never, `bound`."""
    return (bits(key, positions) % np.uint64(bound)).view(np.int64)


def permutation(key: int, size: int) -> np.ndarray:
    return np.argsort(bits(key, np.arange(size)), kind="stable")


def permuted(key: int, size: int, positions: np.ndarray) -> np.ndarray:
    """What a shuffle of `range(size)` has at `positions`, without making the whole of it."""
    if size <= _SORTED_UP_TO:  # A Feistel network mixes a small range poorly.
        return permutation(key, size)[positions]
    keys = [key_of(key, number) for number in range(_ROUNDS)]
    width = (size - 1).bit_length()
    values = _feistel(keys, width, positions)
    # The network permutes a power of two: follow each cycle until it comes back into range.
    outside = np.flatnonzero(values >= size)
    while len(outside):
        values[outside] = _feistel(keys, width, values[outside])
        outside = outside[values[outside] >= size]
    return values


def _feistel(keys: list[int], width: int, values: np.ndarray) -> np.ndarray:
    high_width, low_width = width // 2, width - width // 2
    high, low = values >> low_width, values & ((1 << low_width) - 1)
    for key in keys:
        high, low = low, high ^ (bits(key, low) >> np.uint64(64 - high_width)).view(np.int64)
        high_width, low_width = low_width, high_width
    return high << low_width | low
