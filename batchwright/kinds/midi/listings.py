"""Matches the rows of listings to samples, and gives those their splits and columns."""

import posixpath
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from batchwright.errors import SourceError
from batchwright.kinds.midi.listing_files import read_columns
from batchwright.samples import SPLITS, Sample, split_named
from batchwright.terminal import counted

_MAX_FOLDERS_ABOVE = 32


def apply_listings(
    samples: Sequence[Sample], tables: Mapping[str, bytes], named: bool, warn: Callable[[str], None]
) -> None:
    """Gives samples their rows' splits and other columns. A `named` listing must match some."""
    if not (tables and samples):
        return
    ids = [_spelling(sample.id) for sample in samples]
    places, unused = _places(ids), []
    given: dict[int, str] = {}
    for origin, content in tables.items():
        columns = read_columns(content, origin)
        has_column, splits = "split" in columns, columns.pop("split", [])
        matches = _matched_rows(columns, ids, places, posixpath.dirname(origin)) if splits else []
        names_files = any(place is not None for place in matches)
        if named and not names_files:
            raise SourceError(
                f"{origin} needs a column `split`, and one that names files like "
                f"{samples[0].id!r}. Correct it, or `listing`."
            )
        if not named and not (names_files and any(split_named(str(word)) for word in splits)):
            unused += [origin] * has_column
            continue
        for row, place in enumerate(matches):
            if place is not None:
                sample = samples[place]
                own = {name: values[row] for name, values in columns.items()}
                sample.columns = {**own, **sample.columns}
                if split := _split_in(splits[row], origin):
                    if given.setdefault(place, split) != split:
                        raise SourceError(
                            f"{origin} puts {sample.id} in {split}, but it is also listed in "
                            f"{given[place]}. Keep one row, or name one file in `listing`."
                        )
                    sample.split = split
        if missing := matches.count(None):
            warn(f"{origin} has {counted(missing, 'row')} for which there is no file.")
    if unused:
        warn(
            f"{counted(len(unused), 'table')}, such as {unused[0]}, mentioned splits but did not "
            f"put these files in {', '.join(SPLITS)}. Name one in `listing` to see why."
        )
    if given and (left := sum(sample.split is None for sample in samples)):
        warn(f"The listing gives no split for {counted(left, 'file')}, so the shares decide.")


def _split_in(value: Any, origin: str) -> str | None:
    if value in (None, ""):
        return None
    if split := split_named(str(value)):
        return split
    raise SourceError(
        f"{origin} has the split {value!r}. Use {', '.join(SPLITS)}, or set listing: none."
    )


def _spelling(value: Any) -> str:
    text = unicodedata.normalize("NFC", str(value).strip().replace("\\", "/"))
    return posixpath.normpath(text)


def _places(ids: list[str]) -> dict[str, int]:
    """Each sample's place by its id, and by each shorter form that only it has."""
    places: dict[str, int] = {}
    for names in (ids, [posixpath.basename(name) for name in ids]):
        for forms in (names, [name.rpartition(".")[0] for name in names]):
            uses = Counter(forms)
            for place, form in enumerate(forms):
                if uses[form] == 1:
                    places.setdefault(form, place)
    return places


def _matched_rows(
    columns: dict[str, list[Any]], ids: list[str], places: Mapping[str, int], folder: str
) -> list[int | None]:
    """The sample of each row, by the column that names most. That column is removed."""

    def place_of(cell: Any) -> int | None:
        beside = places.get(_spelling(f"{folder or '.'}/{cell}"))
        return places.get(_spelling(cell)) if beside is None else beside

    found = {name: list(map(place_of, cells)) for name, cells in columns.items()}
    if all(place is None for matches in found.values() for place in matches):
        whole = {name: place for place, name in enumerate(ids)}
        found = {name: _matched_below(cells, whole) for name, cells in columns.items()}

    def merit(name: str) -> tuple[bool, int]:
        # A row number can look like the stem of 17.mid, so numbers are the last resort.
        matched = len(set(found[name]) - {None})
        return matched > 0 and any(isinstance(cell, str) for cell in columns[name]), matched

    if (best := max(found, key=merit, default=None)) is None:
        return []
    del columns[best]
    return found[best]


def _matched_below(cells: list[Any], places: Mapping[str, int]) -> list[int | None]:
    """For paths that start above the source: from the one folder under which most name a file."""
    under: dict[str, dict[int, int]] = defaultdict(dict)
    for row, cell in enumerate(cells):
        parts = _spelling(cell).split("/")
        for depth in range(1, min(len(parts), _MAX_FOLDERS_ABOVE)):
            if (place := places.get("/".join(parts[depth:]))) is not None:
                under["/".join(parts[:depth])][row] = place
                break
    ranked: list[dict[int, int]] = [*under.values(), {}, {}]
    best, second, *_ = sorted(ranked, key=len, reverse=True)
    return [best.get(row) if len(best) > len(second) else None for row in range(len(cells))]
