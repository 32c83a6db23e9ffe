"""The loader against torch's weighted sampler, Hugging Face `datasets` and random batching.

- Weighted draws: each side, in a fresh process, makes its sampler from 2**24 weights and gives an
  epoch's indices as lists of 256, which is what a DataLoader asks for. Memory is the growth of the
  process's peak, read from /proc, so this needs Linux.
- MIDI batches: whole shuffled epochs of the corpus's windows in batches of 32, without workers.
  The peer is a memory-mapped Arrow table of the same ids, in whichever of its formats is fastest,
  with a lean collator that gives the same three tensors. The sides take turns; the best counts.
- Padding is counted in an epoch's real batches. NLVR's 150 records are all nearly one length, and
  fill only ten packed rows, so 600 conversations that each join 1 to 8 of them are measured too.
- Opening is timed in a fresh process that has imported torch, and includes importing Batchwright.
  The dataset is the corpus with its index repeated to a million samples and items. Opening maps
  the index and reads no shard, so only the index's size matters.
"""

import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import REAL_DATA, REPOSITORY, Result

DRAWS = 2**24
SAMPLES = 1_000_000
BATCH_SIZE = 32
ROUNDS = 5
MOST_PADDING = 3


def run() -> list[Result]:
    import batchwright as bw
    from batchwright.testing import build

    results = weighted_draws()
    with tempfile.TemporaryDirectory() as folder:
        root = build(folder, "songs", kind="midi", source=REAL_DATA / "midi" / "corpus")
        songs = bw.open_dataset("songs", workspace=root)
        results += [midi_batches(songs, root), *paddings("MIDI", songs, BATCH_SIZE, MOST_PADDING)]
        return [*results, *conversation_paddings(root), opening(root, "songs")]


def weighted_draws() -> list[Result]:
    ours, theirs = in_process("draw", "ours"), in_process("draw", "torch")
    name, peer = "An epoch of 2²⁴ weighted draws", "WeightedRandomSampler"
    return [
        Result(name, peer, ours["seconds"], theirs["seconds"], "s", 2.5),
        Result(f"{name}: memory", peer, ours["megabytes"], theirs["megabytes"], "MB", 5),
    ]


def draw(side: str) -> dict[str, float]:
    from torch.utils.data import BatchSampler, WeightedRandomSampler

    from batchwright.loading.dataset import ItemDataset
    from batchwright.loading.loader import create_loader

    class Unread(ItemDataset):
        split, ids = "train", range(DRAWS)
        read = collate = as_filler = None

    weights = np.random.default_rng(0).lognormal(size=DRAWS)
    before, start = peak_megabytes(), time.perf_counter()
    if side == "ours":
        batches = create_loader(Unread(), 256, weights=weights).batch_sampler
    else:
        batches = BatchSampler(WeightedRandomSampler(weights, DRAWS), 256, drop_last=False)
    assert sum(map(len, batches)) == DRAWS
    return {"seconds": time.perf_counter() - start, "megabytes": peak_megabytes() - before}


def midi_batches(songs: Any, root: Path) -> Result:
    import datasets
    from torch.utils.data import DataLoader

    import batchwright as bw

    datasets.disable_progress_bars()
    windows = [songs[index]["input_ids"].numpy().astype(np.int32) for index in range(len(songs))]
    datasets.Dataset.from_dict({"input_ids": windows}).save_to_disk(root / "arrow")
    table = datasets.load_from_disk(root / "arrow")
    loaders: dict[Any, Any] = {"ours": bw.create_loader(songs, BATCH_SIZE, pin_memory=False)}
    for form in ("numpy", "torch", "python"):
        formatted = table.with_format(form)
        loaders[form] = DataLoader(formatted, BATCH_SIZE, shuffle=True, collate_fn=pad_rows)
    tokens = {sum(int(b["attention_mask"].sum()) for b in loader) for loader in loaders.values()}
    assert len(tokens) == 1
    rounds = [{side: seconds(loader) for side, loader in loaders.items()} for _ in range(ROUNDS)]
    each = {side: min(one[side] for one in rounds) / len(loaders[side]) for side in loaders}
    ours, form = each.pop("ours"), min(each, key=each.__getitem__)
    remark = f"{1 / ours:,.0f} batches a second against {1 / each[form]:,.0f} ({form} format)"
    return Result("A MIDI batch", "datasets", 1000 * ours, 1000 * each[form], "ms", 1, remark)


def pad_rows(rows: list[dict[str, Any]]) -> dict[str, Any]:
    import torch

    padded = np.zeros((len(rows), max(len(row["input_ids"]) for row in rows)), np.int64)
    for place, row in enumerate(rows):
        padded[place, : len(row["input_ids"])] = row["input_ids"]
    mask = padded != 0
    arrays = {"input_ids": padded, "attention_mask": mask, "labels": np.where(mask, padded, -100)}
    return {key: torch.from_numpy(array) for key, array in arrays.items()}


def paddings(name: str, dataset: Any, batch_size: int, most: float | None = None) -> list[Result]:
    plain = padding(dataset, batch_size)
    result = partial(Result, peer="Random batches", theirs=plain, unit="%")
    target, remark = (plain / most, f"The target is {most}%") if most else (None, "")
    ways = {
        f"grouped in {batch_size}s": {"batching": "grouped"},
        "packed in 4,096s": {"batching": "packed", "pack_length": 4096},
    }
    return [
        result(
            f"{name} padding, {way}",
            ours=padding(dataset, batch_size, **options),
            target=target,
            remark=remark,
        )
        for way, options in ways.items()
    ]


def padding(dataset: Any, batch_size: int, **options: Any) -> float:
    """As a percentage of the tokens in an epoch's batches."""
    import batchwright as bw

    loader = bw.create_loader(dataset, batch_size, **options)
    padded = np.concatenate([(b["input_ids"] == dataset.pad_id).numpy().ravel() for b in loader])
    return 100 * float(padded.mean())


def conversation_paddings(root: Path) -> list[Result]:
    import batchwright as bw
    from batchwright.testing import build

    real = REAL_DATA / "conversations" / "real"
    records, rng = json.loads((real / "nlvr.json").read_text(encoding="utf-8")), random.Random(0)
    chats = [
        {
            "image": [record["image"] for record in some],
            "conversations": [turn for record in some for turn in record["conversations"]],
        }
        for some in (rng.sample(records, rng.randint(1, 8)) for _ in range(600))
    ]
    (root / "chats.json").write_text(json.dumps(chats))
    tokenizer = real.parent / "golden" / "tokenizer.json"
    settings = {"kind": "conversations", "tokenizer": tokenizer, "split": {"valid": 0}}
    results = []
    for name, source in (("NLVR", real / "nlvr.json"), ("Joined NLVR", root / "chats.json")):
        build(root, "chats", source=source, media_root=real, **settings)
        results += paddings(name, bw.open_dataset("chats", workspace=root, pixels="uint8"), 8)
    return results


def opening(root: Path, name: str) -> Result:
    enlarge(root / "data" / "built" / name)
    rounds = [in_process("open", str(root), name) for _ in range(ROUNDS)]
    ours, theirs = (min(one[key] for one in rounds) for key in ("open", "torch"))
    return Result("Opening a million samples", "import torch", ours, theirs, "s", 10)


def enlarge(folder: Path) -> None:
    from batchwright.store.artifact import input_digests, read_record, write_record
    from batchwright.store.strings import pack_strings

    index = folder / "index"
    arrays = {
        path: np.resize(np.load(path), SAMPLES)
        for path in [*index.glob("items/*.npy"), *index.glob("lists/sample_*.npy")]
    }
    lists = dict(
        zip(("id_text", "id_offsets"), pack_strings(map(str, range(SAMPLES))), strict=True)
    )
    lists |= {"train": np.arange(SAMPLES), "valid": np.arange(0)}
    arrays |= {index / "lists" / f"{key}.npy": array for key, array in lists.items()}
    arrays[folder / "weights" / "weights.npy"] = np.full(SAMPLES, 1 / SAMPLES)
    for path, array in arrays.items():
        path.unlink()  # It may be mapped.
        np.save(path, array)
    for stage in ("index", "weights", "loader"):
        records = {path.name: read_record(path) for path in folder.iterdir()}
        write_record(folder / stage, input_digests(stage, records))


def in_process(job: str, *arguments: str) -> dict[str, float]:
    # This module imports numpy, which would make `import torch` look quicker than it is.
    start = ["-c", OPEN] if job == "open" else ["-m", __name__]
    return json.loads(subprocess.check_output([sys.executable, *start, *arguments], cwd=REPOSITORY))


OPEN = f"""
import sys, time
start = time.perf_counter()
import torch
imported = time.perf_counter()
import batchwright
dataset = batchwright.open_dataset(sys.argv[2], workspace=sys.argv[1])
opened = time.perf_counter()
assert len(dataset) == {SAMPLES}
assert not {{"prefect", "dvc", "great_expectations"}} & sys.modules.keys()
import json
print(json.dumps({{"torch": imported - start, "open": opened - imported}}))
"""


def seconds(batches: Iterable[Any]) -> float:
    start = time.perf_counter()
    for _ in batches:
        pass
    return time.perf_counter() - start


def peak_megabytes() -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


if __name__ == "__main__":
    print(json.dumps(draw(sys.argv[1])))
