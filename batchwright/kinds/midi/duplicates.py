"""Finds pieces with the same notes, and pieces with nearly the same melodies.

A sketch is a digest of the notes, then a MinHash signature. The share of equal places in two
signatures estimates the Jaccard similarity of the pieces' 8-grams of pitch intervals, track by
track. Copies whose tracks or chords differ are found by their top voice instead.
"""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from batchwright.kinds.midi.scores.score import NOTE, Score
from batchwright.kinds.midi.tokens.vocabulary import STEPS_PER_QUARTER
from batchwright.samples import Link
from batchwright.similarity.comparing import Comparison
from batchwright.similarity.melodies import HASHES, find_melodies, sign_melody, similar_sets
from batchwright.store.hashing import digest_of

_DIGEST_BYTES = 16
_INTERVALS = 8  # A byte each, so that a run fills 64 bits.


def sketch_of(score: Score) -> bytes:
    """On the default grid, so that datasets with different settings can be compared."""
    notes = score.events.take(np.flatnonzero(score.events["kind"] == NOTE))
    if not len(notes):
        return b""
    ticks, pitches, drums = score.ticks_per_quarter, notes["key"].astype(np.int64), notes["drum"]
    steps, lengths = (
        (2 * STEPS_PER_QUARTER * span + ticks) // (2 * ticks)
        for span in (notes["tick"], notes["end"] - notes["tick"])
    )
    digest = digest_of(
        np.sort(steps << 24 | lengths.clip(1, 2**16 - 1) << 8 | drums << 7 | pitches)
    )
    voices = (notes["track"].astype(np.int64) << 8 | notes["channel"])[~drums]
    order = np.lexsort(((notes["tick"] << 7 | pitches)[~drums], voices))
    return bytes.fromhex(digest) + _min_hashes(voices[order], pitches[~drums][order])


def _min_hashes(voices: np.ndarray, pitches: np.ndarray) -> bytes:
    """Of the runs of intervals within each voice, or nothing if no voice has a whole run."""
    from batchwright.similarity.kernels import least_hashes

    if not len(starts := np.flatnonzero(voices[_INTERVALS:] == voices[:-_INTERVALS])):
        return b""
    intervals = (128 + np.diff(pitches)).astype(np.uint8)
    run_at = np.ndarray(len(pitches) - _INTERVALS, ">u8", intervals, strides=1)
    return least_hashes(run_at[starts].astype(np.uint64), HASHES).tobytes()


def relate(sketches: Sequence[bytes], similarity: float) -> Iterator[Link]:
    same_notes: dict[bytes, int] = {}
    distinct: dict[bytes, int] = {}
    for place, sketch in enumerate(sketches):
        if not sketch:
            continue
        if (first := same_notes.setdefault(sketch[:_DIGEST_BYTES], place)) != place:
            yield Link(first, place, "the same notes as", duplicate=True)
        signature = sketch[_DIGEST_BYTES:]
        if signature and (twin := distinct.setdefault(signature, place)) not in (place, first):
            yield Link(twin, place, "the same melodies as", duplicate=True)
    places = list(distinct.values())
    signatures = np.frombuffer(b"".join(distinct), np.uint8).reshape(-1, HASHES)
    for first, second, found in similar_sets(signatures, similarity, np.zeros(len(places), int)):
        reason = f"about {found:.0%} of its melodies in common with"
        yield Link(places[first], places[second], reason, duplicate=True)


def signatures_of(score: Score) -> dict[str, bytes]:
    events = score.events
    pitched = (events["kind"] == NOTE) & ~events["drum"]
    return {"top_voice": sign_melody(events["tick"][pitched], events["key"][pitched])}


def comparisons(similarity: float) -> list[Comparison]:
    exact = "Pieces with the same notes, or with nearly the same melodies track by track"
    near = "Pieces with nearly the same top voice, whatever their tracks, key, tempo or quantising"
    return [
        Comparison("notes", exact),
        Comparison("top_voice", near, "top_voice", partial(find_melodies, least=similarity)),
    ]
