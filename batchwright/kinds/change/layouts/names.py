"""What the names of bands, files and folders mean."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

RGB = ("B04", "B03", "B02")
ALL_BANDS = (*(f"B{number:02}" for number in range(1, 13)), "B8A")
IMAGE_SUFFIXES = (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".jp2", ".bmp", ".gif", ".webp")
VECTOR_SUFFIXES = (".geojson", ".json", ".gpkg", ".shp")
_ENVI_SUFFIXES = (".img", ".dat", ".bsq", ".bil", ".bip", ".raw", ".bin", ".envi")
BAND_WORD = r"b\d\d?a?|vv|vh|hh|hv|coastal|blue|green|red|nir|swir16|swir22"
_MONTH, _DAY = "(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
DATE = rf"(?<!\d)(?:19|20)\d\d(?:[-_.]?{_MONTH}(?:[-_.]?{_DAY}(?:T\d{{6}})?)?)?(?!\d)"
CRS_CODE = r"(urn:ogc:def:crs:)?(?i:EPSG|OGC|ESRI|IGNF|CRS|IAU_2015):[\d.]*:?\w+"
"""GDAL would also take a URL or a file name for a CRS, and fetch it."""
_ALIASES = {
    **{"coastal": "b01", "blue": "b02", "green": "b03", "red": "b04", "nir": "b08"},
    **{"cirrus": "b10", "swir16": "b11", "swir22": "b12", "r": "b04", "g": "b03", "b": "b02"},
}
_RANGE = re.compile(r"(?P<stem>.+?)(?:[.:](?P<start>\d{1,4}))?:(?P<stop>\d{1,4})")


def plain_band(name: str) -> str:
    """One spelling for each band, so that `B2`, `B02` and `blue` compare equal."""
    word = name.strip().lower()
    if found := re.fullmatch(r"b0*(\d+)(a?)", word):
        return f"b{found[1]}a" if found[2] else f"b{found[1]:0>2}"
    return _ALIASES.get(word, word)


def band_among(name: str, names: Sequence[str]) -> int | None:
    """The place of a band: by its exact name, or else in any case or by its common name."""
    if name in names:
        return names.index(name)
    plain = [plain_band(other) for other in (name, *names)]
    return plain.index(plain[0], 1) - 1 if plain[0] in plain[1:] else None


def expand_bands(channels: str) -> Iterator[str]:
    """kwcoco's notation: `a|x:2` is a, x.0, x.1, and `x.2:4` or `x:2:4` is x.2, x.3."""
    for part in map(str.strip, channels.split("|")):
        if found := _RANGE.fullmatch(part):
            numbers = range(int(found["start"] or 0), int(found["stop"]))
            yield from (f"{found['stem']}.{number}" for number in numbers)
        else:
            yield part


def is_image(path: str) -> bool:
    """By its suffix. An ENVI image is known by its header: see `envi_headers`."""
    return path.lower().endswith(IMAGE_SUFFIXES)


def may_be_imagery(path: str) -> bool:
    return is_image(path) or path.lower().endswith(".hdr")


def is_vector(path: str) -> bool:
    return path.lower().endswith(VECTOR_SUFFIXES)


def without_suffix(path: str) -> str:
    known = path.lower().endswith((*IMAGE_SUFFIXES, *VECTOR_SUFFIXES, *_ENVI_SUFFIXES))
    return path.rpartition(".")[0] if known else path


def folders_above(path: str) -> list[str]:
    """From the outermost, which is "". Each of the others ends in a slash."""
    return ["", *(path[: slash.end()] for slash in re.finditer("/", path))]


def _stem(path: str) -> str:
    return posixpath.splitext(path)[0]


def _in_both_cases(stem: str, endings: Iterable[str]) -> list[str]:
    return [stem + case(ending) for ending in endings for case in (str.lower, str.upper)]


def envi_headers(path: str) -> list[str]:
    """Where its header would be, if the file may be an ENVI image."""
    beside = _in_both_cases(path, [".hdr"])
    if path.lower().endswith(_ENVI_SUFFIXES):
        return beside + _in_both_cases(_stem(path), [".hdr"])
    return [] if is_image(path) else beside


def opened_as_rasters(path: str) -> list[str]:
    """The sidecars that GDAL opens as images in their own right."""
    return _in_both_cases(path, [".msk", ".ovr", ".aux"]) + _in_both_cases(_stem(path), [".aux"])


def sidecars(path: str) -> list[str]:
    """The files that GDAL may read with this one: for nodata, a mask or a georeference, say."""
    stem, suffix = _stem(path), posixpath.splitext(path)[1][1:]
    if suffix.lower() == "shp":
        return _in_both_cases(stem, [".shx", ".dbf", ".prj", ".cpg"])
    if is_vector(path):
        return [f"{path}-wal"]
    worlds = [f".{suffix[:1]}{suffix[-1:]}w", f".{suffix}w", ".wld", ".tab"]
    others = [".xml", ".rpb", "_rpc.txt", ".sta"]
    return [
        f"{path}.aux.xml",
        *opened_as_rasters(path),
        *_in_both_cases(stem, [*worlds, *others]),
        *envi_headers(path),
    ]


def band_in_name(path: str) -> str | None:
    """The band with which a file's name ends, as in `T33_B04_10m.jp2` or `scene_vv.tif`."""
    found = re.search(
        rf"(?<![a-z0-9])({BAND_WORD})(?:_\d+m)?$", without_suffix(path), re.IGNORECASE
    )
    return found[1] if found else None


def iso_date(text: str) -> str:
    """In UTC, so that dates sort as text. One with no offset is taken to be UTC."""
    moment = datetime.fromisoformat(text.strip())
    moment = moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    return moment.isoformat()
