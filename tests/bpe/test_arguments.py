"""The kernels have no bounds checks, so nothing wrong may reach them."""

import numpy as np
import pytest

from batchwright.bpe import (
    apply_bpe,
    default_no_merge_ids,
    effective_vocab_size,
    train_bpe,
    unapply_bpe,
)
from batchwright.bpe.checks import MAX_VOCAB_SIZE
from batchwright.bpe.table import MergeTable
from batchwright.bpe.training import train_flat
from batchwright.errors import UsageError

MERGES = [(0, 1, 3)]
TABLE = MergeTable(MERGES, 3)
DOUBLINGS = [(token, token, token + 1) for token in range(70)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: train_bpe([[0], [1, 3]], 1, 3), "Id 3 at position 1 of stream 1 is outside 0 to"),
        (lambda: train_bpe([[-1, 0]], 1, 3), "Id -1 at position 0"),
        (lambda: train_bpe([[2**16, 0]], 1, 3), "Id 65536"),
        (lambda: train_bpe([0, 1, 2], 1, 3), "stream 0 must be a flat list"),
        (lambda: train_bpe([[0.5, 1]], 1, 3), "array of integers"),
        (lambda: train_bpe(["abc"], 1, 3), "array of integers"),
        (lambda: train_bpe([[0, [1]]], 1, 3), "flat list"),
        (lambda: train_bpe([[0]], -1, 3), "n_merges must be"),
        (lambda: train_bpe([[0]], 1, 0), "base_vocab_size must be"),
        (lambda: train_bpe([[0]], 1, 3, [-1]), "no_merge_ids must be"),
        (lambda: train_bpe([[0]], 1, 3, min_pair_count=1.5), "min_pair_count must be"),
        (lambda: train_bpe([[0, 0]], 1, MAX_VOCAB_SIZE), "Lower n_merges"),
        (lambda: train_flat(np.array([0, 1]), np.array([0, 3]), 1, 3), "offsets must"),
        (lambda: apply_bpe([3], MERGES), "merge only base ids"),
        (lambda: apply_bpe([[0, 1]], MERGES), "flat list"),
        (lambda: apply_bpe([0], [(0, 4, 3)]), "refers forward"),
        (lambda: apply_bpe([0], MERGES, 1.5), "dropout must be a probability"),
        (lambda: apply_bpe([0], MERGES, float("nan")), "dropout must be a probability"),
        (lambda: apply_bpe([0], MERGES, 0.5, rng=7), "rng must be"),
        (lambda: unapply_bpe([4], MERGES), "Id 4 at position 0"),
        (lambda: unapply_bpe([-100], MERGES), "Id -100"),
        (lambda: unapply_bpe([70], DOUBLINGS), "Unapply fewer"),
        (lambda: effective_vocab_size(4, MERGES), "after 4 base ids it must make id 4"),
        (lambda: MergeTable(MERGES, 2), "after 2 base ids it must make id 2"),
        (lambda: TABLE.apply([0], 0.5, seed=-1), "seed must be"),
        (lambda: TABLE.apply_flat([0, 1], []), "offsets must"),
        (lambda: TABLE.apply_flat([0, 1], [1, 2]), "offsets must"),
        (lambda: TABLE.apply_flat([0, 1], [0, 5, 2]), "offsets must"),
        (lambda: TABLE.apply_flat([0, 1], [0, 2], threads=0), "threads must be"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def test_input_too_long_for_32_bit_positions_is_refused(monkeypatch):
    monkeypatch.setattr("batchwright.bpe.training.MAX_CELLS", 10)
    monkeypatch.setattr("batchwright.bpe.table.MAX_STREAM_LENGTH", 10)
    with pytest.raises(UsageError, match="Train on a sample"):
        train_bpe([[0] * 11], 1, 3)
    with pytest.raises(UsageError, match="Split it"):
        TABLE.apply([0] * 11)
    assert len(TABLE.apply_flat([0] * 11, [0, 10, 11])[0]) == 11


def test_the_default_set_protects_the_first_six_ids():
    stream = [token for token in range(7) for _ in range(3)]
    assert train_bpe([stream], 9, 7, default_no_merge_ids()) == [(6, 6, 7)]
