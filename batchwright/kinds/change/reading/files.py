"""Opens the files of a scene, wherever they lie, and lets GDAL go no further than those."""

import io
import json
from collections.abc import Hashable
from pathlib import Path
from typing import IO, Any

from batchwright.errors import Rejected, decoding
from batchwright.kinds.change.layouts.names import opened_as_rasters
from batchwright.kinds.change.reading.rasters import Raster, too_large
from batchwright.kinds.change.settings import ChangeLimits
from batchwright.sources.paths import below, is_file, signature

# GDAL opens a sidecar with whichever driver claims its content, and a VRT or the description of a
# web service would have it read other files and URLs.
_TIFF, _ERDAS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"), b"EHFA_HEADER_TAG\0"
_NOT_READ = {b"<VRTDataset": "a VRT", b"\x89HDF": "HDF5"}


class Files:
    """Keeps a sample's files open, since opening one takes longer than reading a small one."""

    def __init__(self, root: Path, limits: ChangeLimits, most_open: int = 128) -> None:
        self._root, self.limits, self._most_open = root, limits, most_open
        self._open: dict[str, Raster] = {}

    def __getitem__(self, name: str) -> Raster:
        if name not in self._open:
            if len(self._open) >= self._most_open:
                del self._open[next(iter(self._open))]
            self._open[name] = self._raster(name)
        return self._open[name]

    def exists(self, name: str) -> bool:
        return is_file(str(self._path(name)))

    def version(self, name: str) -> Hashable:
        """Differs between files, and changes when this one does."""
        return self._root, name, signature(str(self._path(name)))

    def size(self, name: str) -> int:
        with self._opened(name) as file:
            return file.seek(0, io.SEEK_END)

    def content(self, name: str) -> bytes:
        """Of a file of annotations, which is read whole."""
        if (size := self.size(name)) > self.limits.json_bytes:
            raise too_large(name, "json_bytes", size, self.limits.json_bytes)
        with self._opened(name) as file:
            return file.read()

    def json(self, name: str) -> Any:
        content = self.content(name)
        with decoding("annotation_invalid", name, "Export it again as GeoJSON."):
            return json.loads(content)

    def _require(self, name: str) -> None:
        if not self.exists(name):
            raise Rejected(
                "file_missing", f"{name} does not exist. Restore it, or correct its name."
            )

    def _opened(self, name: str) -> IO[bytes]:
        self._require(name)
        with decoding("unreadable_media", name, "Make it readable, or export it again."):
            return self._path(name).open("rb")

    def _path(self, name: str) -> Path:
        return below(self._root, name)

    def _require_safe_sidecars(self, name: str) -> None:
        """A sidecar is opened as an image, so it may have sidecars of its own."""
        for sidecar in opened_as_rasters(name):
            if signature(str(self._path(sidecar))) is None:  # GDAL also opens folders.
                continue
            start = None
            if self.exists(sidecar):
                with self._opened(sidecar) as file:
                    start = file.read(16)
            # An ERDAS file may keep its pixels elsewhere, and of sidecars only a mask's are read.
            known = _TIFF if sidecar.lower().endswith(".msk") else (*_TIFF, _ERDAS)
            if start is None or (start and not start.startswith(known)):
                raise Rejected(
                    "sidecar_unsafe",
                    f"{sidecar} is not a TIFF, so it could make GDAL read other files or URLs. "
                    "Remove it, or save it as a TIFF.",
                )
            if not sidecar.lower().endswith(".aux"):
                self._require_safe_sidecars(sidecar)
            try:
                Raster(self._path(sidecar), sidecar, self.limits)
            except Rejected as fault:
                if fault.code == "sidecar_unsafe":
                    raise

    def _raster(self, name: str) -> Raster:
        self._require(name)
        self._require_safe_sidecars(name)
        try:
            raster = Raster(self._path(name), name, self.limits)
        except Rejected as fault:
            with self._opened(name) as file:
                start = file.read(64)
            if known := [form for mark, form in _NOT_READ.items() if mark in start]:
                message = f"{name} is {known[0]}, which is not read. Convert it to GeoTIFF."
                raise Rejected(fault.code, message) from None
            raise
        # GDAL would fill the rest of a truncated ENVI file with zeros.
        if (needed := raster.raw_bytes()) and (size := self.size(name)) < needed:
            raise Rejected(
                "unreadable_media",
                f"{name} has {size:,} bytes, and its header describes {needed:,}. Copy it again.",
            )
        return raster
