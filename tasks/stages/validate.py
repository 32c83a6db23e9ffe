"""Measures and judges each sample, groups and splits them, and writes the verdict.

It succeeds whatever the verdict, so that a failed dataset still has its findings.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np

from batchwright.context import Context
from batchwright.findings import Constraint
from batchwright.kinds.base import Kind, kind_of
from batchwright.kinds.partitioned import PartitionedKind, does_many
from batchwright.settings import Expectation
from batchwright.store.array_files import ArrayWriter
from batchwright.store.documents import Summary
from batchwright.store.hashing import write_json
from batchwright.store.manifest import count_samples, partition_rows, read_partition
from batchwright.store.measured import MeasuredColumns
from batchwright.store.table import FINDINGS, SAMPLES, arrow_table, write_pieces, write_table
from batchwright.validation.against import report_benchmark_leaks
from batchwright.validation.checker import check_here, checking_in_workers
from batchwright.validation.chunked_table import ChunkedTable
from batchwright.validation.collecting import CONTENT, LISTED, MEASURED, flags
from batchwright.validation.judge import judge
from batchwright.validation.judgement import Judgement
from batchwright.validation.ledger import Ledger
from batchwright.validation.links import LINKS
from batchwright.validation.pictures import write_histogram, write_thumbnails
from batchwright.validation.splitting import Review
from batchwright.validation.validator import Relate, Validated, Validator, at_once
from batchwright.work.parallel import has_standing_workers
from batchwright.work.partitions import STATES, Partitions


def run(context: Context, folder: Path) -> Summary:
    kind, manifest = kind_of(context), context.manifest
    validator = Validator(
        settings=context.settings,
        codes=kind.all_codes(),
        constraints=lambda: kind.constraints(context),
        relate=_relate(context),
        warn=context.warn,
        compare=_own_hook(context, "compare"),
        review=_own_hook(context, "review"),
        comparisons=kind.comparisons(context),
        judge=partial(_judge, context),
        name=context.name,
        read_input=lambda setting: context.input(setting).read_bytes(),
        # Its own context, so that the kind's warnings about our samples are not repeated.
        check_against=partial(report_benchmark_leaks, _relate(context.at("validate")), context),
        scratch=folder,
    )
    numbers, total = range(len(partition_rows(manifest))), count_samples(manifest)
    listed = (read_partition(manifest, number, LISTED) for number in numbers)
    with validator.validated(listed, total, partial(_measured, context)) as validated:
        _write(validated, context, folder)
    return {"metrics": {key: validated.verdict[key] for key in ("read", "accepted", "rejected")}}


def _judge(
    context: Context,
    table: ChunkedTable,
    among: np.ndarray,
    constraints: Sequence[Constraint],
    own: Mapping[int, Expectation],
    ledger: Ledger,
) -> Judgement:
    # Starting workers would take longer than judging one chunk does.
    is_shared_out = len(table.chunks) > 1 or has_standing_workers()
    checking = checking_in_workers(context.workload()) if is_shared_out else nullcontext(check_here)
    with checking as check:
        return judge(table, among, constraints, own, ledger, check)


def _relate(context: Context) -> Relate:
    if does_many(kind := kind_of(context), "relate"):
        return lambda sketches: kind.relate_columns(sketches, context)
    return at_once(lambda sketches: kind.relate(sketches, context))


def _own_hook(context: Context, name: str) -> Review | None:
    """None if the kind does without it, so that the whole table need never be in memory."""
    hook = getattr(context.kind, name)
    is_own = getattr(hook, "__func__", None) is not getattr(Kind, name)
    return (lambda table: hook(table, context)) if is_own else None


def _measured(context: Context, wanted: Iterable[np.ndarray]) -> Iterator[MeasuredColumns]:
    partitions: Partitions[object] = Partitions(context.folder, context.measurer())
    if isinstance(kind := context.kind, PartitionedKind):
        partitions = kind.partitions(context)
        if not context.borrowers:
            context.early_parts.begin()
    return partitions.measured(wanted, f"{context.name}: measuring")


def _write(validated: Validated, context: Context, folder: Path) -> None:
    (table, ledger, verdict, links), kind = validated, kind_of(context)
    write_pieces((table.read(table.columns, [chunk]) for chunk in table.chunks), folder / SAMPLES)
    write_pieces(map(arrow_table, ledger.findings()), folder / FINDINGS)
    write_table(links, folder / LINKS)
    write_json(folder / "verdict.json", verdict)
    np.save(folder / STATES, flags(table, MEASURED).view(np.int8) + ledger.accepted)
    with ArrayWriter(folder / "contents.npy") as contents:
        for chunk in table.chunks:
            contents.append(np.array(table.array(CONTENT, chunk).to_pylist(), "S32"))
    write_thumbnails(ledger.findings(), kind.thumbnail, context, folder / "thumbnails")
    write_histogram(table, kind.histograms, context.folder / "metrics" / "histogram.csv")
