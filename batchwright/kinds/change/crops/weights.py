"""Sampler weights, from each crop's numbers of changed and unchanged pixels."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

import numpy as np

from batchwright.errors import UsageError, unknown

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

METHODS = ("ratio_pct", "ratio_split", "pos_neg")
BY_CLASS = "class_balance"


class CountedCrops(Protocol):
    def pixel_counts(self) -> tuple[np.ndarray, np.ndarray]: ...

    def class_counts(self) -> dict[int, np.ndarray]: ...


def sampler_weights(
    changed: ArrayLike, unchanged: ArrayLike, method: str = "ratio_pct"
) -> np.ndarray:
    """Returns a weight for each crop, from its numbers of changed and unchanged pixels.

    The weights are float64, and sum to 1. A crop with no labelled pixel gets 0.
    """
    return weigh(changed, unchanged, method, lambda text: warnings.warn(text, stacklevel=4))


def compute_dataset_example_weights(
    dataset: CountedCrops, weight_method: str = "ratio_pct"
) -> np.ndarray:
    """Returns a weight for each crop of a dataset, from the counts in its index."""
    if weight_method == BY_CLASS:
        return class_weights(np.array(list(dataset.class_counts().values())).T)
    return sampler_weights(*dataset.pixel_counts(), weight_method)


def class_weights(counts: np.ndarray | None) -> np.ndarray:
    """From crops x classes of pixel counts. Each class has an equal share of the draws, which it
    spreads over the crops by how many of its pixels they hold."""
    if counts is None or not counts.any():
        raise UsageError(
            f"Cannot weigh by {BY_CLASS}: no crop has a pixel of a class. Set mask.classes or a "
            "semantic task_mode, or choose another method."
        )
    present = counts[:, counts.any(axis=0)]
    shares = sum(column / column.sum() for column in present.T)
    return np.asarray(shares) / present.shape[1]


def weigh(
    changed: ArrayLike, unchanged: ArrayLike, method: str, warn: Callable[[str], None]
) -> np.ndarray:
    if method not in METHODS:
        raise unknown("weight method", method, METHODS)
    ones, zeros = np.asarray(changed, np.float64), np.asarray(unchanged, np.float64)
    if ones.ndim != 1 or ones.shape != zeros.shape or not _are_counts(ones, zeros):
        raise UsageError("Give two equally long lists of pixel counts, each from 0 up.")
    labelled = ones + zeros > 0
    if not labelled.any():
        raise UsageError(
            f"Cannot weigh by {method}: no crop has a labelled pixel. Check the labels and the "
            "`mask` settings, or draw uniformly."
        )
    ratios = ones[labelled] / (ones + zeros)[labelled]
    shares = _shares(ratios, method)
    if shares is None:
        warn(f"{method} cannot tell these crops apart, so the labelled ones get uniform weights.")
        shares = np.ones(len(ratios))
    weights = np.zeros(len(ones))
    weights[labelled] = shares / math.fsum(shares)
    return weights


def _are_counts(*arrays: np.ndarray) -> bool:
    return all((np.isfinite(array) & (array >= 0)).all() for array in arrays)


def _shares(ratios: np.ndarray, method: str) -> np.ndarray | None:
    upper = ratios > 0
    if method == "ratio_pct":
        return ratios + ratios[upper].min() if upper.any() else None
    if method == "ratio_split":
        # No ratio lies between this one and the interpolated quantile, which rounding could blur.
        quartile = np.quantile(ratios, 0.75, method="higher")
        upper = ratios >= quartile
        if upper.all():
            upper = ratios > quartile
    count = int(upper.sum())
    if count in (0, len(ratios)):
        return None
    return np.where(upper, 1 / count, 1 / (len(ratios) - count))
