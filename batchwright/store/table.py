"""The tables that validation leaves: one row a sample, and one row a finding."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from batchwright.chunks import consume_behind
from batchwright.errors import BatchwrightError, unknown
from batchwright.store.artifact import RECORD, read_record
from batchwright.store.places import Detached, dataset_folder, locate
from batchwright.workspace import Workspace

SAMPLES, FINDINGS = "samples.parquet", "findings.parquet"


def arrow_table(frame: pd.DataFrame) -> pa.Table:
    # Pandas' own metadata holds its version, which is no part of the content.
    return pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()


def write_table(frame: pd.DataFrame, path: Path) -> None:
    write_pieces([arrow_table(frame)], path)


def write_pieces(pieces: Iterable[pa.Table], path: Path) -> None:
    """There is at least one, and all have the same columns and types."""
    first = next(others := iter(pieces))
    with pq.ParquetWriter(path, first.schema, compression="zstd", store_schema=False) as writer:
        joined = (piece.combine_chunks() for piece in chain([first], others) if len(piece))
        consume_behind(writer.write_table, joined)


def to_frame(table: pa.Table) -> pd.DataFrame:
    """Keeps integers and booleans as such in the columns where some samples have no value."""
    frame: pd.DataFrame = table.to_pandas()
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.null_count and pa.types.is_integer(column.type):
            frame[name] = pd.Int64Dtype().__from_arrow__(column)  # type: ignore[attr-defined]
        elif column.null_count and pa.types.is_boolean(column.type):
            frame[name] = frame[name].astype("boolean")
    return frame


def require_columns(wanted: Sequence[str], present: Sequence[str] | pd.Index) -> None:
    for column in wanted:
        if column not in present:
            raise unknown("column of the sample table", column, present)


def shadow_warnings(wanted: Iterable[str], present: Sequence[str] | pd.Index) -> Iterator[str]:
    """For each column that a setting names, if the user has one of that name and so have we."""
    for column in wanted:
        if column != "split" and f"meta_{column}" in present:
            yield (
                f"A setting names the column {column}, which is Batchwright's own. For your "
                f"column of that name, write meta_{column}."
            )


def column_names(folder: Path) -> list[str]:
    return list(pq.read_schema(folder / "validate" / SAMPLES).names)


def read_table(
    folder: Path, columns: Sequence[str] | None = None, file: str = SAMPLES
) -> pd.DataFrame:
    """A table of the dataset whose artifacts are in `folder`."""
    with pq.ParquetFile(folder / "validate" / file) as parquet:
        require_columns(columns or (), parquet.schema_arrow.names)
        return to_frame(parquet.read(list(dict.fromkeys(columns)) if columns else None))


def table_pieces(folder: Path, columns: Sequence[str]) -> Iterator[pd.DataFrame]:
    """What `read_table` gives, some rows at a time."""
    with pq.ParquetFile(folder / "validate" / SAMPLES) as parquet:
        require_columns(columns, parquet.schema_arrow.names)
        for batch in parquet.iter_batches(columns=list(dict.fromkeys(columns)), use_threads=False):
            yield to_frame(pa.table(batch))


def validated_folder(workspace: Workspace, name: str) -> Path:
    """The dataset's folder, once it holds a whole validation, whatever the verdict."""
    folder = dataset_folder(workspace, name)
    detached = workspace if isinstance(workspace, Detached) else None
    if detached:
        for file in (RECORD, SAMPLES, FINDINGS):
            detached.provide(name, f"validate/{file}")
    record = read_record(folder / "validate")
    if record is None or any(detached.damage(name, record) if detached else record.damage()):
        remedy = detached.remedy(name) if detached else f"Run `batchwright run {name}`."
        raise BatchwrightError(f"{name} has not been validated. {remedy}")
    return folder


def sample_table(name: str, workspace: str | os.PathLike[str] = ".") -> pd.DataFrame:
    """`batchwright.sample_table`, for a dataset on this machine."""
    return read_table(validated_folder(*locate(name, workspace)))


def finding_table(name: str, workspace: str | os.PathLike[str] = ".") -> pd.DataFrame:
    """`batchwright.finding_table`, for a dataset on this machine."""
    return read_table(validated_folder(*locate(name, workspace)), file=FINDINGS)
