"""Builds of millions of text records, as whole `batchwright run` commands. It takes half an hour.

Memory is the peak of the proportional set sizes of all the run's processes, mapped files included.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import Result, corpora
from benchmarks.building import built_in, cold_run
from benchmarks.processes import timed

_OPENING = """
import time, batchwright as bw, torch
started = time.perf_counter()
dataset = bw.open_dataset("data", "train")
opened = time.perf_counter()
next(iter(bw.create_loader(dataset)))
print(len(dataset), opened - started, time.perf_counter() - opened)
"""


def one_more(scratch: Path, count: int = 1_000_000) -> Iterator[Result]:
    source = corpora.write_text(scratch / "text.jsonl", count)
    cold = cold_run(root := scratch / "w", source, *built_in()).seconds
    with source.open("a") as file:
        file.write(corpora.text_lines(count, 1, corpora.LONG))
    more = timed(["batchwright", "run"], root).seconds
    yield Result(f"One record added to {count:,}", "the cold build", more, cold, "s", 1 / 0.15)


def memory(scratch: Path, count: int = 3_000_000) -> Iterator[Result]:
    runs = []
    for size in (count // 10, count):
        source = corpora.write_text(scratch / "text.jsonl", size)
        runs.append(cold_run(scratch / "w", source, *built_in(), memory=True))
    (small, large), name = runs, f"{count:,} text records: memory"
    remark = f"{large.seconds:.0f} s against {small.seconds:.0f}; {_stored(scratch / 'w')}"
    yield Result(name, "a tenth", large.megabytes, small.megabytes, "MB", 1 / 1.5, remark)
    yield Result(name, "1.5 GB", large.megabytes, 1500, "MB", 1)


def short_records(scratch: Path, count: int = 10_000_000) -> Iterator[Result]:
    source = corpora.write_text(scratch / "text.jsonl", count, corpora.SHORT)
    build = cold_run(root := scratch / "w", source, *built_in(), memory=True)
    items, opening, first = timed([sys.executable, "-c", _OPENING], root).output.split()[-3:]
    remark = (
        f"{build.megabytes:,.0f} MB of memory; {_stored(root)}; its {int(items):,} training items "
        f"open in {float(opening):.2f} s, and give a batch {float(first):.2f} s later"
    )
    yield Result(f"{count:,} short records", "an hour", build.seconds, 3600, "s", remark=remark)


def _stored(root: Path) -> str:
    sizes = (
        sum(path.stat().st_size for path in (root / folder).rglob("*") if path.is_file()) / 1e9
        for folder in ("data/built", ".batchwright")
    )
    return "{:.1f} GB of artifacts and {:.1f} GB of our caches".format(*sizes)


def run() -> Iterator[Result]:
    for part in (one_more, memory, short_records):
        with tempfile.TemporaryDirectory() as scratch:
            yield from part(Path(scratch))
