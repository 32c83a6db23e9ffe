"""Measures samples, each content once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from batchwright.chunks import batched
from batchwright.errors import BatchwrightError, Rejected
from batchwright.samples import Accepted, Measurement, Sample
from batchwright.store.cache import Cache
from batchwright.store.hashing import digest_of
from batchwright.work.parallel import Job, run_jobs

if TYPE_CHECKING:
    from batchwright.context import Context
    from batchwright.workspace import Workspace

T = TypeVar("T")


def measurement_cache(workspace: Workspace) -> Cache:
    return Cache(workspace.local / "cache" / "measurements.sqlite")


def cache_prefix(context: Context[Any]) -> bytes:
    """With a sample's digest after it, the key of its measurement."""
    return digest_of(context.at("measure").view()).encode()[:16]


def measure_all(
    samples: Iterable[tuple[T, Sample]], context: Context[Any]
) -> Iterator[tuple[T, Sample, Measurement | Rejected | None]]:
    """In order. A sample that was found beyond use before measuring gets None."""
    from batchwright.work.guarded import DecoderFailed

    measuring, prefix = context.at("measure"), cache_prefix(context)
    final = {name for name, code in context.kind.all_codes().items() if code.final}

    def jobs(cache: Cache) -> Iterator[Job[tuple[T, Sample, bytes]]]:
        for batch in batched(samples, 256, lambda pair: pair[1].nbytes):
            keys = [prefix + sample.digest.encode() for _, sample in batch]
            cached = cache.get_many(keys)
            for key, (tag, sample) in zip(keys, batch, strict=True):
                job = Job((tag, sample, key), sample=sample, nbytes=sample.nbytes)
                if not any(finding.code in final for finding in sample.findings):
                    job.outcome = cached.get(key)
                    if job.outcome is None:
                        job.call = partial(measuring.kind.measure, sample, measuring)
                yield job

    with measurement_cache(context.workspace) as cache:
        for done in run_jobs(jobs(cache), measuring):
            made = (job for job in done if job.call and not isinstance(job.outcome, DecoderFailed))
            cache.put_many({job.tag[2]: job.outcome for job in made})
            yield from ((job.tag[0], job.tag[1], job.outcome) for job in done)


def accepted_samples(context: Context[Any], split: str | None) -> Iterator[Accepted]:
    import pyarrow.parquet as pq

    # Not through pandas, whose import takes as long as the rest of a small stage.
    with pq.ParquetFile(context.folder / "validate" / "samples.parquet") as table:
        batches = table.iter_batches(columns=["split"], use_threads=False)
        splits = (name for batch in batches for name in batch.column(0).to_pylist())
        wanted = (
            ((row, name), sample)
            for row, (name, sample) in enumerate(zip(splits, context.samples(), strict=True))
            if name is not None and split in (None, name)
        )
        for (row, name), sample, outcome in measure_all(wanted, context):
            if not isinstance(outcome, Measurement):
                raise failed_again(sample.id, outcome)
            yield Accepted(row, name, sample, outcome)


def failed_again(what: str, outcome: object) -> BatchwrightError:
    return BatchwrightError(
        f"{what} passed validation, but cannot be read now ({outcome}). Run again; if it "
        "recurs, list it under `exclude`."
    )
