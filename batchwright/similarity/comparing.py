"""What passes between a kind and validation when near copies are sought."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from batchwright.similarity.arrays import Binaries, binary_parts

_BLOCK_BYTES = 2**19


class NearLink(NamedTuple):
    """Two rows whose content is close. `first` is not on a higher side than `second`."""

    first: int
    second: int
    reason: str
    """Completes "It has ... <other id>", says how close they are, and holds for either order."""
    closeness: float
    """From 0 to 1."""
    duplicate: bool = True
    """One is a copy of the other, rather than merely overlapping it."""


class Block(NamedTuple):
    """The signatures of consecutive items, read at once. There may be gaps between them."""

    items: slice
    content: bytes
    starts: np.ndarray
    ends: np.ndarray
    offset: int
    """Of `content`, in its column."""


class Column:
    """The signatures of one name, in the order of their rows. Memory holds 8 bytes a row."""

    def __init__(self, folder: Path | None) -> None:
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._offsets, self._rows = np.zeros(1, np.int64), 0

    @property
    def offsets(self) -> np.ndarray:
        """Where each row starts, and where the last ends."""
        return self._offsets[: self._rows + 1]

    def append(self, first_row: int, content: bytes | memoryview, ends: ArrayLike) -> None:
        if first_row < self._rows:
            raise ValueError("signatures must be added in the order of their rows")
        rows, size = first_row + np.size(ends), self._offsets[self._rows]
        if rows >= len(self._offsets):
            known, self._offsets = self.offsets, np.empty(2 * rows, np.int64)
            self._offsets[: len(known)] = known
        self._offsets[self._rows + 1 : first_row + 1] = size
        self._offsets[first_row + 1 : rows + 1] = size + ends
        self._rows = rows
        self.file.write(content)

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self.file.fileno(), size, offset)


class SignatureFile:
    """The signatures of a dataset's samples. They lie in temporary files, as they can be large.

    Those of one name must be added in the order of their rows, which may have gaps.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self._columns: dict[str, Column] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for column in self._columns.values():
            column.file.close()

    def add(self, row: int, signatures: Mapping[str, bytes]) -> None:
        for name, content in signatures.items():
            if content:
                self.column(name).append(row, content, len(content))

    def extend(self, first_row: int, name: str, column: Binaries) -> None:
        """Takes a signature for each row from `first_row` on. Null or empty stands for none."""
        for content, offsets in binary_parts(column):
            if len(content):
                self.column(name).append(first_row, content.data, offsets[1:])
            first_row += len(offsets) - 1

    def column(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = Column(self.folder)
        return self._columns[name]


@dataclass(frozen=True)
class Signed:
    """The samples that take part in a comparison. An item is a place among these `rows`."""

    rows: np.ndarray
    sides: np.ndarray
    """How far each is held out. A sample that is close to one on a higher side is a leak."""
    across_only: bool
    """Only the links between different sides are wanted."""
    file: SignatureFile
    column: Column

    @classmethod
    def of(
        cls, file: SignatureFile, name: str, sides: np.ndarray, across_only: bool = False
    ) -> Self:
        """`sides` has a number for every row, which is negative for those to leave out."""
        column = file.column(name)
        column.file.flush()
        offsets = column.offsets[: len(sides) + 1]
        sides = sides[: len(offsets) - 1]
        chosen = (offsets[1:] > offsets[:-1]) & (sides >= 0)
        rows = np.arange(len(chosen), dtype=np.int32)[chosen]
        return cls(rows, sides[chosen], across_only, file, column)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, item: int) -> bytes:
        start, end = self.span(item)
        return self.column.read(start, end - start)

    def __iter__(self) -> Iterator[bytes]:
        for block in self.blocks():
            for start, end in zip(block.starts.tolist(), block.ends.tolist(), strict=True):
                yield block.content[start:end]

    def span(self, item: int) -> list[int]:
        """Where its signature starts and ends in the column."""
        row = self.rows.item(item)
        return self.column.offsets[row : row + 2].tolist()

    def blocks(self, wanted: np.ndarray | None = None) -> Iterator[Block]:
        """All the signatures, or the blocks in which `wanted` marks an item."""
        offsets, first = self.column.offsets, 0
        while first < len(self):
            start = int(offsets[self.rows[first]])
            beyond = np.int32(offsets.searchsorted(start + _BLOCK_BYTES, "right") - 1)
            items = slice(first, first := max(first + 1, int(self.rows.searchsorted(beyond))))
            if wanted is None or wanted[items].any():
                starts, ends = (offsets[self.rows[items] + step] - start for step in (0, 1))
                yield Block(items, self.column.read(start, int(ends[-1])), starts, ends, start)

    def link(
        self, first: int, second: int, reason: str, closeness: float, duplicate: bool = True
    ) -> NearLink:
        """Between two items. A million links have only a few different reasons to keep."""
        rows = int(self.rows[first]), int(self.rows[second])
        return NearLink(*rows, sys.intern(reason), closeness, duplicate)


@dataclass(frozen=True)
class Comparison:
    """One way in which a kind compares samples. The report lists them."""

    name: str
    description: str
    """What it finds, as in "Pictures that were resized"."""
    signature: str = ""
    """The key of `Measurement.signatures` that `find` reads."""
    find: Callable[[Signed], Iterable[NearLink]] | None = None
    """None for the comparison that `Kind.relate` makes."""
    against_only: bool = False
    """It is made only between training samples and those of `validate.against`."""


def percent(share: float) -> str:
    """Never 100% for less than all."""
    return f"{int(share * 100 + 1e-9)}%"
