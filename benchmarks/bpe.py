"""BPE against Hugging Face `tokenizers`: 2,000 merges on 9.4 million ids of MidiTok's REMI.

Each side of each job runs in a fresh process on all usable cores (our trainer uses only one), warms
up on a few ids, and does the job in one call. The sides take turns, and the best of each counts.

- The peer gets each id as one character, and the runs between bar ids as its words. Making those
  strings, and reading ids out of its results, is not timed. Checking our arguments is.
- The peer is given its best. It gets a string a stream and splits the words itself, which is
  quicker than taking a list of words. Threads can slow its trainer, so it also runs without them.
- Both sides apply the merges of `merges.json`, and must give the same ids. Our trainer must learn
  exactly those merges; the peer breaks ties otherwise, so it must only learn as many.
- Memory is the peak resident size of the whole process: Python, imports (for us, Numba and LLVM),
  input and result. It is read from /proc, so this needs Linux. One more row lets the peer apply
  to a stream at a time and keep only the ids: its leanest way, which Numba's own size exceeds.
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
from dataclasses import replace
from itertools import chain, pairwise, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import REAL_DATA, REPOSITORY, Result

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

    def texts(self) -> list[str]:
        return [
            (self.ids[start:stop].astype("<u4") + FIRST_CHARACTER).tobytes().decode("utf-32-le")
            for start, stop in pairwise(self.offsets)
        ]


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


def their_tokenizer(corpus: Corpus, merges: list[list[int]]) -> Any:
    from tokenizers import Tokenizer, models, pre_tokenizers

    names = [chr(FIRST_CHARACTER + token) for token in range(corpus.base)]
    for left, right, _ in merges:
        names.append(names[left] + names[right])
    pairs = [(names[left], names[right]) for left, right, _ in merges]
    tokenizer = Tokenizer(models.BPE({name: token for token, name in enumerate(names)}, pairs))
    tokenizer.pre_tokenizer = pre_tokenizers.CharDelimiterSplit(names[corpus.bar])
    return tokenizer


def their_training(corpus: Corpus) -> Job:
    from tokenizers import trainers

    size, texts = corpus.base + len(corpus.merges), corpus.texts()

    def train(texts: list[str]) -> int:
        tokenizer = their_tokenizer(corpus, [])
        alphabet = list(tokenizer.get_vocab())
        trainer = trainers.BpeTrainer(
            vocab_size=size, min_frequency=2, initial_alphabet=alphabet, show_progress=False
        )
        tokenizer.train_from_iterator(texts, trainer)
        return tokenizer.get_vocab_size() - len(alphabet)

    return Job(lambda: train(texts[:1]), lambda: train(texts), int)


def their_applying(corpus: Corpus) -> Job:
    tokenizer, texts = their_tokenizer(corpus, corpus.merges), corpus.texts()
    return Job(
        lambda: tokenizer.encode_batch_fast(texts[:1]),
        lambda: tokenizer.encode_batch_fast(texts),
        lambda rows: digest(np.fromiter(chain.from_iterable(row.ids for row in rows), np.uint16)),
    )


def their_streaming(corpus: Corpus) -> Job:
    tokenizer, texts = their_tokenizer(corpus, corpus.merges), corpus.texts()
    return Job(
        lambda: tokenizer.encode(texts[0]),
        lambda: [np.array(tokenizer.encode(text).ids, np.uint16) for text in texts],
        lambda rows: digest(np.concatenate(rows)),
    )


JOBS = {
    job.__name__: job
    for job in (our_training, our_applying, their_training, their_applying, their_streaming)
}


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


def measure(name: str, **variables: str) -> dict[str, Any]:
    cores = str(len(os.sched_getaffinity(0)))
    variables = {"TOKENIZERS_PARALLELISM": "true", "RAYON_NUM_THREADS": cores} | variables
    command = [sys.executable, "-m", "benchmarks.bpe", name]
    return json.loads(subprocess.check_output(command, cwd=REPOSITORY, env=os.environ | variables))


def compare(job: str, target: float, agree: Callable[[Any, Any], bool]) -> list[Result]:
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as cache:
        compiling = measure(f"our_{job}", NUMBA_CACHE_DIR=cache)["warm_up"]
        for _ in range(ROUNDS):
            ours.append(measure(f"our_{job}", NUMBA_CACHE_DIR=cache))
            theirs += [measure(f"their_{job}", TOKENIZERS_PARALLELISM=on) for on in ("1", "0")]
    if not all(agree(a["result"], b["result"]) for a, b in product(ours, theirs)):
        raise RuntimeError(f"BPE {job} gave a wrong result, so its speed means nothing.")

    def best(figure: str) -> tuple[float, float]:
        return min(run[figure] for run in ours), min(run[figure] for run in theirs)

    remark = f"compiling: {compiling:.1f} s once; loading: {best('warm_up')[0]:.2f} s a process"
    return [
        Result(f"BPE {job}", PEER, *best("seconds"), "s", target, remark),
        Result(f"BPE {job}, peak memory", PEER, *best("megabytes"), "MB", 1, "whole process"),
    ]


def run() -> list[Result]:
    merges = read_corpus().merges
    results = [
        *compare("training", 5, lambda ours, theirs: ours == merges and theirs == len(merges)),
        *compare("applying", 2, lambda ours, theirs: ours == theirs),
    ]
    leanest = measure("their_streaming")["megabytes"]
    peer = f"{PEER}, a stream at a time"
    return [*results, replace(results[-1], peer=peer, theirs=leanest, target=None)]


if __name__ == "__main__":
    print(json.dumps(measure_here(sys.argv[1])))
