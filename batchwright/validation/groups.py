"""Joins related samples into groups, and reports duplicates and leaks among them."""

import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from batchwright.findings import Finding
from batchwright.samples import SPLITS, Link
from batchwright.validation.ledger import Ledger


def components(total: int, pairs: Iterable[Sequence[int]] | np.ndarray) -> np.ndarray:
    """A number for each row, equal between rows that the pairs connect."""
    edges = np.array(pairs if isinstance(pairs, np.ndarray) else list(pairs), np.int64)
    edges = edges.reshape(-1, 2)
    graph = coo_array((np.ones(len(edges), bool), tuple(edges.T)), shape=(total, total))
    return connected_components(graph, directed=False)[1]


def group_names(
    anchors: pd.Series, links: Sequence[Link], shared: pd.DataFrame, members: np.ndarray
) -> pd.Series:
    """Names the group of each of the `members`: linked samples, and those with a `shared` value.

    The name decides the split. It is the group's least shared value, or else its least anchor,
    so that it outlasts changes elsewhere in the dataset.
    """
    pairs = [np.array([link[:2] for link in links], np.int64).reshape(-1, 2)]
    candidates = [pd.DataFrame({"rank": 1, "name": anchors[members]})]
    for column in shared:
        values = shared[column][members].dropna().astype("str")
        values = values.map({value: _folded(value) for value in values.unique()}).astype("str")
        values = f"{column}=" + values[values != ""]
        rows = values.index.to_series()
        pairs.append(np.column_stack([rows, rows.groupby(values).transform("first")]))
        candidates.append(pd.DataFrame({"rank": 0, "name": values}))
    numbers = components(len(anchors), np.concatenate(pairs))
    ranked = pd.concat(candidates).sort_values(["rank", "name"])
    ranked.index = pd.Index(numbers[ranked.index])
    names = ranked["name"][~ranked.index.duplicated()]
    return names.reindex(numbers).set_axis(anchors.index).where(members)


def _folded(value: str) -> str:
    """Two spellings of an artist would leak, whereas joining two artists does little harm."""
    return " ".join(unicodedata.normalize("NFKC", value).casefold().split())


def report_leaks(table: pd.DataFrame, links: Sequence[Link], ledger: Ledger) -> None:
    """Flags the less held-out side, so that rejecting leaks keeps a benchmark whole."""
    given = table["given_split"].map({split: place for place, split in enumerate(SPLITS)})
    given = given[given.notna() & table["group"].notna()].astype("int64")
    if given.empty:
        return
    partners = given.groupby(table["group"]).transform("idxmax")
    leaking = partners[given.to_numpy() < given[partners].to_numpy()]
    pairs = zip(leaking.index.tolist(), leaking.tolist(), strict=True)
    reasons = {row: (other, "the same group as") for row, other in pairs}
    for link in links:
        for row, other in (link[:2], link[1::-1]):
            if row in reasons and given.get(other, -1) > given[row]:
                reasons[row] = (other, link.reason)
    for row, (other, reason) in reasons.items():
        message = (
            f"It is in {table['given_split'][row]}, and has {reason} {table['id'][other]} in "
            f"{table['given_split'][other]}. Move one, or set validate.severity.split_leak to "
            "reject."
        )
        ledger.add(row, Finding("split_leak", message))


def report_duplicates(ids: pd.Series, links: Sequence[Link], ledger: Ledger) -> None:
    """Flags all but the first of each set of copies that is still accepted."""
    copies = [link for link in links if link.duplicate]
    numbers = components(len(ids), (link[:2] for link in copies))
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
