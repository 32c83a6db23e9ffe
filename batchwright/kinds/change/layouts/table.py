"""A table with a row for each pair, which names the pair's files."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping

from batchwright.errors import SourceError, UsageError
from batchwright.findings import Finding
from batchwright.kinds.change.layouts.listing import SceneFiles
from batchwright.kinds.change.layouts.names import is_image, iso_date, without_suffix
from batchwright.kinds.change.layouts.roles import DATES, MAPS, ROLES, frame_of, with_labels
from batchwright.kinds.change.scenes.spec import SceneSpec
from batchwright.samples import SPLITS, Sample, split_named
from batchwright.sources.matching import spelling
from batchwright.sources.tables import Columns, MissingColumn, read_side_table
from batchwright.sources.urls import is_url, masked
from batchwright.terminal import counted

_OWN = (*ROLES, "id", "split")
_TIMES = ("date_before", "date_after")
_TEXT, _BINARY = (".csv", ".tsv", ".txt", ".json", ".jsonl"), (".xlsx", ".parquet")
_LARGEST_UNASKED = 2**28
"""A larger file is read as a table only if `layout` says so: it may be another kind's manifest."""


def find(listing: SceneFiles) -> str | None:
    return (
        "table" if listing.source.is_file() and lists_pairs(listing, listing.source.name) else None
    )


def lists_pairs(listing: SceneFiles, name: str) -> bool:
    path = listing.root / name
    if path.suffix.lower() not in (*_TEXT, *_BINARY) or not path.is_file():
        return False
    start = listing.start(name).replace(b"\0", b"").lower()
    named = (
        re.search(rb"""(?m)(^|[,;\t|"\xbf\xfe]) *%b *([,;\t|"]|\r|$)""" % d.encode(), start)
        for d in DATES
    )
    if path.stat().st_size > _LARGEST_UNASKED or not (path.suffix.lower() in _BINARY or all(named)):
        return False
    try:
        columns = _columns(listing, name)
    except SourceError as error:
        if isinstance(error.__cause__, MissingColumn) or path.suffix.lower() in _BINARY:
            return False
        raise
    files = [file for cell in columns["before"][:20] for file in _files(listing, cell)]
    return any(is_image(file) or listing.exists(file) for file in files)


def scan(listing: SceneFiles, layout: str) -> Iterator[Sample[SceneSpec]]:
    if not listing.source.is_file() or listing.archive:
        return
    columns = _columns(listing, listing.source.name)
    rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    files = [{role: _files(listing, row.get(role)) for role in ROLES} for row in rows]
    _report_unread(listing, columns)
    uses = Counter(file for own in files for role in ("label", *MAPS) for file in own[role])
    names = _ids(listing, rows, files)
    for number, (name, row, own) in enumerate(zip(names, rows, files, strict=True), 1):
        findings = [
            Finding("manifest_invalid", f"Row {number} {fault}") for fault in _faults(row, own)
        ]
        frames = [frame_of(own[date]) for date in DATES if own[date]]
        for frame, column in zip(frames, _TIMES, strict=False):
            if text := spelling(row.get(column)):
                try:
                    frame["date"] = iso_date(text)
                except ValueError:
                    message = f"Row {number} has the {column} {text!r}. Write it as YYYY-MM-DD."
                    findings.append(Finding("date_invalid", message))
        single = {role: own[role][0] for role in ROLES[2:] if own[role]}
        labels = with_labels(frames, single)
        if any(uses[file] > 1 for file in single.values()):
            labels["shared"] = True
        split = split_named(spelling(row.get("split")))
        sample = listing.sample(
            name, frames, single.values(), split=split, findings=findings, spec={"labels": labels}
        )
        sample.columns = {key: _scalar(cell) for key, cell in row.items() if key not in _OWN}
        sample.origin = (listing.source.name, f"row {number}")
        yield sample


def _columns(listing: SceneFiles, name: str) -> Columns:
    try:
        columns = read_side_table(
            listing.content(name), name, "before", text=(*_OWN[1:], *_TIMES), keyed_as="id"
        )
        if "after" not in columns:
            raise MissingColumn(name, "after", columns)
    except MissingColumn as error:
        raise SourceError(f"{error} A table of pairs needs before and after.") from error
    except UsageError as error:
        raise SourceError(str(error)) from None
    return columns


def _files(listing: SceneFiles, cell: object) -> list[str]:
    """A cell holds a path, several that `;` or `|` set apart, a list, or a wildcard."""
    if isinstance(cell, list):
        return [file for member in cell for file in _files(listing, member)]
    if cell is None or not (text := str(cell).strip()):
        return []
    if is_url(text):  # Only what lies beside the table is fetched.
        text = masked(text.removeprefix(f"{listing.root}/"))
    for path in (text, spelling(text)):
        if listing.exists(path):
            return [posixpath.normpath(path)]
    if len(parts := re.split("[;|]", text)) > 1:
        return _files(listing, parts)
    if "*" in text and (found := list(filter(is_image, listing.matching(spelling(text))))):
        return found
    return [spelling(text)]


def _faults(row: Mapping[str, object], own: Mapping[str, list[str]]) -> Iterator[str]:
    for role in ROLES:
        needed = role in DATES or (role in MAPS and any(own[other] for other in MAPS))
        if needed and not own[role]:
            yield f"has no file under {role}. Fill it in, or remove the row."
        elif role not in DATES and len(own[role]) > 1:
            yield f"has {len(own[role])} files under {role}. Keep one."
    if (word := spelling(row.get("split"))) and not split_named(word):
        yield f"has the split {word!r}. Write one of {', '.join(SPLITS)}, or leave it empty."


def _ids(
    listing: SceneFiles, rows: list[dict[str, object]], files: list[dict[str, list[str]]]
) -> list[str]:
    """By default the first date's file, and the second's too where the first is in several rows."""
    stems = [[without_suffix(own[date][0]) if own[date] else "" for date in DATES] for own in files]
    uses = Counter(before for before, _ in stems)
    names = [
        spelling(row.get("id")) or (pair[0] if uses[pair[0]] == 1 else "+".join(pair)).strip("+")
        for row, pair in zip(rows, stems, strict=True)
    ]
    names = [name or f"row {number}" for number, name in enumerate(names, 1)]
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise SourceError(
                f"{listing.source.name} has {counted(count, 'row')} with the id {name}. Remove the "
                "copies, or give each row its own value in a column named id."
            )
    return names


def _report_unread(listing: SceneFiles, columns: Columns) -> None:
    for name, cells in columns.items():
        paths = [
            cell for cell in cells[:20] if isinstance(cell, str) and cell != without_suffix(cell)
        ]
        if name not in _OWN and paths:
            listing.warn(
                f"The column {name} names files, such as {paths[0]}, and is only kept as metadata. "
                f"To have them read, rename it to one of {', '.join(ROLES[2:])}."
            )


def _scalar(cell: object) -> object:
    return cell if cell is None or isinstance(cell, bool | int | float | str) else str(cell)
