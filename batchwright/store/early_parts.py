"""Arrays that measuring made in passing. They wait on disk, so that nothing is decoded twice."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from batchwright.store.cache_files import load_value, save_value

_LEAST_FREE_BYTES = 4 << 30


@dataclass(frozen=True)
class EarlyParts:
    """They are kept from `begin`, in the validate stage, until `end`, in the encode stage."""

    folder: Path

    def begin(self) -> None:
        self.end()  # An earlier try may have failed because a file changed while it was read.
        self.folder.mkdir(parents=True, exist_ok=True)

    def end(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def has_room(self) -> bool:
        return self.folder.is_dir() and shutil.disk_usage(self.folder).free > _LEAST_FREE_BYTES

    def keep(self, key: str, array: np.ndarray) -> None:
        with suppress(OSError):
            save_value(self.folder / key[:2] / key, array)

    def take(self, key: str) -> np.ndarray | None:
        array: np.ndarray | None = load_value(path := self.folder / key[:2] / key)
        path.unlink(missing_ok=True)
        return array

    def nbytes(self) -> int:
        return sum(path.stat().st_size for path in self.folder.glob("*/*"))
