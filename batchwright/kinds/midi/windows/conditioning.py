"""The tokens that start a piece's windows: fixed ones, then those such as `genre=jazz`."""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from batchwright.errors import UsageError
from batchwright.spelling import folded
from batchwright.terminal import counted

if TYPE_CHECKING:
    from batchwright.kinds.midi.settings import MidiContext
    from batchwright.kinds.midi.tokens.tokenizer import Tokenizer

_NO_VALUE = "?"
_MANY_NUMBERS = 32
_LOWER_EDGE = re.compile(r"(-?\d[\d.]*?(?:e[-+]\d+)?)\.\.(?:-?\d.*)?")


def _cells(context: MidiContext, split: str | None = None) -> dict[str, list[str | None]]:
    """For each conditioning column, each sample's cell as text, or None if it is left out."""
    if not (columns := context.settings.conditioning.columns):
        return {}
    table = context.table(["split", *columns])
    kept = (table["split"].notna() if split is None else table["split"] == split).tolist()
    cells: dict[str, list[str | None]] = {}
    for column in columns:
        values = table[column].astype(object).where(table[column].notna(), "").tolist()
        cells[column] = [str(v) if keep else None for v, keep in zip(values, kept, strict=True)]
    return cells


def _members(cell: str) -> list[str]:
    """The sample table holds a list as JSON text."""
    members: list[object] = [cell]
    if cell.startswith("["):
        with suppress(ValueError, RecursionError):
            members = json.loads(cell)
    return [str(member) for member in members if member is not None and str(member).strip()]


def _values(cells: Iterable[str | None]) -> set[str]:
    return {member for cell in set(cells) if cell for member in _members(cell)}


def _number(column: str, value: str) -> float:
    with suppress(ValueError):
        if np.isfinite(number := float(value)):
            return number
    raise UsageError(
        f"conditioning.bins has the column {column}, which holds {value!r}. Correct that cell to "
        "a number, or remove the column from conditioning.bins."
    )


def _bin_names(edges: Iterable[float]) -> list[str]:
    """Such as `..1960`, `1960..1980` and `1980..`. A bin holds its lower edge."""
    texts = dict.fromkeys(f"{edge:.15g}" for edge in edges)
    return [f"{low}..{high}" for low, high in pairwise(["", *texts, ""])]


def _edges(context: MidiContext, column: str) -> Sequence[float]:
    if not isinstance(bins := context.settings.conditioning.bins[column], int):
        return bins
    cells = filter(None, _cells(context, "train")[column])
    numbers = sorted(_number(column, member) for cell in cells for member in _members(cell))
    firsts = {numbers[len(numbers) * k // bins] for k in range(1, bins)} if numbers else set()
    return sorted(firsts.difference(numbers[:1]))


def token_names(context: MidiContext) -> Iterator[str]:
    """The tokens that a new vocabulary needs for the columns.

    A column keeps its own spellings unless two of them are one value.
    """
    from batchwright.store.table import column_names, shadow_warnings

    settings = context.settings.conditioning
    context.warnings += shadow_warnings(settings.columns, column_names(context.folder))
    for column, cells in _cells(context).items():
        values = _values(cells)
        if column in settings.bins:
            names = [_NO_VALUE, *_bin_names(_edges(context, column))]
        else:
            alike = set(map(folded, values))
            names = sorted({_NO_VALUE, *(alike if len(alike) < len(values) else values)})
            if len(values) > _MANY_NUMBERS and all(map(_looks_like_number, values)):
                context.warn(
                    f"Each of the {len(values):,} numbers in the column {column} has a token of "
                    f"its own. To group them, set conditioning.bins.{column} to a number of bins."
                )
        yield from (f"{column}={name}" for name in names)


def _looks_like_number(value: str) -> bool:
    return value.lstrip("-").replace(".", "", 1).isdecimal()


class _ColumnTokens:
    """A vocabulary's tokens for one column."""

    def __init__(self, column: str, tokenizer: Tokenizer, is_binned: bool) -> None:
        names = (name for name in tokenizer.vocabulary.extra if name.startswith(f"{column}="))
        self._ids = {name[len(column) + 1 :]: tokenizer.token_id(name) for name in names}
        self._by_folded = {folded(value): token for value, token in reversed(self._ids.items())}
        self._column, self._is_binned = column, is_binned
        self.blank = self._ids.get(_NO_VALUE)
        lower = filter(None, map(_LOWER_EDGE.fullmatch, self._ids))
        self._edges = sorted(float(found[1]) for found in lower)
        self.bin_names = _bin_names(self._edges)

    def of_value(self, value: str) -> int | None:
        if self._is_binned:
            value = self.bin_names[bisect_right(self._edges, _number(self._column, value))]
        return self._ids.get(value, self._by_folded.get(folded(value)))

    def of_cell(self, cell: str) -> list[int | None]:
        """None stands for each value that has no token."""
        if cell in self._ids and not self._is_binned:  # An older vocabulary has whole lists.
            return [self._ids[cell]]
        return [self.of_value(member) for member in _members(cell)] or [self.blank]


def check_frozen(context: MidiContext, tokenizer: Tokenizer) -> None:
    bins = context.settings.conditioning.bins
    for column, cells in _cells(context).items():
        tokens = _ColumnTokens(column, tokenizer, column in bins)
        if isinstance(edges := bins.get(column), list) and _bin_names(edges) != tokens.bin_names:
            raise UsageError(
                f"The vocabulary of bpe.merges has other bins for {column} than conditioning.bins "
                "gives. Set the edges that it was made with, or remove bpe.merges."
            )
        lacking = [cell for cell in set(cells) if cell is not None and None in tokens.of_cell(cell)]
        if lacking:
            new = sorted(v for v in _values(lacking) if tokens.of_value(v) is None) or [_NO_VALUE]
            if tokens.blank is None:
                raise UsageError(
                    f"The vocabulary of bpe.merges has no token '{column}={new[0]}'. Name a "
                    f"dataset that conditions on {column}, or its tokenizer.json, or remove "
                    "bpe.merges."
                )
            context.warn(
                f"The frozen vocabulary lacks {counted(len(new), 'value')} of {column}, such as "
                f"'{column}={new[0]}'. Their windows start with '{column}={_NO_VALUE}'."
            )


def prefixes(context: MidiContext, tokenizer: Tokenizer) -> Callable[[int], list[int]]:
    """From a sample's row to the ids that start each of its windows."""
    settings, cells = context.settings.conditioning, _cells(context)
    fixed = [tokenizer.token_id(name) for name in settings.tokens]
    tokens = {name: _ColumnTokens(name, tokenizer, name in settings.bins) for name in cells}

    @cache
    def ids_of(column: str, cell: str) -> list[int]:
        found = tokens[column].of_cell(cell)
        blank = f"{column}={_NO_VALUE}"
        return sorted({tokenizer.token_id(blank) if token is None else token for token in found})

    def prefix(row: int) -> list[int]:
        return fixed + [token for name in cells for token in ids_of(name, cells[name][row] or "")]

    return prefix
