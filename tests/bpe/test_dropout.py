import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from scipy.stats import chisquare

from batchwright.bpe import apply_bpe
from batchwright.bpe.kernels import scramble
from batchwright.bpe.table import MergeTable
from tests.bpe import reference

DRAWS = 20_000
MERGES = [(0, 0, 2), (0, 1, 3), (2, 2, 4), (2, 1, 5), (3, 2, 6), (2, 0, 7)]
IDS = [0, 0, 0, 0, 0, 1, 0, 0]


def draws_by_seed(table, dropout):
    return [table.apply(IDS, dropout, seed) for seed in range(DRAWS)]


def draws_by_stream(table, dropout):
    ids, ends = table.apply_flat(IDS * DRAWS, np.arange(DRAWS + 1) * len(IDS), dropout)
    return [ids[start:stop] for start, stop in pairwise(ends)]


@pytest.mark.parametrize("draws", [draws_by_seed, draws_by_stream])
@pytest.mark.parametrize("dropout", [0.3, 0.6])
def test_results_follow_the_defined_distribution(draws, dropout):
    chances = reference.dropout_distribution(IDS, MERGES, dropout)
    counts = Counter(tuple(ids.tolist()) for ids in draws(MergeTable(MERGES, 2), dropout))
    assert set(counts) == set(chances)
    expected = [DRAWS * chance for chance in chances.values()]
    assert chisquare([counts[result] for result in chances], expected).pvalue > 0.001


def test_scramble_is_still_splitmix64():
    """Kernels in other files cache it, and would not notice an edit."""
    states = np.arange(1, 4, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    from_seed_0 = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    assert scramble.py_func(states).tolist() == from_seed_0


def test_full_dropout_merges_nothing():
    assert apply_bpe(IDS, MERGES, dropout=1) == IDS


@pytest.mark.parametrize("generator", [random.Random, np.random.default_rng])
def test_the_generators_state_decides_the_result(generator):
    rng = generator(1)
    first, second = (apply_bpe(IDS * 20, MERGES, 0.5, rng) for _ in range(2))
    assert first != second
    assert first == apply_bpe(IDS * 20, MERGES, 0.5, generator(1))


def test_without_a_generator_the_random_module_decides():
    state = random.getstate()
    first = apply_bpe(IDS * 20, MERGES, 0.5)
    assert first != apply_bpe(IDS * 20, MERGES, 0.5)
    random.setstate(state)
    assert first == apply_bpe(IDS * 20, MERGES, 0.5)


def test_no_dropout_draws_nothing():
    rng = random.Random(1)
    assert apply_bpe(IDS, MERGES, 0, rng) == reference.apply(IDS, MERGES)
    assert rng.getstate() == random.Random(1).getstate()
