"""Folders of images that are paired by name: LEVIR-CD, its respellings, and SECOND."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from batchwright.findings import Finding
from batchwright.kinds.change.layouts.listing import Listing
from batchwright.kinds.change.layouts.names import is_image, without_suffix
from batchwright.kinds.change.layouts.pair_splits import GivenSplits
from batchwright.samples import Sample

_DATED = ("t", "time", "im", "img", "image", "images", "date")
_SPELLINGS = {
    "before": ("a", *(f"{word}1" for word in _DATED), "before", "pre"),
    "after": ("b", *(f"{word}2" for word in _DATED), "after", "post"),
    "label": ("label", "labels", "mask", "masks", "gt", "out", "cm"),
    "label1": ("label1",),
    "label2": ("label2",),
}
_NOT_SAMPLES = re.compile(
    r".*\.(xml|ovr|msk|aux|rrd|prj|wld|tab|qml|t[if]*w|p[ng]*w|j[pegw2]*w|b[mp]*w|txt|md|json|dvc)"
    r"|(.*/)?\.[^/]*",
    re.IGNORECASE,
)
_SECOND_CLASSES = 7

Roles = dict[str, str]
"""The name of the folder that plays each role."""


def find(listing: Listing) -> str | None:
    homes = [roles for roles in _homes(listing).values() if {"before", "after"} <= roles.keys()]
    if any({"label1", "label2"} <= roles.keys() for roles in homes):
        return "second"
    return "levir_cd" if homes else None


def scan(listing: Listing, layout: str) -> Iterator[Sample]:
    homes = _homes(listing)
    if not any({"before", "after"} <= roles.keys() for roles in homes.values()):
        return
    splits, ids = GivenSplits(listing), set()
    for (home, name), found in sorted(_by_name(listing, homes).items()):
        roles = homes[home]
        maps = ("label1", "label2") if layout == "second" else ()
        if not roles.keys() & set(maps):
            maps = ()
        needed = ["before", "after", *maps, *(["label"] if "label" in roles else [])]
        if not (own := {role: found[role] for role in needed if role in found}):
            continue
        findings = list(_pairing_faults(home, name, roles, needed, own))
        scene = f"{home}{name}"
        if scene in ids:  # As for train/A/x beside A/train/x.
            scene = without_suffix(next(iter(own.values()))[0])
        ids.add(scene)
        labels: dict[str, Any] = {}
        if "label" in own:
            labels["mask"] = own["label"][0]
        if maps and not findings:
            labels.update(colours=[own[role][0] for role in maps], classes=_SECOND_CLASSES)
        frames = [{"assets": [{"file": own[role][0]}]} for role in needed[:2] if role in own]
        split = splits.split_of(scene, findings)
        others = [path for paths in own.values() for path in paths]
        yield listing.sample(scene, frames, others, split=split, findings=findings, labels=labels)
    splits.report()


def _homes(listing: Listing) -> dict[str, Roles]:
    """The outermost folders that hold a date's folder. Each is "" or ends in a slash."""
    children: dict[str, set[str]] = defaultdict(set)
    for folder in {path.rpartition("/")[0] for path in listing.paths if is_image(path)} - {""}:
        parts = folder.split("/")
        for depth, part in enumerate(parts):
            children["".join(f"{above}/" for above in parts[:depth])].add(part)
    given = {role: (name,) for role, name in listing.settings.folders.model_dump().items() if name}
    candidates = {home: _roles(names, _SPELLINGS | given) for home, names in children.items()}
    whole = [home for home, roles in candidates.items() if {"before", "after"} <= roles.keys()]
    homes: dict[str, Roles] = {}
    for home in sorted(candidates):
        roles = candidates[home]
        inside = any(
            home.startswith(f"{h}{n}/") for h in _above(home) for n in homes.get(h, {}).values()
        )
        # A lone `A` is half a pair, unless it merely names a folder of whole pairs.
        lone = roles.keys() & {"before", "after"} and not any(w.startswith(home) for w in whole)
        if not inside and ({"before", "after"} <= roles.keys() or lone):
            homes[home] = roles
    return homes


def _above(path: str) -> list[str]:
    return ["", *(path[: slash.end()] for slash in re.finditer("/", path))]


def _roles(names: set[str], spellings: Mapping[str, tuple[str, ...]]) -> Roles:
    def plain(name: str) -> str:
        return re.sub(r"[-_ ]", "", name.lower())

    by_word = {plain(name): name for name in sorted(names, reverse=True)}
    found = {
        role: [w for w in map(plain, words) if w in by_word] for role, words in spellings.items()
    }
    return {role: by_word[words[0]] for role, words in found.items() if words}


def _by_name(
    listing: Listing, homes: Mapping[str, Roles]
) -> dict[tuple[str, str], dict[str, list[str]]]:
    places = {
        f"{home}{name}/": (home, role) for home in homes for role, name in homes[home].items()
    }
    scenes: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    foreign, unread = [], set()
    for path in listing.paths:
        folders = _above(path)
        if not (folder := next((above for above in folders if above in places), None)):
            if (
                is_image(path)
                and (home := next((f for f in folders[-2::-1] if f in homes), None)) is not None
            ):
                unread.add(folders[folders.index(home) + 1])
        elif is_image(path):
            home, role = places[folder]
            # macOS and other systems spell the same accented name differently.
            name = unicodedata.normalize("NFC", without_suffix(path.removeprefix(folder)))
            scenes[home, name][role].append(path)
        elif not _NOT_SAMPLES.fullmatch(path):
            foreign.append(path)
    if foreign:
        listing.warn(
            f"{len(foreign):,} file(s) among the images are in no format that is read, such as "
            f"{foreign[0]}. Convert them to GeoTIFF or PNG if they are samples."
        )
    if unread:
        listing.warn(
            f"The images in {', '.join(sorted(unread)[:4])} are not read. If they are the masks, "
            "name their folder in folders.label."
        )
    return scenes


def _pairing_faults(
    home: str, name: str, roles: Roles, needed: list[str], own: Mapping[str, list[str]]
) -> Iterator[Finding]:
    if absent := [role for role in needed if role not in own]:
        where = " or ".join(
            f"{home}{roles[r]}" if r in roles else f"a folder for `{r}`" for r in absent
        )
        message = (
            f"{next(iter(own.values()))[0]} has no partner named {name} in {where}. Add it, or "
            "remove this file: pairs are matched by name, never by order."
        )
        yield Finding("no_partner", message)
    for paths in own.values():
        if len(paths) > 1:
            yield Finding("name_ambiguous", f"{' and '.join(paths)} have one name. Keep one.")
