"""What a run costs beside its work: with nothing to do, with many datasets, and on large shards.

Each figure is that of a whole command, with its temporary Prefect server. What a run reads is
counted in two ways over all its processes, and the larger figure stands. One is the bytes that they
ask for, less those of the same run on a tiny dataset, which are mostly Python's modules. The other
is the bytes that come from the disk once the shards have left the system's cache, which includes
memory maps. This needs Linux, and 5 GB in the temporary folder.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from batchwright.store.file_index import CLOCK_TICK_NS
from batchwright.testing import configure
from batchwright.workspace.scaffold import create_workspace
from benchmarks import REAL_DATA, Result

TOKENIZER = REAL_DATA / "conversations" / "golden" / "tokenizer.json"
FEW, MANY, RECORDS, ROUNDS = 3, 30, 40, 3
SHARD_BYTES = 2 * 10**9
SIDE = 512
"""Of a picture. Every run reads a few batches to check them, so larger pictures cost more."""


def seconds_of(root: Path, *command: str) -> float:
    started = time.perf_counter()
    words = [sys.executable, "-m", "batchwright", *command]
    done = subprocess.run(words, cwd=root, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - started


def record(question: str, **more: str) -> str:
    turns = [{"from": "human", "value": question}, {"from": "gpt", "value": "An answer."}]
    return json.dumps({"id": question, "conversations": turns, **more}) + "\n"


def small_datasets(root: Path, count: int) -> Path:
    create_workspace(root)
    for number in range(count):
        lines = (record(f"Question {n} of set {number}") for n in range(RECORDS))
        (root / (source := f"{number}.jsonl")).write_text("".join(lines))
        configure(root, f"d{number}", kind="conversations", source=source, tokenizer=str(TOKENIZER))
    time.sleep(CLOCK_TICK_NS / 1e9)  # A file this young is scanned by every run.
    return root


def many_datasets(folder: Path, few: int = FEW, many: int = MANY) -> list[Result]:
    roots = [small_datasets(folder / str(count), count) for count in (many, few)]
    cold = [seconds_of(root, "run") for root in roots]
    idle = [min(seconds_of(root, "run") for _ in range(ROUNDS)) for root in roots]
    status = [min(seconds_of(root, "status") for _ in range(ROUNDS)) for root in roots]
    paired = seconds_of(small_datasets(folder / "paired", many), "run", "--at-once", "2")
    limit, peer = few / many, f"{few} datasets"
    return [
        Result(f"Nothing to do, {few} datasets", "status", idle[1], status[1], "s", 1 / 2),
        Result(f"Nothing to do, {many} datasets", "status", idle[0], status[0], "s", 1 / 2),
        Result(f"{many} datasets, nothing to do", peer, idle[0], idle[1], "s", limit),
        Result(f"{many} datasets, cold", peer, cold[0], cold[1], "s", limit),
        Result(f"{many} datasets, cold, two at once", "one at a time", paired, cold[0], "s"),
    ]


def add_picture(root: Path, number: int) -> None:
    """Large as pixels, but quick to write and to decode."""
    pattern = np.random.default_rng(number).integers(0, 256, (12, 12, 3), np.uint8)
    picture = Image.fromarray(pattern).resize((SIDE, SIDE), Image.Resampling.NEAREST)
    picture.save(root / "raw" / (name := f"{number}.jpg"), quality=50)
    with (root / "raw" / "records.jsonl").open("a") as file:
        file.write(record(f"<image> Picture {number}", image=name))


def bytes_read() -> np.ndarray:
    """Asked for and fetched from disk, by this process and all its descendants that have ended."""
    found = re.findall(r"(?:rchar|read_bytes): (\d+)", Path("/proc/self/io").read_text())
    return np.array(found, np.int64)


def drop_from_memory(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def one_more_picture(root: Path, count: int) -> tuple[int, np.ndarray]:
    """The size of the shards of `count` pictures, and what a run reads to add one more."""
    create_workspace(root)
    (root / "raw").mkdir()
    for number in range(count):
        add_picture(root, number)
    configure(root, "p", kind="conversations", source="raw/records.jsonl", tokenizer=str(TOKENIZER))
    seconds_of(root, "run")
    shards = list(root.glob("data/built/p/encode/*.shard"))
    size = sum(path.stat().st_size for path in shards)
    for path in (*shards, *root.glob(".dvc/cache/files/md5/*/*")):
        drop_from_memory(path)
    add_picture(root, count)
    before = bytes_read()
    seconds_of(root, "run")
    return size, bytes_read() - before


def large_shards(folder: Path, nbytes: int = SHARD_BYTES) -> Result:
    _, (fixed, _) = one_more_picture(folder / "tiny", 2)
    size, (asked, fetched) = one_more_picture(folder / "large", -(-nbytes // (3 * SIDE**2)))
    read = float(max(asked - fixed, fetched)) / 1e6
    remark = f"asked for: {(asked - fixed) / 1e6:,.0f} MB; from disk: {fetched / 1e6:,.0f} MB"
    return Result("Read to add one picture", "the shards", read, size / 1e6, "MB", 10, remark)


def run() -> list[Result]:
    with tempfile.TemporaryDirectory() as folder:
        shards = large_shards(Path(folder))  # It comes first, since Prefect makes its tables once.
    with tempfile.TemporaryDirectory() as folder:
        return [*many_datasets(Path(folder)), shards]
