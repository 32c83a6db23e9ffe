"""How the weights change what training draws."""

from typing import NamedTuple

import pandas as pd

from batchwright.store.built import Built
from batchwright.store.table import read_table

_MOST_CLASSES = 12


class Balance(NamedTuple):
    column: str
    rows: list[tuple[str, float, float]]
    """Each value, its share of the training items, and its share of the draws."""


def balance_of(built: Built) -> Balance | None:
    """By the column that the weights come from. A kind's own methods have its own tables."""
    named = built.settings["weights"]["column"]
    column = {"group": "group", "balanced": named, "column": named}.get(built.weight_method)
    if column is None:
        return None
    samples = built.arrays["sample"][built.lists["train"]]
    values = read_table(built.folder, [column])[column].iloc[samples].astype("str").fillna("(none)")
    weights = pd.Series(built.weights).groupby(values.to_numpy())
    shares = pd.DataFrame({"before": weights.size() / len(samples), "after": weights.sum()})
    shares = shares.sort_values("before", ascending=False, kind="stable")
    if len(shares) > _MOST_CLASSES:
        rest = shares.iloc[_MOST_CLASSES - 1 :]
        others = rest.sum().to_frame(f"{len(rest):,} others").T
        shares = pd.concat([shares.iloc[: _MOST_CLASSES - 1], others])
    return Balance(column, [(str(value), old, new) for value, old, new in shares.itertuples()])
