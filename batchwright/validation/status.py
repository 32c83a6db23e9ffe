"""Writes what the ledger holds into the sample table."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from batchwright.validation.chunked_table import ChunkedTable, texts_at
from batchwright.validation.ledger import Ledger

LEADING = ("id", "status", "code", "split", "group")
TRAILING = ("warnings", "message", "given_split", "source", "digest")


def status_of(accepted: np.ndarray, chunk: range) -> pa.Array:
    return texts_at(("rejected", "accepted"), accepted[chunk.start : chunk.stop].view(np.int8))


def add_status(table: ChunkedTable, ledger: Ledger) -> None:
    """A rejected sample gets the code and message of its first rejection, and loses its split."""
    for chunk, findings in zip(table.chunks, ledger.findings(), strict=True):
        first = findings[findings["severity"] == "reject"].drop_duplicates("row").set_index("row")
        warned = findings[findings["severity"] == "warn"].drop_duplicates(["row", "code"])
        codes = (warned["code"] + " ").groupby(warned["row"]).sum().astype("str").str.strip()
        columns = {
            "status": status_of(ledger.accepted, chunk),
            "code": _spread(first["code"], chunk),
            "message": _spread(first["message"], chunk),
            "warnings": _spread(codes, chunk).fill_null(""),
        }
        for name in ("split", "group"):
            known = table.array(name, chunk) if name in table else pa.nulls(len(chunk))
            accepted = ledger.accepted[chunk.start : chunk.stop]
            columns[name] = pc.if_else(accepted, known.cast(pa.large_string()), None)
        for name, array in columns.items():
            table.put_chunk(name, chunk, array)
    measurements = [name for name in table.columns if name not in (*LEADING, *TRAILING)]
    table.reorder([*LEADING, *measurements, *TRAILING])


def _spread(texts: pd.Series, chunk: range) -> pa.Array:
    places = np.full(len(chunk), -1)
    places[texts.index.to_numpy("int64") - chunk.start] = np.arange(len(texts))
    return texts_at(texts.tolist(), places)
