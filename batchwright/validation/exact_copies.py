"""Reports duplicates, and groups that the source puts in several splits."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from batchwright.findings import Finding
from batchwright.samples import Link
from batchwright.similarity.search import components
from batchwright.validation.grouping import Groups, pairs_of
from batchwright.validation.ledger import Ledger
from batchwright.validation.sides import NAMES, NONE, TEST, VALID


def report_leaks(
    ids: pd.Series, given: np.ndarray, groups: Groups, links: Sequence[Link], ledger: Ledger
) -> Collection[int]:
    """Flags and returns the less held-out side, so that rejecting leaks keeps a benchmark whole."""
    numbers = groups.numbers
    given = np.where(numbers >= 0, given, np.int8(NONE))
    partners = np.full(len(groups.drawn), -1, np.int32)
    for split in (VALID, TEST):  # The first row of a group's most held-out split.
        rows = np.flatnonzero(given == split)
        found, firsts = np.unique(numbers[rows], return_index=True)
        partners[found] = rows[firsts]
    others = partners[numbers]
    leaking = np.flatnonzero((given != NONE) & (others >= 0) & (given < given[others]))
    reasons = {row: (int(others[row]), "the same group as") for row in leaking.tolist()}
    for link in links:
        for row, other in (link[:2], link[1::-1]):
            if row in reasons and given[other] > given[row]:
                reasons[row] = (other, link.reason)
    for row, (other, reason) in reasons.items():
        message = (
            f"It is in {NAMES[given[row]]}, and has {reason} {ids[other]} in "
            f"{NAMES[given[other]]}. Move one, or set validate.severity.split_leak to reject."
        )
        ledger.add(row, Finding("split_leak", message))
    return reasons


def report_duplicates(ids: pd.Series, links: Sequence[Link], ledger: Ledger) -> None:
    """Flags all but the first of each set of copies that is still accepted."""
    copies = [link for link in links if link.duplicate]
    numbers = components(len(ids), pairs_of(copies))
    reasons = {frozenset(link[:2]): link.reason for link in copies}
    kept: dict[int, int] = {}
    for row in sorted({row for link in copies for row in link[:2] if ledger.accepted[row]}):
        if (first := kept.setdefault(numbers[row], row)) != row:
            reason = reasons.get(frozenset((first, row)), "the same or nearly the same content as")
            message = (
                f"It has {reason} {ids[first]}. Remove one, or set validate.severity.duplicate to "
                "reject, which keeps the first."
            )
            ledger.add(row, Finding("duplicate", message))
