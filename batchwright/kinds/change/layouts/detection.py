"""What `add` says of a source, and the settings that it infers."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from batchwright import terminal
from batchwright.errors import Rejected, SourceError
from batchwright.kinds.base import Detection
from batchwright.kinds.change.layouts import pairs, table
from batchwright.kinds.change.layouts.listing import SceneFiles
from batchwright.kinds.change.layouts.names import RGB, band_among, may_be_imagery
from batchwright.kinds.change.layouts.patterns import patterns_of
from batchwright.kinds.change.scan import find_layout, scan
from batchwright.kinds.change.scenes.spec import SceneSpec
from batchwright.kinds.change.settings import ChangeSettings
from batchwright.settings import fields_of, parse
from batchwright.sources import archives
from batchwright.sources.source import count_by_type, is_archive_file

_FINDING_THE_LAYOUT = ("layout", "folders", "patterns", "polygons", "sensors")
_OF_OTHER_KINDS = (".json", ".jsonl", ".csv", ".parquet", ".mid", ".midi")
_PHOTOGRAPHS = (".jpg", ".jpeg", ".png", ".webp", ".gif")
_ARCHIVES_SEEN = 3


def detect(source: Path, given: Mapping[str, object]) -> Detection | None:
    notes: list[str] = []
    # Only these at first, since the other settings may be meant for another kind.
    first = {key: given[key] for key in _FINDING_THE_LAYOUT if key in given}
    if _is_tar_without_images(source):
        return None
    listing = SceneFiles(source, _settings(first), notes.append, _ARCHIVES_SEEN)
    if (layout := find_layout(listing)) and any(map(archives.is_archive, listing.paths)):
        layout = find_layout(listing := SceneFiles(source, listing.settings, notes.append))
    if not layout:
        _name_what_is_not_read(listing)
        return None
    listing.settings = settings = _settings(
        {key: given[key] for key in fields_of(ChangeSettings) if key in given}
    )
    inferred: dict[str, object] = {"layout": layout}
    if layout == "pattern":
        patterns = patterns_of(listing)
        if not first and "label" not in patterns:
            _require_no_other_kind(listing)
        inferred |= {f"patterns.{role}": text for role, text in patterns.items()}
    elif layout in ("levir_cd", "second"):
        pairs.require_one_reading(listing)
    listed = list(scan(listing, layout))
    specs = [sample.spec for sample in listed if len(sample.spec.get("frames", ())) > 1]
    labelled = any(spec.get("labels") for spec in specs)
    videos = layout in ("peo", "spacenet7") or any("size" in s or s["frames"][2:] for s in specs)
    summary = (
        f"{terminal.counted(len(listed), 'video' if videos else 'pair')} in the {layout} layout"
    )
    found = Detection(summary + ("" if labelled else ", without labels"), inferred, notes)
    found.splits = {sample.split for sample in listed}

    from batchwright.kinds.change.reading.surveying import survey

    survey(specs, listing, found)
    if settings.channels is None:
        _infer_channels(specs, found)
    if not labelled and settings.task_mode is None:
        notes.append(
            "Crops will hold imagery alone, for prediction. task_mode can set an ss_ task."
        )
        if layout != "peo" and "valid" not in settings.split.model_fields_set:
            found.settings["split.valid"] = 0
    return found


def _settings(values: Mapping[str, object]) -> ChangeSettings:
    return parse(ChangeSettings, {**values, "kind": "change", "source": "."})


def _is_tar_without_images(source: Path) -> bool:
    """By its start, which spares reading all of another kind's archive."""
    if is_archive_file(source) and source.suffix.lower() != ".zip":
        with suppress(Rejected):
            return not any(map(may_be_imagery, archives.first_names(source)))
    return False


def _name_what_is_not_read(listing: SceneFiles) -> None:
    """`add` shows these errors only if no other kind claims the source."""
    source = listing.source
    if unsupported := listing.unsupported(listing.paths or [source.name]):
        raise SourceError(unsupported)
    for name in listing.paths if source.is_dir() and listing.images else ():
        if "/" not in name and table.lists_pairs(listing, name):
            raise SourceError(f"{source / name} lists pairs of images. Make that the source.")
    rasters = [path for path in listing.images if not path.lower().endswith(_PHOTOGRAPHS)]
    if rasters and not _of_other_kinds(listing):  # Those kinds' own errors would be hidden.
        raise SourceError(
            f"{source} has {count_by_type(rasters)}, such as {rasters[0]}, but their names do not "
            "show which belong together. For change detection, list them in a CSV file with the "
            "columns before, after and label, and make that the source. Or set patterns.before and "
            "patterns.after, as in --set patterns.before=old/{id}.tif."
        )


def _of_other_kinds(listing: SceneFiles) -> list[str]:
    return [path for path in listing.paths if path.lower().endswith(_OF_OTHER_KINDS)]


def _require_no_other_kind(listing: SceneFiles) -> None:
    """Photographs named for their dates, or for before and after, may belong to conversations."""
    others = _of_other_kinds(listing)
    if others and all(path.lower().endswith(_PHOTOGRAPHS) for path in listing.images):
        raise SourceError(
            f"{listing.source} has images whose names pair them, but no labels that are read, and "
            f"other files such as {others[0]}. If they are scenes, add --set layout=pattern."
        )


def _infer_channels(specs: Sequence[SceneSpec], found: Detection) -> None:
    frames = [frame["assets"] for spec in specs for frame in spec["frames"]]
    if not frames or not all("bands" in asset for assets in frames for asset in assets):
        return
    named = list(
        dict.fromkeys(tuple(n for asset in assets for n in asset["bands"]) for assets in frames)
    )
    shared = [b for b in named[0] if all(band_among(b, names) is not None for names in named)]
    with_rgb = [all(band_among(band, names) is not None for band in RGB) for names in named]
    if all(with_rgb) or (any(with_rgb) and found.settings["layout"] != "kwcoco"):
        return
    if shared:
        found.settings["channels"] = shared
        found.notes.append("Not every frame has RGB, so `channels` lists the bands that all share.")
    else:
        found.notes.append("The frames share no band. Set `channels`, and perhaps `sensors`.")
        found.is_blocked = True
