import os
import random
import string
from contextlib import suppress

import torch

import batchwright as bw

KEY, SECRET = "dummy-key", "dummy-secret"
PACKED = {"batching": "packed", "pack_length": 40_000}


def long_texts(count):
    """Each is one item, and is large enough to be a block of its own."""
    rng = random.Random(0)
    return {
        f"{'x' * (n % 5)}{n}.txt": "".join(rng.choices(string.ascii_letters, k=33_000 + n))
        for n in range(count)
    }


def streamed(name, root, split="train", **options):
    return bw.open_dataset(name, split, root, **{"stream": True, **options})


def orders(open_one):
    long, short = open_one("long"), open_one("short")
    return {
        "plain": (long, {"weights": False}),
        "weighted": (long, {}),
        "packed": (short, {"batching": "packed", "pack_length": 200}),
        "mixed": (bw.mix({long: 0.3, short: 0.7}), {}),
        "mixed and packed": (bw.mix({long: 0.3, short: 0.7}), PACKED),
    }


def epoch(dataset, batch_size=4, workers=0, **options):
    """Each batch's ids and tensors."""
    return [
        (batch.ids, {key: as_bytes(value) for key, value in batch.items()})
        for batch in bw.create_loader(dataset, batch_size, workers, **options)
    ]


def as_bytes(value):
    if isinstance(value, list):
        return list(map(as_bytes, value))
    return (value.shape, value.numpy().tobytes()) if isinstance(value, torch.Tensor) else value


def bytes_under(folder):
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.stat(f"{parent}/{name}").st_size  # noqa: PTH116
    return total
