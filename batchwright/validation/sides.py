"""Splits as small numbers, in the order of how far they are held out."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchwright.samples import SPLITS
from batchwright.validation.chunked_table import ChunkedTable

NAMES = (*SPLITS, "mixed")
NONE, TRAIN, VALID, TEST, MIXED = range(-1, 4)


def split_numbers(table: ChunkedTable, column: str) -> np.ndarray:
    known = pa.array(NAMES, pa.large_string())
    columns = (table.array(column, chunk).cast(known.type) for chunk in table.chunks)
    places = (pc.index_in(column, known).fill_null(NONE).cast(pa.int8()) for column in columns)
    return np.concatenate(list(places))


def sides_of(splits: np.ndarray, members: np.ndarray) -> np.ndarray:
    """How far each row is held out. It is -1 for those that are not `members`."""
    held_out = splits * ((splits == VALID) | (splits == TEST))
    return np.where(members, held_out, np.int8(-1))
