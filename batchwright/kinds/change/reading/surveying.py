"""Looks into a new source's files for `add`: at its masks, class maps, polygons and sensors."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from batchwright import terminal
from batchwright.errors import Rejected, SourceError
from batchwright.kinds.base import Detection
from batchwright.kinds.change.checks import CHOOSE_RULE, DECLARE_MASK
from batchwright.kinds.change.layouts.listing import SceneFiles
from batchwright.kinds.change.layouts.names import is_vector
from batchwright.kinds.change.reading.bands import every_band
from batchwright.kinds.change.reading.files import Files
from batchwright.kinds.change.reading.headers import inspect
from batchwright.kinds.change.reading.labels import rule_is_guessed
from batchwright.kinds.change.reading.masks import (
    Encoding,
    MaskValues,
    as_change,
    follows_second,
    infer_encoding,
    mask_values,
    rule_evidence,
)
from batchwright.kinds.change.reading.placement import ALIGNED_WITHIN
from batchwright.kinds.change.reading.rasters import gdal
from batchwright.kinds.change.reading.rivals import require_no_rival
from batchwright.kinds.change.reading.source import Reader
from batchwright.kinds.change.scenes.scene import Tiling
from batchwright.kinds.change.scenes.spec import SceneSpec

_VALUES_NAMED, _SCENES_SEEN = 8, 50
_ON_ONE_GRID = {"size_difference": 0, "crs_count": 1, "grid_shift": ALIGNED_WITHIN}
_ANY_ENCODING = Encoding([0], [255], [1, 2], assumed=[1, 2, 255])
# By the end of their masks' names. In both, grade 1 is a building that is still intact.
_GRADES = {
    "_post_disaster_target": (
        "xBD",
        ["background", "no damage", "minor damage", "major damage", "destroyed"],
    ),
    "_building_damage": ("BRIGHT", ["background", "intact", "damaged", "destroyed"]),
}


def survey(specs: Sequence[SceneSpec], listing: SceneFiles, found: Detection) -> None:
    """Adds settings and notes to `found`. A file that cannot be read is left to validation."""
    some, mask = specs[:: max(len(specs) // _SCENES_SEEN, 1)], listing.settings.mask
    masks = [spec["labels"]["mask"] for spec in specs if "mask" in spec.get("labels", ())]
    with gdal():
        require_no_rival(specs, listing, found)
        if (mask.changed, mask.threshold) == (None, None) and not (mask.classes or mask.colours):
            _infer_encoding(specs, listing, found)
            _describe_polygons(list(dict.fromkeys(filter(is_vector, masks))), listing, found)
        _check_rule(some, listing)
        if listing.settings.channels is None:
            _infer_sensors(some, listing, found)
        headers = list(_headers(some, listing))
    if "height" not in listing.settings.video_slice.model_fields_set:
        _suggest_crop(headers, listing.settings.video_slice.height, found)
    if not listing.settings.align.to:
        _suggest_alignment(headers, len(some), found)


def _files(listing: SceneFiles) -> Files:
    return Files(listing.root, listing.settings.limits)


def _infer_encoding(specs: Sequence[SceneSpec], listing: SceneFiles, found: Detection) -> None:
    labels = [spec["labels"] for spec in specs if "mask" in spec.get("labels", ())]
    names = [own["mask"] for own in labels if not is_vector(own["mask"])]
    ignored, tags = set(map(str, listing.settings.mask.ignored)), set[float | None]()
    masks = [
        _values(name, listing, tags) - ignored
        for name in terminal.progress(names, "Reading masks", len(names))
    ]
    if not (masks := [values for values in masks if values]):
        return
    every = sorted(set().union(*masks), key=lambda value: (len(value), value))
    if _infer_grades(names[0], every, listing, found):
        return
    encoding = infer_encoding(masks)
    if encoding and "255" not in every and 255 in tags and encoding.changed == [255]:
        encoding = Encoding([0], [1])
    if encoding and listing.settings.mask.unchanged not in (None, encoding.unchanged):
        encoding = None
    if encoding is None and all("encoding" in own for own in labels):
        return  # The layout knows each file's.
    shown = ", ".join(every[:_VALUES_NAMED] + ["..."] * (len(every) > _VALUES_NAMED))
    if encoding is None:
        found.notes.append(
            f"The mask encoding is ambiguous: the masks hold {shown}, which could each mean "
            f"unchanged, changed or ignored. {DECLARE_MASK}. Until then, every mask is rejected."
        )
        found.is_blocked = True
        return
    found.settings["mask.unchanged"] = list(encoding.unchanged)
    found.settings["mask.changed"] = list(encoding.changed)
    found.summary += (
        f"; in the masks, {encoding.unchanged[0]} is unchanged and {encoding.changed[0]} changed"
    )
    declared = set(map(str, encoding.declared))
    if odd := sum(not values <= declared for values in masks):
        found.notes.append(
            f"{terminal.counted(odd, 'mask')} will be rejected for other values (together they "
            f"hold {shown}). To keep them, list those under mask.changed or mask.ignored."
        )


def _infer_grades(name: str, values: Sequence[str], listing: SceneFiles, found: Detection) -> bool:
    for ending, (source, grades) in _GRADES.items():
        if ending in name and {"0", "1"} < {"0", "1", *values} <= set(map(str, range(len(grades)))):
            found.settings |= {"mask.classes": dict(enumerate(grades)), "mask.unchanged": [0, 1]}
            if listing.settings.task_mode is None:
                found.settings["task_mode"] = "total_sem_change"
            found.summary += f", with {source}'s grades of damage"
            found.notes.append(
                "total_sem_change gives each pixel's grade. In total_bin_change, grades from 2 up "
                "are change."
            )
            return True
    return False


def _values(name: str, listing: SceneFiles, tags: set[float | None]) -> set[str]:
    """Adds the file's nodata value to `tags`."""
    seen = MaskValues()
    with suppress(Rejected):
        raster = _files(listing)[name]
        tags.add(raster.file.nodata)
        for window in Tiling.of(*raster.size, 1).windows(*raster.size):
            as_change(mask_values(raster, _ANY_ENCODING, window), _ANY_ENCODING, seen)
    return seen.values


def _describe_polygons(names: Sequence[str], listing: SceneFiles, found: Detection) -> None:
    """Names the attributes that may be classes, or the classes of the one that is set."""
    if not names:
        return
    from batchwright.kinds.change.reading.polygons import read_polygons

    options, values = listing.settings.polygons, dict[str, set[str]]()
    for name in names if options.attribute else names[:_SCENES_SEEN]:
        with suppress(Rejected):
            for key, cells in read_polygons(
                _files(listing), name, options.layer
            ).attributes.items():
                values.setdefault(key, set()).update(str(c).strip() for c in cells if c is not None)
    if options.attribute is None:
        few = [key for key, own in values.items() if 1 < len(own) <= 4 * _VALUES_NAMED]
        hint = f" If one of {', '.join(few[:_VALUES_NAMED])} holds classes, set polygons.attribute."
        found.notes.append(f"Every polygon is read as change.{hint if few else ''}")
    elif own := sorted(values.get(options.attribute, ())):
        if any(text.lstrip("-").removesuffix(".0").isdecimal() for text in own):
            found.notes.append(
                f"{options.attribute} holds {', '.join(own[:_VALUES_NAMED])}. {DECLARE_MASK}."
            )
            found.is_blocked = True
            return
        found.settings["mask.classes"] = dict(enumerate(["background", *own]))
        found.notes.append(
            "Every class but background counts as change, unless mask.unchanged lists it. Set "
            "task_mode to total_sem_change to train on the classes."
        )


def _check_rule(specs: Sequence[SceneSpec], listing: SceneFiles) -> None:
    evidence, settings = Counter[str](), listing.settings
    for spec in specs:
        if rule_is_guessed(spec.get("labels") or {}, settings.mask):
            with suppress(Rejected):
                source, values, _ = inspect(spec, files := _files(listing), settings)
                labels = Reader(source, files, settings).labels
                for window in () if values["size_difference"] else source.scene.windows():
                    maps = labels.classes(0, window), labels.classes(1, window)
                    evidence.update(rule_evidence(*maps, labels.maps_are_coloured))
    if evidence and not follows_second(**evidence):
        raise SourceError(f"{listing.source}: {CHOOSE_RULE}")


def _band_counts(specs: Sequence[SceneSpec], listing: SceneFiles) -> Iterator[tuple[int, ...]]:
    for spec in specs:
        frames, files = [frame["assets"] for frame in spec["frames"]], _files(listing)
        if len(frames) == 2 and "bands" not in frames[0][0]:
            with suppress(Rejected):
                if inspect(spec, files, listing.settings)[1]["band_difference"]:
                    yield tuple(
                        len(every_band(frames[n], files, listing.settings, n)) for n in (0, 1)
                    )


def _infer_sensors(specs: Sequence[SceneSpec], listing: SceneFiles, found: Detection) -> None:
    for counts, scenes in Counter(_band_counts(specs, listing)).most_common(1):
        if 2 * scenes > len(specs):
            found.settings["channels"] = {"before": "ALL", "after": "ALL"}
            found.notes.append(
                f"The dates have {counts[0]} and {counts[1]} bands, so they are read as two "
                "sensors. In a batch, -1 pads the channels of the date that has fewer."
            )


def _headers(specs: Sequence[SceneSpec], listing: SceneFiles) -> Iterator[dict[str, float]]:
    names = ("height", "width", *_ON_ONE_GRID)
    for spec in specs:
        with suppress(Rejected):
            values = inspect(spec, _files(listing), listing.settings)[1]
            yield {name: float(str(values[name])) for name in names}


def _suggest_alignment(headers: Sequence[dict[str, float]], seen: int, found: Detection) -> None:
    apart = sum(any(own[name] > most for name, most in _ON_ONE_GRID.items()) for own in headers)
    if 10 * apart > seen:
        found.notes.append(
            f"In {apart} of {terminal.counted(seen, 'scene')} looked at, the files are not on one "
            "grid, and will be rejected. To warp them, set align.to to before, after or label."
        )


def _suggest_crop(headers: Sequence[dict[str, float]], crop: int, found: Detection) -> None:
    longest = max((int(own[side]) for own in headers for side in ("height", "width")), default=crop)
    if longest < crop:
        found.notes.append(
            f"No scene that was looked at has a side of over {longest} pixels, so each crop of "
            f"{crop} will be padded. Set video_slice.height to {longest} or less."
        )
