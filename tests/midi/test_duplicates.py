import numpy as np

from batchwright.kinds.midi import Limits, duplicates
from batchwright.kinds.midi.scores.reader import read_score
from batchwright.similarity import melodies
from tests.midi.smf import note, smf, song, track


def links(*files):
    sketches = [duplicates.sketch_of(read_score(data, Limits())) for data in files]
    return {link[:2]: link.reason for link in duplicates.relate(sketches, 0.3)}


def test_copies_are_linked_with_their_reason_and_other_songs_are_not():
    found = links(
        *(song(0), song(0), song(0, division=96), song(0, transpose=5), song(0, start=40)),
        *(song(0, start=100), song(1), song(2)),
    )
    assert found.pop((0, 4)).startswith("about 6")
    assert found == {
        (0, 1): "the same notes as",
        (0, 2): "the same notes as",
        (0, 3): "the same melodies as",
    }


def test_pieces_without_melodies_are_linked_only_by_their_notes():
    first, second = (
        smf(track(*(note(gap * k, 9, 36, channel=9) for k in range(40)))) for gap in (120, 240)
    )
    assert links(first, second, first, smf(track()), smf(track())) == {(0, 2): "the same notes as"}


def test_banding_finds_pairs_near_the_threshold_without_comparing_all(monkeypatch):
    rng = np.random.default_rng(0)
    sketches = rng.integers(256, size=(4000, 16 + 256), dtype=np.uint8)
    for row in range(0, 400, 2):
        shared = 16 + rng.permutation(256)[:80]
        sketches[row + 1, shared] = sketches[row, shared]
    sketches[1000:, 16:36] = 0  # As a scale that most pieces hold would.
    compared, compare = [], melodies.similarities
    monkeypatch.setattr(
        melodies,
        "similarities",
        lambda s, pairs: compared.append(len(pairs)) or compare(s, pairs),
    )
    found = {link[:2] for link in duplicates.relate([s.tobytes() for s in sketches], 0.3)}
    assert found <= {(row, row + 1) for row in range(0, 400, 2)}
    assert len(found) >= 196
    assert sum(compared) < 100 * len(sketches)
