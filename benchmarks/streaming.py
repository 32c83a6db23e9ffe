"""Training from a bucket with a cold cache, against litdata.

The store is SeaweedFS, over TLS, behind a relay that adds 30 ms to each request. Both sides hold
the same tokens and 448 x 448 pixels as bytes, and give them in batches of 16 from two workers.
litdata has its usual chunks of 64 MB, which it shuffles and then reads one after another; we draw
from a shuffle of all items, and check every byte. Each trial is a new process with an empty cache,
and its clock starts after the imports, before the dataset is opened. A figure is the median of
three trials. The server, the relay and the loader share this machine's cores.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

import batchwright as bw
from benchmarks import REAL_DATA, REPOSITORY, Result
from benchmarks.object_store import BUCKET, ObjectStore, object_store
from benchmarks.peers import installed_apart

ITEMS, SIDE, BATCH_SIZE, WORKERS, TRIALS = 1280, 448, 16, 2, 3
ROOMY_CACHE = 30 * 10**9
LITDATA = ("litdata==0.2.78", "obstore==0.12.1", "tifffile==2026.3.3")
PEER = LITDATA[0].replace("==", " ")
TOKENIZER = REAL_DATA / "conversations" / "golden" / "tokenizer.json"


class Trial(NamedTuple):
    first_batch: float
    epoch: float
    items: int
    pixel_sum: int
    """Of a few bytes of each item, to show that both sides gave the same."""
    fetched: int


def write_workspace(root: Path, store: ObjectStore, items: int) -> None:
    from batchwright.testing import build
    from batchwright.workspace import scripts_folder
    from batchwright.workspace.scaffold import create_workspace
    from benchmarks.sources import record

    create_workspace(root)
    (raw := root / "raw").mkdir()
    for number in range(items):
        noise = np.random.default_rng(number).integers(0, 256, (28, 28, 3), np.uint8)
        picture = Image.fromarray(noise).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
        picture.save(raw / f"{number}.jpg")
    (raw / "records.jsonl").write_text("".join(map(record, range(items))))
    settings = {"source": "raw/records.jsonl", "tokenizer": TOKENIZER, "split": {"valid": 0}}
    build(root, "pictures", kind="conversations", **settings)
    (root / ".dvc" / "config.local").write_text(
        "[core]\nremote = far\n[cache]\ntype = hardlink\n"
        f"['remote \"near\"']\nurl = s3://{BUCKET}/dvc\nendpointurl = {store.near}\n"
        f"['remote \"far\"']\nurl = s3://{BUCKET}/dvc\nendpointurl = {store.far}\n"
    )
    for words in (["commit", "-fq"], ["push", "-q", "-r", "near"]):
        command = [str(Path(scripts_folder(), "dvc")), *words]
        subprocess.run(command, cwd=root, env=store.environment, check=True)


def write_chunks(root: Path, endpoint: str) -> None:
    """Stores the same items in litdata's format."""
    import boto3
    from litdata.streaming.cache import Cache

    dataset = bw.open_dataset("pictures", workspace=root, pixels="uint8")
    (folder := root.parent / "chunks").mkdir()
    chunks = Cache(str(folder), chunk_bytes="64MB")
    for index in range(len(dataset)):
        item = dataset[index]
        tokens = {key: item[key].to(torch.int32) for key in ("input_ids", "labels")}
        chunks[index] = {**tokens, "pixel_values": item["pixel_values"]}
    chunks.done()
    chunks.merge()
    client = boto3.client("s3", endpoint_url=endpoint)
    for file in folder.iterdir():
        client.upload_file(str(file), BUCKET, f"litdata/{file.name}")
    shutil.rmtree(folder)


def padded(items: list[Mapping[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
    tokens = {
        key: torch.nn.utils.rnn.pad_sequence([item[key].long() for item in items], True)
        for key in ("input_ids", "labels")
    }
    pixels = torch.utils.data.default_collate([item["pixel_values"] for item in items])
    return {**tokens, "pixel_values": pixels}


def timed(side: str, root: Path, cache: Path, cache_bytes: int) -> tuple[float, float, int, int]:
    loader: Iterable[Mapping[str, torch.Tensor]]
    if side == "litdata":
        import boto3  # noqa: F401
        import litdata
        import obstore  # noqa: F401

        started = time.perf_counter()
        chunks = litdata.StreamingDataset(
            f"s3://{BUCKET}/litdata", str(cache), shuffle=True, max_cache_size=cache_bytes
        )
        loader = litdata.StreamingDataLoader(
            chunks, batch_size=BATCH_SIZE, num_workers=WORKERS, collate_fn=padded
        )
    else:
        import botocore.session  # noqa: F401

        import batchwright.kinds.conversations.dataset
        import batchwright.streaming.workspace  # noqa: F401

        create_loader, open_dataset, started = (
            bw.create_loader,
            bw.open_dataset,
            time.perf_counter(),
        )
        cached = {"cache_dir": cache, "cache_bytes": cache_bytes}
        dataset = open_dataset("pictures", "train", root, stream=True, pixels="uint8", **cached)
        loader = create_loader(dataset, BATCH_SIZE, WORKERS, weights=False)
    moments, items, total = [], 0, 0
    for batch in loader:
        moments.append(time.perf_counter() - started)
        items += len(batch["input_ids"])
        total += int(batch["pixel_values"].numpy().reshape(-1)[::4096].sum())
    return moments[0], moments[-1], items, total


def apart(store: ObjectStore, *arguments: object) -> str:
    """Runs this module in a new process, which can import litdata."""
    paths = os.pathsep.join(map(str, [REPOSITORY, *map(installed_apart, LITDATA)]))
    command = [sys.executable, "-m", "benchmarks.streaming", *map(str, arguments)]
    environment = {**store.environment, "PYTHONPATH": paths}
    return subprocess.check_output(command, env=environment, text=True, timeout=600)


def trial(store: ObjectStore, side: str, root: Path, cache_bytes: int) -> Trial:
    before = store.relay.replied()
    with tempfile.TemporaryDirectory(dir=root.parent) as cache:
        figures = json.loads(apart(store, side, root, cache, cache_bytes).splitlines()[-1])
    return Trial(*figures, store.relay.replied() - before)


def compared(store: ObjectStore, root: Path, trials: int) -> Iterator[Result]:
    used = sum(shard.stat().st_size for shard in root.glob("data/built/*/encode/*.shard"))
    taken = [trial(store, side, root, ROOMY_CACHE) for side in ("ours", "litdata") * trials]
    cramped = trial(store, "ours", root, used // 10)
    if len({(one.items, one.pixel_sum) for one in (*taken, cramped)}) != 1:
        raise AssertionError(f"The trials gave different items: {taken}, {cramped}")
    roomy, theirs = (
        Trial(*map(statistics.median, zip(*taken[side::2], strict=True))) for side in (0, 1)
    )
    yield Result("Streaming, the first batch", PEER, roomy.first_batch, theirs.first_batch, "s", 2)
    for label, ours, target in (("", roomy, 1), (", our cache a tenth of the data", cramped, None)):
        rates = " against ".join(f"{one.items / one.epoch:,.0f}" for one in (ours, theirs))
        costs = [1000 * one.epoch / one.items for one in (ours, theirs)]
        remark = f"{rates} items a second"
        yield Result(f"Streaming, an epoch{label}", PEER, *costs, "ms an item", target, remark)
        fetched, remark = (ours.fetched / 1e6, theirs.fetched / 1e6), f"{used / 1e6:,.0f} MB used"
        yield Result(f"Streaming, bytes fetched{label}", PEER, *fetched, "MB", None, remark)


def run(items: int = ITEMS, trials: int = TRIALS) -> list[Result]:
    with tempfile.TemporaryDirectory() as scratch, object_store(Path(scratch)) as store:
        write_workspace(root := Path(scratch, "workspace"), store, items)
        apart(store, "write", root, store.near)
        os.sync()  # Or the first trials would share the machine with the writing of all this.
        return list(compared(store, root, trials))


if __name__ == "__main__":
    job, place, *rest = sys.argv[1:]
    if job == "write":
        write_chunks(Path(place), rest[0])
    else:
        print(json.dumps(timed(job, Path(place), Path(rest[0]), int(rest[1]))))
