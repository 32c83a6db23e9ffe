"""Writes a `.npy` file a piece at a time, so that no array need be whole in memory."""

from pathlib import Path
from typing import IO, Self

import numpy as np
from numpy.lib import format as npy


class ArrayWriter:
    """Gives the bytes that `np.save` would for the pieces joined. It needs at least one."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("wb")
        self._like: np.ndarray | None = None
        self.rows = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._file:
            self._file.seek(0)
            self._write_header()  # NumPy leaves room in it for the number of rows to grow.

    def append(self, piece: np.ndarray) -> None:
        piece = np.ascontiguousarray(piece)
        if self._like is None:
            if piece.dtype.hasobject:
                raise ValueError(f"{self._file.name} would hold Python objects")
            self._like = piece[:0].copy()
            self._write_header()
        elif (piece.dtype, piece.shape[1:]) != (self._like.dtype, self._like.shape[1:]):
            raise ValueError(f"the pieces of {self._file.name} differ in type or shape")
        self._file.write(piece.reshape(-1).view(np.uint8).data)
        self.rows += len(piece)

    def _write_header(self) -> None:
        if self._like is not None:
            header = npy.header_data_from_array_1_0(self._like)
            shape = (self.rows, *self._like.shape[1:])
            npy.write_array_header_1_0(self._file, {**header, "shape": shape})


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """The shape, whether the order is Fortran's, and the type. The data follows."""
    is_first_version = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)
