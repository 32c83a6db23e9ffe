"""Large conversation sources for the races of whole builds."""

import json
import re
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import REAL_DATA

LONG, SHORT = 125, 10
"""Words in a record. A line of JSONL then has about 850 or 190 bytes."""
_NEW_WORDS, _RECORDS_AT_ONCE = 0.02, 10_000


@cache
def _real_words() -> np.ndarray:
    """Each as often as it occurs in the data files that other trainers ship."""
    paths = sorted((REAL_DATA / "conversations" / "shipped").rglob("*.json*"))
    text = " ".join(path.read_text(errors="ignore") for path in paths)
    return np.array(re.findall(r"(?<= )[A-Za-z][a-z'-]*[.,;:?!]?(?= )", text), object)


def text_lines(first: int, count: int, words: int) -> str:
    """Real words in random order. One in fifty is a number, which no cache of words has seen."""
    rng = np.random.default_rng(first)
    drawn = rng.choice(_real_words(), (count, words))
    new = rng.random(drawn.shape) < _NEW_WORDS
    drawn[new] = rng.integers(10**7, size=new.sum()).astype(str)
    lines, asked = [], words // 3
    for number, row in enumerate(drawn.tolist(), first):
        question, answer = " ".join(row[:asked]), " ".join(row[asked:])
        turns = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        lines.append(json.dumps({"id": f"record-{number}", "messages": turns}) + "\n")
    return "".join(lines)


def write_text(path: Path, count: int, words: int = LONG) -> Path:
    with path.open("w") as file:
        for first in range(0, count, _RECORDS_AT_ONCE):
            file.write(text_lines(first, min(_RECORDS_AT_ONCE, count - first), words))
    return path


def write_images(folder: Path, count: int) -> Path:
    """A manifest whose records have a JPEG of 1024 x 768 each."""
    folder.mkdir(parents=True)
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(_write_image, folder), range(count), chunksize=50))
    with (manifest := folder / "records.jsonl").open("w") as file:
        for number, line in enumerate(text_lines(0, count, 30).splitlines()):
            record = {**json.loads(line), "images": [f"{number}.jpg"]}
            record["messages"][0]["content"] = "<image>\n" + record["messages"][0]["content"]
            file.write(json.dumps(record) + "\n")
    return manifest


@cache
def _grain() -> np.ndarray:
    return np.random.default_rng(0).integers(0, 24, (768, 1024, 1), np.uint8).repeat(3, axis=2)


def _write_image(folder: Path, number: int) -> None:
    """Patches of colour with a grain, so that the file is as large as a photograph's."""
    patches = np.random.default_rng(number).integers(0, 232, (24, 32, 3), np.uint8)
    smooth = np.asarray(Image.fromarray(patches).resize((1024, 768), Image.Resampling.BILINEAR))
    Image.fromarray(smooth + _grain()).save(folder / f"{number}.jpg", quality=85)
