"""What validation leaves to look at: thumbnails of offenders, and a histogram for `dvc plots`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from batchwright.atomic import write_atomically
from batchwright.samples import Sample
from batchwright.store.manifest import read_sample
from batchwright.validation.chunked_table import ChunkedTable
from batchwright.work.parallel import Job, run_jobs

if TYPE_CHECKING:
    from batchwright.context import Context

_THUMBNAILS_A_CODE, _THUMBNAILS, _BINS = 4, 48, 24
_NOT_DRAWN = ["decoder_crashed", "decoder_hung", "excluded", "no_metadata"]


def write_thumbnails(
    findings: Iterable[pd.DataFrame],
    draw: Callable[[Sample, Context], bytes | None],
    context: Context,
    folder: Path,
) -> None:
    """`<row>.png` for the first few samples with each code, rejections first."""
    first = _first_of_each_code(pd.concat(map(_first_of_each_code, findings)))
    rows = first.sort_values("severity", kind="stable")["row"].drop_duplicates().head(_THUMBNAILS)
    samples = ((row, read_sample(context.manifest, row)) for row in sorted(rows))
    jobs = (Job(row, partial(draw, sample, context), sample=sample) for row, sample in samples)
    for done in run_jobs(jobs, context.workload()):
        for job in done:
            if isinstance(job.outcome, bytes):
                write_atomically(folder / f"{job.tag}.png", job.outcome)


def _first_of_each_code(findings: pd.DataFrame) -> pd.DataFrame:
    skipped = findings["row"][findings["code"].isin(_NOT_DRAWN[:3])]
    drawn = findings[~findings["row"].isin(skipped) & ~findings["code"].isin(_NOT_DRAWN)]
    return drawn.groupby("code").head(_THUMBNAILS_A_CODE)


def write_histogram(table: ChunkedTable, columns: Sequence[str], path: Path) -> None:
    """Of the kind's first histogram column: the middle of each bin, and its number of samples."""
    values = np.empty(0)
    if columns and columns[0] in table:
        values = table.frame(columns[:1])[columns[0]].to_numpy("float64", na_value=np.nan)
    counts, edges = np.histogram(values[np.isfinite(values)], _BINS)
    middles = (edges[:-1] + edges[1:]) / 2
    lines = [f"{middle:.6g},{count}\n" for middle, count in zip(middles, counts, strict=True)]
    write_atomically(path, "".join(["value,samples\n", *lines]).encode())
