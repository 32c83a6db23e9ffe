"""Lists the items, with their samples and splits, in arrays that open without being parsed."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd

from batchwright import terminal
from batchwright.context import Context
from batchwright.errors import UsageError
from batchwright.kinds.base import kind_of
from batchwright.kinds.partitioned import does_many
from batchwright.samples import SPLITS, Index
from batchwright.store.array_files import ArrayWriter
from batchwright.store.documents import Summary
from batchwright.store.hashing import write_json
from batchwright.store.shards import Shards
from batchwright.store.strings import pack_strings
from batchwright.store.table import column_names, shadow_warnings, table_pieces


def run(context: Context, folder: Path) -> Summary:
    kind, shards = kind_of(context), Shards(context.folder / "encode")
    if does_many(kind, "index"):
        label, made = f"{context.name}: indexing", kind.index_pieces(context, shards)
        pieces = terminal.progress(made, label, None, lambda piece: len(piece.sample))
    else:
        pieces = iter([kind.index(context, shards)])
    names = (pd.Index(piece["split"]) for piece in table_pieces(context.folder, ["split"]))
    sample_split = np.concatenate([pd.Index(SPLITS).get_indexer(n).astype(np.int8) for n in names])
    with _Arrays(folder) as out:
        for index in pieces:
            _append_items(out, index, sample_split)
        counts = {f"{name}_items": out.rows(f"lists/{name}") for name in SPLITS}
        if not counts["train_items"]:
            raise UsageError(
                "Nothing is left to train on: the training samples give no item. Lower "
                "split.valid and split.test, or make the items smaller."
            )
        out.append("lists/sample_split", sample_split)
        if fields := context.settings.metadata.fields:
            context.warnings += shadow_warnings(fields, column_names(context.folder))
            for piece in table_pieces(context.folder, fields):
                out.append_strings("lists/field", _as_json(piece))
    (folder / "tables").mkdir(exist_ok=True)
    shutil.copyfile(context.folder / "validate/contents.npy", folder / "lists/sample_digest.npy")
    write_json(folder / "info.json", dict(index.info))
    return {"metrics": {**counts, **index.metrics}}


class _Arrays(ExitStack):
    """The files of the index, by their paths with no suffix."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder, self._writers = folder, dict[str, ArrayWriter]()

    def rows(self, name: str) -> int:
        return self._writers[name].rows if name in self._writers else 0

    def append(self, name: str, piece: np.ndarray) -> None:
        if name not in self._writers:
            self._writers[name] = self.enter_context(ArrayWriter(self._folder / f"{name}.npy"))
        self._writers[name].append(piece)

    def append_strings(self, name: str, strings: Iterable[str]) -> None:
        (text, offsets), has_begun = pack_strings(strings), bool(self.rows(f"{name}_offsets"))
        self.append(f"{name}_offsets", offsets[has_begun:] + self.rows(f"{name}_text"))
        self.append(f"{name}_text", text)


def _append_items(out: _Arrays, index: Index, sample_split: np.ndarray) -> None:
    sample = np.asarray(index.sample, np.int64)
    split = sample_split[sample] if index.split is None else np.asarray(index.split, np.int8)
    if (split < 0).any():
        raise ValueError("the kind listed an item that belongs to no split")
    for place, name in enumerate(SPLITS):
        out.append(f"lists/{name}", np.flatnonzero(split == place) + out.rows("items/sample"))
    out.append_strings("lists/id", index.ids)
    for name, array in {**index.arrays, "sample": sample, "split": split}.items():
        out.append(f"items/{name}", array)
    for name, array in index.tables.items():
        out.append(f"tables/{name}", array)


def _as_json(table: pd.DataFrame) -> Iterator[str]:
    for record in table.astype(object).where(table.notna(), None).to_dict("records"):
        yield json.dumps(record)
