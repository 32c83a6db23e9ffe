"""Measures samples, each content once."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar, cast

from batchwright.chunks import batched
from batchwright.errors import BatchwrightError, Rejected
from batchwright.samples import Accepted, Measurement, Sample
from batchwright.store.cache import Cache
from batchwright.work.parallel import Job, Workload, run_jobs
from batchwright.workspace import Workspace

T = TypeVar("T")


@dataclass(frozen=True)
class Measurer:
    measure: Callable[[Sample], Measurement]
    """It is pickled, and called in a worker."""
    cache_prefix: bytes
    """With a sample's digest after it, the key of its measurement."""
    final_codes: Collection[str]
    workload: Workload


def measurement_cache(workspace: Workspace) -> Cache:
    return Cache(workspace.local / "cache" / "measurements.sqlite")


def measure_all(
    samples: Iterable[tuple[T, Sample]], measurer: Measurer
) -> Iterator[tuple[T, Sample, Measurement | Rejected | None]]:
    """In order. A sample that was found beyond use before measuring gets None."""
    with measurement_cache(measurer.workload.workspace) as cache:
        for done in run_jobs(sample_jobs(samples, measurer, cache), measurer.workload):
            remember(done, cache)
            for job in done:
                yield job.tag[0], job.tag[1], cast("Measurement | Rejected | None", job.outcome)


def sample_jobs(
    samples: Iterable[tuple[T, Sample]], measurer: Measurer, cache: Cache
) -> Iterator[Job[tuple[T, Sample, bytes]]]:
    """Each is tagged with what came with its sample, the sample, and its key in the cache."""
    prefix, final = measurer.cache_prefix, measurer.final_codes
    for batch in batched(samples, 256, lambda pair: pair[1].nbytes):
        keys = [prefix + sample.digest.encode() for _, sample in batch]
        cached = cache.get_many(keys)
        for key, (tag, sample) in zip(keys, batch, strict=True):
            job = Job((tag, sample, key), sample=sample, nbytes=sample.nbytes)
            if not any(finding.code in final for finding in sample.findings):
                job.outcome = cached.get(key)
                if job.outcome is None:
                    job.call = partial(measurer.measure, sample)
            yield job


def remember(done: Iterable[Job[tuple[T, Sample, bytes]]], cache: Cache) -> None:
    from batchwright.work.guarded import DecoderFailed

    made = (job for job in done if job.call and not isinstance(job.outcome, DecoderFailed))
    cache.put_many({job.tag[2]: job.outcome for job in made})


def accepted_samples(folder: Path, measurer: Measurer, split: str | None) -> Iterator[Accepted]:
    import pyarrow.parquet as pq

    from batchwright.store.manifest import read_samples

    samples = read_samples(folder / "manifest" / "samples.parquet")
    # Not through pandas, whose import takes as long as the rest of a small stage.
    with pq.ParquetFile(folder / "validate" / "samples.parquet") as table:
        batches = table.iter_batches(columns=["split"], use_threads=False)
        splits = (name for batch in batches for name in batch.column(0).to_pylist())
        wanted = (
            ((row, name), sample)
            for row, (name, sample) in enumerate(zip(splits, samples, strict=True))
            if name is not None and split in (None, name)
        )
        for (row, name), sample, outcome in measure_all(wanted, measurer):
            if not isinstance(outcome, Measurement):
                raise failed_again(sample.id, outcome)
            yield Accepted(row, name, sample, outcome)


def failed_again(what: str, outcome: object) -> BatchwrightError:
    return BatchwrightError(
        f"{what} passed validation, but cannot be read now ({outcome}). Run again; if it "
        "recurs, list it under `exclude`."
    )
