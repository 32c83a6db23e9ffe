"""Joins related samples into groups. DuckDB finds equal keys and names, on disk if need be."""

from __future__ import annotations

import hashlib
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from batchwright.errors import UsageError
from batchwright.samples import Link
from batchwright.settings import Split
from batchwright.similarity.comparing import NearLink
from batchwright.similarity.search import components
from batchwright.spelling import folded
from batchwright.store.database import connect
from batchwright.terminal import counted
from batchwright.validation.chunked_table import ChunkedTable, texts_at
from batchwright.validation.collecting import POSITIONAL

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def hashes(names: Iterable[str], seed: int) -> np.ndarray:
    """64 bits for each name, which depend on nothing else but the seed."""
    digests = b"".join([hashlib.sha256(f"{seed}:{name}".encode()).digest()[:8] for name in names])
    return np.frombuffer(digests, "<u8")


def pairs_of(links: Iterable[Link | NearLink]) -> np.ndarray:
    return np.array([link[:2] for link in links], np.int64).reshape(-1, 2)


@dataclass(frozen=True)
class Groups:
    numbers: np.ndarray
    """By row, or -1 for a sample in no group."""
    drawn: np.ndarray
    """By group, a number in [0, 1) that its name decides, and that decides its split."""
    names: Callable[[range], pa.Array]
    """Of the groups of a chunk's rows. That of a row in no group means nothing."""

    def among(self, members: np.ndarray) -> Self:
        if (kept := members & (self.numbers >= 0)).all():
            return self
        remains = np.zeros(len(self.drawn) + 1, bool)
        remains[self.numbers[kept]] = True
        numbers = np.where(kept, remains.cumsum(dtype=np.int32)[self.numbers] - 1, np.int32(-1))
        return replace(self, numbers=numbers, drawn=self.drawn[remains[:-1]])

    def sizes(self, members: np.ndarray | bool = True) -> np.ndarray:
        return np.bincount(self.numbers[members & (self.numbers >= 0)], minlength=len(self.drawn))


class Grouper(ExitStack):
    """Groups the `members` that are linked, or have an equal key under the settings.

    A group's name is its least key, or else its least anchor: the id, or the digest of a sample
    whose id is a position. So it outlasts changes elsewhere in the dataset.
    """

    def __init__(self, table: ChunkedTable, members: np.ndarray, settings: Split) -> None:
        super().__init__()
        self._table, self._members, self._settings = table, members, settings
        self._key_pairs = np.empty((0, 2), np.int64)
        self._has_key = np.zeros(table.total, bool)

    def find_keys(self, warn: Callable[[str], None]) -> None:
        keys = _shared_keys(self._table, self._members, self._settings, warn)
        for rule, names in keys:
            rows = names.index.to_numpy("int64")
            self._has_key[rows] = True
            self._insert(rows, rule, pa.array(names))
        if self._has_key.any():
            found = self._database.execute(
                "select row, least from (select row, min(row) over (partition by rule, name) "
                "as least from names) where row != least"
            ).fetchnumpy()
            self._key_pairs = np.column_stack([found["row"], found["least"]])

    def groups(self, links: Sequence[Link | NearLink]) -> Groups:
        shared, places = self._shared_names(np.concatenate([pairs_of(links), self._key_pairs]))
        names, seed = partial(_names, self._table, shared, places), self._settings.seed
        drawn = np.concatenate([hashes(names(one).to_pylist(), seed) for one in self._table.chunks])
        drawn, numbers = np.unique(drawn, return_inverse=True)
        groups = Groups(numbers.astype(np.int32), (drawn >> 11) / 2.0**53, names)
        return groups.among(self._members)

    def _shared_names(self, pairs: np.ndarray) -> tuple[pa.Array, np.ndarray | None]:
        """The names that are not simply a lone sample's anchor, and each row's place in them."""
        if not (len(pairs) or self._has_key.any()):
            return pa.array([], pa.large_string()), None
        table, database = self._table, self._database
        numbers = components(table.total, pairs).astype(np.int32)
        has_key, is_linked = np.zeros((2, table.total), bool)
        has_key[numbers[self._has_key]], is_linked[pairs] = True, True
        by_anchor = is_linked & ~has_key[numbers]
        database.execute("delete from names where rule < 0")
        for chunk in table.chunks:
            if len(places := np.flatnonzero(by_anchor[chunk.start : chunk.stop])):
                self._insert(places + chunk.start, -1, _anchors(table, chunk).take(places))
        rows = np.flatnonzero(by_anchor | self._has_key)
        database.register("numbers", pa.table({"row": rows, "number": numbers[rows]}))
        query = "select number, name from names join numbers using (row) order by number, name"
        least, place_of, last, count = [], np.full(table.total, -1, np.int32), -1, 0
        for batch in pa.RecordBatchReader.from_stream(database.sql(query)):
            ordered = batch["number"].to_numpy()
            firsts, last = np.flatnonzero(np.diff(ordered, prepend=last)), ordered[-1]
            place_of[ordered[firsts]] = count + np.arange(len(firsts))
            least.append(batch["name"].take(firsts).cast(pa.large_string()))
            count += len(firsts)
        return pa.concat_arrays(least), place_of[numbers]

    def _insert(self, rows: np.ndarray, rule: int, names: pa.Array) -> None:
        self._database.register("piece", pa.table({"row": rows, "name": names}))
        self._database.execute("insert into names select row, ?, name from piece", [rule])

    @cached_property
    def _database(self) -> DuckDBPyConnection:
        folder = self.enter_context(tempfile.TemporaryDirectory(dir=self._table.folder))
        database = self.enter_context(connect(folder))
        database.execute("create table names (row bigint, rule integer, name varchar)")
        return database


def _anchors(table: ChunkedTable, chunk: range) -> pa.Array:
    positional, digests, ids = (table.array(name, chunk) for name in (POSITIONAL, "digest", "id"))
    return pc.if_else(positional, digests, ids)


def _names(
    table: ChunkedTable, shared: pa.Array, places: np.ndarray | None, chunk: range
) -> pa.Array:
    if places is None:
        return _anchors(table, chunk)
    return pc.coalesce(texts_at(shared, places[chunk.start : chunk.stop]), _anchors(table, chunk))


def _shared_keys(
    table: ChunkedTable, members: np.ndarray, settings: Split, warn: Callable[[str], None]
) -> Iterator[tuple[int, pd.Series]]:
    """By rule of `group_by` and `group_pattern`, a text for the rows to which it applies."""
    for rule, columns in enumerate(settings.combinations, 1):
        for rows in table.frames(list(dict.fromkeys(columns)), members):
            parts = (_keys(f"{column}=", rows[column]) for column in columns)
            yield rule, reduce(lambda left, right: (left + ", " + right).dropna(), parts)
    if settings.group_pattern:
        for matched in _matched(table, members, settings.group_pattern, warn):
            yield 0, _keys("id~", matched)


def _keys(prefix: str, column: pd.Series) -> pd.Series:
    """Two spellings of an artist would leak, whereas joining two artists does little harm."""
    values = column.dropna().astype("str")
    values = values.map({value: folded(value) for value in values.unique()}).astype("str")
    return prefix + values[values != ""]


def _matched(
    table: ChunkedTable, members: np.ndarray, pattern: str, warn: Callable[[str], None]
) -> Iterator[pd.Series]:
    """What the pattern's parentheses capture of each id, or without them all that it matches."""
    missed, example = 0, ""
    for rows in table.frames(["id"], members):
        found = map(re.compile(pattern).search, ids := rows["id"])
        parts = [", ".join(filter(None, one.groups() or [one[0]])) if one else "" for one in found]
        yield (matched := pd.Series(parts, ids.index, "str"))
        if len(others := ids[matched == ""]):
            missed, example = missed + len(others), example or others.iloc[0]
    if missed == members.sum():
        raise UsageError(
            f"split.group_pattern, {pattern}, matches no id. Ids here are like {example!r}. "
            "Correct it, and put it in single quotes in params.yaml."
        )
    if missed:
        warn(
            f"split.group_pattern does not match {counted(missed, 'id')}, such as "
            f"{example}, which may leak. Widen it, or leave them out with `exclude`."
        )
