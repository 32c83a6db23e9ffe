"""Turns the manifest's partitions and their measurements into a table, and a list of findings."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchwright.findings import Finding
from batchwright.similarity.comparing import SignatureFile
from batchwright.store.manifest import findings_in, text_sizes
from batchwright.store.measured import MeasuredColumns
from batchwright.validation.chunked_table import ChunkedTable
from batchwright.validation.exclusion import Exclusions
from batchwright.validation.ledger import ORIGIN, Ledger
from batchwright.validation.own_columns import OWN, arrow_array

LISTED = ("id", "digest", "split", "origin", "files", "columns", "findings", "positional")
"""The manifest's columns that validation reads."""
SKETCH, CONTENT, POSITIONAL, MEASURED = "\0sketch", "\0content", "\0positional", "\0measured"
_FILES_NAMED = 8

Measure = Callable[[Iterable[np.ndarray]], Iterable[MeasuredColumns]]
"""Takes, for each partition in turn, which of its samples to measure."""


@dataclass
class Collector:
    table: ChunkedTable
    ledger: Ledger
    signatures: SignatureFile
    excluded: Exclusions

    def collect(self, partitions: Iterable[pa.RecordBatch], measure: Measure) -> None:
        """Fills in `id`, `given_split`, `digest`, `source`, the measurements and hidden columns."""
        waiting: deque[tuple[pa.RecordBatch, dict[int, list[Finding]]]] = deque()

        def wanted() -> Iterator[np.ndarray]:
            for listed in partitions:
                waiting.append((listed, found := self._known_findings(listed)))
                chosen = np.ones(len(listed), bool)
                for place, findings in found.items():
                    chosen[place] = not any(self.ledger.codes[one.code].final for one in findings)
                yield chosen

        def pieces() -> Iterator[pa.Table]:
            first = 0
            for measured in measure(wanted()):
                listed, found = waiting.popleft()
                self._note(first, found, measured)
                first += len(listed)
                yield _piece(listed, measured)

        self.table.fill(pieces())

    def _known_findings(self, listed: pa.RecordBatch) -> dict[int, list[Finding]]:
        cells = listed["findings"]
        places = np.flatnonzero(text_sizes(cells)).tolist()
        found = {place: findings_in(cells[place].as_py()) for place in places}
        for place, name in enumerate(listed["id"].to_pylist() if self.excluded else ()):
            if why := self.excluded.why(name):
                found[place] = [Finding("excluded", why)]
        return found

    def _note(self, first: int, found: dict[int, list[Finding]], measured: MeasuredColumns) -> None:
        for place, rejection in measured.rejections.items():
            self.ledger.add(first + place, rejection, severity="reject")
        for place, findings in (*found.items(), *measured.findings.items()):
            for finding in findings:
                self.ledger.add(first + place, finding)
        for name, signatures in measured.signatures.items():
            self.signatures.extend(first, name, pa.array(signatures, pa.large_binary()))


def _piece(listed: pa.RecordBatch, measured: MeasuredColumns) -> pa.Table:
    sources = listed["files"]
    if text_sizes(sources).any():
        sources = arrow_array(list(map(_source_of, sources.to_pylist())))
    contents = pa.array(measured.contents).cast(pa.large_string())
    return pa.table(
        {
            "id": listed["id"],
            "given_split": pc.if_else(text_sizes(listed["split"]) > 0, listed["split"], None),
            "digest": listed["digest"],
            "source": sources,
            **{name: arrow_array(values) for name, values in measured.values.items()},
            ORIGIN: listed["origin"],
            OWN: listed["columns"],
            POSITIONAL: listed["positional"],
            MEASURED: measured.measured,
            SKETCH: pa.array(measured.sketches, pa.large_binary()),
            CONTENT: pc.if_else(measured.contents != b"", contents, listed["digest"]),
        }
    )


def _source_of(cell: str) -> str:
    files = json.loads(cell) if cell else []
    more = len(files) - _FILES_NAMED
    return "; ".join(files[:_FILES_NAMED]) + (f"; and {more} more" if more > 0 else "")


def flags(table: ChunkedTable, name: str) -> np.ndarray:
    return np.asarray(table.read([name], table.chunks)[name])


def sketches_among(table: ChunkedTable, members: np.ndarray) -> Iterator[pa.Array]:
    for chunk in table.chunks:
        yield table.array(SKETCH, chunk).filter(members[chunk.start : chunk.stop])


def count_sketches(table: ChunkedTable, members: np.ndarray) -> int:
    return sum(int(np.count_nonzero(text_sizes(some))) for some in sketches_among(table, members))
