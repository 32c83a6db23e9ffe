"""A small token dataset in memory, and simulated ranks."""

import json
import runpy
from contextlib import contextmanager
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest

import batchwright as bw
from batchwright.loading.tokens import TokenItems, token_item
from tests.support import REPOSITORY

PAD = 0
VOCAB_SIZE = 1000


class Toy(TokenItems):
    """An item's first token is `first` plus its index. The others are its augmentation."""

    kind = "toy"
    random = True
    vocabulary = "toy"
    vocab_size = VOCAB_SIZE
    pad_id = PAD
    batch_size = 4

    def __init__(self, size=22, split="train", weights=None, first=1, lengths=None):
        self.split, self.first = split, first
        self.ids = [f"item{first + index}" for index in range(size)]
        self.fingerprint = f"toy {size} {split} {first}"
        self.lengths = 3 + np.arange(size) * 7 % 13 if lengths is None else np.asarray(lengths)
        self.weights, self.weighted = weights, weights is not None

    def read(self, index, rng):
        tokens = rng.integers(1, VOCAB_SIZE, self.lengths[index])
        tokens[0] = self.first + index
        return token_item(tokens)


def orders():
    """A dataset and the options of `create_loader`, for each sort of order."""
    weighted = Toy(weights=np.arange(22.0) % 5)
    mixed = bw.mix({Toy(9, first=101): 0.3, Toy(13, weights=np.arange(13.0)): 0.7})
    packed = {"batching": "packed", "pack_length": 20}
    return {
        "shuffled": (Toy(), {}),
        "weighted": (weighted, {}),
        "grouped": (Toy(41), {"batching": "grouped"}),
        "packed": (Toy(37), packed),
        "mixed": (mixed, {}),
        "weighted and grouped": (weighted, {"batching": "grouped"}),
        "mixed and packed": (mixed, packed),
    }


def rows_of(batch):
    """Each row's tokens, without padding."""
    return [] if batch.filler else [row[row != PAD].tolist() for row in batch["input_ids"]]


def endless(loader):
    while True:
        yield from loader


def run(dataset, steps, ranks=1, workers=0, accumulation=1, state=None, size=4, **options):
    """The ids and rows of each global batch of `size` rows, and the state after each."""
    loaders = [
        bw.create_loader(
            dataset,
            size // ranks // accumulation,
            workers,
            rank=rank,
            world_size=ranks,
            accumulation_steps=accumulation,
            **options,
        )
        for rank in range(ranks)
    ]
    if state:
        for loader in loaders:
            loader.load_state_dict(state)
    together = zip(*map(endless, loaders), strict=True)
    seen, states = [], [loaders[0].state_dict()]
    for _ in range(steps):
        batches = [batch for turn in islice(together, accumulation) for batch in turn]
        ids = [one for batch in batches for one in batch.ids]
        seen.append((ids, [row for batch in batches for row in rows_of(batch)]))
        texts = {json.dumps(loader.state_dict()) for loader in loaders}
        assert len(texts) == 1
        states.append(json.loads(texts.pop()))
    return seen, states


def ids_of(batches):
    return [one for batch in batches for one in batch.ids]


def example(name):
    """What a script in examples/ defines."""
    return SimpleNamespace(**runpy.run_path(str(REPOSITORY / "examples" / f"{name}.py")))


@contextmanager
def recorded_examples(dataset):
    """Runs examples on `dataset`, and records the rows that reach their Llama with labels."""
    from transformers import LlamaForCausalLM

    def record(module, args, inputs):
        real = (inputs["labels"] != -100).any()
        batches.append([row[row != PAD].tolist() for row in inputs["input_ids"] if real])

    def watch(model, *args, **kwargs):
        create(model, *args, **kwargs)
        model.register_forward_pre_hook(record, with_kwargs=True)

    def run_example(name, *arguments):
        batches.clear()
        losses = example(name).main(list(map(str, arguments)))
        return SimpleNamespace(batches=list(batches), losses=losses)

    batches, create = [], LlamaForCausalLM.__init__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LlamaForCausalLM, "__init__", watch)
        patch.setattr(bw, "open_dataset", lambda *arguments: dataset)
        yield run_example
