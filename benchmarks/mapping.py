"""The peers of a whole build, each as a command: `python -m benchmarks.mapping JOB SOURCE CACHE`.

They validate nothing, and make no labels, splits or versions.
"""

import json
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from PIL import Image

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MOST_PIXELS = 512**2
_PROCESSES = 2


def mapped(source: Path, cache: str, function: Any, batch_size: int) -> None:
    import datasets

    records = datasets.load_dataset("json", data_files=str(source), cache_dir=cache)["train"]
    sizes = {"batch_size": batch_size, "writer_batch_size": batch_size}
    records.map(function, batched=True, num_proc=_PROCESSES, remove_columns="messages", **sizes)


def templated(tokenizer: Any, batch: Any) -> dict[str, Any]:
    ids = tokenizer.apply_chat_template(batch["messages"], return_dict=False)
    return {"input_ids": ids}


def text(source: Path, cache: str) -> None:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    mapped(source, cache, lambda batch: templated(tokenizer, batch), 1000)


def images(source: Path, cache: str, as_bytes: bool = False) -> None:
    from transformers import AutoTokenizer, Qwen2VLImageProcessorPil

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    plain = {"do_rescale": not as_bytes, "do_normalize": not as_bytes}
    processor = Qwen2VLImageProcessorPil(max_pixels=MOST_PIXELS, **plain)

    def processed(batch: Any) -> dict[str, Any]:
        opened = (Image.open(source.parent / names[0]) for names in batch["images"])
        results = [processor(image, return_tensors="np") for image in opened]
        kind = "uint8" if as_bytes else "float32"
        return {
            # Arrow takes flat arrays without a copy in Python.
            "pixel_values": [
                one["pixel_values"].astype(kind, copy=False).ravel() for one in results
            ],
            "image_grid_thw": [one["image_grid_thw"][0] for one in results],
            **templated(tokenizer, batch),
        }

    mapped(source, cache, processed, 16)


def image_bytes(source: Path, cache: str) -> None:
    """As we do, it leaves the normalising for later, and so stores a quarter as much."""
    images(source, cache, as_bytes=True)


def resized(path: Path) -> None:
    with Image.open(path) as image:
        image.convert("RGB").resize((588, 420), Image.Resampling.BICUBIC)


def decoding(source: Path, cache: str) -> None:
    lines = source.read_text().splitlines()
    paths = [source.parent / json.loads(line)["images"][0] for line in lines]
    with ProcessPoolExecutor(_PROCESSES) as pool:
        list(pool.map(resized, paths, chunksize=16))


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (text, images, image_bytes, decoding)}
    jobs[sys.argv[1]](Path(sys.argv[2]), sys.argv[3])
