"""Has the kind list its samples, and adds the digests of their files."""

import os
from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa

from batchwright.chunks import batched
from batchwright.context import Context
from batchwright.kinds.base import kind_of
from batchwright.kinds.partitioned import does_many
from batchwright.samples import Sample
from batchwright.store.file_index import FileIndex, hash_file
from batchwright.store.manifest import batch_of, content_digest, samples_in, text_sizes
from batchwright.tasks.scanning.memo import ScanMemo
from batchwright.work.parallel import SCHEDULER_VARIABLE, Job, Runner, paths_of

_SAMPLES_AT_ONCE = 1024


def listed(context: Context, files: FileIndex, memo: ScanMemo) -> Iterator[pa.RecordBatch]:
    def on_the_cluster(paths: list[str]) -> Iterator[str]:
        jobs = (Job(path, partial(hash_file, path, "sha256")) for path in paths)
        for job in (job for done in runner.run(jobs) for job in done):
            # A huge file may take longer to read than a sample may take to decode.
            yield job.outcome if isinstance(job.outcome, str) else hash_file(job.tag, "sha256")

    def hashed(samples: Sequence[Sample]) -> pa.RecordBatch:
        paths = [paths_of(sample, context.root) for sample in samples]
        # On one machine, threads hash as quickly as workers would.
        hash_many = on_the_cluster if os.environ.get(SCHEDULER_VARIABLE) else None
        found = files.look_up((path for some in paths for path in some), hash_many)
        memo.watch({path: signature for path, (_, signature) in found.items()})
        for sample, own in zip(samples, paths, strict=True):
            sample.digests = [found[path][0] for path in own]
            sample.digest = sample.digest or content_digest(sample)
        return batch_of(samples)

    with Runner[str](context.workload()) as runner:
        if does_many(kind := kind_of(context), "scan"):
            for batch in kind.scan_batches(context):
                yield batch if text_sizes(batch["digest"]).all() else hashed(samples_in(batch))
        else:
            samples = kind.scan(context)
            yield from map(hashed, batched(samples, _SAMPLES_AT_ONCE, lambda one: one.nbytes))
