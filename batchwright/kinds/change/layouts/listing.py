"""What every layout works from: the files of a source, and the way to list a scene of them."""

import posixpath
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path, PurePosixPath

from batchwright.errors import Rejected, SourceError, UsageError, is_machine_fault
from batchwright.findings import Finding
from batchwright.kinds.change.layouts.names import (
    envi_headers,
    is_image,
    is_vector,
    may_be_imagery,
    sidecars,
)
from batchwright.kinds.change.scenes.spec import FrameSpec, SceneSpec
from batchwright.kinds.change.settings import ChangeSettings
from batchwright.samples import Sample
from batchwright.sources import archives
from batchwright.sources.paths import below, inside, signature
from batchwright.sources.source import (
    Folder,
    as_folder,
    count_by_type,
    is_archive_file,
    open_source,
)
from batchwright.sources.text import decode_text
from batchwright.sources.urls import is_url, masked
from batchwright.terminal import counted

# Notes for people, and the files of a workspace that shares the folder.
_NO_DATA = re.compile(
    r"(.*/)?(\.[^/]*|(readme|licen[cs]e|citation)[^/]*|[^/]*\.(md|dvc)|dvc\.(yaml|lock)|params\.yaml)",
    re.IGNORECASE,
)
_SNIFFED_BYTES = 4096


def root_of(source: Path) -> Path:
    """The folder at which the names of a scene's files start."""
    if is_archive_file(source) and _is_packed_folder(source, signature(str(source))):
        return inside(source)
    return source if source.is_dir() else source.parent


@lru_cache(8)
def _is_packed_folder(archive: Path, _version: object) -> bool:
    """A zip may instead hold just a kwcoco manifest, whose images lie beside it."""
    if archive.suffix.lower() != ".zip":
        return True
    with suppress(SourceError):  # A manifest has limits of its own, and `paths` raises again.
        return any(map(may_be_imagery, Folder(inside(archive)).names()))
    return False


@dataclass
class SceneFiles:
    source: Path
    settings: ChangeSettings
    warn: Callable[[str], None]
    most_archives: int | None = None
    """How many of a folder's archives are listed, for a first look at a source of any kind."""
    used: set[str] = field(default_factory=set)
    """The files that a scene names, or that the layout has read."""
    _folders: dict[str, frozenset[str]] = field(default_factory=dict)

    @cached_property
    def root(self) -> Path:
        return root_of(self.source)

    @cached_property
    def archive(self) -> bool:
        """Whether the source is an archive that holds images, and not just a manifest."""
        return self.source.is_file() and self.root != self.source.parent

    @cached_property
    def paths(self) -> dict[str, None]:
        """The files of a source folder or archive, in order.

        In a folder with no images of its own, an archive of images counts as a folder.
        """
        if not self.source.is_dir():
            return dict.fromkeys(
                open_source(self.source).names() if is_archive_file(self.source) else ()
            )
        names = list(self._files.names())
        if any(map(may_be_imagery, names)):
            return dict.fromkeys(names)
        packed = filter(archives.is_archive, names)
        opened = set(filter(self._holds_images, islice(packed, self.most_archives)))
        return dict.fromkeys(
            path for name in names for path in (self._members(name) if name in opened else [name])
        )

    @cached_property
    def images(self) -> dict[str, None]:
        paths = self.paths
        with_envi = any(path[-4:].lower() == ".hdr" for path in paths)
        return {
            path: None
            for path in paths
            if is_image(path) or (with_envi and any(name in paths for name in envi_headers(path)))
        }

    def holds_polygons(self, path: str) -> bool:
        """Many other things are JSON, so there the content decides."""
        is_json = path.lower().endswith(".json")
        return b"FeatureCollection" in self.start(path) if is_json else is_vector(path)

    def exists(self, path: str) -> bool:
        folder, name = posixpath.split(path)
        return name in self._names_in(folder)

    def matching(self, wildcard: str) -> list[str]:
        """The files that fit a path in which `*` stands for any part of one name."""
        first, *parts = wildcard.split("/")
        found, parts = ([""], [first, *parts]) if first else (["/"], parts)
        for part in filter(None, parts):
            fits = re.compile(
                ("" if part[0] == "." else r"(?!\.)") + ".*".join(map(re.escape, part.split("*")))
            )
            found = [
                posixpath.join(folder, name)
                for folder in found
                for name in (
                    filter(fits.fullmatch, self._names_in(folder)) if "*" in part else [part]
                )
            ]
        return sorted(str(PurePosixPath(path)) for path in found if self.exists(path))

    def start(self, path: str) -> bytes:
        """The first bytes of a file, or none if it cannot be read."""
        try:
            return self._read(path, _SNIFFED_BYTES)
        except SourceError:
            return b""

    def content(self, path: str) -> bytes:
        self.used.add(path)
        return self._read(path, -1)

    def text(self, path: str) -> str:
        try:
            return decode_text(self.content(path), path)
        except UsageError:
            raise SourceError(f"{path} is not UTF-8 text. Save it as that.") from None

    def sample(
        self,
        name: str,
        frames: list[FrameSpec],
        label_files: Iterable[str] = (),
        *,
        split: str | None = None,
        findings: Iterable[Finding] = (),
        spec: SceneSpec | None = None,
    ) -> Sample[SceneSpec]:
        whole: SceneSpec = {"frames": frames, **(spec or {})}
        named = [asset["file"] for frame in frames for asset in frame["assets"]]
        named += [frame["cloud"] for frame in frames if "cloud" in frame]
        if polygons := self._shared("polygons.file", self.settings.polygons.file):
            whole["labels"], label_files = {"mask": polygons, "shared": True}, [polygons]
        named += label_files
        if area := self._shared("aoi", self.settings.aoi):
            whole["aoi"] = area
            named.append(area)
        beside = [path for file in named for path in self._sidecars(file)]
        files = list(dict.fromkeys([*named, *beside]))
        self.used.update(files)
        findings = list(findings)
        if len(frames) < 2 and not findings:
            message = f"It has {counted(len(frames), 'frame')}, and change takes two. Add a date."
            findings.append(Finding("single_frame", message))
        return Sample(name, files, whole, split, findings=findings)

    def report_passed_over(self) -> None:
        """Once the scan has ended, so that no label vanishes unnoticed."""
        paths = self.paths if self.archive or self.source.is_dir() else ()
        if unused := [p for p in paths if p not in self.used and not _NO_DATA.fullmatch(p)]:
            advice = "If any are images or labels, name them under `folders` or `patterns`."
            if any(path.lower().endswith((".geojson", ".gpkg", ".shp")) for path in unused):
                advice += " Name one file of polygons for all scenes in polygons.file."
            self.warn(
                f"Passed over {count_by_type(unused)}, such as {unused[0]}. "
                f"{self.unsupported(unused) or advice}"
            )

    def unsupported(self, paths: Iterable[str]) -> str:
        """Names a format that holds imagery and is not read, if there is one among `paths`."""
        sniffed = 0
        for path in paths:
            suffix = posixpath.splitext(path)[1].lower()
            if suffix == ".vrt":
                return f"{path} is a VRT, which is not read. Convert it with gdal_translate."
            if suffix in (".h5", ".hdf5", ".he5", ".hdf", ".nc"):
                return f"{path} is HDF5 or NetCDF, which is not read. Export its dates as GeoTIFF."
            sniffed += suffix == ".json"
            if suffix == ".json" and sniffed < 20 and b'"stac_version"' in self.start(path):
                return (
                    f"{path} is STAC, which is not read. Download its assets, and list them in a "
                    "table with the columns before and after."
                )
        return ""

    @cached_property
    def _files(self) -> Folder:
        return Folder(self.root)

    def _holds_images(self, archive: str) -> bool:
        with suppress(Rejected):
            return any(map(may_be_imagery, archives.first_names(self.root / archive)))
        return "kwcoco" not in archive  # Listing it says what is wrong with it.

    def _members(self, archive: str) -> list[str]:
        return [f"{archive}/{name}" for name in Folder(inside(self.root / archive)).names()]

    def _sidecars(self, path: str) -> list[str]:
        folder, name = posixpath.split(path)
        present = self._names_in(folder)
        found = [posixpath.join(folder, own) for own in sidecars(name) if own in present]
        # These are images, with sidecars of their own.
        images = [own for own in found if own[len(path) :].lower() in (".msk", ".ovr")]
        return found + [inner for own in images for inner in self._sidecars(own)]

    def _names_in(self, folder: str) -> frozenset[str]:
        """A table or a manifest may name folders that `paths` does not cover."""
        if folder not in self._folders:
            try:
                self._folders[folder] = frozenset(
                    p.name for p in as_folder(below(self.root, folder)).iterdir()
                )
            except (OSError, ValueError) as error:
                if is_machine_fault(error):
                    raise
                self._folders[folder] = frozenset()
        return self._folders[folder]

    def _read(self, path: str, size: int) -> bytes:
        try:
            with self._files.open(path) as file:
                return file.read(size)
        except OSError as error:
            if is_machine_fault(error):
                raise
            raise SourceError(f"Cannot read {path}: {error.strerror}. Mend or remove it.") from None

    def _shared(self, setting: str, path: str | None) -> str | None:
        if not path:
            return None
        if is_url(path):
            path = masked(path.removeprefix(f"{self.root}/"))
        if is_url(path) or not self.exists(path := posixpath.normpath(path)):
            raise SourceError(
                f"{setting} names {path}, which is not in {self.root}. Give its path from there."
            )
        if path.startswith(("/", "../")):  # It may lead back into the source.
            own = posixpath.relpath(str(self.root / path), str(self.root))
            self.used.update([own, *self._sidecars(own)])
        return path
