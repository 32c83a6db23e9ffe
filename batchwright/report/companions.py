"""The files that a page links to: the full tables, and Great Expectations' Data Docs."""

import io

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from batchwright.report.data_docs import data_docs
from batchwright.store.outcome import Outcome
from batchwright.store.table import FINDINGS, SAMPLES

MOST_SAMPLES_AS_CSV = 100_000
_FORMULA = "^( *[=+\\-@\t\r\n\uff1d\uff0b\uff0d\uff20])"


def companions(outcome: Outcome) -> dict[str, bytes]:
    if not outcome.verdict:
        return {}
    name, folder = outcome.name, outcome.records["validate"].folder
    files = {f"{name}.samples.parquet": (folder / SAMPLES).read_bytes()}
    if outcome.verdict["read"] <= MOST_SAMPLES_AS_CSV:
        files[f"{name}.samples.csv"] = _as_csv(pq.read_table(folder / SAMPLES))
    if outcome.verdict["codes"]:
        files[f"{name}.findings.csv"] = _as_csv(pq.read_table(folder / FINDINGS).drop(["row"]))
    if outcome.verdict["expectations"]:
        files[f"{name}.data-docs.html"] = data_docs(name, outcome.verdict["expectations"])
    return files


def _as_csv(table: pa.Table) -> bytes:
    """For spreadsheets: with a byte order mark, all text quoted, and no cell a formula."""
    names = _never_a_formula(pa.chunked_array([table.column_names])).to_pylist()
    content = io.BytesIO()
    content.write("\ufeff".encode())
    pyarrow.csv.write_csv(pa.table(list(map(_never_a_formula, table.columns)), names), content)
    return content.getvalue()


def _never_a_formula(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_nested(column.type):
        column = pa.chunked_array([[str(value) for value in column.to_pylist()]], pa.string())
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return pc.replace_substring_regex(column, _FORMULA, r"'\1")
    return column
