"""The memory and time of `report` and `diff` on three million samples, as whole commands.

- The tables have the columns of the demo's conversations, and are filled with seeded values. One
  sample in a hundred is rejected, and one in ten has a warning.
- Between the two versions, a record was inserted at the start. Ids are positions, so every sample
  has another id: the most work for a comparison. The report compares with both the previous build
  and the last commit.
- The peer is the same command on a thousand samples, which is nearly all imports.

`python -m benchmarks.reporting 300000` tries it on fewer samples.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks import Result

SAMPLE_COUNT, FEW, NAME = 3_000_000, 1000, "conversations"
_GROUP_ROWS = 1 << 16
COMMANDS = (["report", NAME], ["diff", "--dataset", NAME])


def samples(demo: pa.Table, first: int, stop: int, shift: int) -> pa.Table:
    """The records from `first` to `stop`, each at a position that is `shift` further on."""
    random, count = np.random.default_rng(first + 1), stop - first
    is_accepted = pc.equal(demo["status"], "accepted").to_numpy()
    is_warned = pc.not_equal(demo["warnings"], "").to_numpy()
    chances = np.select([~is_accepted, is_warned], [0.01, 0.1], 0.89)
    chances /= (chances[:, None] == chances).sum(axis=0)
    rows = demo.take(random.choice(len(demo), count, p=chances / chances.sum()))
    places = pa.array(np.arange(first, stop) + shift).cast(pa.string())
    ids = pc.binary_join_element_wise("train.jsonl:", places, "")
    digests = np.frombuffer(random.bytes(16 * count).hex().encode(), "S32")
    tokens = random.lognormal(6, 1, count).astype(np.int64)
    own = {"id": ids, "group": ids, "digest": digests, "tokens": tokens, "uncut_tokens": tokens}
    own["trained_tokens"] = (tokens * random.random(count)).astype(np.int64)
    return pa.table({**dict(zip(rows.column_names, rows.columns, strict=True)), **own}).cast(
        demo.schema
    )


def findings(rows: pa.Table, start: int) -> pa.Table:
    warning = pc.list_element(pc.split_pattern(rows["warnings"], " "), 0)
    code = pc.coalesce(rows["code"], warning)
    severity = pc.if_else(pc.is_null(rows["code"]), "warn", "reject")
    message = pc.coalesce(rows["message"], "Something about it is odd. Look at it, and mend it.")
    columns = {"id": rows["id"], "code": code, "severity": severity, "message": message}
    found = pa.table({"row": np.arange(start, start + len(rows)), **columns})
    return found.filter(pc.not_equal(code, ""))


def write_version(root: Path, demo: pa.Table, count: int, shift: int) -> None:
    from batchwright.stages import STAGES
    from batchwright.store.artifact import ArtifactRecord, input_digests, read_record, write_record
    from batchwright.store.hashing import read_json, write_json

    folder = root / "data/built" / NAME
    writers: dict[str, pq.ParquetWriter] = {}
    with ExitStack() as files:
        starts = [-shift] * shift + list(range(0, count, _GROUP_ROWS))
        for first, stop in zip(starts, [*starts[1:], count], strict=True):
            rows = samples(demo, first, stop, shift)
            for name, table in {"samples": rows, "findings": findings(rows, first + shift)}.items():
                if name not in writers:
                    (path := folder / f"validate/{name}.parquet").unlink()
                    writer = pq.ParquetWriter(path, table.schema, compression="zstd")
                    writers[name] = files.enter_context(writer)
                writers[name].write_table(table)
    verdict = read_json(folder / "validate/verdict.json")
    write_json(folder / "validate/verdict.json", {**verdict, "read": count + shift})
    records: dict[str, ArtifactRecord] = {}
    for stage in STAGES:
        write_record(folder / stage, input_digests(stage, records))
        record = read_record(folder / stage)
        assert record
        records[stage] = record


def write_workspace(root: Path, count: int) -> None:
    from batchwright.store.history import remember_build
    from batchwright.testing import build
    from batchwright.workspace import scripts_folder
    from batchwright.workspace.scaffold import create_workspace, demo_entry

    workspace = create_workspace(root)
    build(root, NAME, **demo_entry(NAME, root, Path("raw")))
    demo = pq.read_table(workspace.built / NAME / "validate/samples.parquet")
    write_version(root, demo, count, shift=0)
    remember_build(workspace, NAME)
    subprocess.run([Path(scripts_folder(), "dvc"), "commit", "-fq"], cwd=root, check=True)
    author = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
    for words in (["add", "dvc.lock", "params.yaml"], [*author, "commit", "-qm", "A version"]):
        subprocess.run(["git", *words], cwd=root, check=True)
    write_version(root, demo, count, shift=1)


def measured(root: Path, words: list[str]) -> tuple[float, float]:
    """Its seconds, and its peak in megabytes."""
    command, started = [sys.executable, "-m", "batchwright", *words], time.perf_counter()
    process = subprocess.Popen(command, cwd=root, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def figures(count: int) -> list[tuple[float, float]]:
    with tempfile.TemporaryDirectory() as scratch:
        # Apart, since a child's peak starts at its parent's.
        command = [sys.executable, "-m", "benchmarks.reporting", str(count), f"{scratch}/w"]
        subprocess.run(command, check=True)
        return [measured(Path(scratch, "w"), words) for words in COMMANDS]


def run(count: int = SAMPLE_COUNT) -> Iterator[Result]:
    for words, many, few in zip(COMMANDS, figures(count), figures(FEW), strict=True):
        for unit, ours, theirs in zip(("s", "MB"), many, few, strict=True):
            yield Result(f"`{words[0]}`, {count:,} samples", f"{FEW:,} samples", ours, theirs, unit)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        write_workspace(Path(sys.argv[2]), int(sys.argv[1]))
    else:
        print(*run(*map(int, sys.argv[1:])), sep="\n")
