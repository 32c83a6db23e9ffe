"""The files that a page links to: the full tables, and Great Expectations' Data Docs."""

from pathlib import Path

import pyarrow as pa

from batchwright.csv_writing import csv_bytes
from batchwright.report.data_docs import data_docs
from batchwright.report.folder import FileContent
from batchwright.report.gate import all_results
from batchwright.report.table_file import TableFile
from batchwright.store.outcome import Outcome
from batchwright.store.table import FINDINGS, SAMPLES

MOST_SAMPLES_AS_CSV = 100_000
MOST_FINDINGS_AS_CSV = 1_000_000  # About as many rows as a spreadsheet has.


def downloads(outcome: Outcome, scratch: Path) -> dict[str, FileContent]:
    """By name. Some are written to the folder `scratch`."""
    if not outcome.verdict:
        return {}
    name, folder = outcome.name, outcome.records["validate"].folder
    samples, findings = TableFile(folder / SAMPLES), TableFile(folder / FINDINGS)
    files: dict[str, FileContent] = {f"{name}.samples.parquet": samples.path}
    if outcome.verdict["read"] <= MOST_SAMPLES_AS_CSV:
        files[f"{name}.samples.csv"] = _as_csv(samples, samples.columns, scratch / "samples")
    if len(findings) > MOST_FINDINGS_AS_CSV:
        files[f"{name}.findings.parquet"] = findings.path
    elif outcome.verdict["codes"]:
        columns = [column for column in findings.columns if column != "row"]
        files[f"{name}.findings.csv"] = _as_csv(findings, columns, scratch / "findings")
    files[f"{name}.data-docs.html"] = data_docs(name, all_results(outcome.verdict, folder))
    return files


def _as_csv(table: TableFile, columns: list[str], path: Path) -> Path:
    header = csv_bytes(table.schema.empty_table().select(columns))
    with path.open("wb") as file:
        file.write(header)
        for batch in table.batches(columns):
            file.write(csv_bytes(pa.table(batch)).removeprefix(header))
    return path
