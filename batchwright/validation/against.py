"""Finds training samples that copy a sample of another dataset, such as a benchmark."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from batchwright.chunks import batched
from batchwright.findings import Finding
from batchwright.samples import Measurement
from batchwright.similarity.search import components
from batchwright.validation.chunked_table import ChunkedTable
from batchwright.validation.collecting import count_sketches, sketches_among
from batchwright.validation.grouping import pairs_of
from batchwright.validation.ledger import Ledger
from batchwright.validation.links import LinkRecord, LinkRow
from batchwright.validation.near_copies import search
from batchwright.validation.sides import MIXED, TRAIN
from batchwright.validation.validator import Relate
from batchwright.work.measuring import measure_all

if TYPE_CHECKING:
    from batchwright.context import Context

_SCHEMA = pa.schema(
    {
        "dataset": pa.string(),
        "id": pa.string(),
        "sketch": pa.binary(),
        "signatures": pa.map_(pa.string(), pa.binary()),
    }
)
_ROWS_AT_ONCE = 4096


def sketches_of(others: Iterable[Context]) -> bytes:
    """The sketch and the signatures of every readable sample of these datasets, as Parquet."""
    rows = (
        (other.name, sample.id, outcome.sketch, sorted(outcome.signatures.items()))
        for other in others
        for _, sample, outcome in measure_all(enumerate(other.samples()), other.measurer())
        if isinstance(outcome, Measurement)
    )
    content = pa.BufferOutputStream()
    with pq.ParquetWriter(content, _SCHEMA, compression="zstd") as writer:
        for batch in batched(rows, _ROWS_AT_ONCE, lambda row: sum(len(s) for _, s in row[3])):
            writer.write_table(pa.table(list(map(list, zip(*batch, strict=True))), schema=_SCHEMA))
    return bytes(content.getvalue())


def report_benchmark_leaks(
    relate: Relate,
    context: Context,
    table: ChunkedTable,
    splits: np.ndarray,
    record: LinkRecord,
    ledger: Ledger,
) -> None:
    total = place = table.total
    with pq.ParquetFile(context.input("validate.against")) as file:
        theirs = file.read(["dataset", "id", "sketch"]).to_pydict()
        for batch in file.iter_batches(_ROWS_AT_ONCE, columns=["signatures"]):
            for signatures in batch.column(0).to_pylist():
                record.file.add(place, dict(signatures))
                place += 1
    is_training = ((splits == TRAIN) | (splits == MIXED)) & ledger.accepted
    training = np.flatnonzero(is_training)
    count, leaks = len(theirs["id"]), dict[int, LinkRow]()

    def note(row: int, place: int, comparison: str, reason: str, closeness: float | None) -> None:
        partner = theirs["dataset"][place], theirs["id"][place]
        leaks.setdefault(row, LinkRow(row, None, comparison, reason, closeness, *partner))

    their_sketches = pa.array(theirs["sketch"], pa.large_binary())
    links = relate(lambda: chain([their_sketches], sketches_among(table, is_training)))
    numbers = components(count + len(training), pairs_of(links))
    partners = {number: place for place, number in reversed(list(enumerate(numbers[:count])))}
    shared = np.isin(numbers[count:], numbers[:count])
    for row, number in zip(training[shared].tolist(), numbers[count:][shared], strict=True):
        note(row, partners[number], record.exact_name, "content in common with", None)
    sides = np.append(is_training.view(np.int8) - 1, np.ones(count, np.int8))
    for name, link in search(record.comparisons, record.file, sides, against=True):
        note(link.first, link.second - total, name, link.reason, link.closeness)

    sketched = count_sketches(table, is_training)
    record.add(list(leaks.values()), sketched, sides[:total], against=True)
    for row, leak in leaks.items():
        how = "shares content with" if leak.closeness is None else f"has {leak.reason}"
        message = (
            f"It {how} {leak.second_id} of {leak.dataset}. Set validate.severity.benchmark_leak "
            "to reject to keep it out of training."
        )
        ledger.add(row, Finding("benchmark_leak", message))
