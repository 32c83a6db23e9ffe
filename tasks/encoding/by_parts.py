"""For a kind that lists single parts: workers compute the missing ones, and the stage writes."""

import pickle
import tempfile
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import IO

import numpy as np

from batchwright import terminal
from batchwright.chunks import batched
from batchwright.context import Context
from batchwright.kinds.base import kind_of
from batchwright.store.existing_shards import OldParts
from batchwright.store.shard_writer import end_shards, write_shard
from batchwright.tasks.encoding.destination import Destination
from batchwright.work.measuring import failed_again
from batchwright.work.parallel import Job, run_jobs

_Shard = dict[str, Path | None]
"""By key, in order, the old shard that holds each part."""


def write_shards(context: Context, to: Destination) -> list[Path]:
    old = OldParts()
    # Missing parts wait on disk, so that their total size is known before any is written.
    with tempfile.TemporaryFile(dir=context.workspace.local) as waiting:
        shards = _plan(context, to, old, waiting)
        missing = sum(holder is None for shard in shards for holder in shard.values())
        waiting.seek(0)

        def parts(shard: _Shard) -> Iterator[tuple[str, np.ndarray]]:
            for key, holder in shard.items():
                array = old.get(holder, key) if holder else None
                yield key, next(arrays) if array is None else array

        with closing(_computed(context, waiting, missing)) as arrays:
            return [
                to.existing.shard_of(np.array(list(shard), "S32"))
                or to.noted(write_shard(to.folder, to.recipe, parts(shard)))
                for shard in shards
            ]


def _plan(context: Context, to: Destination, old: OldParts, waiting: IO[bytes]) -> list[_Shard]:
    shards: list[_Shard] = [{}]
    seen: set[str] = set()
    missing_bytes = 0
    listed = terminal.progress(kind_of(context).parts(context), f"{context.name}: planning shards")
    for parts in batched(listed, 1024, lambda part: part.nbytes):
        keys = np.array([part.key for part in parts], "S32")
        ends = end_shards(keys, np.array([part.nbytes for part in parts]))
        for part, holder, is_last in zip(parts, to.existing.holders(keys), ends, strict=True):
            if part.key in seen:
                continue
            seen.add(part.key)
            is_held = holder and old.get(holder, part.key) is not None
            shards[-1][part.key] = holder if is_held else None
            if is_last:
                shards.append({})
            if not is_held:
                pickle.dump((part.content, part.sample, part.nbytes), waiting, 5)
                missing_bytes += part.nbytes
    to.check_space(missing_bytes)
    return [shard for shard in shards if shard]


def _computed(context: Context, waiting: IO[bytes], count: int) -> Generator[np.ndarray]:
    def jobs() -> Iterator[Job[None]]:
        for _ in range(count):
            content, sample, nbytes = pickle.load(waiting)
            if isinstance(content, np.ndarray):
                yield Job(None, outcome=content, nbytes=nbytes)
            else:
                yield Job(None, content, sample=sample, nbytes=nbytes)

    with closing(run_jobs(jobs(), context.workload())) as stream:
        done = (job for some in stream for job in some)
        for job in terminal.progress(done, f"{context.name}: encoding", count):
            if not isinstance(job.outcome, np.ndarray):
                raise failed_again(job.sample.id if job.sample else "A sample", job.outcome)
            yield job.outcome
