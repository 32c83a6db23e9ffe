"""The published vectors: small cases, and 2,000 merges on a real corpus."""

import json
from itertools import pairwise

import numpy as np
import pytest

from batchwright.bpe import apply_bpe, load, train_bpe, unapply_bpe
from batchwright.bpe.table import MergeTable
from tests.bpe import reference
from tests.support import real_data


@pytest.fixture(scope="module")
def cases():
    return json.loads(real_data("midi/bpe/cases.json").read_text())


@pytest.fixture(scope="module")
def corpus():
    with np.load(real_data("midi/bpe/streams.npz")) as file:
        return dict(file)


@pytest.fixture(scope="module")
def table(corpus):
    return MergeTable(load(real_data("midi/bpe/merges.json")), int(corpus["vocab_size"]))


@pytest.mark.parametrize(
    ("train", "apply"),
    [(train_bpe, apply_bpe), (reference.train, reference.apply)],
    ids=["compiled", "reference"],
)
def test_every_small_case_gives_its_merges_and_its_probe(cases, train, apply):
    assert len(cases) == 120
    names = "streams", "n_merges", "base_vocab_size", "no_merge_ids", "min_pair_count"
    for case in cases:
        merges = train(**{name: case[name] for name in names})
        assert merges == [tuple(merge) for merge in case["merges"]]
        assert apply(case["probe"], merges) == case["probe_applied"]
        assert unapply_bpe(case["probe_applied"], merges) == case["probe"]


def test_the_corpus_gives_exactly_its_merges(corpus, table):
    streams = (corpus["ids"][start:stop] for start, stop in pairwise(corpus["offsets"]))
    merges = train_bpe(streams, 2000, int(corpus["vocab_size"]), [int(corpus["bar_id"])])
    assert len(merges) == 2000
    assert merges == table.merges


def test_real_music_is_merged_as_the_reference_does(corpus, table):
    ids = corpus["ids"][:1500].tolist()
    assert table.apply(ids).tolist() == reference.apply(ids, table.merges)


@pytest.mark.parametrize("dropout", [0, 0.1])
def test_the_corpus_survives_applying_and_unapplying(corpus, table, dropout):
    merged, _ = table.apply_flat(corpus["ids"], corpus["offsets"], dropout)
    assert len(merged) < 0.7 * len(corpus["ids"])
    assert np.array_equal(table.unapply(merged), corpus["ids"])
