"""Keeps every finding, and with them which samples are still accepted."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Self

import numpy as np
import pandas as pd

from batchwright.findings import Code, Finding, Severity
from batchwright.store.manifest import origin_in, valid_unicode
from batchwright.store.spool import Spool
from batchwright.validation.chunked_table import ChunkedTable

ORIGIN = "\0origin"
"""The column with the file and the place of a record, which start each of its messages."""
_Entry = tuple[int, str, Severity, str]
_TYPES = {"row": "int64", "code": "str", "severity": "str", "message": "str"}
_ENTRIES_HELD = 1 << 14


class Ledger:
    def __init__(
        self, table: ChunkedTable, codes: Mapping[str, Code], overrides: Mapping[str, Severity]
    ) -> None:
        self.codes = dict(codes)
        self.accepted = np.ones(table.total, bool)
        self._table, self._overrides = table, overrides
        self._held: list[_Entry] = []
        self._spool: Spool[list[_Entry]] = Spool(table.folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def severity(self, code: str) -> Severity:
        return self._overrides.get(code, self.codes[code].severity)

    def add(self, row: int, finding: Finding, severity: Severity | None = None) -> None:
        severity = severity or self.severity(finding.code)
        self._held.append((int(row), finding.code, severity, valid_unicode(finding.message)))
        if severity == "reject":
            self.accepted[row] = False
        if len(self._held) == _ENTRIES_HELD:
            self._put_away()

    def findings(self) -> Iterator[pd.DataFrame]:
        """For each chunk of the table, by row. In a row, an exclusion comes before the rest."""
        self._put_away()
        for number, chunk in enumerate(self._table.chunks):
            entries = [entry for some in self._spool.values(number) for entry in some]
            entries.sort(key=lambda entry: (entry[0], entry[1] != "excluded"))
            frame = pd.DataFrame(entries, columns=list(_TYPES)).astype(_TYPES)
            places = frame["row"].to_numpy() - chunk.start
            ids = self._table.array("id", chunk).take(places).to_pylist() if entries else []
            frame.insert(1, "id", pd.Series(ids, dtype="str"))
            if entries and ORIGIN in self._table:
                origins = self._table.array(ORIGIN, chunk).take(places).to_pylist()
                frame["message"] = pd.array(list(map(_placed, origins, frame["message"])), "str")
            yield frame

    def _put_away(self) -> None:
        by_chunk, rows = defaultdict(list), len(self._table.chunks[0])
        for entry in self._held:
            by_chunk[entry[0] // rows].append(entry)
        for number, entries in by_chunk.items():
            self._spool.add(number, entries)
        self._held = []


def _placed(cell: str, message: str) -> str:
    origin = valid_unicode(", ".join(origin_in(cell) or ()))
    return f"{origin}: {message}" if origin and not message.startswith(origin) else message
