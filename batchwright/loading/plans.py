"""Arranges an epoch's draws into the rows of its batches, a pool of them at a time."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from batchwright.loading.draws import Draws
from batchwright.loading.keyed import key_of, permutation

_PLAIN_POOL = 2**14
_FEWEST_STEPS, _USUAL_STEPS, _USUAL_DRAWS = 8, 64, 4096


class Pool(NamedTuple):
    """The rows of an epoch from `start` up to `stop`."""

    start: int
    stop: int
    indices: np.ndarray
    positions: np.ndarray
    """Of each draw in the epoch. They key the items' own randomness."""
    bounds: np.ndarray | None = None
    """Where each row starts among `indices`, and the last ends. None for one item a row."""


class Plan(ABC):
    size: int
    """The number of rows, which is the same in every epoch."""

    @abstractmethod
    def pool(self, seed: int, epoch: int, row: int) -> Pool:
        """The pool that holds this row. Making it takes no knowledge of those before it."""


class Plain(Plan):
    def __init__(self, draws: Draws) -> None:
        self._draws, self.size = draws, draws.size

    def pool(self, seed: int, epoch: int, row: int) -> Pool:
        stop = min(row + _PLAIN_POOL, self.size)
        positions = np.arange(row, stop)
        return Pool(row, stop, self._draws.at(seed, epoch, positions), positions)


class Grouped(Plan):
    """Sorts some steps' draws by length, cuts them into global batches, and shuffles those."""

    def __init__(self, draws: Draws, lengths: np.ndarray, global_batch_size: int) -> None:
        self._draws, self._lengths, self._batch = draws, lengths, global_batch_size
        self.size = draws.size
        # Sorting a whole epoch at once would put the same items together every time.
        half = -(-self.size // (2 * global_batch_size))
        usual = max(_USUAL_STEPS, _USUAL_DRAWS // global_batch_size)
        self._pool = global_batch_size * min(max(half, _FEWEST_STEPS), usual)

    def pool(self, seed: int, epoch: int, row: int) -> Pool:
        start = row - row % self._pool
        stop = min(start + self._pool, self.size)
        indices = self._draws.at(seed, epoch, np.arange(start, stop))
        # A short last batch keeps its random draws, so that `drop_last` favours no length.
        steps = len(indices) // self._batch
        whole = steps * self._batch
        lengths = self._lengths[indices[:whole]].astype(np.int64)
        batches = np.argsort(-lengths, kind="stable").reshape(steps, self._batch)
        batches = batches[permutation(key_of("groups", seed, epoch, start), steps)]
        order = np.concatenate([batches.ravel(), np.arange(whole, len(indices))])
        return Pool(start, stop, indices[order], start + order)
