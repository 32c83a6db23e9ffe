"""Folders of images that are paired by name: LEVIR-CD, its respellings, SECOND and S2Looking."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from batchwright.errors import Rejected, SourceError
from batchwright.findings import Finding
from batchwright.kinds.change.layouts.listing import SceneFiles
from batchwright.kinds.change.layouts.names import folders_above, is_vector, without_suffix
from batchwright.kinds.change.layouts.pair_splits import GivenSplits
from batchwright.kinds.change.layouts.roles import DATES, MAPS, ROLES, frame_of, with_labels
from batchwright.kinds.change.scenes.scene import Window
from batchwright.kinds.change.scenes.spec import SceneSpec
from batchwright.samples import Sample

_DATED = ("t", "time", "im", "img", "image", "images", "date")
_SPELLINGS = {
    "before": ("a", *(f"{word}1" for word in _DATED), "before", "pre"),
    "after": ("b", *(f"{word}2" for word in _DATED), "after", "post"),
    "label": ("label", "labels", "mask", "masks", "gt", "out", "cm"),
    "label_before": ("label1",),
    "label_after": ("label2",),
}
_SECOND_CLASSES = 7

Roles = dict[str, list[str]]
"""The folders that could play each role. The first does."""
Found = dict[str, list[str]]
"""A scene's files, by role."""


def find(listing: SceneFiles) -> str | None:
    homes = _homes(listing)
    if not any(roles.keys() >= set(DATES) for roles in homes.values()):
        return None
    with_maps = [roles for roles in homes.values() if roles.keys() >= {*DATES, *MAPS}]
    if not with_maps or listing.settings.folders.label_before:
        return "levir_cd"
    return "levir_cd" if "label" in with_maps[0] and _is_s2looking(listing, homes) else "second"


def pairs_any(listing: SceneFiles) -> bool:
    """Whether some name is in the folders of both dates."""
    return any(own.keys() >= set(DATES) for own in _by_name(listing, _homes(listing)).values())


def require_one_reading(listing: SceneFiles) -> None:
    """For `add`. A dataset that exists already keeps the folders that it has read so far."""
    for home, roles in _homes(listing).items():
        for role, names in roles.items():
            if len(names) > 1:
                raise SourceError(
                    f"In {listing.source}, each of {' and '.join(home + name for name in names)} "
                    f"could be the folder for `{role}`. Choose one, as in "
                    f"--set folders.{role}={names[0]}."
                )


def scan(listing: SceneFiles, layout: str) -> Iterator[Sample[SceneSpec]]:
    homes = _homes(listing)
    if not any(roles.keys() >= set(DATES) for roles in homes.values()):
        return
    with_maps = layout == "second" or listing.settings.folders.label_before
    scenes: dict[str, tuple[str, str, list[str], Found]] = {}
    for (home, name), found in sorted(_by_name(listing, homes).items()):
        maps = MAPS if with_maps and homes[home].keys() & set(MAPS) else ()
        needed = [r for r in ROLES if r in (*DATES, *maps) or (r in homes[home] and r not in MAPS)]
        if own := {role: found[role] for role in needed if role in found}:
            # Two may have one id, as train/A/x and A/train/x do.
            first = without_suffix(next(iter(own.values()))[0])
            scenes[first if home + name in scenes else home + name] = home, name, needed, own
    splits = GivenSplits(listing, {scene: scene.rpartition("/")[0] for scene in scenes})
    for scene, (home, name, needed, own) in scenes.items():
        findings = list(_pairing_faults(home, name, homes[home], needed, own))
        frames = [frame_of(own[date][:1]) for date in DATES if date in own]
        kept = (role for role in own if not (findings and role in MAPS))
        labels = with_labels(frames, {role: own[role][0] for role in kept})
        if "colours" in labels and layout == "second":
            labels["classes"] = _SECOND_CLASSES
        split = splits.split_of(scene, findings)
        others = [path for paths in own.values() for path in paths]
        yield listing.sample(
            scene, frames, others, split=split, findings=findings, spec={"labels": labels}
        )
    for role, name in listing.settings.folders.model_dump().items():
        if name and not any(role in roles for roles in homes.values()):
            listing.warn(f"folders.{role} is {name}, but no such folder holds a file that is read.")
    splits.report()


def _is_s2looking(listing: SceneFiles, homes: Mapping[str, Roles]) -> bool:
    """Its label1 and label2 are drawn on black, which is none of SECOND's colours."""
    from batchwright.kinds.change.reading.files import Files
    from batchwright.kinds.change.reading.rasters import gdal

    mask = listing.settings.mask
    maps = [own[MAPS[0]][0] for own in _by_name(listing, homes).values() if MAPS[0] in own]
    if not maps or mask.colours or mask.classes:
        return False
    with gdal(), suppress(Rejected):
        raster = Files(listing.root, listing.settings.limits)[maps[0]]
        if raster.file.count >= 3:
            corner = raster.read([1, 2, 3], Window(0, 0, *(min(n, 1024) for n in raster.size)))
            return bool((corner == 0).all(axis=0).mean() > (corner == 255).all(axis=0).mean())
    return False


def _children(paths: Iterable[str]) -> dict[str, set[str]]:
    """The folders in each folder, of those that lead to one of the files."""
    children: dict[str, set[str]] = defaultdict(set)
    for folder in {path.rpartition("/")[0] for path in paths} - {""}:
        for above, part in zip(folders_above(folder), folder.split("/"), strict=True):
            children[above].add(part)
    return children


def _homes(listing: SceneFiles) -> dict[str, Roles]:
    """The outermost folders that hold a date's folder. Each is "" or ends in a slash."""
    given = {role: (name,) for role, name in listing.settings.folders.model_dump().items() if name}
    spellings = _SPELLINGS | given
    candidates = {home: _roles(own, spellings) for home, own in _children(listing.images).items()}
    if any(roles.keys() >= set(DATES) for roles in candidates.values()):
        one_a_folder = {path.rpartition("/")[0]: path for path in listing.paths if is_vector(path)}
        for home, own in _children(filter(listing.holds_polygons, one_a_folder.values())).items():
            for role, names in _roles(own, spellings).items():
                if role.startswith("label") and home in candidates:
                    known = candidates[home].setdefault(role, [])
                    known += [name for name in names if name not in known]
    whole = [home for home, roles in candidates.items() if roles.keys() >= set(DATES)]
    homes: dict[str, Roles] = {}
    for home in sorted(candidates):
        roles = candidates[home]
        inside = any(
            home.startswith(f"{above}{names[0]}/")
            for above in folders_above(home)
            for names in homes.get(above, {}).values()
        )
        # A lone `A` is half a pair, unless it merely names a folder of whole pairs.
        lone = roles.keys() & set(DATES) and not any(w.startswith(home) for w in whole)
        if not inside and (roles.keys() >= set(DATES) or lone):
            homes[home] = roles
    return homes


def _roles(names: set[str], spellings: Mapping[str, tuple[str, ...]]) -> Roles:
    def plain(name: str) -> str:
        return re.sub(r"[-_ ]", "", name.lower())

    by_word: dict[str, list[str]] = defaultdict(list)
    for name in sorted(names):
        by_word[plain(name)].append(name)
    # A setting names one folder, which then plays no other role.
    given = {words[0] for role, words in spellings.items() if words != _SPELLINGS.get(role)}
    found: Roles = {}
    for role, words in spellings.items():
        alike = [name for word in words for name in by_word.get(plain(word), ())]
        if words != _SPELLINGS.get(role):
            found[role] = [words[0]] if words[0] in alike else alike[:1]
        else:
            found[role] = [name for name in alike if name not in given]
    return {role: own for role, own in found.items() if own}


def _by_name(listing: SceneFiles, homes: Mapping[str, Roles]) -> dict[tuple[str, str], Found]:
    places = {
        f"{home}{own[0]}/": (home, role) for home in homes for role, own in homes[home].items()
    }
    scenes: dict[tuple[str, str], Found] = defaultdict(dict)
    # Polygons count only where there is no mask, since masks are often kept beside their source.
    for path in [*listing.images, *filter(is_vector, listing.paths)]:
        if folder := next((above for above in folders_above(path) if above in places), None):
            home, role = places[folder]
            # macOS and other systems spell the same accented name differently.
            name = unicodedata.normalize("NFC", without_suffix(path.removeprefix(folder)))
            known = scenes.get((home, name), {})
            if path in listing.images or (
                role.startswith("label")
                and known
                and all(map(is_vector, known.get(role, ())))
                and listing.holds_polygons(path)
            ):
                scenes[home, name].setdefault(role, []).append(path)
    return scenes


def _pairing_faults(
    home: str, name: str, roles: Roles, needed: list[str], own: Found
) -> Iterator[Finding]:
    if absent := [role for role in needed if role not in own]:
        where = " or ".join(
            f"{home}{roles[r][0]}" if r in roles else f"a folder for `{r}`" for r in absent
        )
        message = (
            f"{next(iter(own.values()))[0]} has no partner named {name} in {where}. Add it, or "
            "remove this file: pairs are matched by name, never by order. For names that differ, "
            "set `layout` to pattern or table, and for one file of polygons, set polygons.file."
        )
        yield Finding("no_partner", message)
    for paths in own.values():
        if len(paths) > 1:
            yield Finding("name_ambiguous", f"{' and '.join(paths)} have one name. Keep one.")
