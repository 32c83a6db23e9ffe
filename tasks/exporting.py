"""Writes a built dataset's splits and weights in forms that other trainers read."""

from pathlib import Path
from typing import Any

import numpy as np

from batchwright.context import Context
from batchwright.errors import BatchwrightError, UsageError
from batchwright.params import dataset_entries
from batchwright.samples import SPLITS
from batchwright.store.built import Built
from batchwright.tasks.freshness import freshness

_MARK = ".batchwright-export"
"""Lists what an export wrote, which the next one may replace."""


def export_dataset(context: Context[Any], out: Path, dialect: str | None) -> list[str]:
    """Returns the names of what it wrote."""
    built, out = Built(context.workspace, context.name), out.resolve()
    if (found := freshness(context)).state in ("stale", "failed"):
        raise BatchwrightError(
            f"{context.name} is {found.state}. {found.reason} Run `batchwright run {context.name}`."
        )
    _check_apart_from_sources(context, out)
    out.mkdir(parents=True, exist_ok=True)
    _remove_earlier_export(out)
    try:
        table = context.table(["split"])["split"]
        for split in SPLITS:
            if len(built.lists[split]):
                context.kind.export(context, split, out, dialect)
        rows = np.flatnonzero(table.isin(["train", "mixed"]))
        samples = built.arrays["sample"][built.lists["train"]]
        weights = np.bincount(samples, built.weights, len(table))[rows]
        (out / "train.weights.txt").write_text("".join(f"{w!r}\n" for w in weights.tolist()))
    finally:
        written = sorted(path.relative_to(out).as_posix() for path in out.rglob("*"))
        (out / _MARK).write_text("\n".join(written), "utf-8", "surrogateescape")
    return [name for name in written if "/" not in name]


def _check_apart_from_sources(context: Context[Any], out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file. Give --out a folder.")
    for name, entry in dataset_entries(context.workspace).items():
        source = context.workspace.resolve(str(entry.get("source"))).resolve()
        if source.is_relative_to(out) or out.is_relative_to(source):
            raise UsageError(
                f"{out} overlaps {source}, the source of {name}, and sources are never changed. "
                "Give --out another folder."
            )


def _remove_earlier_export(out: Path) -> None:
    mark = out / _MARK
    listed = mark.read_text("utf-8", "surrogateescape").split("\n") if mark.exists() else []
    present = {path.relative_to(out).as_posix(): path for path in out.rglob("*")}
    if foreign := sorted(present.keys() - {*listed, _MARK}):
        raise UsageError(
            f"{out} holds {foreign[0]}, which no export wrote. Give --out a new or empty folder."
        )
    for _, path in sorted(present.items(), reverse=True):
        if path.is_dir() and not path.is_symlink():
            path.rmdir()
        else:
            path.unlink()
