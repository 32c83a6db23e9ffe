"""The findings that a page lists, by code, with the thumbnails that validation left."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from batchwright.report.rendering import shortened
from batchwright.report.table_file import TableFile
from batchwright.store.documents import CodeCount
from batchwright.store.table import FINDINGS

MOST_LISTED = 4000


class Offender(NamedTuple):
    id: str
    message: str
    png: bytes | None
    rejected_as: str | None
    """For a warning, the code with which its sample is rejected all the same."""


class FindingGroup(NamedTuple):
    code: str
    severity: str
    meaning: str
    samples: int
    accepted: int
    """Those of its samples that are trained or evaluated on."""
    total: int
    """Findings, of which a sample may have several."""
    listed: list[Offender]


def finding_groups(folder: Path, codes: Mapping[str, CodeCount]) -> list[FindingGroup]:
    """Rejections first, then the commonest. Rare codes are listed whole, and the rest share."""
    if not codes:
        return []
    table = TableFile(folder / "validate" / FINDINGS)
    rows, labels = table.numbers("row").astype(np.int64), table.labels("code")
    # For each sample, its first rejection's place in `labels.names`, where 0 stands for none.
    rejections = np.flatnonzero(table.labels("severity").among("reject"))[::-1]
    rejected_as = np.zeros(rows.max(initial=0) + 1, labels.numbers.dtype)
    rejected_as[rows[rejections]] = labels.numbers[rejections]
    pictures = {int(path.stem): path for path in (folder / "validate/thumbnails").glob("*.png")}
    totals = {code: int(labels.among(code).sum()) for code in sorted(filter(None, labels.names))}
    chosen, room = dict[str, np.ndarray](), MOST_LISTED
    for code in sorted(totals, key=totals.__getitem__):
        share = max(1, room // (len(totals) - len(chosen)))
        chosen[code] = np.flatnonzero(labels.among(code))[:share].copy()
        room -= len(chosen[code])
    texts = iter(table.take(np.concatenate([*chosen.values()]), ["id", "message"]).to_pylist())
    groups = []
    for code, places in chosen.items():
        about, undrawn, listed = codes[code], dict(pictures), []
        for row, text in zip(rows[places].tolist(), texts, strict=False):
            png = undrawn.pop(row).read_bytes() if row in undrawn else None
            rejection = labels.names[rejected_as[row]] if about["severity"] == "warn" else None
            listed.append(Offender(text["id"], shortened(text["message"]), png, rejection))
        listed.sort(key=lambda offender: offender.png is None)
        has_it = np.zeros(len(rejected_as), bool)
        has_it[rows[labels.among(code)]] = True
        counts = about["samples"], int((has_it & (rejected_as == 0)).sum()), totals[code]
        groups.append(FindingGroup(code, about["severity"], about["meaning"], *counts, listed))
    return sorted(groups, key=lambda group: (group.severity, -group.samples, group.code))
