"""The splits that a source gives its pairs: by lists, else by folders, else by names."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from batchwright.findings import Finding
from batchwright.kinds.change.layouts.listing import SceneFiles
from batchwright.kinds.change.layouts.names import is_image, without_suffix
from batchwright.samples import SPLITS, split_in_path, split_named
from batchwright.sources.matching import IdMatcher, spelling
from batchwright.terminal import counted

_PREFIX = re.compile(r"([A-Za-z]+)[-_ \d]")
_LIST = re.compile(r"(.*/|)lists?/([a-z]+)(?:\.txt)?", re.IGNORECASE)
# As BRIGHT has them. It and xBD hold out a further set under a name of their own.
_SET_LIST = re.compile(r"(.*?/|)(?:splits/(?:[^/]+/)?)??([a-z]+)_set(?:level)?\.txt", re.IGNORECASE)
_HOLDOUT = ("hold", "holdout")


class GivenSplits:
    def __init__(
        self, listing: SceneFiles, folders: Mapping[str, str], by_patterns: bool = False
    ) -> None:
        """`folders` has every scene's id, and the folder whose path may name its split."""
        self._listing, self._folders = listing, folders
        self._by_patterns = by_patterns
        self._can_train, self._held_out_by_name = False, ""
        self._listed: dict[str, set[str]] = defaultdict(set)
        self._unused: list[str] = []
        self._unlisted: list[str] = []
        self._twice: list[str] = []
        self._scenes, self._matcher = list(folders), IdMatcher(folders)
        for home, split, line in self._lines():
            scenes = self._scenes_of(line, home, split)
            self._unused += [] if scenes else [line.rpartition("/")[2]]
            for scene in scenes:
                self._listed[scene].add(split)

    def split_of(self, scene: str, findings: list[Finding]) -> str | None:
        split = self._by_list(scene, findings) or self._by_folder(scene)
        prefix = _PREFIX.match(scene.rpartition("/")[2])
        if not split and self._listing.settings.split_prefixes and prefix:
            split = split_named(prefix[1])
            self._held_out_by_name = self._held_out_by_name or (scene if split else "")
        self._can_train |= split in (None, "train")
        return split

    def report(self) -> None:
        warn = self._listing.warn
        if self._unused:
            warn(
                f"The split lists have {counted(len(self._unused), 'line')} naming no sample, such "
                f"as {self._unused[0]!r}. Correct or remove them."
            )
        if self._unlisted:
            warn(
                f"No split list names {counted(len(self._unlisted), 'sample')}, such as "
                f"{self._unlisted[0]}, so their names or the shares decide. List or exclude them."
            )
        if self._twice:
            warn(
                f"Several split lists name {counted(len(self._twice), 'sample')}, such as "
                f"{self._twice[0]}. Each was kept only in its most held-out split."
            )
        if self._held_out_by_name and not self._can_train:
            warn(
                f"No pair is left to train on, since a name such as {self._held_out_by_name} holds "
                "its pair out. If the names do not mean splits, set split_prefixes to false."
            )

    def _by_folder(self, scene: str) -> str | None:
        folder = self._folders[scene]
        held = self._by_patterns and any(part in _HOLDOUT for part in folder.lower().split("/"))
        return split_in_path(folder) or ("test" if held else None)

    def _by_list(self, scene: str, findings: list[Finding]) -> str | None:
        splits = sorted(self._listed.get(scene, ()), key=SPLITS.index)
        if not splits and (self._listed or self._unused) and not self._by_folder(scene):
            self._unlisted.append(scene)
        # Rejecting a leak drops its less held-out side. Here that is a line, not the pair.
        if (
            len(splits) > 1
            and self._listing.settings.validation.severity.get("split_leak") == "reject"
        ):
            self._twice.append(scene)
        elif len(splits) > 1:
            message = f"It is listed in {' and '.join(splits)}, and was kept in {splits[-1]}."
            findings.append(Finding("split_leak", f"{message} List it once."))
        return splits[-1] if splits else None

    def _lines(self) -> Iterator[tuple[str, str, str]]:
        """The folder that a list is about, its split, and a name with or without its folders."""
        for path in self._listing.paths:
            found = _LIST.fullmatch(path) or (self._by_patterns and _SET_LIST.fullmatch(path))
            if not found:
                continue
            held = self._by_patterns and found[2].lower() in _HOLDOUT
            if not (split := "test" if held else split_named(found[2])):
                continue
            if not (lines := list(filter(str.strip, self._listing.text(path).splitlines()))):
                self._listing.warn(f"{path} is empty, so it puts no sample in {split}.")
            for line in lines:
                line = spelling(line.strip().strip("\"'"))
                if is_image(first := re.split(r"[\s,;]", line)[0]):
                    line = first  # The three paths of a sample may stand on one line.
                yield found[1], split, without_suffix(line)

    def _scenes_of(self, line: str, home: str, split: str) -> list[str]:
        """Names repeat between folders, so a line means the scenes that it describes best."""
        written = split_in_path(line.rpartition("/")[0])

        def preference(place: int) -> tuple[bool, bool] | None:
            own = self._by_folder(self._scenes[place])
            is_contradicted = written and own not in (None, written)
            return None if is_contradicted else (own == split, own in (None, "train"))

        return [self._scenes[place] for place in self._matcher.namesakes(line, home, preference)]
