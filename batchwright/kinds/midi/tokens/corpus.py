"""From a folder to merges and ids, with no workspace."""

import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from batchwright.arguments import whole_number
from batchwright.errors import Rejected, SourceError
from batchwright.findings import Finding, evaluate
from batchwright.kinds.midi.checks import HAS_NOTES, KEEPS_THE_SOUND
from batchwright.kinds.midi.scan import EXTENSIONS, PieceFinder, PieceSpec, read_sample, root_of
from batchwright.kinds.midi.scores.defects import refuse_if_damaged
from batchwright.kinds.midi.scores.reader import read_score
from batchwright.kinds.midi.scores.score import Limits
from batchwright.kinds.midi.tokens.encoder import encode_score
from batchwright.kinds.midi.tokens.learning import (
    MAX_TRAINING_TOKENS,
    Streams,
    learn,
    sample_streams,
)
from batchwright.kinds.midi.tokens.tokenizer import Tokenizer
from batchwright.kinds.midi.tokens.vocabulary import Vocabulary
from batchwright.samples import Sample
from batchwright.sources.paths import given_path

_FILES_A_TASK = 32
_DEFAULT_LIMITS = Limits()
_Outcome = tuple[str, np.ndarray | None, list[Finding]]


@dataclass
class Corpus:
    """Piece `names[k]` has the merged ids `corpus[k]`."""

    tokenizer: Tokenizer
    names: list[str]
    ids: np.ndarray
    offsets: np.ndarray
    base_tokens: int
    failures: dict[str, Finding]
    """Why each of the other files was left out."""
    warnings: dict[str, list[Finding]]
    """The defects that were recovered from, and where the tokens change the sound."""
    sample_note: str | None
    """Says so if the merges were learnt from a sample."""

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> np.ndarray:
        index = range(len(self))[index]
        return self.ids[self.offsets[index] : self.offsets[index + 1]]


def tokenize_folder(
    source: str | os.PathLike[str],
    n_merges: int = 2000,
    *,
    tokenizer: Tokenizer | None = None,
    min_pair_count: int = 2,
    max_tokens: int = MAX_TRAINING_TOKENS,
    seed: int = 0,
    limits: Limits = _DEFAULT_LIMITS,
    midi_column: str | None = None,
) -> Corpus:
    """Reads a folder, archive or table, learns merges from it, and encodes every piece in memory.

    In the result, `corpus[k]` holds the ids of the piece `corpus.names[k]`, `corpus.tokenizer` has
    the merges, and `corpus.failures` says why each other file was left out.

    Pass a `tokenizer` to choose the vocabulary. If it has merges already, they are used and none
    are learned. The other keywords mean what the settings of the same names do.
    """
    whole_number("n_merges", n_merges, 0)
    source, tokenizer = given_path(source), tokenizer or Tokenizer()
    if not source.exists():
        raise SourceError(f"{source} does not exist. Name a folder or an archive of MIDI files.")
    pieces, failures, warnings = {}, {}, {}
    for name, ids, findings in _encode_all(source, tokenizer.vocabulary, limits, midi_column):
        if ids is None:
            failures[name] = findings[0]
        else:
            pieces[name] = ids
            if findings:
                warnings[name] = findings
    if not pieces:
        for name, (code, message) in failures.items():
            raise SourceError(
                f"None of the {len(failures):,} files in {source} can be used. The first, {name}, "
                f"is {code}: {message}"
            )
        raise SourceError(
            f"{source} holds no MIDI files ({', '.join(EXTENSIONS)}). Name a folder that does."
        )
    names, base = list(pieces), Streams.join(list(pieces.values()))
    training, note = base, None
    if len(base.ids) > max_tokens and not tokenizer.merges:
        training, note = sample_streams(pieces.items(), max_tokens, seed)
    pieces.clear()
    if not tokenizer.merges:
        tokenizer = learn(tokenizer, training, n_merges, min_pair_count)
    ids, offsets = tokenizer.table.apply_flat(*base)
    return Corpus(tokenizer, names, ids, offsets, len(base.ids), failures, warnings, note)


def _encode_all(
    source: Path, vocabulary: Vocabulary, limits: Limits, midi_column: str | None
) -> Iterator[_Outcome]:
    root = root_of(source)

    def encode(sample: Sample[PieceSpec], content: bytes | None) -> _Outcome:
        try:
            data = read_sample(sample, root, limits) if content is None else content
            score = read_score(data, limits)
            ids, counts = encode_score(score, vocabulary, limits)
            if not counts["notes"]:
                refuse_if_damaged(score.defects)
        except Rejected as fault:
            return sample.id, None, [Finding(fault.code, fault.message)]
        if not counts["notes"]:
            return sample.id, None, [HAS_NOTES.finding(counts)]
        return sample.id, ids, score.defects + evaluate(KEEPS_THE_SOUND, counts)

    def encode_some(some: list[tuple[Sample[PieceSpec], bytes | None]]) -> list[_Outcome]:
        return [encode(*entry) for entry in some]

    files = PieceFinder(source, limits, midi_column).pieces()
    pending: deque[Future[list[_Outcome]]] = deque()
    # The kernels free the GIL for about half of the work, so more threads would only wait.
    with ThreadPoolExecutor(2) as pool:
        while some := list(islice(files, _FILES_A_TASK)):
            pending.append(pool.submit(encode_some, some))
            if len(pending) > 4:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()
