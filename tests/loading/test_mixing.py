import pickle
from collections import Counter

import numpy as np
import pytest

import batchwright as bw
from batchwright.errors import UsageError
from tests.loading.support import Toy, ids_of


def test_each_epoch_holds_the_shares_and_each_part_keeps_its_weights():
    weighted, plain = Toy(20, weights=np.arange(20) % 2), Toy(80, first=101)
    mixture = bw.mix({weighted: 7, plain: 3})
    loader = bw.create_loader(mixture)
    for _ in range(2):
        drawn = ids_of(loader)
        ours = [one for one in drawn if one in weighted.ids]
        assert (len(ours), len(drawn)) == (70, 100)
        assert set(ours) <= set(weighted.ids[1::2])
        assert 10 < sum(one in plain.ids for one in drawn[:50]) + 5 < 30
    assert mixture.weights == pytest.approx([0, 0.07] * 10 + [0.3 / 80] * 80)


def test_an_unweighted_part_is_used_up_before_any_of_it_repeats():
    large, small = Toy(30), Toy(4, first=101)
    loader = bw.create_loader(bw.mix({large: 0.5, small: 0.5}, epoch_size=20))
    counts = Counter(one for _ in range(3) for one in ids_of(loader))
    assert [counts[one] for one in large.ids] == [1] * 30
    assert sorted(counts[one] for one in small.ids) == [7, 7, 8, 8]


def test_packing_keeps_the_shares_of_parts_with_unlike_lengths():
    short, long = Toy(100, lengths=[3] * 100), Toy(100, first=101, lengths=[40] * 100)
    loader = bw.create_loader(bw.mix({short: 0.2, long: 0.8}), batching="packed", pack_length=50)
    assert sum(one in short.ids for one in ids_of(loader)) == pytest.approx(40, abs=1)


def test_items_come_from_the_part_that_their_id_names():
    for batch in bw.create_loader(bw.mix({Toy(5): 1, Toy(7, first=101): 1})):
        assert [f"item{first}" for first in batch["input_ids"][:, 0].tolist()] == batch.ids


def test_a_mixtures_ids_read_like_a_list():
    ids = bw.mix({Toy(2): 1, Toy(2, first=101): 1}).ids
    assert ids == ["item1", "item2", "item101", "item102"]
    assert (ids[-1], ids[1:3], ids[::-3]) == ("item102", ["item2", "item101"], ["item102", "item1"])


def test_held_out_parts_are_each_seen_once():
    a, b = Toy(3, "valid"), Toy(9, "valid", first=101)
    assert ids_of(bw.create_loader(bw.mix({a: 0.99, b: 0.01}))) == a.ids + b.ids


def test_a_share_of_zero_leaves_the_part_out():
    a, b = Toy(), Toy(first=101)
    assert sorted(ids_of(bw.create_loader(bw.mix({a: 0, b: 1})))) == b.ids


def test_a_mixture_pickles_as_small_as_its_parts():
    parts = [Toy(2000), Toy(2000, first=3000)]
    mixture = bw.mix(dict.fromkeys(parts, 1))
    bw.create_loader(mixture, batching="grouped")
    assert len(pickle.dumps(mixture)) < len(pickle.dumps(parts)) + 1000


def unlike(**attributes):
    dataset = Toy()
    vars(dataset).update(attributes)
    return dataset


@pytest.mark.parametrize(
    ("shares", "message"),
    [
        ({Toy(): 1, unlike(vocabulary="other"): 1}, "their vocabularies differ"),
        ({Toy(): 1, unlike(kind="midi"): 1}, "one is toy and the other midi"),
        ({Toy(): -1}, "Give a number from 0 up"),
        ({Toy(): float("nan")}, "Give a number from 0 up"),
        ({Toy(): "half"}, "Give a number from 0 up"),
        ({Toy(): 0}, "All shares are 0"),
        ({Toy(): 1, Toy(0): 1}, "is empty"),
        ({Toy(): 1, Toy(): 0.001}, "would get none of an epoch's 44 draws"),
        ({"songs": 1}, "not a str"),
        ([Toy()], "datasets and their shares"),
    ],
)
def test_what_cannot_be_mixed_is_refused(shares, message):
    with pytest.raises(UsageError, match=message):
        bw.mix(shares)
