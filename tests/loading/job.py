"""One rank of a real distributed job, started by the tests. It logs what it is given.

job.py plain FOLDER STEPS ACCUMULATION [STEP AT WHICH TO HANG]
job.py frameworks FOLDER
"""

import json
import os
import sys
import time
from pathlib import Path

import pytest
import torch
from torch import distributed

import batchwright as bw
from tests.loading.support import Toy, endless, recorded_examples, rows_of


def log(folder, name, value):
    with (folder / f"{name}.{os.environ.get('RANK', 0)}.jsonl").open("a") as file:
        print(json.dumps(value), file=file)


def plain(folder, steps, accumulation, hang_at=None):
    early = bw.create_loader(Toy())
    if "RANK" in os.environ:
        distributed.init_process_group("gloo")
        with pytest.raises(ValueError, match=r"before torch\.distributed was initialised"):
            iter(early)
    loader = bw.create_loader(Toy(), 2, num_workers=1, accumulation_steps=accumulation)
    checkpoint, first = folder / "checkpoint.json", 0
    if checkpoint.exists():
        first, state = json.loads(checkpoint.read_text())
        loader.load_state_dict(state)
    batches = endless(loader)
    for step in range(first, steps):
        if step == hang_at:
            log(folder, "hung", step)
            time.sleep(600)
        rows = [row for _ in range(accumulation) for row in rows_of(next(batches))]
        log(folder, f"rows{first}", rows)
        if distributed.is_initialized():
            distributed.all_reduce(torch.zeros(1))
        if os.environ.get("RANK", "0") == "0":
            checkpoint.write_text(json.dumps([step + 1, loader.state_dict()]))


def frameworks(folder):
    options = {
        "trainer": ["--steps", "10"],
        "lightning": ["--steps", "10", "--devices", "2"],
        "accelerate": ["--epochs", "1"],
    }
    for name, more in options.items():
        with recorded_examples(Toy()) as run_example:
            more += ["--accumulation-steps", "1", "--out", folder / name]
            log(folder, name, run_example(f"train_with_{name}", *more).batches)


if __name__ == "__main__":
    job, folder, *numbers = sys.argv[1:]
    {"plain": plain, "frameworks": frameworks}[job](Path(folder), *map(int, numbers))
