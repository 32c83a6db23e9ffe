"""Conversation batches from the real photographs.

There is one record for each of the 17 photographs, with the default budgets. Both sides go through
a DataLoader with two workers and batches of four, in the same order, and the consumer copies every
batch's pixels into a buffer of its own, as pinning or a transfer would. A figure is the wall time a
sample over a whole epoch, the start of the workers included. The baseline does on every access what
Ovis does: tokenise, open with Pillow, resize once, then normalise and patch with numpy. Each of our
loaders must first give the baseline's first batch, bit for bit.
"""

import json
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from tokenizers import Tokenizer
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset

import batchwright as bw
from batchwright.kinds.conversations.media.geometry import ovis_size
from batchwright.testing import build
from benchmarks import REAL_DATA, Result

REAL = REAL_DATA / "conversations" / "real"
TOKENIZER = REAL_DATA / "conversations" / "golden" / "tokenizer.json"
WORKERS, BATCH_SIZE = 2, 4
QUESTION, ANSWER = "\nDescribe the picture.", "It is a photograph."
# A loader's label, its dataset and type of pixels, its passes over the photographs, its target.
LOADERS = [
    ("float32", "stored", "float32", 96, 10),
    ("uint8", "stored", "uint8", 192, 15),
    ("store: source", "source", "float32", 12, 1.5),
]
BASELINE_PASSES = 12


class DecodeOnAccess(Dataset[dict[str, torch.Tensor]]):
    def __init__(self, paths: list[Path]) -> None:
        self.paths, self.tokenizer = paths, Tokenizer.from_file(str(TOKENIZER))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        with Image.open(self.paths[index]) as file:
            image = file if file.mode == "RGB" else file.convert("RGB")
            height, width = ovis_size((image.height, image.width), 32, 200704, 2408448)
            pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
        half = np.full(3, 0.5, np.float32)
        values = ((pixels * (1 / 255)).astype(np.float32) - half) / half
        blocks = values.reshape(height // 32, 2, 16, width // 32, 2, 16, 3)
        rows = blocks.transpose(0, 3, 1, 4, 6, 2, 5).reshape(-1, 768)
        pieces = (
            "<|im_start|>user\n",
            f"{QUESTION}<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n",
            f"{ANSWER}<|im_end|>",
        )
        start, prompt, answer = (self.tokenizer.encode(piece).ids for piece in pieces)
        prompt = [*start, -301, *[-300] * (len(rows) // 4), -302, *prompt]
        return {
            "input_ids": torch.tensor(prompt + answer),
            "labels": torch.tensor([-100] * len(prompt) + answer),
            "pixel_values": torch.from_numpy(rows),
            "grid_thws": torch.tensor([[1, height // 16, width // 16]]),
        }

    def collate(self, items: list[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
        pad_id = self.tokenizer.token_to_id("<|endoftext|>")
        ids = pad_sequence([item["input_ids"] for item in items], True, pad_id)
        return {
            "input_ids": ids,
            "attention_mask": ids != pad_id,
            "labels": pad_sequence([item["labels"] for item in items], True, -100),
            **{key: torch.cat([i[key] for i in items]) for key in ("pixel_values", "grid_thws")},
        }


def milliseconds_a_sample(loader: Iterable[Any]) -> float:
    staging = np.ones(BATCH_SIZE * 2408448 * 12, np.uint8)
    samples, started = 0, time.perf_counter()
    for batch in loader:
        pixels = batch["pixel_values"].numpy().reshape(-1).view(np.uint8)
        staging[: len(pixels)] = pixels
        samples += len(batch["input_ids"])
    return 1000 * (time.perf_counter() - started) / samples


def loading(folder: Path) -> Iterator[Result]:
    photos = sorted(REAL.glob("photos*/*"))
    baseline = DecodeOnAccess(photos * BASELINE_PASSES)
    expected = baseline.collate([baseline[index] for index in range(BATCH_SIZE)])
    theirs = milliseconds_a_sample(
        DataLoader(baseline, BATCH_SIZE, num_workers=WORKERS, collate_fn=baseline.collate)
    )
    turns = [{"from": "human", "value": f"<image>{QUESTION}"}, {"from": "gpt", "value": ANSWER}]
    for label, store, pixels, passes, target in LOADERS:
        records = [{"image": str(photo), "conversations": turns} for photo in photos] * passes
        (source := folder / "photos.json").write_text(json.dumps(records))
        settings = {"source": source, "tokenizer": TOKENIZER, "media_root": REAL}
        settings |= {"split": {"valid": 0}, "store": "pixels" if store == "stored" else "source"}
        root = build(folder / "photos", store, kind="conversations", **settings)
        dataset: Any = bw.open_dataset(store, "train", root, pixels=pixels)
        first = dataset.collate([dataset[index] for index in range(BATCH_SIZE)])
        first["pixel_values"] = dataset.normalize(first["pixel_values"])
        if not all(torch.equal(first[key], value) for key, value in expected.items()):
            raise AssertionError(f"{label} differs from the baseline")
        ours = milliseconds_a_sample(bw.create_loader(dataset, BATCH_SIZE, WORKERS, shuffle=False))
        peer = "Pillow and numpy on access"
        yield Result(f"Conversation batches, {label}", peer, ours, theirs, "ms a sample", target)


def run() -> list[Result]:
    with tempfile.TemporaryDirectory() as scratch:
        return list(loading(Path(scratch)))
