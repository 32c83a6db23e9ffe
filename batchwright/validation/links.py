"""The record of what was compared, and of each link that the comparisons found."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from batchwright.samples import Link
from batchwright.similarity.comparing import Comparison, SignatureFile, Signed
from batchwright.store.documents import ComparisonMade
from batchwright.store.manifest import valid_unicode
from batchwright.validation.near_copies import Resemblance
from batchwright.validation.sides import sides_of

LINKS = "links.parquet"


class LinkRow(NamedTuple):
    first: int
    second: int | None
    """None for a sample of another dataset, which `dataset` and `second_id` then name."""
    comparison: str
    reason: str
    closeness: float | None = None
    """None for an exact link."""
    dataset: str | None = None
    second_id: str | None = None


_TYPES = {
    **{"first": "int64", "second": "Int64", "comparison": "str", "reason": "str"},
    **{"closeness": "float64", "dataset": "str", "second_id": "str"},
}


class LinkRecord:
    def __init__(self, comparisons: Sequence[Comparison], file: SignatureFile) -> None:
        self.comparisons, self.file = comparisons, file
        self.exact_name = next((one.name for one in comparisons if one.find is None), "exact")
        self.made: list[ComparisonMade] = []
        self._rows: list[LinkRow] = []

    def add_within(
        self, exact: Iterable[Link], near: Iterable[Resemblance], sketched: int, sides: np.ndarray
    ) -> None:
        """The links between the dataset's own samples."""
        rows = [LinkRow(link.first, link.second, self.exact_name, link.reason) for link in exact]
        rows += (LinkRow(*link[:2], name, link.reason, link.closeness) for name, link in near)
        self.add(rows, sketched, sides, against=False)

    def add(self, rows: Sequence[LinkRow], sketched: int, sides: np.ndarray, against: bool) -> None:
        """`sketched` samples took part in the exact comparison, and `sides` in the others."""
        self._rows += rows
        for one in self.comparisons:
            if against or not one.against_only:
                is_near = one.find is not None
                took_part = len(Signed.of(self.file, one.signature, sides)) if is_near else sketched
                self.made.append(
                    {
                        "name": one.name,
                        "description": one.description,
                        "near": is_near,
                        "samples": took_part,
                        "links": sum(row.comparison == one.name for row in rows),
                        "against": against,
                    }
                )

    def table(self, names: pd.Series, splits: np.ndarray, groups: np.ndarray) -> pd.DataFrame:
        """From each sample's id, split and group. Between splits, `first` is less held out."""
        links = pd.DataFrame(self._rows, columns=list(_TYPES), dtype=object)
        reasons = links["reason"]
        links["reason"] = reasons.map({text: valid_unicode(text) for text in reasons.unique()})
        links = links.astype(_TYPES)
        within = links["second"].notna().to_numpy()
        first, second = links["first"].to_numpy(), links["second"].fillna(0).to_numpy("int64")
        sides = sides_of(splits, np.ones(len(splits), bool))
        swapped = within & (sides[first] > sides[second])
        first, second = np.where(swapped, second, first), np.where(swapped, first, second)
        ids = names.array
        links = links.assign(
            first=first,
            first_id=ids[first],
            second=links["second"].mask(within, second),
            second_id=links["second_id"].mask(within, pd.Series(ids[second])),
            near=links["closeness"].notna(),
            joined=within & (groups[first] == groups[second]) & (groups[first] >= 0),
        )
        columns = ["first", "first_id", "second", "second_id", "dataset", "comparison", "near"]
        links = links[[*columns, "reason", "closeness", "joined"]]
        return links.sort_values(["first", "second"], kind="stable", ignore_index=True)
