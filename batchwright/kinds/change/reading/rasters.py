"""One raster file, with GDAL's complaints turned into rejections."""

import errno
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning

from batchwright.errors import Rejected
from batchwright.kinds.change.reading.placement import Placement
from batchwright.kinds.change.reading.ranges import open_virtual, raising_faults
from batchwright.kinds.change.scenes.scene import Window
from batchwright.kinds.change.settings import ChangeLimits

# GDAL goes by content, not suffix, and drivers such as VRT would read files that we do not track.
_DRIVERS = ["GTiff", "PNG", "JPEG", "BMP", "GIF", "WEBP", "JP2OpenJPEG", "ENVI"]
_OPTIONS = {
    "GDAL_CACHEMAX": 256 << 20,
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",  # Or a truncated JPEG is filled with grey.
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # That path does not notice a truncated PNG.
}
_MACHINE_FAULTS = (errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ESTALE)
_PROBE_SIDE = 64


@contextmanager
def gdal() -> Iterator[None]:
    """Surrounds all reading."""
    with rasterio.Env(**_OPTIONS), warnings.catch_warnings(), raising_faults():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        yield


@lru_cache(64)
def crs_name(wkt: str) -> str:
    authority = rasterio.CRS.from_wkt(wkt).to_authority(confidence_threshold=100)
    return ":".join(authority) if authority else wkt


def _name_of(crs: rasterio.CRS | None) -> str | None:
    return crs_name(crs.to_wkt()) if crs else None


class Raster:
    """Bands are numbered from 1."""

    def __init__(self, path: Path, name: str, limits: ChangeLimits) -> None:
        self.name = name
        with _decoding(self.name):
            if isinstance(path, Path):
                file = rasterio.DatasetReader(str(path), driver=_DRIVERS, sharing=False)
            else:
                file = open_virtual(path, name, _DRIVERS, self)
        self.file = file
        # This is asked before any mask is, which is when GDAL would open the file that it names.
        if "OVERVIEW_FILE" in map(str.upper, file.tags(ns="OVERVIEWS")):
            raise Rejected(
                "sidecar_unsafe",
                f"{name} or its .aux.xml names an OVERVIEW_FILE, which could be any file or URL. "
                "Remove the .aux.xml, or export the image again.",
            )
        if not file.count or "complex" in file.dtypes[0]:
            raise Rejected("unreadable_media", f"{name} has no real-valued band. Export one.")
        self.size: tuple[int, int] = file.shape
        self.dtype = np.dtype(file.dtypes[0])
        rows, columns = file.block_shapes[0]
        together = 1 if file.interleaving is rasterio.enums.Interleaving.band else file.count
        for setting, value in {
            "pixels": file.height * file.width,
            "bands": file.count,
            "block_bytes": rows * columns * together * self.dtype.itemsize,
        }.items():
            if value > (limit := getattr(limits, setting)):
                raise too_large(name, setting, value, limit)

    @cached_property
    def placement(self) -> Placement:
        crs, transform = self.file.crs, self.file.transform
        if not transform.is_degenerate and (crs or not transform.is_identity):
            return Placement(self.size, _name_of(crs), transform)
        with _decoding(self.name):
            points, their_crs = self.file.gcps
            if len(points) >= 3:
                placement = Placement(self.size, _name_of(their_crs), gcps=points)
            elif rpcs := self.file.rpcs:
                placement = Placement(self.size, "EPSG:4326", rpcs=rpcs)
            else:
                return Placement(self.size, _name_of(crs))
            placement.to_map(np.zeros((1, 2)))  # Points on one line place nothing.
        return placement

    @cached_property
    def palette(self) -> np.ndarray | None:
        """A row of red, green, blue and alpha for each index."""
        if self.file.colorinterp[0] is not ColorInterp.palette:
            return None
        with _decoding(self.name):
            colours = self.file.colormap(1)
        return np.array([colours[index] for index in range(len(colours))], np.uint8)

    @property
    def is_coloured(self) -> bool:
        return self.palette is not None or self.file.count >= 3

    @cached_property
    def alpha(self) -> int | None:
        tags = self.file.colorinterp
        return tags.index(ColorInterp.alpha, 1) + 1 if ColorInterp.alpha in tags[1:] else None

    def alpha_is_imagery(self) -> bool:
        """GDAL tags the fourth band of any 8-bit TIFF as alpha, also where it is near infrared.

        True alpha is mostly either transparent or opaque.
        """
        if self.file.driver != "GTiff" or not self.alpha:
            return False
        rows, columns = (min(_PROBE_SIDE, length) for length in self.size)
        origins = {
            ((self.size[0] - rows) * down // 4, (self.size[1] - columns) * right // 4)
            for down in range(5)
            for right in range(5)
        }
        probes = [self.read([self.alpha], Window(*at, rows, columns)) for at in sorted(origins)]
        values = np.concatenate(probes, axis=None)
        opaque = np.count_nonzero((values == 255) | (values == 65535))
        return bool(np.count_nonzero(values) > 2 * opaque)

    def read(self, bands: Sequence[int], window: Window) -> np.ndarray:
        with _decoding(self.name):
            return self.file.read(list(bands), window=_ranges(window))

    def raw_bytes(self) -> int:
        """How long an uncompressed ENVI file must be. 0 for any other."""
        header = self.file.tags(ns="ENVI") if self.file.driver == "ENVI" else {}
        if not header or header.get("file_compression", "0") != "0":
            return 0
        with _decoding(self.name):
            start = int(header.get("header_offset", 0))
        return start + self.size[0] * self.size[1] * self.file.count * self.dtype.itemsize

    def overview(self, bands: Sequence[int], side: int) -> np.ndarray:
        """Every so many pixels, from the image itself, since its overviews may be out of date."""
        step = -(-max(self.size) // side)
        rows = (Window(y, 0, 1, self.size[1]) for y in range(0, self.size[0], step))
        return np.concatenate([self.read(bands, row)[:, :, ::step] for row in rows], axis=1)

    def masked(self, window: Window) -> np.ndarray | None:
        """Where a mask band hides the pixels. Nodata values and alpha are the caller's to apply."""
        if self.file.mask_flag_enums[0] != [MaskFlags.per_dataset]:
            return None
        with _decoding(self.name):
            return self.file.read_masks(1, window=_ranges(window)) == 0


@contextmanager
def _decoding(name: str) -> Iterator[None]:
    try:
        with raising_faults():
            yield
    except (rasterio.errors.RasterioError, rasterio._err.CPLE_BaseError, ValueError) as error:
        cause: BaseException | None = error
        while cause:  # GDAL keeps no errno, so its text is all that tells a fault of the machine.
            if isinstance(cause, rasterio._err.CPLE_OutOfMemoryError):
                raise MemoryError(str(cause)) from error
            for number in _MACHINE_FAULTS:
                if os.strerror(number) in str(cause):
                    raise OSError(number, os.strerror(number), name) from error
            cause = cause.__cause__
        reason = "it is damaged, or not a GeoTIFF, PNG or the like. Export it again"
        if isinstance(error, UnicodeError):
            reason = "its path or its tags are not UTF-8. Rename it, or export it again"
        elif os.strerror(errno.EACCES) in str(error):
            reason = "permission is denied. Make it readable"
        raise Rejected("unreadable_media", f"Cannot read {name}: {reason}.") from error


def _ranges(window: Window) -> rasterio.windows.Window:
    return rasterio.windows.Window(window.x, window.y, window.width, window.height)


def too_large(name: str, setting: str, value: int, limit: int) -> Rejected:
    return Rejected(
        "too_large",
        f"{name} needs limits.{setting} of {value:,}, and that is {limit:,}. Raise it, or cut "
        "the data into smaller pieces.",
    )
