"""Which item is drawn at each position of an epoch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, ClassVar

import numpy as np

from batchwright.errors import UsageError
from batchwright.loading.keyed import fractions, key_of, permuted


class Draws(ABC):
    name: ClassVar[str]
    size: int
    """The number of draws in an epoch."""
    totals: np.ndarray | None = None
    """The running total of the items' weights. None if an epoch draws each item once."""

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
    totals: np.ndarray

    def __init__(self, weights: Any, count: int) -> None:
        values = _checked_weights(weights, count)
        # Unlike a sum, a running sum adds in one order on every processor.
        with np.errstate(over="ignore"):
            self.totals, self.size = np.cumsum(values, out=values), count
        if not 1e-300 < self.totals[-1] < np.inf:
            raise UsageError(
                f"The weights add up to {self.totals[-1]:g}, so nothing can be drawn. Make at "
                "least one of them positive, and their total an ordinary number."
            )

    def at(self, seed: int, epoch: int, positions: np.ndarray) -> np.ndarray:
        targets = fractions(key_of("weights", seed, epoch), positions) * self.totals[-1]
        return first_above(self.totals, targets)


class Mixed(Draws):
    """A fixed count from each part an epoch. Each part runs on through epochs of its own."""

    name = "mixed"
    totals: np.ndarray

    def __init__(self, parts: Sequence[Draws], counts: Sequence[int]) -> None:
        self._parts, self._counts, self.size = parts, counts, sum(counts)
        totals = []
        for part, count, before in zip(parts, counts, accumulate(counts, initial=0), strict=False):
            own = np.arange(1, part.size + 1) if part.totals is None else part.totals
            totals.append(before + own / own[-1] * count)
        self.totals = np.concatenate(totals)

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
    # One bisection of all the targets at once lets their cache misses overlap, which makes it
    # several times faster than `searchsorted` on millions of weights.
    found, span = np.zeros(len(targets), np.int64), len(totals)
    while half := span // 2:
        found += (totals[half - 1 :].take(found) <= targets) * half
        span -= half
    return found


def _checked_weights(weights: Any, count: int) -> np.ndarray:
    try:
        values = np.asarray(weights).astype(np.float64)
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
    return values
