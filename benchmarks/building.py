"""Cold builds of conversations against `datasets.map`, as whole commands on two processes.

Ours is `batchwright run` in a new workspace, with all validation and the search for near copies.
`benchmarks/mapping.py` has the peers, and `benchmarks/corpora.py` the sources. The page cache is
warm, and the model's files are on disk.
"""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

from benchmarks import Result, corpora
from benchmarks.mapping import MODEL, MOST_PIXELS
from benchmarks.processes import Run, new_workspace, timed


def model_folder() -> str:
    return snapshot_download(MODEL, allow_patterns=["*.json", "merges.txt"], revision="main")


def built_in() -> tuple[str, ...]:
    return f"tokenizer={model_folder()}/tokenizer.json", "pad_token=<|endoftext|>"


def for_images(folder: Path) -> tuple[str, ...]:
    """The settings, with the model's tokenizer and the tokens that Qwen adds for pictures."""
    tokenizer = Tokenizer.from_file(f"{model_folder()}/tokenizer.json")
    names = ("vision_start", "vision_end", "image_pad", "video_pad")
    tokenizer.add_special_tokens([f"<|{name}|>" for name in names])
    tokenizer.save(path := str(folder / "tokenizer.json"))
    budget = f"profile.single_image_max_pixels={MOST_PIXELS}"
    return "profile.name=qwen2.5-vl", budget, f"tokenizer={path}"


def cold_run(root: Path, source: Path, *settings: str, memory: bool = False) -> Run:
    shutil.rmtree(root, ignore_errors=True)
    new_workspace(root, source, *settings)
    return timed(["batchwright", "run"], root, proportional=memory)


def peer(job: str, source: Path) -> float:
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "benchmarks.mapping", job, source, cache]
        return timed(command, HF_HUB_OFFLINE="1").seconds


def text(scratch: Path, count: int = 300_000) -> Iterator[Result]:
    source = corpora.write_text(scratch / "text.jsonl", count)
    own = ("profile.name=processor", f"profile.model={model_folder()}")
    theirs = peer("text", source)
    for name, settings, target in (
        ("a built-in profile", built_in(), 2),
        ("its template", own, 1.5),
    ):
        ours = cold_run(scratch / "w", source, *settings).seconds
        yield Result(f"{count:,} text records, {name}", "datasets.map", ours, theirs, "s", target)


def images(scratch: Path, count: int = 3000) -> Iterator[Result]:
    source, name = corpora.write_images(scratch / "source", count), f"{count:,} images"
    ours = cold_run(scratch / "w", source, *for_images(scratch)).seconds
    shutil.rmtree(scratch / "w")
    for job, description, target in (
        ("images", "datasets.map", 1.7),
        ("image_bytes", "datasets.map, storing bytes", 1.7),
        ("decoding", "decoding and resizing once", 0.5),
    ):
        yield Result(name, description, ours, peer(job, source), "s", target)


def run() -> Iterator[Result]:
    for part in (text, images):
        with tempfile.TemporaryDirectory() as scratch:
            yield from part(Path(scratch))
