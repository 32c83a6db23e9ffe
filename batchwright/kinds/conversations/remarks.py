"""What a scan notes of the source as a whole. The remarks on its slices add up."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from batchwright.kinds.conversations.manifests.locating import MediaCounts


@dataclass
class RemarkCounts:
    """Counts the records that share a remark, and remembers where the first one is."""

    counts: Counter[str] = field(default_factory=Counter)
    firsts: dict[str, str] = field(default_factory=dict)

    def add(self, remark: str, where: str) -> None:
        self.counts[remark] += 1
        self.firsts.setdefault(remark, where)

    def extend(self, later: RemarkCounts) -> None:
        self.counts += later.counts
        self.firsts = later.firsts | self.firsts

    def commonest(self) -> list[tuple[str, int, str]]:
        ranked = sorted(self.counts.items(), key=lambda pair: (-pair[1], pair[0]))
        return [(remark, count, self.firsts[remark]) for remark, count in ranked]


@dataclass
class Remarks:
    doubts: RemarkCounts = field(default_factory=RemarkCounts)
    findings: RemarkCounts = field(default_factory=RemarkCounts)
    """Those of readable records, by code."""
    media: MediaCounts = field(default_factory=MediaCounts)
    has_media: bool = False
    unplaced: dict[str, None] = field(default_factory=dict)
    """The files with a record that has no split."""

    def extend(self, later: Remarks) -> None:
        self.doubts.extend(later.doubts)
        self.findings.extend(later.findings)
        self.media.extend(later.media)
        self.has_media |= later.has_media
        self.unplaced |= later.unplaced
