"""The splits that a source gives its pairs: by lists, else by folders, else by names."""

import re
import unicodedata
from collections import defaultdict
from typing import NamedTuple

from batchwright.findings import Finding
from batchwright.kinds.change.layouts.listing import Listing
from batchwright.kinds.change.layouts.names import is_image, without_suffix
from batchwright.samples import SPLITS, split_in_path, split_named

_PREFIX = re.compile(r"([A-Za-z]+)[-_ \d]")


class GivenSplits:
    def __init__(self, listing: Listing) -> None:
        self._listing, self._lists = listing, _SplitLists(listing)
        self._can_train, self._held_out_by_name = False, ""

    def split_of(self, scene: str, findings: list[Finding]) -> str | None:
        folder, _, name = scene.rpartition("/")
        split = self._lists.split_of(scene, findings) or split_in_path(folder)
        if not split and self._listing.settings.split_prefixes and (prefix := _PREFIX.match(name)):
            split = split_named(prefix[1])
            self._held_out_by_name = self._held_out_by_name or scene
        self._can_train |= split in (None, "train")
        return split

    def report(self) -> None:
        self._lists.report()
        if self._held_out_by_name and not self._can_train:
            self._listing.warn(
                f"No pair is left to train on, since a name such as {self._held_out_by_name} holds "
                "its pair out. If the names do not mean splits, set split_prefixes to false."
            )


class _Entry(NamedTuple):
    name: str
    folders: frozenset[str]
    home: str
    """The folder that holds its list."""
    split: str


class _SplitLists:
    """`list/<split>.txt`: a name a line, with or without its suffix and its folders."""

    def __init__(self, listing: Listing) -> None:
        self._warn = listing.warn
        self._entries: dict[str, list[_Entry]] = defaultdict(list)
        self._used: set[_Entry] = set()
        self._unlisted: list[str] = []
        for path in listing.paths:
            found = re.fullmatch(r"(.*/|)lists?/([a-z]+)(?:\.txt)?", path, re.IGNORECASE)
            if not found or not (split := split_named(found[2])):
                continue
            if not (lines := list(filter(str.strip, listing.text(path).splitlines()))):
                self._warn(f"{path} is empty, so it puts no sample in {split}.")
            for line in lines:
                line = unicodedata.normalize("NFC", line.strip().strip("\"'").replace("\\", "/"))
                if is_image(first := re.split(r"[\s,;]", line)[0]):
                    line = first  # The three paths of a sample may stand on one line.
                *folders, name = without_suffix(line).split("/")
                self._entries[name].append(_Entry(name, frozenset(folders), found[1], split))

    def split_of(self, scene: str, findings: list[Finding]) -> str | None:
        *folders, name = scene.split("/")
        entries = [entry for entry in self._entries.get(name, ()) if scene.startswith(entry.home)]
        # Names repeat between folders, so the lines that share most folders with it count.
        most = max((len(entry.folders.intersection(folders)) for entry in entries), default=0)
        entries = [entry for entry in entries if len(entry.folders.intersection(folders)) == most]
        self._used.update(entries)
        splits = sorted({entry.split for entry in entries}, key=SPLITS.index)
        if (own := split_in_path("/".join(folders))) in splits:
            return own
        if len(splits) > 1:
            message = f"It is listed in {' and '.join(splits)}, and was kept in {splits[-1]}."
            findings.append(Finding("split_leak", f"{message} List it once."))
        if self._entries and not splits and not own:
            self._unlisted.append(scene)
        return splits[-1] if splits else None

    def report(self) -> None:
        if unused := [e for same in self._entries.values() for e in same if e not in self._used]:
            self._warn(
                f"{len(unused):,} line(s) of the split lists name no sample, such as "
                f"{unused[0].name!r}. Correct or remove them."
            )
        if self._unlisted:
            self._warn(
                f"{len(self._unlisted):,} sample(s) are in no split list, such as "
                f"{self._unlisted[0]}, so their names or the shares decide. List or exclude them."
            )
