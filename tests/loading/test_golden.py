"""Users' stored states are positions in this order. A failure here breaks their resumed runs.

Never update a value: to change the order, raise the state's format and keep reading this one.
"""

import hashlib
import json

import numpy as np
import pytest

import batchwright as bw
from tests.loading.support import Toy

GOLDEN = {
    "small shuffle": "577f58ee6aaa0661",
    "large shuffle": "ea56889b200422d7",
    "weighted": "ea3edae4aebeab81",
    "mixed": "13c8b8727e237099",
    "small grouped": "bba2889c060f0278",
    "large grouped": "2b7df8baccf6d6a2",
    "small packed": "960c433ac1654de3",
    "large packed": "6b5f0b95d66ff381",
    "weighted packed": "c2f5198c8d739180",
    "mixed packed": "edd77c55f046ef65",
    "held-out packed": "bacf7e889e1ecd8b",
}
PACKED = {"batching": "packed", "pack_length": 1500}


def toy(size, weighted=False, split="train"):
    numbers = np.arange(size)
    weights = numbers % 7 / 3 if weighted else None
    return Toy(size, split, weights, lengths=1 + numbers * numbers % 997)


def mixture():
    return bw.mix({toy(5000): 0.3, toy(300, weighted=True): 0.6, toy(50): 0.1})


CASES = {
    "small shuffle": lambda: (toy(100), {}),
    "large shuffle": lambda: (toy(20_001), {}),
    "weighted": lambda: (toy(5000, weighted=True), {}),
    "mixed": lambda: (mixture(), {}),
    "small grouped": lambda: (toy(301), {"batching": "grouped"}),
    "large grouped": lambda: (toy(9001), {"batching": "grouped"}),
    "small packed": lambda: (toy(100), PACKED),
    "large packed": lambda: (toy(9001), PACKED),
    "weighted packed": lambda: (toy(9001, weighted=True), PACKED),
    "mixed packed": lambda: (mixture(), PACKED),
    "held-out packed": lambda: (toy(100, split="valid"), PACKED),
}


def digest(case):
    dataset, options = CASES[case]()
    loader = bw.create_loader(dataset, 8, seed=7, **options)
    loader.set_epoch(3)
    shares = [[share, share.positions, share.row_sizes] for share in loader.batch_sampler]
    text = json.dumps([shares, loader.state_dict()], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@pytest.mark.parametrize("case", CASES)
def test_the_order_never_changes(case):
    assert digest(case) == GOLDEN[case]


def test_a_state_of_format_1_resumes():
    stored = {
        "format": 1,
        "epoch": 0,
        "position": 4,
        "fingerprint": "toy 22 train 1",
        "items": 22,
        "seed": 7,
        "global_batch_size": 4,
        "sampling": "shuffled",
        "weights": None,
        "batching": "plain",
        "pack_length": None,
        "lengths": None,
        "drop_last": False,
    }
    loader = bw.create_loader(Toy(), seed=7)
    loader.load_state_dict(stored)
    assert next(iter(loader)).ids == ["item4", "item11", "item15", "item21"]
