"""Measures the manifest a partition at a time, and keeps what each showed.

A worker reads a partition of light samples from the manifest, and measures it in one call. Samples
that decode files go to the workers a few at a time, and are cached one by one as well.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numpy as np

from batchwright import terminal
from batchwright.errors import Rejected
from batchwright.samples import Measurement, Sample
from batchwright.store import manifest
from batchwright.store.cache_files import load_value, save_value
from batchwright.store.hashing import digest_of
from batchwright.store.measured import MeasuredColumns, Outcome
from batchwright.store.shards import map_array
from batchwright.work.guarded import DecoderFailed, restart_clock
from batchwright.work.measuring import (
    Measurer,
    failed_again,
    measurement_cache,
    remember,
    sample_jobs,
)
from batchwright.work.parallel import CHUNK_BYTES, Job, run_jobs, unchanged

SummaryT = TypeVar("SummaryT")
STATES = "states.npy"
"""In the validate stage's artifact, with one of the following for each sample."""
UNMEASURED, MEASURED, ACCEPTED = range(3)
_LIGHT_SAMPLE_BYTES = 32 << 10
_COLUMNS, _SUMMARY, _ARRAYS = "columns", "summary", "arrays"


Condensed = tuple[SummaryT, Mapping[str, np.ndarray]]
"""What later stages need of a partition's measurements: a small summary, and parts by key.

The stages read every summary. Only the workers that write shards read the parts.
"""


class Partition(NamedTuple):
    number: int
    rows: range
    chosen: np.ndarray
    """Marks its samples that are to be measured."""
    key: str


class _Step(NamedTuple):
    """Some more samples are done, and perhaps with them a partition."""

    samples: int
    partition: Partition | None = None
    section: Any = None


class Hooks(NamedTuple):
    """Of a kind that works by partitions. They are pickled, and called in workers."""

    measure: Callable[[Sequence[Sample]], Sequence[Measurement | Rejected]]
    condense: Callable[[Sequence[Measurement | None]], Condensed[object]]


@dataclass(frozen=True)
class Partitions(Generic[SummaryT]):
    """Of one dataset. Without `hooks`, only single measurements are cached."""

    folder: Path
    measurer: Measurer
    hooks: Hooks | None = None

    @property
    def manifest(self) -> Path:
        return self.folder / "manifest" / "samples.parquet"

    def measured(self, wanted: Iterable[np.ndarray], label: str) -> Iterator[MeasuredColumns]:
        """`wanted` marks, for each partition in turn, the samples to measure."""
        every = zip(enumerate(manifest.partition_rows(self.manifest)), wanted, strict=True)
        partitions = (self._partition(*place, chosen) for place, chosen in every)
        total, done = manifest.count_samples(self.manifest), self._steps(partitions, _COLUMNS)
        steps = terminal.progress(done, label, total, lambda step: step.samples)
        return (step.section for step in steps if step.partition)

    def validated(self) -> Iterator[tuple[Partition, np.ndarray]]:
        """Each partition as validation measured it, and which of its samples were accepted."""
        states = map_array(self.folder / "validate" / STATES)
        for number, rows in enumerate(manifest.partition_rows(self.manifest)):
            own = states[rows.start : rows.stop]
            yield self._partition(number, rows, own != UNMEASURED), own == ACCEPTED

    def summaries(self) -> Iterator[tuple[Partition, np.ndarray, SummaryT]]:
        """What `validated` gives, with the kind's summary, from the cache or made anew."""
        states = map_array(self.folder / "validate" / STATES)
        for _, partition, summary in self._steps((one for one, _ in self.validated()), _SUMMARY):
            if partition:
                own = states[partition.rows.start : partition.rows.stop]
                yield partition, own == ACCEPTED, summary

    def condensed(self, partition: Partition) -> Condensed[SummaryT]:
        """For a worker, which measures the partition again if the cache has lost it."""
        summary, arrays = (load_value(self._path(partition.key, n)) for n in (_SUMMARY, _ARRAYS))
        if summary is None or arrays is None:
            return cast(Condensed[SummaryT], self._measure_here(partition, _ARRAYS))
        return summary, arrays

    def samples(self, partition: Partition) -> list[Sample]:
        return manifest.samples_in(manifest.read_partition(self.manifest, partition.number))

    def _partition(self, number: int, rows: range, chosen: np.ndarray) -> Partition:
        digests = manifest.read_partition(self.manifest, number, ["digest"])["digest"]
        key = digest_of(self.measurer.cache_prefix, "\n".join(digests.to_pylist()).encode(), chosen)
        return Partition(number, rows, chosen, key)

    def _path(self, key: str, section: str) -> Path:
        return partition_cache(self.measurer.workload.workspace.local) / f"{key}.{section}"

    def _steps(
        self, partitions: Iterable[Partition], section: str, may_be_whole: bool = True
    ) -> Iterator[_Step]:
        """One section of each. A partition's own job follows those of its single samples."""

        def jobs() -> Iterator[Job[Any]]:
            for partition in partitions:
                whole: Job[Any] = Job(partition, nbytes=CHUNK_BYTES)
                if self.hooks:
                    whole.outcome = load_value(self._path(partition.key, section))
                if whole.outcome is None and may_be_whole and self._is_light(partition):
                    whole.call = partial(self._measure_here, partition, section)
                elif whole.outcome is None:
                    chosen = compress(enumerate(self.samples(partition)), partition.chosen)
                    yield from sample_jobs(chosen, self.measurer, cache)
                    whole.nbytes = 0
                yield whole

        outcomes: dict[int, Outcome] = {}
        with measurement_cache(self.measurer.workload.workspace) as cache:
            for done in run_jobs(jobs(), self.measurer.workload):
                remember([job for job in done if job.sample], cache)
                for job in done:
                    if job.sample:
                        outcomes[job.tag[0]] = self._held(cast(Outcome, job.outcome))
                        yield _Step(1)
                    elif isinstance(job.outcome, DecoderFailed):  # Find the sample to blame.
                        yield from self._steps([job.tag], section, may_be_whole=False)
                    elif job.outcome is None:
                        others = len(job.tag.rows) - len(outcomes)
                        every = [outcomes.pop(place, None) for place in range(len(job.tag.rows))]
                        yield _Step(others, job.tag, self._kept(job.tag, every, section))
                    else:
                        yield _Step(len(job.tag.rows), job.tag, job.outcome)

    def _held(self, outcome: Outcome) -> Outcome:
        is_needed = self.hooks or not isinstance(outcome, Measurement)
        return outcome if is_needed else replace(cast(Measurement, outcome), data=None)

    def _is_light(self, partition: Partition) -> bool:
        if not self.hooks:
            return False
        files = manifest.read_partition(self.manifest, partition.number, ["files"])["files"]
        nbytes = manifest.sample_bytes(self.manifest, partition.number)
        return not manifest.text_sizes(files).any() and nbytes < len(files) * _LIGHT_SAMPLE_BYTES

    def _measure_here(self, partition: Partition, section: str) -> object:
        assert self.hooks
        samples = list(compress(self.samples(partition), partition.chosen))
        with ExitStack() as watched:
            for sample in (one for one in samples if one.files):
                restart_clock()
                watched.enter_context(unchanged(sample, self.measurer.workload.root))
            made = iter(self.hooks.measure(samples))
        outcomes = [next(made) if is_chosen else None for is_chosen in partition.chosen]
        return self._kept(partition, outcomes, section)

    def _kept(self, partition: Partition, outcomes: Sequence[Outcome], section: str) -> object:
        """Caches every section, and gives one. With the arrays comes the summary."""
        columns = MeasuredColumns.of(outcomes)
        if section != _COLUMNS and columns.rejections:
            place = min(columns.rejections)
            raise failed_again(self.samples(partition)[place].id, outcomes[place])
        if not self.hooks:
            return columns
        summary, arrays = self.hooks.condense(
            [one if isinstance(one, Measurement) else None for one in outcomes]
        )
        # Later stages know which samples were measured, but not which were tried.
        key = self._partition(partition.number, partition.rows, columns.measured).key
        save_value(self._path(key, _ARRAYS), arrays)
        save_value(self._path(key, _SUMMARY), summary)
        if not any(isinstance(one, DecoderFailed) for one in outcomes):
            save_value(self._path(partition.key, _COLUMNS), columns)
            if key != partition.key:
                save_value(self._path(key, "tried"), partition.key)
        return {_COLUMNS: columns, _SUMMARY: summary, _ARRAYS: (summary, arrays)}[section]

    def cached_keys(self) -> Iterator[str]:
        """Those with which the names of its files in the cache begin."""
        for partition, _ in self.validated():
            yield partition.key
            yield load_value(self._path(partition.key, "tried")) or partition.key


def partition_cache(local: Path) -> Path:
    return local / "cache" / "partitions"
