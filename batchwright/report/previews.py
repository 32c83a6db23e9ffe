"""What the model will see of chosen items."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from batchwright.display import Picture, SourceBlock
from batchwright.errors import BatchwrightError, UsageError, explained
from batchwright.loading.opening import dataset_class
from batchwright.samples import SPLITS
from batchwright.store.built import Built
from batchwright.store.strings import Strings
from batchwright.workspace import Workspace

if TYPE_CHECKING:
    from batchwright.loading.dataset import BuiltDataset

_FILLED_ENOUGH, _ITEMS_TRIED = 0.75, 8
_PLACES_IN_A_STRETCH = np.array(sorted(np.linspace(0.02, 0.98, 25), key=lambda at: abs(at - 0.5)))
_PICTURE_BYTES = 400_000


class Preview(NamedTuple):
    id: str
    sample_row: int
    split: str
    blocks: Sequence[SourceBlock]


def previews(built: Built, rows: Iterable[int]) -> list[Preview]:
    """`rows` are those of `built.arrays`."""
    datasets: dict[str, BuiltDataset] = {}
    made = []
    for row in rows:
        split = SPLITS[built.arrays["split"][row]]
        if split not in datasets:
            datasets[split] = dataset_class(built.kind)(built, split)
        dataset, index = datasets[split], int(built.lists[split].searchsorted(row))
        sample_row = int(built.arrays["sample"][row])
        made.append(Preview(dataset.ids[index], sample_row, split, dataset.preview(index)))
    return made


def lightened(preview: Preview) -> Preview:
    """With photographs as small JPEGs, so that a report stays quick to open and to send."""
    pictures = sum(isinstance(block, Picture) for block in preview.blocks)
    blocks = [
        block._replace(png=_as_jpeg(block.png, 640 if pictures <= 4 else 256))
        if isinstance(block, Picture) and len(block.png) > _PICTURE_BYTES / pictures
        else block
        for block in preview.blocks
    ]
    return preview._replace(blocks=blocks)


def _as_jpeg(png: bytes, side: int) -> bytes:
    from PIL import Image

    image, content = Image.open(io.BytesIO(png)).convert("RGB"), io.BytesIO()
    image.thumbnail((side, side))
    image.save(content, "JPEG", quality=88)
    return min(png, content.getvalue(), key=len)


def typical_rows(built: Built, split: str, count: int) -> list[int]:
    """Items from all over a split, evenly spaced by their chance of being drawn.

    Where a Dataset has `filled_share(index)`, items that are mostly padding give way to others.
    """
    rows = built.lists[split]
    if not len(rows):
        raise UsageError(f"{built.name} has no {split} items. Choose another --split.")
    if count >= len(rows):
        return rows.tolist()
    chances = np.cumsum(built.weights if split == "train" else np.ones(len(rows)))
    filled = getattr(dataset_class(built.kind)(built, split), "filled_share", lambda _: 1)
    chosen = []
    for stretch in range(count):
        places = (stretch + _PLACES_IN_A_STRETCH) / count * chances[-1]
        candidates = chances.searchsorted(places).tolist()
        chosen.append(max(candidates, key=lambda index: min(filled(index), _FILLED_ENOUGH)))
    # One heavy item may take several places.
    others = sorted(range(min(len(rows), 8 * count)), key=lambda index: -filled(index))
    return rows[sorted(list(dict.fromkeys([*chosen, *others]))[:count])].tolist()


def items_of(built: Built, sample_row: int) -> list[int]:
    """The rows of `built.arrays` that come from one row of the sample table."""
    return np.flatnonzero(built.arrays["sample"] == sample_row).tolist()


class FoundId(NamedTuple):
    items: list[int]
    """Rows of `built.arrays`."""
    sample: int | None
    """The row of the sample table, if the id is a sample's."""


def find_id(folder: Path, built: Built | None, wanted: str) -> FoundId:
    """The sample with this id and its items, or else the one item with it."""
    import pyarrow.compute as pc

    from batchwright.report.table_file import TableFile
    from batchwright.store.manifest import valid_unicode

    wanted, table = valid_unicode(wanted), TableFile(folder / "validate" / "samples.parquet")
    for found in table.where(pc.field("id") == wanted, ["id"]):
        row = cast(int, found["place"])
        return FoundId(items_of(built, row) if built else [], row)
    if built:
        offsets = built.lists["id_offsets"]
        names = Strings(built.lists["id_text"], offsets)
        for row in np.flatnonzero(np.diff(offsets) == len(wanted.encode())).tolist():
            if names[row] == wanted:
                return FoundId([row], None)
    alike = table.where(pc.match_substring(pc.field("id"), wanted, ignore_case=True), ["id"])
    hint = f"Ids here are like {table.take(np.array([0]), ['id'])[0][0].as_py()!r}."
    hint = next((f"Did you mean {found['id']!r}?" for found in alike), hint)
    raise UsageError(f"{folder.name} has no sample or item {wanted!r}. {hint}")


def refusal_to_open(workspace: Workspace, name: str) -> str | None:
    """What opening the training split and reading a few items raises now, if anything."""
    try:
        with explained():
            built = Built(workspace, name)  # Not by its root, since it may be streamed.
            dataset = dataset_class(built.kind)(built, "train")
            # Items that are read from the source can fail although the dataset opens.
            for index in range(0, len(dataset), len(dataset) // _ITEMS_TRIED + 1):
                dataset[index]
    except BatchwrightError as error:
        return str(error)
    return None
