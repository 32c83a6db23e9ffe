"""Finds a folder that no scene reads, and whose files could be the labels."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from batchwright.errors import Rejected, SourceError
from batchwright.kinds.base import Detection
from batchwright.kinds.change.layouts.inference import OTHER_WORDS
from batchwright.kinds.change.layouts.listing import SceneFiles
from batchwright.kinds.change.layouts.names import without_suffix
from batchwright.kinds.change.reading.files import Files
from batchwright.kinds.change.scenes.scene import Window
from batchwright.kinds.change.scenes.spec import SceneSpec

_MOST_LEVELS, _SIDE_SEEN = 32, 512
_PARTS_OF_THE_LABEL = ("label1", "label2")  # S2Looking's


def require_no_rival(specs: Sequence[SceneSpec], listing: SceneFiles, found: Detection) -> None:
    """For `add`, once the scan has ended. Whatever a folder's name, its files' names tell."""
    settings, layout = listing.settings, found.settings["layout"]
    chosen = settings.folders.label or settings.patterns.label or settings.polygons.file
    if chosen or layout not in ("levir_cd", "second", "pattern"):
        return
    setting = "patterns.label" if layout == "pattern" else "folders.label"
    choice = "the name of their folder"
    if layout == "pattern":
        choice = f"their pattern, such as {found.settings.get(setting)}"
    if masks := [spec["labels"]["mask"] for spec in specs if "mask" in spec.get("labels", ())]:
        for rival, mask in _namesakes(masks, listing):
            raise SourceError(
                f"In {listing.source}, the labels could be files such as {mask} or such as "
                f"{rival}. Choose by setting {setting} to {choice}."
            )
    elif not any(spec.get("labels") for spec in specs):
        images = [spec["frames"][0]["assets"][0]["file"] for spec in specs]
        for rival, _ in _namesakes(images, listing):
            found.notes.append(
                f"Files such as {rival} look like masks, and are not read. If they are the labels, "
                f"name them with {setting}."
            )
            return


def _namesakes(paths: Sequence[str], listing: SceneFiles) -> Iterator[tuple[str, str]]:
    """A mask of each unread folder whose files are mostly named like `paths`, and its namesake."""
    named = {_name(path): path for path in paths}
    unread: dict[str, list[str]] = defaultdict(list)
    for path in listing.images:
        if path not in listing.used:
            unread[posixpath.dirname(path)].append(path)
    for folder, own in unread.items():
        alike, word = [p for p in own if _name(p) in named], posixpath.basename(folder).lower()
        other = word in _PARTS_OF_THE_LABEL or OTHER_WORDS.search(word)
        if 2 * len(alike) >= len(own) and not other and _is_like_a_mask(alike[0], listing):
            yield alike[0], named[_name(alike[0])]


def _name(path: str) -> str:
    return without_suffix(posixpath.basename(path))


def _is_like_a_mask(path: str, listing: SceneFiles) -> bool:
    """Grey in 8 bits, or of few levels."""
    with suppress(Rejected):
        raster = Files(listing.root, listing.settings.limits)[path]
        corner = Window(0, 0, *(min(length, _SIDE_SEEN) for length in raster.size))
        values = raster.read(range(1, min(raster.file.count, 3) + 1), corner)
        grey = values.dtype == np.uint8 and (values == values[0]).all()
        return bool(grey) or len(np.unique(values)) <= _MOST_LEVELS
    return False
