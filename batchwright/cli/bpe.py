"""`batchwright bpe`: merges from a folder of MIDI files, with no workspace."""

from collections import Counter
from pathlib import Path

from batchwright import terminal
from batchwright.errors import UsageError


def bpe(folder: Path, *, n_merges: int = 2000, out: Path | None = None) -> None:
    """Learn byte pair encoding (BPE) merges from MIDI files. This needs no workspace.

    Example: `batchwright bpe ~/midi --n-merges 4000 --out model/merges.json`

    Parameters
    ----------
    folder
        A folder of MIDI files, or a zip or tar archive.
    n_merges
        The most merges to learn.
    out
        The file in which to save the merges. A readable vocabulary and a tokenizer file are saved
        beside it. Without this option, nothing is written.
    """
    from batchwright.kinds.midi.tokens.corpus import tokenize_folder
    from batchwright.kinds.midi.tokens.learning import write_tables

    if out is not None and (out.is_dir() or any(parent.is_file() for parent in out.parents)):
        raise UsageError(f"Cannot write a file at {out}. Name one such as model/merges.json.")
    corpus = tokenize_folder(folder, n_merges)
    tokenizer, merged = corpus.tokenizer, len(corpus.ids)
    lines = [f"Streams: {len(corpus):,}", f"Failures: {len(corpus.failures):,}"]
    lines += [f"  {name}: {code}: {message}" for name, (code, message) in corpus.failures.items()]
    if corpus.warnings:
        codes = Counter(code for findings in corpus.warnings.values() for code, _ in findings)
        listed = ", ".join(f"{code} {count:,}" for code, count in codes.most_common())
        lines.append(f"With warnings: {len(corpus.warnings):,} ({listed})")
    lines += [
        f"Base tokens: {corpus.base_tokens:,}",
        f"Merges: {len(tokenizer.merges):,}, for a vocabulary of {tokenizer.vocab_size:,}",
        f"Merged tokens: {merged:,}",
        f"Compression: {corpus.base_tokens / merged:.2f}x",
        *filter(None, [corpus.sample_note]),
    ]
    terminal.show("\n".join(lines))
    if out is None:
        terminal.show("Nothing was saved. Add --out merges.json to keep the merges.")
        return
    paths = out, out.with_suffix(".vocabulary.txt"), out.with_suffix(".tokenizer.json")
    write_tables(tokenizer, *paths)
    terminal.show(f"Saved: {', '.join(map(str, paths))}")
