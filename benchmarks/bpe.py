"""BPE against Hugging Face `tokenizers`: 2,000 merges on 9.4 million ids of MidiTok's REMI.

Each side of each job runs in a fresh process on all usable cores (our trainer uses only one), warms
up on a few ids, and does the job in one call. The sides take turns, and the best of each counts.

- The peer gets each id as one character, and the runs between bar ids as its words. Making those
  strings, and reading ids out of its results, is not timed. Checking our arguments is.
- Both sides apply the merges of `merges.json`, and must give the same ids. Our trainer must learn
  exactly those merges; the peer breaks ties otherwise, so it must only learn as many.
- Memory is the peak resident size of the whole process: Python, imports (for us, Numba and LLVM),
  input and result. It is read from /proc, so this needs Linux.
- Compiling is timed apart, with an empty cache. So is what later processes pay to load the kernels.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import Result

REPOSITORY = Path(__file__).resolve().parents[1]
REAL_DATA = Path(os.environ.get("BATCHWRIGHT_TEST_DATA", REPOSITORY.parent / "shared" / "data"))
VECTORS = REAL_DATA / "midi" / "bpe"
PEER = "tokenizers"
ROUNDS = 3
FIRST_CHARACTER = 0x100  # Low code points take fewer bytes of UTF-8, which suits the peer.


class Corpus(NamedTuple):
    ids: np.ndarray
    offsets: np.ndarray
    base: int
    bar: int
    merges: list[list[int]]

    def words(self) -> list[str]:
        bar, words = chr(FIRST_CHARACTER + self.bar), []
        for start, stop in pairwise(self.offsets):
            points = self.ids[start:stop].astype("<u4") + FIRST_CHARACTER
            words += filter(None, points.tobytes().decode("utf-32-le").split(bar))
        return words


class Job(NamedTuple):
    warm_up: Callable[[], Any]
    work: Callable[[], Any]
    summarise: Callable[[Any], Any]


def read_corpus() -> Corpus:
    merges = json.loads((VECTORS / "merges.json").read_text())
    with np.load(VECTORS / "streams.npz") as file:
        base, bar = int(file["vocab_size"]), int(file["bar_id"])
        return Corpus(file["ids"], file["offsets"], base, bar, merges)


def digest(ids: np.ndarray) -> str:
    return hashlib.sha256(ids.astype(np.uint16).tobytes()).hexdigest()


def our_training(corpus: Corpus) -> Job:
    from batchwright.bpe.training import train_flat

    ids, offsets, base, bar, merges = corpus
    return Job(
        lambda: train_flat(ids[: offsets[1]], offsets[:2], 10, base, [bar]),
        lambda: train_flat(ids, offsets, len(merges), base, [bar]),
        list,
    )


def our_applying(corpus: Corpus) -> Job:
    from batchwright.bpe.table import MergeTable

    table = MergeTable(corpus.merges, corpus.base)
    return Job(
        lambda: table.apply(corpus.ids[:100]),
        lambda: table.apply_flat(corpus.ids, corpus.offsets)[0],
        lambda ids: digest(ids[ids != corpus.bar]),
    )


def their_training(corpus: Corpus) -> Job:
    from tokenizers import Tokenizer, models, trainers

    alphabet = [chr(FIRST_CHARACTER + token) for token in range(corpus.base)]
    size, words = corpus.base + len(corpus.merges), corpus.words()

    def train(words: list[str]) -> int:
        trainer = trainers.BpeTrainer(
            vocab_size=size, min_frequency=2, initial_alphabet=alphabet, show_progress=False
        )
        tokenizer = Tokenizer(models.BPE())
        tokenizer.train_from_iterator(words, trainer)
        return tokenizer.get_vocab_size() - len(alphabet)

    return Job(lambda: train(words[:10]), lambda: train(words), int)


def their_applying(corpus: Corpus) -> Job:
    from tokenizers import Tokenizer, models

    texts = [chr(FIRST_CHARACTER + token) for token in range(corpus.base)]
    for left, right, _ in corpus.merges:
        texts.append(texts[left] + texts[right])
    pairs = [(texts[left], texts[right]) for left, right, _ in corpus.merges]
    tokenizer = Tokenizer(models.BPE({text: token for token, text in enumerate(texts)}, pairs))
    words = corpus.words()
    return Job(
        lambda: tokenizer.encode_batch_fast(words[:10], add_special_tokens=False),
        lambda: tokenizer.encode_batch_fast(words, add_special_tokens=False),
        lambda rows: digest(np.fromiter(chain.from_iterable(row.ids for row in rows), np.uint16)),
    )


JOBS = {job.__name__: job for job in (our_training, our_applying, their_training, their_applying)}


def measure_here(name: str) -> dict[str, Any]:
    job = JOBS[name](read_corpus())
    started = time.perf_counter()
    job.warm_up()
    warm = time.perf_counter()
    result = job.work()
    seconds = time.perf_counter() - warm
    # Not getrusage, whose peak starts at the parent's.
    peak = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]
    return {
        "warm_up": warm - started,
        "seconds": seconds,
        "megabytes": int(peak) * 1024 / 1e6,
        "result": job.summarise(result),
    }


def measure(name: str, cache: str) -> dict[str, Any]:
    cores = str(len(os.sched_getaffinity(0)))
    settings = {"NUMBA_CACHE_DIR": cache, "TOKENIZERS_PARALLELISM": "1", "RAYON_NUM_THREADS": cores}
    command = [sys.executable, "-m", "benchmarks.bpe", name]
    return json.loads(subprocess.check_output(command, cwd=REPOSITORY, env=os.environ | settings))


def compare(job: str, target: float, agree: Callable[[Any, Any], bool]) -> list[Result]:
    with tempfile.TemporaryDirectory() as cache:
        compiling = measure(f"our_{job}", cache)["warm_up"]
        rounds = [
            (measure(f"our_{job}", cache), measure(f"their_{job}", cache)) for _ in range(ROUNDS)
        ]
    if not all(agree(ours["result"], theirs["result"]) for ours, theirs in rounds):
        raise RuntimeError(f"BPE {job} gave a wrong result, so its speed means nothing.")

    def best(figure: str) -> tuple[float, float]:
        ours, theirs = (min(run[figure] for run in side) for side in zip(*rounds, strict=True))
        return ours, theirs

    remark = f"compiling: {compiling:.1f} s once; loading: {best('warm_up')[0]:.2f} s a process"
    return [
        Result(f"BPE {job}", PEER, *best("seconds"), "s", target, remark),
        Result(f"BPE {job}, peak memory", PEER, *best("megabytes"), "MB", 1, "whole process"),
    ]


def run() -> list[Result]:
    merges = read_corpus().merges
    return [
        *compare("training", 5, lambda ours, theirs: ours == merges and theirs == len(merges)),
        *compare("applying", 2, lambda ours, theirs: ours == theirs),
    ]


if __name__ == "__main__":
    print(json.dumps(measure_here(sys.argv[1])))
