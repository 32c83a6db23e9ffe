"""Writes a built dataset's splits and weights in forms that other trainers read."""

import shutil
from pathlib import Path

import numpy as np

from batchwright.context import Context
from batchwright.errors import BatchwrightError, UsageError
from batchwright.kinds.base import kind_of
from batchwright.samples import SPLITS
from batchwright.store.built import Built
from batchwright.store.table import table_pieces
from batchwright.tasks.freshness import freshness
from batchwright.workspace.params import dataset_entries

_MARK = ".batchwright-export"
"""Lists what an export wrote, which the next one may replace."""
_PARTIAL = f"{_MARK}.partial"


def export_dataset(context: Context, out: Path, dialect: str | None) -> list[str]:
    """Returns the names of what it wrote."""
    built, out = Built(context.workspace, context.name), out.resolve()
    if (found := freshness(context)).state in ("stale", "failed"):
        raise BatchwrightError(
            f"{context.name} is {found.state}. {found.reason} Run `batchwright run {context.name}`."
        )
    _check_apart_from_sources(context, out)
    earlier = _earlier_export(out)
    out.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(partial := out / _PARTIAL, ignore_errors=True)
    try:
        partial.mkdir()
        _write(context, built, partial, dialect)
        written = sorted(path.relative_to(partial).as_posix() for path in partial.rglob("*"))
        for path in earlier:
            if path.is_dir() and not path.is_symlink():
                path.rmdir()
            else:
                path.unlink()
        (out / _MARK).write_text("\n".join(written), "utf-8", "surrogateescape")
        return [path.rename(out / path.name).name for path in sorted(partial.iterdir())]
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _write(context: Context, built: Built, folder: Path, dialect: str | None) -> None:
    for split in SPLITS:
        if len(built.lists[split]):
            kind_of(context).export(context, split, folder, dialect)
    splits, samples = built.lists["sample_split"], built.arrays["sample"][built.lists["train"]]
    weights, first = np.bincount(samples, built.weights, len(splits)), 0
    with (folder / "train.weights.txt").open("w") as file:
        for piece in table_pieces(context.folder, ["split"]):
            rows = first + np.flatnonzero(piece["split"].isin(["train", "mixed"]))
            file.writelines(f"{weight!r}\n" for weight in weights[rows].tolist())
            first += len(piece)


def _check_apart_from_sources(context: Context, out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is a file. Give --out a folder.")
    for name, entry in dataset_entries(context.workspace).items():
        source = context.workspace.resolve(str(entry.get("source"))).resolve()
        source = Path(str(source))  # A URL overlaps no folder.
        if source.is_relative_to(out) or out.is_relative_to(source):
            raise UsageError(
                f"{out} overlaps {source}, the source of {name}, and sources are never changed. "
                "Give --out another folder."
            )


def _earlier_export(out: Path) -> list[Path]:
    """Its files, each before its folder."""
    mark = out / _MARK
    listed = mark.read_text("utf-8", "surrogateescape").split("\n") if mark.exists() else []
    names = {path.relative_to(out).as_posix() for path in out.rglob("*")}
    present = {name for name in names if not name.startswith(_MARK)}
    if foreign := sorted(present.difference(listed)):
        raise UsageError(
            f"{out} holds {foreign[0]}, which no export wrote. Give --out a new or empty folder."
        )
    return [out / name for name in sorted(present, reverse=True)]
