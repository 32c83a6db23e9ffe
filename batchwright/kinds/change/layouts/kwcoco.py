"""Finds and reads kwcoco manifests, and lists their videos."""

import json
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from batchwright.errors import Rejected, SourceError, unknown
from batchwright.findings import Finding
from batchwright.kinds.change.layouts.listing import SceneFiles
from batchwright.kinds.change.layouts.videos import Entry, describe_video
from batchwright.kinds.change.scenes.scene import IGNORE
from batchwright.kinds.change.scenes.spec import SceneSpec
from batchwright.kinds.change.settings import IARPA_LAYOUTS, LARGEST_CLASS, Categories
from batchwright.samples import SPLITS, Sample, split_in_path
from batchwright.sources.expansion import ZIP_ERRORS, plain_or_zipped
from batchwright.sources.paths import below
from batchwright.terminal import counted

_IARPA = {"train_data.kwcoco.json": "train", "vali_data.kwcoco.json": "valid"}
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)

Manifest = dict[str, list[Entry]]


def find(listing: SceneFiles) -> str | None:
    source = listing.source
    if source.is_dir() or listing.archive:
        if len(iarpa := _iarpa(listing)) == len(_IARPA) and listing.settings.sensors is None:
            images = _read(next(iter(iarpa)), listing)["images"]
            if any(image.get("sensor_coarse") == "S2" for image in images):
                return IARPA_LAYOUTS[0]
        return "kwcoco" if _candidates(listing) else None
    if "kwcoco" in source.name:
        return "kwcoco"
    try:
        looks_right = source.suffix.lower() in (".json", ".zip") and _read(source.name, listing)
    except SourceError:
        return None
    return "kwcoco" if looks_right else None


def scan(listing: SceneFiles, layout: str) -> Iterator[Sample[SceneSpec]]:
    paths = _manifests(listing, layout)
    manifests = {name: _read(name, listing) for name in paths}
    classes = _classes(manifests, listing)
    sensors = listing.settings.sensors
    if sensors is None and layout in IARPA_LAYOUTS:
        sensors = ["S2"]
    names = Counter(_name(video) for m in manifests.values() for video in m["videos"])
    for file, manifest in manifests.items():
        images = _grouped(manifest["images"], "video_id", manifest["videos"], file, listing)
        drawn = _grouped(manifest["annotations"], "image_id", manifest["images"], file, listing)
        left_out = 0
        for video in manifest["videos"]:
            name, own = _name(video), images[video["id"]]
            name = name if names[name] == 1 else f"{file}/{video['id']}/{name}"
            kept = [i for i in own if not sensors or i.get("sensor_coarse") in sensors]
            left_out += len(own) - len(kept)
            yield _sample(
                listing, name, (file, paths[file]), video, kept, drawn or None, classes[file]
            )
        if left_out and sensors:
            listing.warn(
                f"{file}: left out {counted(left_out, 'frame')} not from {' or '.join(sensors)}. "
                "`sensors` chooses them, and [] keeps all."
            )


def _sample(
    listing: SceneFiles,
    name: str,
    manifest: tuple[str, str | None],
    video: Entry,
    images: list[Entry],
    annotations: Mapping[object, list[Entry]] | None,
    classes: Mapping[object, int | None],
) -> Sample[SceneSpec]:
    """`manifest` is the name of the video's, and its split."""
    folder, split = posixpath.dirname(manifest[0]), manifest[1]
    try:
        most_bands = listing.settings.limits.bands
        frames, spec = describe_video(video, images, annotations, classes, most_bands)
    except Rejected as fault:
        return Sample(name, split=split, findings=[Finding(fault.code, fault.message)])
    except _MALFORMED as error:
        message = f"Its entry in the manifest is malformed: {_reason(error)}. Correct it."
        return Sample(name, split=split, findings=[Finding("manifest_invalid", message)])
    for asset in (asset for frame in frames for asset in frame["assets"] if folder):
        asset["file"] = posixpath.normpath(posixpath.join(folder, asset["file"]))
    return listing.sample(name, frames, split=split, spec=spec)


def _reason(error: Exception) -> str:
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)


def _name(video: Entry) -> str:
    return str(video.get("name") or video["id"])


def _iarpa(listing: SceneFiles) -> dict[str, str]:
    names = {posixpath.basename(name): name for name in _at_the_top(listing)}
    return {names[name]: split for name, split in _IARPA.items() if name in names}


def _at_the_top(listing: SceneFiles) -> list[str]:
    """A zip often holds one folder, and everything else within that."""
    tops = {path.partition("/")[0] for path in listing.paths}
    depth = int(bool(listing.archive) and len(tops) == 1)
    return [path for path in listing.paths if path.count("/") == depth]


def _candidates(listing: SceneFiles) -> list[str]:
    """Of a manifest and its zip, only the first."""
    names = sorted(name for name in _at_the_top(listing) if "kwcoco" in posixpath.basename(name))
    names = [name for name in names if name.endswith((".json", ".zip"))]
    twins = {
        form
        for name in names
        for form in (f"{name}.zip", name.replace(".json", ".zip"))
        if form != name
    }
    return [name for name in names if name not in twins]


def _manifests(listing: SceneFiles, layout: str) -> dict[str, str | None]:
    """Each file's name, with its split."""
    if not listing.source.is_dir() and not listing.archive:
        return {listing.source.name: None}
    if layout in IARPA_LAYOUTS:
        return dict(_iarpa(listing))
    names = _candidates(listing)
    splits = {name: split for name in names if (split := split_in_path(posixpath.basename(name)))}
    if (not splits and len(names) > 1) or len(set(splits.values())) < len(splits):
        raise SourceError(
            f"{listing.source} holds several kwcoco manifests ({', '.join(names)}). Make one of "
            "them the source, or keep one for each of train, vali and test."
        )
    if splits and (unread := [name for name in names if name not in splits]):
        listing.warn(f"{', '.join(unread)} names no split, and is not read.")
    return dict(sorted(splits.items(), key=lambda e: SPLITS.index(e[1]))) or dict.fromkeys(names)


def _read(name: str, listing: SceneFiles) -> Manifest:
    path, limit = below(listing.root, name), listing.settings.limits.json_bytes
    listing.used.add(name)
    try:
        manifest = json.loads(_content(path, limit))
    except (ValueError, *ZIP_ERRORS) as error:
        raise SourceError(
            f"{path.name} is not a readable kwcoco manifest: {error}. Write it again as JSON."
        ) from None
    for table in ("videos", "images", "annotations", "categories"):
        rows = manifest.get(table) if isinstance(manifest, dict) else None
        if rows is None and table in ("annotations", "categories"):
            rows = manifest[table] = []
        if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
            raise SourceError(
                f"{path.name} needs `{table}`, a list of objects, to be kwcoco video data."
            )
        ids = [row.get("id") for row in rows if table != "annotations"]
        if not all(isinstance(key, int | str) for key in ids) or len(set(ids)) < len(ids):
            raise SourceError(
                f"{path.name}: each of its {table} needs an `id` of its own, an integer."
            )
    if not all(isinstance(category.get("name"), str) for category in manifest["categories"]):
        raise SourceError(f"{path.name}: each of its categories needs a `name`. Add them.")
    return manifest


def _content(path: Path, limit: int) -> bytes:
    def check(size: int) -> None:
        if size > limit:
            raise SourceError(
                f"{path.name} holds {size:,} bytes, and limits.json_bytes is {limit:,}. Raise that."
            )

    return plain_or_zipped(path, ".json", check)


def _grouped(
    rows: list[Entry], key: str, owners: list[Entry], file: str, listing: SceneFiles
) -> dict[object, list[Entry]]:
    known = {owner["id"] for owner in owners}
    groups: dict[object, list[Entry]] = defaultdict(list)
    loose: list[Entry] = []
    for row in rows:
        owned = isinstance(row.get(key), int | str) and row[key] in known
        (groups[row[key]] if owned else loose).append(row)
    if loose:
        what = counted(len(loose), "image" if key == "video_id" else "annotation")
        listing.warn(
            f"{file}: left out {what} with no known {key}, such as the "
            f"one with id {loose[0].get('id')}."
        )
    return groups


def _classes(
    manifests: Mapping[str, Manifest], listing: SceneFiles
) -> dict[str, dict[object, int | None]]:
    """What each manifest's categories paint: their id, -1, or None for nothing."""
    settings = listing.settings.categories
    ignored = {name.casefold() for name in settings.ignored}
    changed = None if settings.changed is None else {name.casefold() for name in settings.changed}
    known = {c["name"].casefold(): c["name"] for m in manifests.values() for c in m["categories"]}
    for name in settings.changed or ():
        if name.casefold() not in known:
            raise unknown("category in categories.changed", name, known.values())
    for name in sorted(ignored.difference(known, Categories().ignored)):
        listing.warn(str(unknown("category in categories.ignored", name, known.values())))
    classes: dict[str, dict[object, int | None]] = {file: {} for file in manifests}
    painters: dict[int, str] = {}
    for file, manifest in manifests.items():
        for category in manifest["categories"]:
            name, number = category["name"].casefold(), category["id"]
            paints = name in changed if changed is not None else name not in ignored
            classes[file][number] = number if paints else IGNORE if name in ignored else None
            if paints and number == 0 and name == "background":
                classes[file][number] = None
            elif paints and not (isinstance(number, int) and 0 < number <= LARGEST_CLASS):
                raise SourceError(
                    f"{file}: the category {category['name']} has id {number!r}, and classes are "
                    f"integers from 1 to {LARGEST_CLASS}. Renumber it, or leave it out of "
                    "categories.changed."
                )
            elif paints and painters.setdefault(number, name) != name:
                raise SourceError(
                    f"Category {number} is {painters[number]} in one manifest and {name} in "
                    f"{file}. Give them the same categories."
                )
    return classes
