"""For a kind that lists single parts: the stage plans the shards, and workers compute the parts.

A worker writes a whole shard of large parts, which would be costly to send back. Small parts are
shared out singly, since one shard may hold all of them, and the stage writes those.
"""

import pickle
import tempfile
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, cast

import numpy as np

from batchwright import terminal
from batchwright.chunks import batched
from batchwright.context import Context
from batchwright.kinds.base import kind_of
from batchwright.samples import Part, Sample
from batchwright.store.existing_shards import OldParts
from batchwright.store.shard_writer import SUFFIX, WrittenShard, end_shards, write_shard
from batchwright.tasks.encoding.destination import Destination
from batchwright.work.guarded import DecoderFailed, outcome_of
from batchwright.work.measuring import failed_again
from batchwright.work.parallel import CHUNK_BYTES, Job, run_jobs

_LARGE_PART_BYTES = 32 << 10
_UNCONFIRMED = ".unconfirmed"
"""No run reuses a worker's shard until the stage has seen that its files stayed the same."""
_Job = Job[list[Part]]


@dataclass
class _Shard:
    holders: dict[str, Path | None] = field(default_factory=dict)
    """By key, in order, the old shard that holds each part."""
    missing: int = 0
    bytes_to_compute: int = 0

    @property
    def is_for_a_worker(self) -> bool:
        return self.bytes_to_compute > self.missing * _LARGE_PART_BYTES

    def parts(self, old: OldParts, made: Iterator[object]) -> Iterator[tuple[str, np.ndarray]]:
        for key, holder in self.holders.items():
            yield key, cast(np.ndarray, old.get(holder, key) if holder else next(made))


def write_shards(context: Context, to: Destination) -> list[Path]:
    def written(shard: _Shard) -> Path:
        if shard.is_for_a_worker:
            new = cast(WrittenShard, next(made))
            return to.noted(new._replace(path=new.path.replace(new.path.with_suffix(SUFFIX))))
        known = to.existing.shard_of(np.array(list(shard.holders), "S32"))
        return known or to.noted(write_shard(to.folder, to.recipe, shard.parts(old, made)))

    old = OldParts()
    # Missing parts wait on disk, so that their total size is known before any is written.
    with tempfile.TemporaryFile(dir=context.workspace.local) as waiting:
        shards = _plan(context, to, old, waiting)
        waiting.seek(0)
        total = sum(shard.missing for shard in shards)
        with closing(_outcomes(_jobs(shards, waiting, to), total, context)) as made:
            return list(map(written, shards))


def _plan(context: Context, to: Destination, old: OldParts, waiting: IO[bytes]) -> list[_Shard]:
    shards, seen, missing_bytes = [_Shard()], set[str](), 0
    listed = terminal.progress(kind_of(context).parts(context), f"{context.name}: planning shards")
    for parts in batched(listed, 1024, lambda part: part.nbytes):
        keys = np.array([part.key for part in parts], "S32")
        ends = end_shards(keys, np.array([part.nbytes for part in parts]))
        for part, holder, is_last in zip(parts, to.existing.holders(keys), ends, strict=True):
            if part.key in seen:
                continue
            seen.add(part.key)
            shard, is_held = shards[-1], holder and old.get(holder, part.key) is not None
            shard.holders[part.key] = holder if is_held else None
            if is_last:
                shards.append(_Shard())
            if not is_held:
                pickle.dump(part, waiting, 5)
                missing_bytes += part.nbytes
                shard.missing += 1
                shard.bytes_to_compute += part.nbytes * callable(part.content)
    to.check_space(missing_bytes)
    return [shard for shard in shards if shard.holders]


def _jobs(shards: Sequence[_Shard], waiting: IO[bytes], to: Destination) -> Iterator[_Job]:
    for shard in shards:
        parts: Iterator[Part] = (pickle.load(waiting) for _ in range(shard.missing))
        if shard.is_for_a_worker:
            call = partial(_write, to.folder, to.recipe, shard, every := list(parts))
            yield Job(every, call, sample=_all_read(every), nbytes=CHUNK_BYTES)
        else:
            yield from map(_job_for, parts)


def _job_for(part: Part) -> _Job:
    if callable(part.content):
        return Job([part], part.content, sample=part.sample, nbytes=part.nbytes)
    return Job([part], outcome=part.content, nbytes=part.nbytes)


def _all_read(parts: Sequence[Part]) -> Sample:
    """One sample that stands for all those whose files the parts read."""
    samples = [part.sample for part in parts if part.sample]
    digests = {f: d for one in samples for f, d in zip(one.files, one.digests, strict=True)}
    return Sample("A sample", list(digests), digests=list(digests.values()))


def _outcomes(jobs: Iterable[_Job], total: int, context: Context) -> Generator[object]:
    with closing(run_jobs(jobs, context.workload())) as stream:
        done, label = (job for some in stream for job in some), f"{context.name}: encoding"
        for job in terminal.progress(done, label, total, lambda job: len(job.tag)):
            if isinstance(job.outcome, DecoderFailed) and len(job.tag) > 1:  # Find whose it was.
                deque(_outcomes(map(_job_for, job.tag), len(job.tag), context), 0)
            yield _sound(job.outcome, job.tag[0].sample if len(job.tag) == 1 else None)


def _write(folder: Path, recipe: str, shard: _Shard, parts: Sequence[Part]) -> WrittenShard:
    made = (
        _sound(outcome_of(part.content), part.sample) if callable(part.content) else part.content
        for part in parts
    )
    return write_shard(folder, recipe, shard.parts(OldParts(), made), _UNCONFIRMED)


def _sound(outcome: object, sample: Sample | None) -> object:
    if not isinstance(outcome, np.ndarray | WrittenShard):
        raise failed_again(sample.id if sample else "A sample", outcome)
    return outcome
