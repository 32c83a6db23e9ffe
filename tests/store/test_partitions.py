import io
import os
import signal

import numpy as np
import pytest

from batchwright.samples import Measurement, Sample
from batchwright.store import manifest
from batchwright.store.array_files import ArrayWriter
from batchwright.store.hashing import digest_of
from batchwright.store.part_numbers import PartNumbers
from batchwright.store.shard_writer import finish_shards, write_shard
from batchwright.store.shards import Shards, checksum_of
from batchwright.work.measuring import Measurer
from batchwright.work.parallel import Workload
from batchwright.work.partitions import Hooks, Partitions
from batchwright.workspace import Workspace


def numbered(count):
    return [Sample(str(number), spec=number, digest=digest_of(number)) for number in range(count)]


def measure(sample):
    if sample.spec == 3:
        os.kill(os.getpid(), signal.SIGSEGV)
    return Measurement({"number": sample.spec})


def measure_many(samples):
    return list(map(measure, samples))


def condense(measurements):
    return len(measurements), {}


def test_a_crash_in_a_partition_rejects_only_its_sample(tmp_path):
    (tmp_path / "manifest").mkdir()
    manifest.write_samples(numbered(5), tmp_path / "manifest" / "samples.parquet")
    measurer = Measurer(measure, b"", (), Workload(Workspace(tmp_path), tmp_path, 60, ()))
    partitions = Partitions(tmp_path, measurer, Hooks(measure_many, condense))
    (columns,) = partitions.measured([np.array([True, False, True, True, True])], "measuring")
    assert columns.values["number"] == [0, None, 2, None, 4]
    assert {place: one.code for place, one in columns.rejections.items()} == {3: "decoder_crashed"}
    assert not list(tmp_path.rglob("*.columns"))  # The machine may share the blame.


@pytest.mark.parametrize("samples", [numbered(500), numbered(1) * 500], ids=["distinct", "equal"])
def test_partitions_do_not_depend_on_how_samples_were_batched(tmp_path, monkeypatch, samples):
    monkeypatch.setattr(manifest, "PARTITION_ROWS", 20)
    for size in (7, 500):
        batches = (manifest.batch_of(samples[at : at + size]) for at in range(0, 500, size))
        manifest.write_batches(batches, tmp_path / str(size))
    assert (tmp_path / "7").read_bytes() == (tmp_path / "500").read_bytes()
    assert all(5 <= len(rows) <= 80 for rows in manifest.partition_rows(tmp_path / "7")[:-1])
    assert list(manifest.read_samples(tmp_path / "7")) == samples


def test_pieces_make_the_file_that_numpy_writes(tmp_path):
    whole, expected = np.arange(3000).reshape(-1, 3), io.BytesIO()
    with ArrayWriter(tmp_path / "a.npy") as writer:
        for piece in np.split(whole, [0, 9, 9, 400]):
            writer.append(piece)
    np.save(expected, whole)
    assert (tmp_path / "a.npy").read_bytes() == expected.getvalue()


def test_parts_are_found_and_summed_whatever_their_keys_share(tmp_path):
    keys = ["f" * 32, "0" * 31 + "2", "0" * 32, "0" * 31 + "1"]
    arrays = [np.zeros(0, "u1"), np.zeros(0, "i4"), np.arange(3), np.arange(2)]
    written = write_shard(tmp_path, digest_of(), zip(keys, arrays, strict=True))
    finish_shards(tmp_path, [written.path])
    finder = PartNumbers(shards := Shards(tmp_path))
    assert finder.find(np.array(keys, "S32")).tolist() == [3, 2, 0, 1]
    with pytest.raises(KeyError):
        finder.find(np.array(["0" * 31 + "3"], "S32"))
    ((_, numbers),) = shards.by_file()
    assert written.checksums == b"".join(checksum_of(shards[number]) for number in numbers)
