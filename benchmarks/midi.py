"""MIDI against MidiTok: from a folder of 1,036 real files, to 2,000 merges, to every file's ids.

Each job runs once, in a fresh process that may use all cores, and is timed by the wall clock.

- MidiTok is REMI with programs, tempos and time signatures, used as its manual shows: `train` on
  the paths, then `encode` for each. Its BPE trainer uses every core, and the rest of it one.
- The first row starts its clock after the imports, so ours still pays for loading its compiled
  kernels. The second times the whole process. Compiling, paid once an installation, is apart.
- The cold `dvc repro` starts from a new workspace, and also hashes, validates, finds duplicates,
  cuts windows and checks batches. It is set against MidiTok's whole process.
- Tokens a note are over each side's own count of notes, after merging.
- Ten times the corpus is ten copies, each with the pitches of every octave shuffled in its own
  way, so that no file repeats another. It is set against one such copy, and BPE learns from all
  of it. "Theirs" is then ten times the cost of one copy, so 12 times the time is a ratio of 0.833.
- Memory is the peak resident size of the largest process.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import REAL_DATA, Result, sources
from benchmarks.processes import Run, new_workspace, timed

CORPUS = REAL_DATA / "midi" / "corpus"
N_MERGES, ALL_TOKENS, COPIES = 2000, 2**30, sources.PARTS


def ours(folder: Path) -> dict[str, float]:
    from batchwright.kinds.midi import tokenize_folder

    started = time.perf_counter()
    corpus = tokenize_folder(folder, N_MERGES, max_tokens=ALL_TOKENS)
    seconds = time.perf_counter() - started
    assert len(corpus.tokenizer.merges) == N_MERGES and not corpus.failures
    layout = corpus.tokenizer.vocabulary.layout
    base = corpus.tokenizer.table.unapply(corpus.ids)
    notes = int(((base >= layout.pitch) & (base < layout.velocity)).sum())
    return {"seconds": seconds, "tokens_a_note": len(corpus.ids) / notes}


def miditok(folder: Path) -> dict[str, float]:
    from miditok import REMI, TokenizerConfig

    started = time.perf_counter()
    paths = sorted(folder.rglob("*.mid"))
    tokenizer = REMI(TokenizerConfig(use_programs=True, use_tempos=True, use_time_signatures=True))
    vocab_size = len(tokenizer) + N_MERGES
    tokenizer.train(vocab_size, model="BPE", files_paths=paths)
    tokens = notes = counting = 0.0
    for path in paths:
        sequence = tokenizer.encode(path)
        paused = time.perf_counter()
        tokens += len(sequence.ids)
        notes += sum(token.startswith("Pitch") for token in sequence.tokens)
        counting += time.perf_counter() - paused
    assert len(tokenizer) == vocab_size
    seconds = time.perf_counter() - started - counting
    return {"seconds": seconds, "counting": counting, "tokens_a_note": tokens / notes}


def job(name: str, folder: Path, **variables: str) -> Run:
    return timed([sys.executable, "-m", "benchmarks.midi", name, folder], **variables)


def cold_repro(source: Path, workspace: Path) -> Run:
    return timed(["dvc", "repro"], new_workspace(workspace, source, f"bpe.max_tokens={ALL_TOKENS}"))


def report(run: Run) -> dict[str, float]:
    return json.loads(run.output.splitlines()[-1])


def against_miditok(scratch: Path) -> list[Result]:
    cold_repro(CORPUS / "cc0", scratch / "warm")  # Compiles, if nothing has yet.
    compiling = job("ours", CORPUS, NUMBA_CACHE_DIR=str(scratch / "cache"))
    we, they = job("ours", CORPUS), job("miditok", CORPUS)
    repro = cold_repro(CORPUS, scratch / "corpus")
    whole = they.seconds - report(they)["counting"]
    once = f"compiling takes {compiling.seconds - we.seconds:.0f} s once"
    seconds, tokens = ([report(r)[key] for r in (we, they)] for key in ("seconds", "tokens_a_note"))
    return [
        Result("MIDI folder to ids", "MidiTok", *seconds, "s", 50, once),
        Result("MIDI folder to ids, with imports", "MidiTok", we.seconds, whole, "s", 20),
        Result("MIDI cold dvc repro", "MidiTok", repro.seconds, whole, "s", 2),
        Result("MIDI tokens a note", "MidiTok", *tokens, "tokens"),
        Result(
            "MIDI folder to ids, memory",
            "MidiTok",
            we.largest_megabytes,
            they.largest_megabytes,
            "MB",
        ),
    ]


def at_scale(scratch: Path) -> list[Result]:
    copies = scratch / "copies"
    sources.write_midi(copies, 1)
    sizes = (copies / "0", copies)
    runs = {
        "library": [job("ours", source) for source in sizes],
        "dvc repro": [cold_repro(source, scratch / f"of-{source.name}") for source in sizes],
    }
    return [
        Result(
            f"MIDI 10 times the corpus, {name}",
            "10 times one",
            ten.seconds,
            COPIES * one.seconds,
            "s",
            COPIES / 12,
            f"peak {ten.largest_megabytes:,.0f} MB, and {one.largest_megabytes:,.0f} MB for one",
        )
        for name, (one, ten) in runs.items()
    ]


def run() -> list[Result]:
    with tempfile.TemporaryDirectory() as scratch:
        return [*against_miditok(Path(scratch)), *at_scale(Path(scratch))]


if __name__ == "__main__":
    jobs = {function.__name__: function for function in (ours, miditok)}
    print("\n" + json.dumps(jobs[sys.argv[1]](Path(sys.argv[2]))))
