from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

import batchwright as bw
from batchwright.errors import UsageError
from batchwright.loading.draws import Weighted, first_above
from batchwright.loading.keyed import bits, key_of, permuted
from tests.loading.support import Toy, ids_of, orders, run


@pytest.mark.parametrize("name", orders())
@pytest.mark.parametrize(("ranks", "accumulation"), [(2, 1), (4, 1), (2, 2), (1, 4)])
def test_steps_hold_the_same_items_and_augmentations_on_any_layout(name, ranks, accumulation):
    dataset, options = orders()[name]
    expected, _ = run(dataset, 25, **options)
    assert run(dataset, 25, ranks=ranks, accumulation=accumulation, **options)[0] == expected


def jitter(item, rng):
    return {**item, "input_ids": item["input_ids"] + int(rng.integers(1, 1000))}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_change_nothing_even_with_a_transform(method):
    dataset, options = orders()["mixed and packed"]
    plain, _ = run(dataset, 8, **options)
    dataset.parts[0].transform = dataset.transform = jitter
    expected, _ = run(dataset, 8, **options)
    workers = {"workers": 2, "multiprocessing_context": method, "persistent_workers": True}
    assert run(dataset, 8, **workers, **options)[0] == expected != plain


@pytest.mark.parametrize("name", orders())
def test_seeds_and_epochs_all_give_different_orders(name):
    dataset, options = orders()[name]
    seen = set()
    for seed in range(3):
        loader = bw.create_loader(dataset, seed=seed, **options)
        seen |= {tuple(ids_of(loader)) for _ in range(3)}
    assert len(seen) == 9


def test_an_item_drawn_twice_is_augmented_differently():
    loader = bw.create_loader(Toy(6), 1, weights=[0, 1, 0, 0, 0, 0])
    rows = [tuple(batch["input_ids"][0].tolist()) for _ in range(2) for batch in loader]
    assert len(set(rows)) == 12


def test_iterating_leaves_the_global_generator_alone():
    before = torch.get_rng_state()
    list(bw.create_loader(Toy()))
    assert torch.equal(torch.get_rng_state(), before)


def test_bits_are_those_of_splitmix64():
    published = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    assert bits(0, np.arange(3)).tolist() == published


@pytest.mark.parametrize("size", [1, 2, 4096, 4097, 8192, 8193, 100_003])
def test_a_shuffle_holds_each_index_once(size):
    assert np.array_equal(np.sort(permuted(key_of(size), size, np.arange(size))), np.arange(size))


@pytest.mark.parametrize("size", [10, 5000, 2**17 + 1])
def test_a_shuffle_shows_no_pattern_between_neighbours(size):
    pairs = np.array([permuted(key_of(seed), size, np.arange(2)) for seed in range(1500)])
    assert chisquare(np.bincount(pairs[:, 0] * 10 // size)).pvalue > 0.001
    gaps = (pairs[:, 1] - pairs[:, 0]) % size - 1
    assert chisquare(np.bincount(gaps * 9 // (size - 1))).pvalue > 0.001


def test_draws_follow_the_weights_and_never_take_a_zero():
    weights = np.tile([0, 1, 0, 0, 3, 6, 0], 300)
    loader = bw.create_loader(Toy(len(weights), weights=weights), 100)
    counts = np.bincount(np.array(list(loader.sampler)) % 7, minlength=7)
    assert counts[[0, 2, 3, 6]].sum() == 0
    assert chisquare(counts[[1, 4, 5]], [210, 630, 1260]).pvalue > 0.001


def test_weights_work_beyond_two_to_the_24():
    size = 2**24 + 3
    weights = np.zeros(size, np.float32)
    weights[[5, 2**24 + 1]] = 1
    drawn = Weighted(weights, size).at(0, 0, np.arange(size - 100, size))
    assert set(drawn.tolist()) == {5, 2**24 + 1}


@given(st.lists(st.integers(0, 3), min_size=1).filter(any))
def test_the_search_agrees_with_numpys_on_and_between_the_totals(weights):
    totals = np.cumsum(weights, dtype=float)
    targets = np.arange(0, totals[-1], 0.5)
    assert np.array_equal(first_above(totals, targets), totals.searchsorted(targets, "right"))


def test_weights_false_shuffles_a_weighted_dataset():
    dataset = Toy(weights=np.arange(22.0) % 5)
    assert sorted(ids_of(bw.create_loader(dataset, weights=False))) == sorted(dataset.ids)


def test_the_callers_weights_are_left_as_they_were():
    weights = torch.ones(22, dtype=torch.float64)
    bw.create_loader(Toy(), weights=weights)
    assert weights.tolist() == [1] * 22


@given(
    size=st.integers(1, 40),
    ranks=st.integers(1, 4),
    batch_size=st.integers(1, 4),
    accumulation=st.integers(1, 3),
    split=st.sampled_from(["train", "valid"]),
    batching=st.sampled_from(["plain", "grouped", "packed"]),
)
def test_ranks_take_equal_steps_and_see_each_item_once(
    size, ranks, batch_size, accumulation, split, batching
):
    dataset, seen = Toy(size, split), []
    options = {"batching": batching, "pack_length": 20 if batching == "packed" else None}
    options |= {"world_size": ranks, "accumulation_steps": accumulation}
    loaders = [bw.create_loader(dataset, batch_size, rank=r, **options) for r in range(ranks)]
    turns = list(zip(*loaders, strict=True))
    assert len(turns) == len(loaders[-1])
    assert len(turns) % accumulation == 0
    for number, turn in enumerate(turns):
        seen += ids_of(turn)
        for filler in (batch for batch in turn if batch.filler):
            assert number >= len(turns) - accumulation
            assert len(filler["labels"]) == 1
            assert (filler["labels"] == -100).all()
    assert Counter(seen) == Counter(dataset.ids)
    if (split, batching) == ("valid", "plain"):
        assert seen == dataset.ids


def test_a_short_last_batch_is_spread_before_any_rank_gets_filler():
    def last(size):
        loaders = [bw.create_loader(Toy(size), 4, rank=r, world_size=3) for r in range(3)]
        return [list(loader)[-1] for loader in loaders]

    assert [len(batch.ids) for batch in last(16)] == [2, 1, 1]
    assert [batch.filler for batch in last(14)] == [False, False, True]


@pytest.mark.parametrize("options", [{}, {"batching": "packed", "pack_length": 20}])
def test_evaluation_is_the_same_each_time_even_after_a_break(options):
    loader = bw.create_loader(Toy(split="valid"), **options)
    first = [batch["input_ids"].tolist() for batch in loader]
    next(iter(loader))
    assert [batch["input_ids"].tolist() for batch in loader] == first


def test_drop_last_leaves_whole_global_batches():
    loader = bw.create_loader(Toy(), 2, rank=1, world_size=4, drop_last=True)
    assert [len(batch.ids) for batch in loader] == [2] * len(loader) == [2, 2]


def test_batches_cross_the_pools_of_a_long_epoch_without_a_gap():
    loader = bw.create_loader(Toy(40_000, "valid"), 1000)
    assert all(b - a == 1 for a, b in pairwise(loader.sampler))
    assert len(loader.sampler) == 40_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be a whole number from 1"),
        ({"batch_size": 2.5}, "batch_size must be a whole number"),
        ({"seed": -1}, "seed must be a whole number from 0"),
        ({"accumulation_steps": 0}, "accumulation_steps must be"),
        ({"rank": 2, "world_size": 2}, "rank must be below world_size"),
        ({"world_size": 2}, "give this process's rank"),
        ({"weights": [1, 2]}, "has 22 items"),
        ({"weights": "balanced"}, "weights must be numbers"),
        ({"weights": [0] * 22}, "add up to 0"),
        ({"weights": [1e308] * 22}, "add up to inf"),
        ({"weights": [1] * 21 + [-1]}, r"weights\[21\] is -1"),
        ({"weights": [np.nan] + [1] * 21}, r"weights\[0\] is nan"),
        ({"weights": [1] * 22, "shuffle": False}, "Drawing by weights is random"),
        ({"batching": "pack"}, "Did you mean 'packed'"),
        ({"batching": "packed"}, "pack_length of at least 15"),
        ({"batching": "packed", "pack_length": 14}, "at least 15, the length of item12, not 14"),
        ({"pack_length": 20}, "pack_length is for"),
        ({"sampler": range(3)}, "takes no sampler"),
        ({"in_order": False}, "in_order=False"),
        ({"batch_size": 23, "drop_last": True}, "drop_last leaves nothing"),
    ],
)
def test_wrong_options_are_refused_with_the_reason(options, message):
    with pytest.raises(UsageError, match=message):
        bw.create_loader(Toy(), **options)


def test_datasets_that_cannot_serve_are_refused():
    with pytest.raises(UsageError, match="valid split has no items"):
        bw.create_loader(Toy(0, "valid"))
    with pytest.raises(UsageError, match="not a Subset"):
        bw.create_loader(torch.utils.data.Subset(Toy(), [0]))
    pixels = Toy()
    pixels.lengths = None
    with pytest.raises(UsageError, match="needs items of known length"):
        bw.create_loader(pixels, batching="grouped")
