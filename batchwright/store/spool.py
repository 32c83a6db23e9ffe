"""Keeps values that would not all fit in memory in a temporary file."""

import os
import pickle
import tempfile
from collections import defaultdict
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Generic, Self, TypeVar

T = TypeVar("T")
_IN_MEMORY_BYTES = 4 << 20


class Spool(Generic[T]):
    """Each key has a list of values. `folder` is for the file, if not the system's."""

    def __init__(self, folder: Path | None = None) -> None:
        place = str(folder) if folder else None
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=place)  # noqa: SIM115
        self._offsets: dict[Hashable, list[int]] = defaultdict(list)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    def add(self, key: Hashable, value: T) -> None:
        self._offsets[key].append(self._file.seek(0, os.SEEK_END))
        pickle.dump(value, self._file, 5)

    def replace(self, key: Hashable, value: T) -> None:
        self._offsets.pop(key, None)
        self.add(key, value)

    def values(self, key: Hashable) -> Iterator[T]:
        for offset in self._offsets.get(key, ()):
            self._file.seek(offset)
            yield pickle.load(self._file)
