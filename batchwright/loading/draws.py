"""Which item is drawn at each position of an epoch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from batchwright.errors import UsageError
from batchwright.loading.keyed import fractions, key_of, permuted


class Draws(ABC):
    name: ClassVar[str]
    size: int
    """The number of draws in an epoch."""
    weights: np.ndarray | None = None
    """In proportion to how often each item is drawn. None if an epoch draws each one once."""

    @abstractmethod
    def at(self, seed: int, epoch: int, positions: np.ndarray) -> np.ndarray:
        """The index of the item at each of these positions."""


@dataclass
class InOrder(Draws):
    name = "in order"
    size: int

    def at(self, seed: int, epoch: int, positions: np.ndarray) -> np.ndarray:
        return positions


@dataclass
class Shuffled(Draws):
    name = "shuffled"
    size: int

    def at(self, seed: int, epoch: int, positions: np.ndarray) -> np.ndarray:
        return permuted(key_of("shuffle", seed, epoch), self.size, positions)


class Weighted(Draws):
    """Independent draws, with replacement."""

    name = "weighted"
    weights: np.ndarray

    def __init__(self, weights: np.ndarray) -> None:
        self.weights, self.size = weights, len(weights)

    @cached_property
    def _totals(self) -> np.ndarray:
        # Unlike a sum, a running sum adds in one order on every processor.
        return np.cumsum(self.weights)

    def at(self, seed: int, epoch: int, positions: np.ndarray) -> np.ndarray:
        targets = fractions(key_of("weights", seed, epoch), positions) * self._totals[-1]
        return first_above(self._totals, targets)


class Mixed(Draws):
    """A fixed count from each part an epoch. Each part runs on through epochs of its own."""

    name = "mixed"

    def __init__(
        self, parts: Sequence[Draws], counts: Sequence[int], weights: np.ndarray | None
    ) -> None:
        self._parts, self._counts = parts, counts
        self.size, self.weights = sum(counts), weights

    def at(self, seed: int, epoch: int, positions: np.ndarray) -> np.ndarray:
        slots = permuted(key_of("mix", seed, epoch), self.size, positions)
        indices = np.empty_like(slots)
        first_slot = first_index = 0
        for number, (part, count) in enumerate(zip(self._parts, self._counts, strict=True)):
            own = np.flatnonzero((slots >= first_slot) & (slots < first_slot + count))
            passes, places = np.divmod(epoch * count + slots[own] - first_slot, part.size)
            for one in np.unique(passes).tolist():
                now = passes == one
                drawn = part.at(key_of("part", seed, number), one, places[now])
                indices[own[now]] = first_index + drawn
            first_slot += count
            first_index += part.size
        return indices


def first_above(totals: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Where running totals first exceed each target, which is never at a weight of zero."""
    return np.searchsorted(totals, targets, side="right")


def checked_weights(weights: Any, count: int) -> np.ndarray:
    """A private copy of a caller's weights."""
    try:
        values = np.asarray(weights, np.float64).copy()
    except (TypeError, ValueError) as error:
        raise UsageError(f"weights must be numbers, one for each item: {error}.") from error
    if values.shape != (count,):
        raise UsageError(
            f"weights has the shape {values.shape}, but the dataset has {count:,} items. "
            "Give one number for each of its `ids`."
        )
    if not (values.min() >= 0 and values.max() < np.inf):
        wrong = np.flatnonzero(~(np.isfinite(values) & (values >= 0)))[0]
        raise UsageError(f"weights[{wrong}] is {values[wrong]}. Give finite numbers from 0 up.")
    if not values.any():
        raise UsageError("All weights are 0, so nothing can be drawn. Make one of them positive.")
    values /= values.max()  # So that their total neither overflows nor loses precision.
    return values
