"""Computes a sampler weight for each training item, from the index and with no decoding."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from batchwright.context import Context
from batchwright.errors import UsageError
from batchwright.kinds.base import kind_of
from batchwright.store.documents import Summary
from batchwright.store.hashing import read_json
from batchwright.store.shards import map_array


class _TrainingArrays(Mapping[str, np.ndarray]):
    """The index's arrays, cut to the training items. Only those that are asked for are read."""

    def __init__(self, index: Path) -> None:
        self._paths = {path.stem: path for path in (index / "items").glob("*.npy")}
        self._rows, self._read = map_array(index / "lists" / "train.npy"), dict[str, np.ndarray]()

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._read:
            self._read[name] = map_array(self._paths[name])[self._rows]
        return self._read[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


def run(context: Context, folder: Path) -> Summary:
    index, kind = context.folder / "index", kind_of(context)
    arrays = _TrainingArrays(index)
    settings = context.settings.weights
    method = settings.method or kind.default_weight_method(read_json(index / "info.json"))
    if method in kind.weight_methods:
        weights = np.asarray(kind.weights(method, arrays, context), np.float64)
    else:
        weights = _common_weights(method, arrays["sample"], context)
    if not weights.any():
        raise UsageError(
            f"weights.method {method} gives every training item a weight of 0. Choose another."
        )
    # Exact sums, since numpy's depend on the processor's vector width.
    weights = weights / math.fsum(weights)
    np.save(folder / "weights.npy", weights)
    metrics = {
        "effective_sample_size": round(1 / math.fsum(weights**2), 2),
        "zero_weights": int((weights == 0).sum()),
    }
    return {"method": method, "metrics": metrics}


def _common_weights(method: str, samples: np.ndarray, context: Context) -> np.ndarray:
    if method == "uniform":
        return np.ones(len(samples))
    import pandas as pd

    from batchwright.store.table import column_names, shadow_warnings

    name = "group" if method == "group" else str(context.settings.weights.column)
    column = context.table([name])[name].iloc[samples]
    if method != "group":
        context.warnings += shadow_warnings([name], column_names(context.folder))
    if method == "column":
        numbers = pd.to_numeric(column, errors="coerce").to_numpy("float64", na_value=np.nan)
        if len(wrong := np.flatnonzero(~(np.isfinite(numbers) & (numbers >= 0)))):
            sample = context.table(["id"])["id"].iloc[samples[wrong[0]]]
            raise UsageError(
                f"weights.column: {name} is {column.iloc[wrong[0]]} for {sample}. Give every "
                "training sample a number from 0 up."
            )
        return numbers
    classes = pd.factorize(column, use_na_sentinel=False)[0]
    if method == "balanced":
        return 1 / np.bincount(classes)[classes]
    one_item_a_sample = np.unique(samples, return_index=True)[1]
    return 1 / np.bincount(classes[one_item_a_sample])[classes]
