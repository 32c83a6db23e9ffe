"""Searches for near copies, decides which of them share a group, and reports them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from batchwright.findings import Finding
from batchwright.samples import Link
from batchwright.settings import Split
from batchwright.similarity.comparing import Comparison, NearLink, SignatureFile, Signed
from batchwright.similarity.search import components
from batchwright.terminal import counted, progress
from batchwright.validation.grouping import Groups, pairs_of
from batchwright.validation.ledger import Ledger
from batchwright.validation.sides import MIXED, NAMES, sides_of

_LEAST_CHAIN = 20  # Fewer samples may well be one original and its copies.
_LEAST_PIECE = 4


class Resemblance(NamedTuple):
    comparison: str
    link: NearLink


class Joining(NamedTuple):
    links: list[NearLink]
    """Those that make groups."""
    longest_cut: int
    """The samples in the chain that had to be cut, or 0."""
    piece: int


def search(
    comparisons: Sequence[Comparison], file: SignatureFile, sides: np.ndarray, against: bool = False
) -> list[Resemblance]:
    """The closest link between each pair of rows that any comparison finds."""
    found: dict[int, Resemblance] = {}
    for one in progress(comparisons, "Searching for near copies", len(comparisons)):
        if one.find is None or (one.against_only and not against):
            continue
        if len(signed := Signed.of(file, one.signature, sides, across_only=against)) > 1:
            for link in one.find(signed):
                known = found.get(pair := min(link[:2]) * len(sides) + max(link[:2]))
                if known is None or _strength(link) > _strength(known.link):
                    found[pair] = Resemblance(one.name, link)
    return sorted(found.values(), key=lambda one: (-one.link.closeness, *one.link[:2]))


def without_exact(found: list[Resemblance], exact: Sequence[Link], total: int) -> list[Resemblance]:
    """Leaves out the links between samples that are duplicates in any case."""
    copies = components(total, pairs_of(link for link in exact if link.duplicate))
    return [one for one in found if copies[one.link.first] != copies[one.link.second]]


def joining_links(groups: Groups, links: Sequence[NearLink], settings: Split) -> Joining:
    """A chain that holds most of the dataset is cut into pieces, at its weakest links.

    Each of its samples resembles the next, but its ends need have nothing in common.
    """
    if not links:
        return Joining([], 0, 0)
    sizes, pairs = groups.sizes(), groups.numbers[pairs_of(links)]
    chains = components(len(sizes), pairs)
    lengths = np.bincount(chains, sizes).astype(np.int64)
    if lengths.max() <= max(_LEAST_CHAIN, sizes.sum() // 2):
        return Joining(list(links), 0, 0)
    least_share = min(filter(None, (settings.valid, settings.test)), default=0.1)
    piece = max(_LEAST_PIECE, int(sizes.sum() * least_share / 2))
    longest, leaders, kept, is_cut = lengths.argmax(), list(range(len(sizes))), [], False

    def leader(group: int) -> int:
        while leaders[group] != group:
            leaders[group] = leaders[leaders[group]]
            group = leaders[group]
        return group

    for link, (first, second) in zip(links, pairs.tolist(), strict=True):
        if chains[first] == longest and (first := leader(first)) != (second := leader(second)):
            if sizes[first] + sizes[second] > piece:
                is_cut = True
                continue
            leaders[second], sizes[first] = first, sizes[first] + sizes[second]
        kept.append(link)
    return Joining(kept, int(lengths.max()) * is_cut, piece)


def warn_of_cut(joining: Joining, total: int, warn: Callable[[str], None]) -> None:
    warn(
        f"Near copies and overlaps link {joining.longest_cut:,} of {counted(total, 'sample')} in "
        f"one chain, which would put most of the dataset in one split. It was cut into groups of "
        f"about {joining.piece:,}, and the samples along the cuts have split_leak. Set "
        "validate.severity.split_leak to reject to leave them out, or give the splits."
    )


def report_near_duplicates(
    ids: pd.Series, links: Sequence[NearLink], sides: np.ndarray, ledger: Ledger
) -> None:
    """Flags all of a set of near copies but the most held-out one, or else the first.

    A sample that merely overlaps a flagged one is spared, so that rejecting thins a site out.
    """
    partners: dict[int, list[tuple[int, NearLink]]] = defaultdict(list)
    for link in links:
        partners[link.first].append((link.second, link))
        partners[link.second].append((link.first, link))
    decided: set[int] = set()
    for kept in sorted(partners, key=lambda row: (-sides[row], row)):
        reached = [] if kept in decided else [kept]
        decided.add(kept)
        for partner in reached:
            for row, link in partners[partner]:
                if row in decided or not (link.duplicate or partner == kept):
                    continue
                decided.add(row)
                reached += [row] * link.duplicate
                message = (
                    f"It has {link.reason} {ids[partner]}. Remove one, or set "
                    "validate.severity.near_duplicate to reject, which keeps one."
                )
                ledger.add(row, Finding("near_duplicate", message))


def report_near_leaks(
    ids: pd.Series,
    given: np.ndarray,
    splits: np.ndarray,
    links: Sequence[NearLink],
    reported: Collection[int],
    settings: Split,
    ledger: Ledger,
) -> None:
    """Flags the less held-out side of each link between splits, whoever chose those splits."""
    sides, accepted, done = sides_of(splits, ledger.accepted), ledger.accepted, {*reported}
    is_given, by_blocks = splits == given, splits == MIXED
    for link in links:
        row, other = sorted(link[:2], key=lambda row: (sides[row], by_blocks[row], -row))
        is_apart = sides[row] != sides[other] or by_blocks[other]
        if not is_apart or row in done or not (accepted[row] and accepted[other]):
            continue
        done.add(row)
        remedy = "Move one, or set" if is_given[row] and is_given[other] else "Set"
        if remedy == "Set" and not settings.near_duplicates:
            remedy = "Set split.near_duplicates to true to keep them together, or"
        message = (
            f"It is in {NAMES[splits[row]]}, and has {link.reason} {ids[other]} in "
            f"{NAMES[splits[other]]}. {remedy} validate.severity.split_leak to reject."
        )
        ledger.add(row, Finding("split_leak", message))


def _strength(link: NearLink) -> tuple[bool, float]:
    return link.duplicate, link.closeness
