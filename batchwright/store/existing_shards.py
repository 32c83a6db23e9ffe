"""Finds what the shards of an earlier run already hold."""

import hashlib
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np

from batchwright.store.shard_writer import SUFFIX, read_footer
from batchwright.store.shards import array_in, map_file

_SHARDS_OPEN = 4
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 1], np.uint64)


def short_keys(keys: np.ndarray) -> np.ndarray:
    """64 bits a key. Two keys hardly ever share them, but they may."""
    words = np.ascontiguousarray(keys, "S32").view("<u8").reshape(-1, 4)
    return np.bitwise_xor.reduce(words * _MIXERS ^ words >> np.uint64(29), axis=1)


def _digest(keys: np.ndarray) -> bytes:
    return hashlib.sha256(keys.tobytes()).digest()


class ExistingShards:
    """The undamaged shards in a folder that the same algorithms wrote, listed or not."""

    def __init__(self, folder: Path, recipe: str, hash_file: Callable[[Path], str]) -> None:
        self._paths: list[Path] = []
        self._by_keys: dict[bytes, Path] = {}
        shorts = []
        for path in sorted(folder.glob(f"*{SUFFIX}")):
            if hash_file(path) == path.stem and (footer := read_footer(path))[0] == recipe:
                self._paths.append(path)
                self._by_keys[_digest(keys := footer[1]["key"])] = path
                shorts.append(short_keys(keys))
        numbers = np.repeat(np.arange(len(shorts), dtype=np.int32), list(map(len, shorts)))
        every = np.concatenate([np.empty(0, np.uint64), *shorts])
        order = every.argsort()
        self._shorts, self._numbers = every[order], numbers[order]

    def shard_of(self, keys: np.ndarray) -> Path | None:
        """The shard that holds exactly these parts, in this order."""
        return self._by_keys.get(_digest(keys))

    def holders(self, keys: np.ndarray) -> list[Path | None]:
        """For each key, the shard that all but surely holds it."""
        if not len(self._shorts):
            return [None] * len(keys)
        places = self._shorts.searchsorted(wanted := short_keys(keys)) % len(self._shorts)
        found = zip(self._numbers[places].tolist(), self._shorts[places] == wanted, strict=True)
        return [self._paths[number] if is_held else None for number, is_held in found]


class OldParts:
    """Reads parts from such shards."""

    def __init__(self) -> None:
        self._opened = lru_cache(_SHARDS_OPEN)(_opened)

    def get(self, shard: Path, key: str) -> np.ndarray | None:
        content, records, places = self._opened(shard)
        place = places.get(key.encode())
        return None if place is None else array_in(content, records[place])


def _opened(shard: Path) -> tuple[memoryview, np.ndarray, dict[bytes, int]]:
    records = read_footer(shard)[1]
    places = {key: place for place, key in enumerate(records["key"].tolist())}
    return memoryview(map_file(shard)), records, places
