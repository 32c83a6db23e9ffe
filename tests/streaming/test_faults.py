"""Whatever the network or the cache does, a batch is right or the loader raises."""

import traceback
from collections import Counter
from itertools import cycle

import pytest

import batchwright as bw
from batchwright.errors import MachineError
from batchwright.sources.remote import PATIENCE, AccessRefused, ObjectMissing, WrongReply
from tests.streaming.proxy import FAULTS
from tests.streaming.support import KEY, SECRET, bytes_under, epoch, orders, streamed


@pytest.fixture(scope="module")
def expected(origin):
    return epoch(bw.open_dataset("long", workspace=origin))


@pytest.mark.parametrize(
    ("order", "start"),
    [
        ("weighted", None),
        ("plain", "fork"),
        ("mixed and packed", "fork"),
        *((order, "spawn") for order in ("plain", "weighted", "packed", "mixed")),
    ],
)
def test_batches_are_right_when_each_first_try_fails(
    order, start, origin, clone, proxy, monkeypatch
):
    monkeypatch.setenv(PATIENCE, "8")
    tries, faults = Counter(), {True: cycle(FAULTS), False: cycle(FAULTS[2:-1])}

    def fault(request):
        tries[request] += 1
        return next(faults[bool(request[1])]) if tries[request] == 1 else None

    proxy.fault = fault
    limit = bytes_under(origin / "data/built/long") // 10
    local, options = orders(lambda name: bw.open_dataset(name, workspace=origin))[order]
    remote, _ = orders(lambda name: streamed(name, clone, cache_bytes=limit))[order]
    workers = {None: 0, "fork": 2, "spawn": 1}[start]
    assert epoch(remote, 4, workers, multiprocessing_context=start, **options) == epoch(
        local, **options
    )
    assert set(proxy.injected) == set(FAULTS) or order == "packed"  # That has few blocks.


@pytest.mark.parametrize(
    ("fault", "error", "words"),
    [
        ("stall", MachineError, "TimeoutError"),
        ("trickle", MachineError, "TimeoutError"),
        ("reset", MachineError, "Check the network"),
        ("503", MachineError, "503 SlowDown"),
        ("cut", MachineError, "Check the network"),
        ("short", WrongReply, "bytes came instead of"),
        ("flipped", WrongReply, "do not match their checksum.*dvc push"),
        ("gone", ObjectMissing, "`dvc gc` has removed it"),
        ("refused", AccessRefused, "403 InvalidAccessKeyId.*credentials"),
    ],
)
def test_a_lasting_fault_raises_and_names_the_object(
    fault, error, words, clone, proxy, monkeypatch
):
    dataset = streamed("long", clone)
    monkeypatch.setenv(PATIENCE, "0.4")
    proxy.fault = lambda request: fault
    with pytest.raises(error, match=f"s3://bucket/data/files/md5/.*{words}") as raised:
        dataset[0]
    told = "".join(traceback.format_exception(raised.value))
    assert KEY not in told and SECRET not in told
    assert (len(proxy.injected) == 2) == (fault in ("gone", "refused"))
    monkeypatch.delenv(PATIENCE)
    proxy.reset()
    assert len(dataset[0]["input_ids"]) > 33_000


def test_a_failure_ahead_reaches_the_training_loop_from_a_worker(clone, proxy):
    dataset = streamed("long", clone)
    proxy.fault = lambda request: "gone"
    with pytest.raises(ObjectMissing, match=r"holds encode/\w+\.shard of long"):
        epoch(dataset, workers=1)


def test_damage_in_the_cache_is_noticed_and_fetched_again(expected, clone, proxy):
    epoch(streamed("long", clone))
    cache = clone / ".batchwright/stream"
    files = [*cache.rglob("*.entry"), *cache.rglob("*.npy"), *cache.rglob("*.json")]
    assert len(files) > 40
    for number, file in enumerate(files):
        content = file.read_bytes()
        file.write_bytes(content[:-1] + bytes([content[-1] ^ 1]) * (number % 2))
    assert epoch(streamed("long", clone)) == expected
