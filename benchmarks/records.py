"""Validating a million text records, against a tenth of them.

Each is a cold `dvc repro` up to the gate, on one JSON array. Memory is the peak of all its
processes together, DVC's among them.
"""

import json
import random
import tempfile
from pathlib import Path

from benchmarks import REAL_DATA, Result
from benchmarks.processes import Run, new_workspace, timed

REAL = REAL_DATA / "conversations" / "real"
TOKENIZER = REAL_DATA / "conversations" / "golden" / "tokenizer.json"


def write_text_records(path: Path, count: int) -> None:
    rng = random.Random(0)
    records = json.loads((REAL / "nlvr.json").read_text())
    questions = [r["conversations"][0]["value"].removeprefix("<image>\n") for r in records]
    with path.open("w") as file:
        for number in range(count):
            texts = (" ".join(rng.sample(questions, 2)), f"Case {number}: {rng.choice(questions)}")
            turns = [{"from": a, "value": b} for a, b in zip(("human", "gpt"), texts, strict=True)]
            file.write("[,"[number > 0] + json.dumps({"id": number, "conversations": turns}))
        file.write("]")


def validate(count: int) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        write_text_records(source := Path(scratch, "text.json"), count)
        root = new_workspace(Path(scratch, "w"), source, f"tokenizer={TOKENIZER}")
        return timed(["dvc", "repro", "gate@data"], root)


def run() -> list[Result]:
    small, large, name = validate(100_000), validate(1_000_000), "A million text records"
    each = f"{small.megabytes:,.0f} MB for 100,000"
    return [
        Result(
            f"{name}: validating",
            "10 times a tenth",
            large.seconds,
            10 * small.seconds,
            "s",
            10 / 12,
        ),
        Result(f"{name}: memory", "2 GB", large.megabytes, 2000, "MB", 1, each),
    ]
