"""How the weights change what training draws."""

from typing import NamedTuple

import numpy as np

from batchwright.report.table_file import TableFile
from batchwright.store.built import Built
from batchwright.store.table import SAMPLES

_MOST_CLASSES = 12


class Balance(NamedTuple):
    column: str
    rows: list[tuple[str, float, float]]
    """Each value, its share of the training items, and its share of the draws."""
    others: str | None
    """The label of the last row, if it sums up the rarer values."""


def balance_of(built: Built) -> Balance | None:
    """By the column that the weights come from. A kind's own methods have its own tables."""
    named = built.settings["weights"]["column"]
    column = {"group": "group", "balanced": named, "column": named}.get(built.weight_method)
    if column is None:
        return None
    table = TableFile(built.folder / "validate" / SAMPLES)
    samples = built.arrays["sample"][built.lists["train"]]
    keys = table.hashes(column)[samples]  # There may be as many values as samples.
    counts, values = _commonest(keys)
    shown = values[: _MOST_CLASSES if len(values) <= _MOST_CLASSES else _MOST_CLASSES - 1]
    names = table.take(samples[[(keys == key).argmax() for key in shown]], [column])[0].to_pylist()
    rows = [
        (_label(name), float(count / len(keys)), float(built.weights.sum(where=keys == key)))
        for name, key, count in zip(names, shown, counts, strict=False)
    ]
    rows.sort(key=lambda row: (-row[1], row[0]))
    if len(shown) == len(values):
        return Balance(column, rows, None)
    others, is_other = f"{len(values) - len(shown):,} others", ~np.isin(keys, shown)
    rest = others, float(is_other.mean()), float(built.weights.sum(where=is_other))
    return Balance(column, [*rows, rest], others)


def _commonest(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How often each different key occurs, and the keys, the commonest first."""
    values, counts = np.unique(keys, return_counts=True)
    order = (-counts).argsort(kind="stable")
    return counts[order], values[order]


def _label(value: object) -> str:
    return "(none)" if value is None else str(value)
