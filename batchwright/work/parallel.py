"""Streams jobs through the workers, in order and in bounded memory."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from batchwright.errors import BatchwrightError, UsageError
from batchwright.samples import Sample
from batchwright.sources.urls import is_url
from batchwright.store.file_index import FileIndex, Signature, hash_file, signature
from batchwright.work.machine import available_cores
from batchwright.workspace import Workspace

if TYPE_CHECKING:
    from batchwright.work.cluster import ClusterWorkers
    from batchwright.work.guarded import Call, LocalWorkers

T = TypeVar("T")
WORKERS_VARIABLE, SCHEDULER_VARIABLE = "BATCHWRIGHT_WORKERS", "BATCHWRIGHT_SCHEDULER"
_CHUNK_SECONDS, _CHUNK_CALLS, _CHUNK_JOBS = 0.2, 512, 1024
CHUNK_BYTES = 16 << 20
"""A job that weighs this much shares its worker's turn with no later one."""
_CHUNKS_A_WORKER, _BYTES_A_WORKER = 8, 64 << 20


@dataclass(frozen=True)
class Workload:
    """Where one dataset's jobs run."""

    workspace: Workspace
    root: Path
    """The folder at which the `files` of samples start."""
    seconds: int
    """How long one call may take, or 0 for no limit."""
    shared_paths: Sequence[Path]
    """What every worker of a cluster must be able to see."""
    kind: str | None = None
    """The kind whose algorithms every worker of a cluster must have in our revisions."""


@dataclass(slots=True)
class Job(Generic[T]):
    tag: T
    call: Call | None = None
    """None if `outcome` is known already."""
    outcome: object = None
    """What the call returned, or the `Rejected` that it raised."""
    sample: Sample | None = None
    """Whose files the call reads."""
    nbytes: int = 0


@dataclass
class _Chunk(Generic[T]):
    jobs: list[Job[T]] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    nbytes: int = 0
    future: Any = None
    signatures: dict[str, Signature] = field(default_factory=dict)


def worker_count() -> int:
    given = os.environ.get(WORKERS_VARIABLE)
    if not given:
        return available_cores()
    if not given.isdecimal() or int(given) < 1:
        raise UsageError(f"{WORKERS_VARIABLE} is {given!r}. Set it to a whole number from 1 up.")
    return int(given)


def has_standing_workers() -> bool:
    """Whether a run's pool or a cluster is there, so that no process need be started."""
    from batchwright.work.shared_pool import POOL_VARIABLE

    return any(map(os.environ.get, (POOL_VARIABLE, SCHEDULER_VARIABLE)))


def run_jobs(jobs: Iterable[Job[T]], workload: Workload) -> Generator[list[Job[T]]]:
    """Fills in outcomes, and yields the jobs in order, a few at a time."""
    with Runner[T](workload) as runner:
        yield from runner.run(jobs)


class Runner(ExitStack, Generic[T]):
    """Starts workers for the first call, and keeps them for every `run` until it is closed."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.workers: LocalWorkers | ClusterWorkers | None = None
        self._workload, self._files = workload, self.enter_context(FileIndex(workload.workspace))
        self._calls_a_chunk = 1

    def run(self, jobs: Iterable[Job[T]]) -> Iterator[list[Job[T]]]:
        pending: deque[_Chunk[T]] = deque()
        for chunk in self._chunks(jobs):
            pending.append(self._started(chunk))
            while pending and (not pending[0].calls or self._is_full(pending)):
                yield self._finished(pending.popleft())
        while pending:
            yield self._finished(pending.popleft())

    def _chunks(self, jobs: Iterable[Job[T]]) -> Iterator[_Chunk[T]]:
        chunk: _Chunk[T] = _Chunk()
        for job in jobs:
            chunk.jobs.append(job)
            chunk.nbytes += job.nbytes
            if job.call:
                chunk.calls.append(job.call)
            if (
                len(chunk.calls) >= self._calls_a_chunk
                or len(chunk.jobs) >= _CHUNK_JOBS
                or chunk.nbytes >= CHUNK_BYTES
            ):
                yield chunk
                chunk = _Chunk()
        yield chunk

    def _is_full(self, pending: deque[_Chunk[T]]) -> bool:
        count = self.workers.count if self.workers else 1
        return (
            len(pending) > count * _CHUNKS_A_WORKER
            or sum(chunk.nbytes for chunk in pending) > count * _BYTES_A_WORKER
        )

    def _started(self, chunk: _Chunk[T]) -> _Chunk[T]:
        if chunk.calls:
            samples = [job.sample for job in chunk.jobs if job.call and job.sample]
            scanned = {
                path: digest
                for sample in samples
                for path, digest in zip(
                    paths_of(sample, self._workload.root), sample.digests, strict=True
                )
            }
            for path, (digest, found) in self._files.look_up(scanned).items():
                if digest != scanned[path]:
                    raise changed_meanwhile(path)
                chunk.signatures[path] = found
            if any(map(is_url, scanned)):
                chunk.calls = [self._pinned(job, job.call, chunk) for job in chunk.jobs if job.call]
            if not self.workers:
                self.workers = _start_workers(self._workload)
                self.callback(self.workers.close)
            chunk.future = self.workers.submit(chunk.calls)
        return chunk

    def _pinned(self, job: Job[T], call: Call, chunk: _Chunk[T]) -> Call:
        """Each process lists a bucket for itself, and a worker may see a later version than we."""
        paths = paths_of(job.sample, self._workload.root) if job.sample else []
        return partial(_if_as_seen, {p: chunk.signatures[p] for p in filter(is_url, paths)}, call)

    def _finished(self, chunk: _Chunk[T]) -> list[Job[T]]:
        if chunk.calls and self.workers:
            outcomes, seconds = self.workers.result(chunk.calls, chunk.future)
            for path, before in chunk.signatures.items():
                if signature(path) != before:
                    raise changed_meanwhile(path)
            for job, outcome in zip((j for j in chunk.jobs if j.call), outcomes, strict=True):
                job.outcome = outcome
            fitting = int(len(outcomes) * _CHUNK_SECONDS / max(seconds, 1e-6))
            self._calls_a_chunk = max(1, min(fitting, 2 * self._calls_a_chunk, _CHUNK_CALLS))
        return chunk.jobs


def _if_as_seen(signatures: dict[str, Signature], call: Call) -> object:
    for path, seen in signatures.items():
        if signature(path) != seen:
            raise changed_meanwhile(path)
    return call()


def paths_of(sample: Sample, root: Path) -> list[str]:
    return [file if file.startswith("/") else f"{root}/{file}" for file in sample.files]


@contextmanager
def unchanged(sample: Sample, root: Path) -> Iterator[None]:
    """For a worker that reads the files of a sample which its job does not name."""
    signatures = {path: signature(path) for path in paths_of(sample, root)}
    for path, digest in zip(paths_of(sample, root), sample.digests, strict=True):
        if hash_file(path, "sha256") != digest:
            raise changed_meanwhile(path)
    yield
    for path, before in signatures.items():
        if signature(path) != before:
            raise changed_meanwhile(path)


def changed_meanwhile(path: str) -> BatchwrightError:
    return BatchwrightError(f"{path} changed during the run. Run again once it is written.")


def _start_workers(workload: Workload) -> LocalWorkers | ClusterWorkers:
    if address := os.environ.get(SCHEDULER_VARIABLE):
        from batchwright.work.cluster import ClusterWorkers

        return ClusterWorkers(address, workload.seconds, workload.shared_paths, workload.kind)
    from batchwright.work.guarded import LocalWorkers
    from batchwright.work.shared_pool import BorrowedPool

    count = worker_count()
    return LocalWorkers(count, workload.seconds, BorrowedPool.of_the_run(count))
