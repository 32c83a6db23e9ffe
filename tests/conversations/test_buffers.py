"""Workers use their shared memory again, but never while anyone holds it."""

import os
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from batchwright.kinds.conversations.batches.buffers import new_pixels


def filled(numbers):
    tensor, array = new_pixels((300 * (1 + numbers[0] % 7), 1024), np.float32)
    was_used = bool(array[0, 0])
    array[:] = numbers[0] + 1
    return tensor, was_used


def batches(count):
    return DataLoader(range(count), num_workers=1, collate_fn=filled)


def test_what_the_consumer_keeps_is_never_overwritten():
    kept = [
        [tensor, tensor[5:6], tensor.numpy()][n % 3] for n, (tensor, _) in enumerate(batches(40))
    ]
    assert [np.unique(np.asarray(one)).tolist() for one in kept] == [[n + 1] for n in range(40)]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, torch copies each batch")
def test_what_it_drops_is_used_again():
    used = []
    for number, (tensor, was_used) in enumerate(batches(40)):
        assert torch.all(tensor == number + 1)
        assert tensor.untyped_storage().nbytes() == tensor.nbytes
        used.append(was_used)
    assert sum(used) > 25


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_keeps_its_batch_too():
    stream, (reading, writing) = iter(batches(30)), os.pipe()
    first = next(stream)[0].numpy()
    if not (child := os.fork()):
        os.read(reading, 1)
        os._exit(int((first != 1).any()))
    del first
    assert sum(1 for _ in stream) == 29
    os.write(writing, b"!")
    assert os.waitpid(child, 0)[1] == 0
