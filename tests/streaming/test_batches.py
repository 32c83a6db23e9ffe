"""A clone that has pulled nothing gives the batches of the workspace that built them."""

import gc
import pickle
import subprocess
import sys
import threading
from collections import Counter
from itertools import islice

import numpy as np
import pytest

import batchwright as bw
from batchwright.loading.ahead import foretold
from batchwright.loading.share import Share
from batchwright.store.shards import PART
from batchwright.streaming.blocks import Blocks
from batchwright.streaming.fetching import BlockFetcher
from tests.loading.support import run
from tests.streaming.support import KEY, SECRET, bytes_under, epoch, orders, streamed

ONE_ITEM = 66_000


@pytest.mark.parametrize("name", ["midi", "change", "conversations", "long"])
def test_each_kind_streams_its_local_batches_and_all_is_fetched_ahead(
    name, origin, clone, monkeypatch
):
    threads, fetch = set(), BlockFetcher.fetch
    monkeypatch.setattr(
        BlockFetcher, "fetch", lambda *given: threads.add(threading.get_ident()) or fetch(*given)
    )
    for split in ("train", "valid"):
        ours = streamed(name, clone, split, cache_bytes=0)
        theirs = bw.open_dataset(name, split, origin)
        assert ours.fingerprint == theirs.fingerprint
        assert epoch(ours) == epoch(theirs)
    assert threads and threading.get_ident() not in threads
    assert not (clone / "data").exists()


@pytest.mark.parametrize("order", ["plain", "weighted", "packed", "mixed", "mixed and packed"])
def test_each_order_streams_and_resumes_on_other_ranks_from_a_local_state(order, origin, clone):
    local, options = orders(lambda name: bw.open_dataset(name, workspace=origin))[order]
    remote, _ = orders(lambda name: streamed(name, clone))[order]
    head, states = run(local, 2, **options)
    assert run(remote, 2, workers=2, **options) == (head, states)
    expected = run(local, 6, ranks=2, **options)[0]
    assert run(remote, 4, ranks=2, state=states[2], **options)[0] == expected[2:]


def test_a_pickled_dataset_has_no_credential_and_keeps_the_version_that_was_opened(origin, clone):
    dataset = streamed("long", clone)
    pickled = pickle.dumps(bw.create_loader(dataset).collate_fn)
    assert KEY.encode() not in pickled and SECRET.encode() not in pickled
    (clone / "dvc.lock").unlink()
    expected = epoch(bw.open_dataset("long", workspace=origin))
    assert epoch(pickle.loads(pickled).dataset) == expected


def test_a_dataset_that_fits_is_fetched_once_by_all_ranks_and_workers(origin, clone, proxy):
    loaders = [
        bw.create_loader(streamed("long", clone), 2, 2, rank=rank, world_size=2, weights=False)
        for rank in range(2)
    ]
    for _ in range(2):
        list(zip(*loaders, strict=True))
    assert max(Counter(proxy.ranges()).values()) == 1
    bounds = [map(int, wanted[6:].split("-")) for _, wanted in proxy.ranges()]
    fetched = sum(last + 1 - first for first, last in bounds)
    used = 2 * int(loaders[0].dataset.lengths.sum())
    assert used * 0.99 < fetched < used * 1.01
    proxy.reset()
    epoch(streamed("long", clone))
    assert not proxy.served


def test_later_items_are_fetched_before_they_are_asked_for(clone, proxy):
    dataset = streamed("long", clone)
    batches = iter(bw.create_loader(dataset, 2, weights=False))
    list(islice(batches, 3))
    for future in dataset.built.shards._at_hand().coming.values():
        future.result()
    proxy.fault = lambda request: "gone"
    assert len(list(islice(batches, 6))) == 6


def test_a_cache_of_a_tenth_of_the_data_is_never_exceeded(origin, clone, tmp_path, proxy):
    limit = bytes_under(origin / "data/built/long") // 10
    dataset = streamed("long", clone, cache_dir=tmp_path / "cache", cache_bytes=limit)
    sizes = []
    proxy.fault = lambda request: sizes.append(bytes_under(tmp_path / "cache"))
    assert epoch(dataset, workers=2) == epoch(bw.open_dataset("long", workspace=origin))
    assert ONE_ITEM < max(sizes) <= limit + ONE_ITEM  # A count can straddle an eviction.


def test_a_loader_that_is_left_early_lets_go_of_what_it_fetched_ahead(clone):
    dataset = streamed("long", clone)
    batches = iter(bw.create_loader(dataset, 2))
    list(islice(batches, 3))
    assert dataset.built.shards._at_hand().coming
    del batches
    gc.collect()
    assert not dataset.built.shards._at_hand().coming


def test_datasets_that_fit_only_one_at_a_time_are_mixed_by_small_blocks(origin, clone):
    limit = bytes_under(origin / "data/built/long") + 100
    local, _ = orders(lambda name: bw.open_dataset(name, workspace=origin))["mixed"]
    remote, _ = orders(lambda name: streamed(name, clone, cache_bytes=limit))["mixed"]
    assert [part.built.shards._fits for part in remote.parts] == [True, True]
    assert epoch(remote) == epoch(local)
    assert [part.built.shards._fits for part in remote.parts] == [False, False]


@pytest.mark.parametrize(
    ("shards", "expected"),
    [
        (["sLsL", "sssL"], ["sL", "sL", "ss", "sL"]),
        (["LsLLs", "sLss"], ["Ls", "L", "Ls", "s", "Ls", "s"]),
        (["sLs"], ["s", "L", "s"]),
        (["Ls", "sL"], ["L", "s", "s", "L"]),
    ],
)
def test_a_large_part_shares_its_block_with_the_small_one_of_its_sample(shards, expected):
    sizes, records = {"s": 64, "L": 1 << 16}, []
    for number, letters in enumerate(shards):
        for place, letter in enumerate(letters):
            offset = sum(sizes[earlier] for earlier in letters[:place])
            records.append((letter, number, offset, "|u1", 1, [sizes[letter], 0, 0, 0, 0]))
    parts = np.array(records, PART)
    blocks = Blocks(parts, np.zeros(len(shards)), 1 << 20, pairs=True)
    found = [b"".join(parts["key"][blocks.parts(n)]).decode() for n in range(len(blocks))]
    assert found == expected
    assert list(blocks.stop - blocks.start) == [sum(map(sizes.get, one)) for one in expected]


def test_streaming_imports_no_pipeline_tool(clone):
    script = (
        "import sys, batchwright as bw\n"
        "next(iter(bw.create_loader(bw.open_dataset('change', stream=True))))\n"
        "print(*sys.modules)"
    )
    ran = subprocess.run([sys.executable, "-c", script], cwd=clone, text=True, capture_output=True)
    heavy = {"prefect", "dvc", "great_expectations", "pydantic", "pandas", "pyarrow", "numba"}
    assert (heavy | {"torch"}) & set(ran.stdout.split()) == {"torch"}
    assert not ran.stderr


@pytest.mark.parametrize(("workers", "size"), [(1, 1), (1, 600), (3, 100), (4, 1)])
def test_each_worker_is_told_once_and_in_order_of_each_of_its_later_shares(workers, size):
    shares = [Share(0, 0, False) for _ in range(50)]
    for number, share in enumerate(shares):
        share += [number] * size
    assert list(foretold(iter(shares), workers)) == shares
    for worker in range(workers):
        own, told = shares[worker::workers], [worker]
        for share in own:
            assert share[0] in told
            told += [later.indices[0] for later in share.ahead]
        assert told == [share[0] for share in own]
