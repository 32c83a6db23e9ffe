"""The findings that a page lists, by code, with the thumbnails that validation left."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from batchwright.store.table import FINDINGS, read_table

MOST_LISTED = 4000
_LONGEST_MESSAGE = 1000


class Offender(NamedTuple):
    id: str
    message: str
    png: bytes | None


class Group(NamedTuple):
    code: str
    severity: str
    meaning: str
    samples: int
    total: int
    """Findings, of which a sample may have several."""
    listed: list[Offender]


def finding_groups(folder: Path, codes: Mapping[str, Mapping[str, Any]]) -> list[Group]:
    """Rejections first, then the commonest. Rare codes are listed whole, and the rest share."""
    if not codes:
        return []
    table = read_table(folder, file=FINDINGS)
    pictures = {int(path.stem): path for path in (folder / "validate/thumbnails").glob("*.png")}
    places = sorted(table.groupby("code").indices.items(), key=lambda pair: len(pair[1]))
    groups, room = [], MOST_LISTED
    for done, (code, rows) in enumerate(places):
        shown = table.iloc[rows[: max(1, room // (len(places) - done))]]
        room -= len(shown)
        undrawn = dict(pictures)
        listed = [
            Offender(
                name, _shortened(message), p.read_bytes() if (p := undrawn.pop(row, None)) else None
            )
            for row, name, message in zip(shown["row"], shown["id"], shown["message"], strict=True)
        ]
        listed.sort(key=lambda offender: offender.png is None)
        about = codes[str(code)]
        groups.append(
            Group(
                str(code), about["severity"], about["meaning"], about["samples"], len(rows), listed
            )
        )
    return sorted(groups, key=lambda group: (group.severity, -group.samples, group.code))


def _shortened(message: str) -> str:
    """Keeps the end, where the remedy is."""
    half = _LONGEST_MESSAGE // 2
    return message if len(message) <= 2 * half else f"{message[:half]} … {message[-half:]}"
