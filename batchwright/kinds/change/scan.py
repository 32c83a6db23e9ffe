"""Lists the scenes of a source, whatever its layout, in one form."""

from collections.abc import Iterator

from batchwright.errors import SourceError
from batchwright.kinds.change.layouts import kwcoco, pairs, patterns, sentinel, spacenet, table
from batchwright.kinds.change.layouts.listing import SceneFiles
from batchwright.kinds.change.scenes.spec import SceneSpec
from batchwright.kinds.change.settings import IARPA_LAYOUTS
from batchwright.samples import Sample
from batchwright.sources.source import count_by_type

_SCANS = {
    "table": table.scan,
    "pattern": patterns.scan,
    "levir_cd": pairs.scan,
    "second": pairs.scan,
    "oscd": sentinel.scan_oscd,
    "peo": sentinel.scan_peo,
    "spacenet7": spacenet.scan,
    **dict.fromkeys(("kwcoco", *IARPA_LAYOUTS), kwcoco.scan),
}
_EXPECTED = {
    "auto": "a folder or archive with folders such as A, B and label, names with pre and post or "
    "with dates, a table of pairs, a kwcoco manifest, or OSCD, PEO or SpaceNet 7 data",
    "table": "as its source a table with the columns before and after, and at least one row",
    "pattern": "images that fit patterns.before and patterns.after, such as images/{id}_pre.png",
    "levir_cd": "images in folders such as A and B (`folders` takes other names)",
    "second": "images in the folders im1, im2, label1 and label2",
    "oscd": "<city>/imgs_1_rect/<band>.tif",
    "peo": "crop_*/<x>_<y>_<YYYYMMDD>/<band>.tif",
    "spacenet7": "<aoi>/images/global_monthly_YYYY_MM_mosaic_<aoi>.tif",
    "kwcoco": "a *.kwcoco.json with videos",
    **dict.fromkeys(IARPA_LAYOUTS, "train_data.kwcoco.json and vali_data.kwcoco.json"),
}


def find_layout(listing: SceneFiles) -> str | None:
    settings = listing.settings
    if settings.layout != "auto":
        return settings.layout
    if settings.patterns.before or settings.patterns.after:
        return "pattern"
    finders = (kwcoco.find, table.find, sentinel.find, spacenet.find)
    if layout := next(filter(None, (find(listing) for find in finders)), None):
        return layout
    layout = pairs.find(listing)
    by_folders = layout and not _given_patterns(listing) and pairs.pairs_any(listing)
    return layout if by_folders else patterns.find(listing) or layout


def _given_patterns(listing: SceneFiles) -> list[str]:
    return [role for role, text in listing.settings.patterns.model_dump().items() if text]


def scan(listing: SceneFiles, layout: str | None) -> Iterator[Sample[SceneSpec]]:
    """`layout` is what `find_layout` gave."""
    samples = _SCANS[layout](listing, layout) if layout else iter(())
    if (first := next(samples, None)) is None:
        seen = f" It has {count_by_type(listing.paths)}." if listing.paths else ""
        unsupported = listing.unsupported(listing.paths or [listing.source.name])
        raise SourceError(
            f"{listing.source} holds no change-detection scenes.{seen} The layout "
            f"{layout or 'auto'} expects {_EXPECTED[layout or 'auto']}. "
            f"{unsupported or 'Correct the source or `layout`.'}"
        )
    yield first
    yield from samples
    if layout != "pattern" and (unread := _given_patterns(listing)):
        listing.warn(
            f"patterns.{unread[0]} has no effect in the {layout} layout. To pair files by "
            "patterns, set `layout` to pattern, and give patterns.before and patterns.after too."
        )
    listing.report_passed_over()
