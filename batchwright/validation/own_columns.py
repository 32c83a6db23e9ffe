"""Adds the user's own columns to the sample table. All the values of one decide its type."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from batchwright.store.manifest import text_sizes, valid_unicode
from batchwright.store.spool import Spool
from batchwright.store.table import to_frame
from batchwright.validation.chunked_table import ChunkedTable

OWN = "\0own"
"""The column that has them as JSON, a sample a row."""


@dataclass
class _Values:
    """A column is numbers or booleans if all its values are, and text otherwise."""

    types: set[type] = field(default_factory=set)
    largest: int = 0

    def observe(self, values: Sequence[object]) -> None:
        self.types |= (types := set(map(type, values)) - {type(None)})
        if int in types:
            self.largest = max(self.largest, *(abs(one) for one in values if type(one) is int))

    def array(self, values: list[object]) -> pa.Array:
        is_exact = self.largest < 2 ** (53 if float in self.types else 63)
        if (self.types <= {int, float} and is_exact) or self.types in ({bool}, {str}):
            return arrow_array(values)
        return arrow_array([_as_text(value) for value in values])


def arrow_array(values: np.ndarray | Sequence[object]) -> pa.Array:
    """NaN counts as no value."""
    try:
        array = pa.array(values)
    except UnicodeEncodeError:
        array = pa.array([value and valid_unicode(str(value)) for value in values])
    if pa.types.is_floating(array.type):
        return pa.array(array.to_numpy(zero_copy_only=False), from_pandas=True)
    return array.cast(pa.large_string()) if pa.types.is_string(array.type) else array


def typed_column(values: list[object]) -> pd.Series:
    (seen := _Values()).observe(values)
    return to_frame(pa.table({"column": seen.array(values)}))["column"]


def add_own_columns(table: ChunkedTable, reserved: Collection[str]) -> None:
    columns: dict[str, _Values] = defaultdict(_Values)
    with Spool[list[object]](table.folder) as spool:
        for chunk in table.chunks:
            if text_sizes(cells := table.array(OWN, chunk)).any():
                rows = json.loads(f"[{','.join(cell or '{}' for cell in cells.to_pylist())}]")
                orders = dict.fromkeys(map(tuple, rows))
                for name in dict.fromkeys(name for order in orders for name in order):
                    columns[name].observe(values := [row.get(name) for row in rows])
                    spool.add((name, chunk), values)

        def arrays(name: str) -> Iterator[pa.Array]:
            for chunk in table.chunks:
                yield columns[name].array(next(spool.values((name, chunk)), [None] * len(chunk)))

        for name in columns:
            table.put(free_name(valid_unicode(name), table, reserved), arrays(name))


def free_name(name: str, table: ChunkedTable, reserved: Collection[str]) -> str:
    """A user's column whose name is in use gets `meta_` before it."""
    while name in table or name in reserved or name.startswith("\0"):
        name = f"meta_{name}"
    return name


def _as_text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)
