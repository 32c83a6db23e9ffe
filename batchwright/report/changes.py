"""What changed in a dataset between two versions."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from batchwright.report.matching import CHANGED, NEW, RENUMBERED, Matching, match
from batchwright.report.shifts import Shift, shifts
from batchwright.report.table_file import TableFile
from batchwright.report.versions import Version
from batchwright.store.hashing import are_equal

TITLES = {
    "added": "added",
    "removed": "removed",
    "changed": "changed",
    "renumbered": "under another id",
    "newly_rejected": "newly rejected",
    "newly_accepted": "newly accepted",
    "moved": "moved between splits",
}
_DETAILS = {
    "added": ("{place}", None),
    "removed": ("was {place}", None),
    "changed": ("{place}", None),
    "renumbered": ("was {before}", "id"),
    "newly_rejected": ("{code}", None),
    "newly_accepted": ("was {before}", "code"),
    "moved": ("{before} to {split}", "split"),
}
"""What is said of a sample beside its id, and the column of the older table that `before` is."""
_SPLITS = ("train", "valid", "test", "mixed")
_LISTED_AT_ONCE = 50_000


class ChangedSamples(NamedTuple):
    count: int  # type: ignore[assignment]
    examples: Iterable[tuple[str, str]]
    """Ids, each with a detail. Without a limit, they are read as they are iterated, once."""


@dataclass
class Changes:
    totals: dict[str, tuple[int, int]] = field(default_factory=dict)
    samples: dict[str, ChangedSamples] = field(default_factory=dict)
    """By the keys of `TITLES`."""
    rows: dict[str, np.ndarray] = field(default_factory=dict)
    """By the same keys but `removed`, whether each row of the newer sample table is among them."""
    settings: dict[str, tuple[object, object]] = field(default_factory=dict)
    shifts: list[Shift] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.settings or self.shifts or any(s.count for s in self.samples.values()))


def compare(
    name: str, old: Version, new: Version, limit: int | None, known: Changes | None = None
) -> Changes:
    """Lists at most `limit` samples of each sort. With 0 it only counts, and finds no shifts.

    One of the versions may lack the dataset. `known` is what an earlier call gave for the same
    two tables, so that only the settings need comparing.
    """
    has_old, has_new = old.is_validated(name), new.is_validated(name)
    before = TableFile(old.file(name, "validate/samples.parquet")) if has_old else None
    after = TableFile(new.file(name, "validate/samples.parquet")) if has_new else None
    changes = (
        replace(known, settings={}) if known is not None else compare_tables(before, after, limit)
    )
    if has_old and has_new:
        # Settings that only a scan reads are known from params.yaml, which a version may lack.
        as_written = name in old.entries and name in new.entries
        was, now = old.settings(name, as_written), new.settings(name, as_written)
        pairs = {path: (was.get(path), now.get(path)) for path in sorted({*was, *now})}
        changes.settings = {path: pair for path, pair in pairs.items() if pair[0] != pair[1]}
    return changes


def have_one_table(name: str, first: Version, second: Version) -> bool:
    files = (version.file(name, "validate/samples.parquet") for version in (first, second))
    return are_equal(*files)


def compare_tables(before: TableFile | None, after: TableFile | None, limit: int | None) -> Changes:
    is_same = bool(before and after and are_equal(before.path, after.path))
    was, now = _places(before), _places(after)
    if is_same:
        nowhere = np.zeros(len(now), bool)
        found = Matching(np.arange(len(now), dtype=np.int32), nowhere.view(np.uint8), nowhere)
    else:
        found = match(before, after) if before and after else Matching.of_none(len(was), len(now))
    is_kept, earlier = found.how != NEW, np.append(was, np.int8(-1))[found.partners]
    was_in, is_in = earlier >= 0, now >= 0
    rows = {
        "added": ~is_kept,
        "removed": found.is_removed,
        "changed": found.how == CHANGED,
        "renumbered": found.how == RENUMBERED,
        # A new sample that is rejected is as much news as an old one.
        "newly_rejected": ~is_in & (was_in | ~is_kept),
        "newly_accepted": is_kept & ~was_in & is_in,
        "moved": was_in & is_in & (earlier != now),
    }

    def examples(sort: str) -> Iterator[tuple[str, str]]:
        table, (detail, column) = before if sort == "removed" else after, _DETAILS[sort]
        chosen = np.flatnonzero(rows[sort])[:limit]
        for start in range(0, len(chosen), _LISTED_AT_ONCE):
            assert table
            some = chosen[start : start + _LISTED_AT_ONCE]
            listed = table.take(some, ["id", "status", "code", "split"])
            if before and column:
                cells = before.take(found.partners[some], [column])[0]
                listed = listed.append_column("before", cells)
            for row in listed.to_pylist():
                place = row["split"] if row["status"] == "accepted" else "rejected"
                yield row["id"], detail.format(**row, place=place)

    samples = {
        sort: ChangedSamples(
            int(chosen.sum()), examples(sort) if limit is None else list(examples(sort))
        )
        for sort, chosen in rows.items()
    }
    old, new = _totals(was), _totals(now)
    totals = {key: (old.get(key, 0), new.get(key, 0)) for key in old | new}
    moved = shifts(before, after) if before and after and limit != 0 and not is_same else []
    newer = {sort: chosen for sort, chosen in rows.items() if sort != "removed"}
    return Changes(totals, samples, newer, shifts=moved)


def summary_of(changes: Changes) -> str:
    """In one line, as in "3 added, 1 newly rejected; settings: max_length"."""
    counts = [
        f"{found.count:,} {TITLES[sort]}" for sort, found in changes.samples.items() if found.count
    ]
    parts = [", ".join(counts) or "the same samples in the same splits"]
    if changes.settings:
        parts.append(f"settings changed: {', '.join(changes.settings)}")
    return "; ".join(parts)


def setting_text(value: object) -> str:
    return "not set" if value is None else json.dumps(value, ensure_ascii=False, default=str)


def _places(table: TableFile | None) -> np.ndarray:
    """For each row, -1 if it is rejected, and else its split's place in `_SPLITS`, or one more."""
    if not table:
        return np.empty(0, np.int8)
    names, numbers = table.labels("split")
    known = [_SPLITS.index(name) if name in _SPLITS else len(_SPLITS) for name in names]
    return np.where(table.is_accepted, np.array(known, np.int8)[numbers], np.int8(-1))


def _totals(places: np.ndarray) -> dict[str, int]:
    accepted = int((places >= 0).sum())
    sizes = {split: int((places == number).sum()) for number, split in enumerate(_SPLITS)}
    totals = {"read": len(places), "accepted": accepted, "rejected": len(places) - accepted}
    return totals | {split: size for split, size in sizes.items() if size}
