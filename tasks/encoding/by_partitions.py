"""For a kind that works by partitions: the stage only plans, and workers write whole shards."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from batchwright import terminal
from batchwright.context import Context
from batchwright.kinds.partitioned import PartBatch
from batchwright.store.existing_shards import OldParts, short_keys
from batchwright.store.shard_writer import WrittenShard, end_shards, write_shard
from batchwright.store.spool import Spool
from batchwright.tasks.encoding.destination import Destination
from batchwright.work.guarded import restart_clock
from batchwright.work.measuring import failed_again
from batchwright.work.parallel import CHUNK_BYTES, Job, run_jobs


class _Stretch(NamedTuple):
    """The parts of one shard that come from one batch."""

    keys: np.ndarray
    holders: list[Path | None]
    read: Callable[[Sequence[str]], Iterable[np.ndarray]]


def write_shards(context: Context, batches: Iterable[PartBatch], to: Destination) -> list[Path]:
    paths: dict[int, Path] = {}
    counts: dict[int, int] = {}
    missing_bytes, local = 0, context.workspace.local
    with Spool[list[_Stretch]](local) as planned:
        for number, shard in enumerate(_shards(_distinct(batches, local))):
            keys = np.concatenate([batch.keys for batch in shard])
            if path := to.existing.shard_of(keys):
                paths[number] = path
                continue
            stretches = [_Stretch(b.keys, to.existing.holders(b.keys), b.read) for b in shard]
            is_missing = [holder is None for one in stretches for holder in one.holders]
            missing_bytes += int(np.concatenate([b.nbytes for b in shard])[is_missing].sum())
            planned.add(number, stretches)
            counts[number] = len(keys)
        to.check_space(missing_bytes)
        jobs = (
            Job(number, partial(_write, to.folder, to.recipe, stretches), nbytes=CHUNK_BYTES)
            for number in counts
            for stretches in planned.values(number)
        )
        label, total = f"{context.name}: encoding", sum(counts.values())
        with closing(run_jobs(jobs, context.workload())) as stream:
            done = (job for some in stream for job in some)
            for job in terminal.progress(done, label, total, lambda job: counts[job.tag]):
                if not isinstance(job.outcome, WrittenShard):
                    raise failed_again("A sample", job.outcome)
                paths[job.tag] = to.noted(job.outcome)
    return [paths[number] for number in sorted(paths)]


def _distinct(batches: Iterable[PartBatch], folder: Path) -> Iterator[PartBatch]:
    """Without the parts whose key came before. It holds 8 bytes a part, and the repeated keys."""
    with Spool[PartBatch](folder) as spool:
        shorts = [np.empty(0, np.uint64)]
        for batch in batches:
            spool.add(None, batch)
            shorts.append(short_keys(batch.keys))
        ordered, seen = np.sort(np.concatenate(shorts)), set[bytes]()
        twice = np.unique(ordered[1:][ordered[1:] == ordered[:-1]])
        del shorts, ordered
        for batch in spool.values(None):
            if len(twice):
                own = short_keys(batch.keys)
                is_first = twice[twice.searchsorted(own) % len(twice)] != own
                for place in np.flatnonzero(~is_first).tolist():
                    is_first[place] = (key := bytes(batch.keys[place])) not in seen
                    seen.add(key)
                batch = _some_of(batch, is_first)
            yield batch


def _shards(batches: Iterable[PartBatch]) -> Iterator[list[PartBatch]]:
    shard: list[PartBatch] = []
    for batch in batches:
        start = 0
        for end in (np.flatnonzero(end_shards(batch.keys, batch.nbytes)) + 1).tolist():
            yield [*shard, _some_of(batch, slice(start, end))]
            shard, start = [], end
        if start < len(batch.keys):
            shard.append(_some_of(batch, slice(start, None)))
    if shard:
        yield shard


def _some_of(batch: PartBatch, places: np.ndarray | slice) -> PartBatch:
    return PartBatch(batch.keys[places], batch.nbytes[places], batch.read)


def _write(folder: Path, recipe: str, stretches: Sequence[_Stretch]) -> WrittenShard:
    old = OldParts()

    def parts() -> Iterator[tuple[str, np.ndarray]]:
        for keys, holders, read in stretches:
            named = list(zip(keys.astype(str).tolist(), holders, strict=True))
            missing = [key for key, holder in named if holder is None]
            made = iter(read(missing) if missing else ())
            for key, holder in named:
                restart_clock()
                array = old.get(holder, key) if holder else next(made)
                yield key, next(iter(read([key]))) if array is None else array

    return write_shard(folder, recipe, parts())
