"""Compares the accepted samples, groups them, gives each group a split, and reports leaks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from batchwright.samples import Link
from batchwright.settings import Split
from batchwright.store.table import require_columns
from batchwright.validation import near_copies
from batchwright.validation.chunked_table import ChunkedTable, texts_at
from batchwright.validation.collecting import count_sketches
from batchwright.validation.exact_copies import report_duplicates, report_leaks
from batchwright.validation.grouping import Grouper, Groups
from batchwright.validation.ledger import Ledger
from batchwright.validation.links import LinkRecord
from batchwright.validation.near_copies import Resemblance
from batchwright.validation.sides import NAMES, NONE, TRAIN, sides_of, split_numbers
from batchwright.validation.splits import assign_splits, drawn_rows, split_warnings
from batchwright.validation.status import status_of

Review = Callable[[pd.DataFrame], None]


class Placed(NamedTuple):
    """By row, or -1 for a sample that has none."""

    splits: np.ndarray
    groups: np.ndarray

    def among(self, members: np.ndarray) -> "Placed":
        return Placed(*(np.where(members, numbers, numbers.dtype.type(NONE)) for numbers in self))


@dataclass
class Splitter:
    """Adds `group` and `split` to the table, and findings to the ledger."""

    table: ChunkedTable
    ids: pd.Series
    settings: Split
    record: LinkRecord
    ledger: Ledger
    warn: Callable[[str], None]

    def split(self, exact: Sequence[Link], review: Review | None) -> Placed:
        """`exact` links always make groups. Near copies do so under `split.near_duplicates`."""
        require_columns(self.settings.columns, self.table.columns)
        with Grouper(self.table, self.ledger.accepted.copy(), self.settings) as grouper:
            grouper.find_keys(self.warn)
            return self._split(exact, grouper, review)

    def _split(self, exact: Sequence[Link], grouper: Grouper, review: Review | None) -> Placed:
        table, ids, settings, ledger = self.table, self.ids, self.settings, self.ledger
        given, sketched = (
            split_numbers(table, "given_split"),
            count_sketches(table, ledger.accepted),
        )
        groups = grouper.groups(exact)
        leaking = report_leaks(ids, given, groups, exact, ledger)
        report_duplicates(ids, exact, ledger)
        groups = groups.among(ledger.accepted)

        splits, moved = assign_splits(table, groups, given, settings)
        # Where near copies will share a group, only the source can put them on different sides.
        near = self._search(given if settings.near_duplicates else splits, exact)
        joining = near_copies.joining_links(groups, [one.link for one in near], settings)
        if settings.near_duplicates and near:
            has_shares = settings.valid or settings.test
            is_drawn = has_shares and drawn_rows(groups, given, settings).any()
            joined = joining.links if is_drawn else [one.link for one in near]
            del groups  # Not to hold two at once.
            groups = grouper.groups([*exact, *joined]).among(ledger.accepted)
            splits, moved = assign_splits(table, groups, given, settings)
            if is_drawn and joining.longest_cut:
                near_copies.warn_of_cut(joining, int(ledger.accepted.sum()), self.warn)
                known = {frozenset(one.link[:2]) for one in near}
                across = self._search(splits, exact)
                near += [one for one in across if frozenset(one.link[:2]) not in known]

        sides = sides_of(splits, ledger.accepted)
        self.record.add_within(exact, near, sketched, sides)
        near_copies.report_near_duplicates(ids, joining.links, sides, ledger)
        groups = groups.among(ledger.accepted)
        splits[~ledger.accepted] = NONE
        self._write(groups, splits)
        if review:
            groups, splits = self._reviewed(review, groups)
        for message in split_warnings(table, groups, given, splits, settings):
            self.warn(message)
        if moved and (splits[groups.numbers == groups.numbers[moved[1]]] <= TRAIN).all():
            self.warn(
                f"The shares left nothing to train on, so the largest group, {moved[0]}, went to "
                "train. Add data, or lower split.valid and split.test."
            )
        links = [one.link for one in near]
        near_copies.report_near_leaks(ids, given, splits, links, leaking, settings, ledger)
        return Placed(splits, groups.numbers)

    def _search(self, splits: np.ndarray, exact: Sequence[Link]) -> list[Resemblance]:
        sides = sides_of(splits, self.ledger.accepted)
        found = near_copies.search(self.record.comparisons, self.record.file, sides)
        return found and near_copies.without_exact(found, exact, len(sides))

    def _write(self, groups: Groups, splits: np.ndarray) -> None:
        chunks, members = self.table.chunks, groups.numbers >= 0
        names = (pc.if_else(members[c.start : c.stop], groups.names(c), None) for c in chunks)
        self.table.put("group", names)
        self.table.put("split", (texts_at(NAMES, splits[c.start : c.stop]) for c in chunks))

    def _reviewed(self, review: Review, groups: Groups) -> tuple[Groups, np.ndarray]:
        accepted = self.ledger.accepted
        self.table.put("status", (status_of(accepted, chunk) for chunk in self.table.chunks))
        review(frame := self.table.frame())
        self.table.put_frame(frame)
        numbers = pd.factorize(frame["group"])[0].astype(np.int32)
        return replace(groups, numbers=numbers), split_numbers(self.table, "split")
