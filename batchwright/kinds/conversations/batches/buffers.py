"""Memory for a batch's pixels, which a DataLoader worker hands over without copying.

Touching fresh shared memory takes five times as long as normalising into it, so a worker uses its
buffers again. Each batch is lent through an open file of its own that holds a shared `flock`. The
kernel drops that lock only when no process has the file open or mapped any more, so a tensor that
anyone still holds is never overwritten.
"""

import fcntl
import math
import mmap
import os
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import get_worker_info

_WORTH_LENDING_BYTES = 1 << 20
_BUFFERS_KEPT = 12
_buffers: list["_Buffer"] = []


def new_pixels(shape: tuple[int, int], dtype: type[np.generic]) -> tuple[torch.Tensor, np.ndarray]:
    """An uninitialised tensor, and an array through which to fill it."""
    count = math.prod(shape)
    nbytes = count * np.dtype(dtype).itemsize
    if nbytes < _WORTH_LENDING_BYTES or get_worker_info() is None or not _can_lend():
        array = np.empty(shape, dtype)
        return torch.from_numpy(array), array
    buffer = _free_buffer(nbytes)
    array = np.frombuffer(buffer.memory, dtype, count).reshape(shape)
    tensor = torch.from_numpy(np.empty(0, dtype)).new_empty(0)
    return tensor.set_(buffer.lend(nbytes), 0, shape, (shape[1], 1)), array


def _can_lend() -> bool:
    return (
        hasattr(os, "memfd_create")
        and hasattr(torch.UntypedStorage, "_new_shared_fd_cpu")
        and torch.multiprocessing.get_sharing_strategy() == "file_descriptor"
        and Path("/proc/self/fd").is_dir()
    )


def _free_buffer(nbytes: int) -> "_Buffer":
    free = [buffer for buffer in _buffers if buffer.is_free()]
    if fitting := [buffer for buffer in free if len(buffer.memory) >= nbytes]:
        return fitting[0]
    if free or len(_buffers) == _BUFFERS_KEPT:
        _buffers.remove(dropped := (free or _buffers)[0])
        os.close(dropped.descriptor)
    # Pages that are never touched cost nothing, so there is room for larger batches.
    _buffers.append(_Buffer(4 * nbytes))
    return _buffers[-1]


class _Buffer:
    def __init__(self, nbytes: int) -> None:
        self.descriptor = os.memfd_create("batchwright-pixels")
        os.ftruncate(self.descriptor, nbytes)
        self.memory = mmap.mmap(self.descriptor, nbytes)

    def is_free(self) -> bool:
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        fcntl.flock(self.descriptor, fcntl.LOCK_UN)
        return True

    def lend(self, nbytes: int) -> torch.UntypedStorage:
        loan = os.open(f"/proc/self/fd/{self.descriptor}", os.O_RDWR)
        try:
            fcntl.flock(loan, fcntl.LOCK_SH)
            # How torch itself receives a shared tensor. It keeps a duplicate of the descriptor.
            return torch.UntypedStorage._new_shared_fd_cpu(loan, nbytes)  # type: ignore[attr-defined]
        finally:
            os.close(loan)
