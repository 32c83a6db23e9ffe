"""A validated dataset's Parquet tables, as DuckDB sees them.

No text of a user's ever becomes SQL. Values are bound, and columns are called by their places.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from batchwright.errors import BatchwrightError, unknown
from batchwright.report.built_kind import kind_in, uncounted_codes
from batchwright.report.table_file import literal
from batchwright.store.database import connect
from batchwright.store.outcome import Outcome
from batchwright.workspace import Workspace

Cells = tuple[Any, ...]
SHOWN_APART = ("id", "status", "code", "split", "group", "warnings")
"""The columns that every page shows in a way of its own."""
_QUICK_CONTENT_BYTES = 50 << 20


class NotValidated(BatchwrightError):
    pass


class Database:
    """Runs one query at a time, so that they do not share out the memory limit."""

    def __init__(self, workspace: Workspace) -> None:
        self._lock = threading.Lock()
        self._connection = connect(workspace.local_path("explorer", f"spill-{os.getpid()}"))

    @contextmanager
    def session(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """Temporary tables last until it ends."""
        with self._lock, self._connection.cursor() as cursor:
            try:
                yield cursor
            except duckdb.IOException as error:
                raise BatchwrightError(
                    "Its tables cannot be read, probably because a run is replacing them. Load "
                    "this page again in a moment."
                ) from error

    def fetch(self, sql: str, values: Sequence[object] = ()) -> list[Cells]:
        with self.session() as cursor:
            return cursor.execute(sql, values).fetchall()

    def close(self) -> None:
        self._connection.close()


class SampleRow(NamedTuple):
    row: int
    id: str
    status: str
    code: str | None
    split: str | None
    group: str | None
    warnings: str | None
    cells: dict[str, object]
    """The other columns that were asked for."""


class SampleFinding(NamedTuple):
    code: str
    severity: str
    message: str


class ValidatedBuild:
    """One dataset as it was last validated, whatever the verdict."""

    def __init__(self, workspace: Workspace, outcome: Outcome, database: Database) -> None:
        if not outcome.verdict:
            raise NotValidated(
                f"{outcome.name} has not been validated as it is now, so it has no samples to "
                f"show. Unless a run is under way, run `batchwright run {outcome.name}`."
            )
        self.workspace, self.database = workspace, database
        self.name, self.verdict = outcome.name, outcome.verdict
        self.folder = workspace.built / self.name
        self.key = outcome.records["validate"].fingerprint[:16]
        self.has_links = "links.parquet" in outcome.records["validate"].files
        self._schema = pq.read_schema(self.folder / "validate" / "samples.parquet")
        self.columns: list[str] = self._schema.names
        kind = kind_in(self.folder)
        self.histograms: list[str] = list(kind.histograms) if kind else []
        self.uncounted_codes = uncounted_codes(kind)

    @property
    def has_relations(self) -> bool:
        copies = {"duplicate", "near_duplicate", "split_leak", "benchmark_leak"}
        return bool(self.verdict["groups"]["of_several"] or copies & self.verdict["codes"].keys())

    @property
    def is_content_quick(self) -> bool:
        """Whether the samples' own text is short enough to be searched every time."""
        stored = pq.read_metadata(self.folder / "manifest" / "samples.parquet")
        sizes = (stored.row_group(group).total_byte_size for group in range(stored.num_row_groups))
        return sum(sizes) <= _QUICK_CONTENT_BYTES

    def is_number(self, column: str) -> bool:
        kind = self._schema.field(column).type
        return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))

    def is_text(self, column: str) -> bool:
        kind = self._schema.field(column).type
        return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))

    def column(self, name: str) -> str:
        """What SQL calls a column of `samples`."""
        if name not in self.columns:
            raise unknown("column", name, self.columns)
        return f"c{self.columns.index(name)}"

    @property
    def samples(self) -> str:
        """The sample table for a FROM clause, with each sample's place as `place`."""
        path, names = "validate/samples.parquet", ", ".join(map(self.column, self.columns))
        if "file_row_number" in map(str.lower, self.columns):  # DuckDB's name for the place.
            numbered = f"(SELECT *, row_number() OVER () - 1 FROM {self.parquet(path)})"
            return f"{numbered} AS samples({names}, place)"
        return f"{self.parquet(path, numbered=True)} AS samples({names}, place)"

    def parquet(self, path: str, numbered: bool = False) -> str:
        options = f"hive_partitioning = false, file_row_number = {numbered}"
        return f"read_parquet({literal(self.folder / path)}, {options})"

    def rows(self, places: Sequence[int], columns: Sequence[str] = ()) -> list[SampleRow]:
        """In the order of `places`."""
        if not places:
            return []
        wanted = ", ".join(map(self.column, (*SHOWN_APART, *columns)))
        found = self.database.fetch(
            f"SELECT place, {wanted} FROM {self.samples} WHERE place IN ({numbers(places)})"
        )
        first = 1 + len(SHOWN_APART)
        by_place = {
            cells[0]: SampleRow._make(
                (*cells[:first], dict(zip(columns, cells[first:], strict=True)))
            )
            for cells in found
        }
        return [by_place[place] for place in places if place in by_place]

    def place_of(self, sample_id: str) -> int | None:
        sql = f"SELECT place FROM {self.samples} WHERE {self.column('id')} = ?"
        return next((place for (place,) in self.database.fetch(sql, [sample_id])), None)

    def findings(self, place: int) -> list[SampleFinding]:
        """Rejections first."""
        table = self.parquet("validate/findings.parquet")
        sql = f'SELECT code, severity, message FROM {table} WHERE "row" = ?'
        found = map(SampleFinding._make, self.database.fetch(sql, [place]))
        return sorted(found, key=lambda finding: finding.severity)


def numbers(places: Sequence[int]) -> str:
    """For an IN list, which DuckDB can apply while it reads."""
    return ", ".join(str(int(place)) for place in places)
