"""A scene's change mask, class maps and ignored ground, whichever way its layout gives them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np

from batchwright.errors import Rejected
from batchwright.findings import Finding
from batchwright.kinds.change.layouts.names import is_vector
from batchwright.kinds.change.reading.annotations import frame_shapes
from batchwright.kinds.change.reading.files import Files
from batchwright.kinds.change.reading.masks import (
    SECOND_COLOURS,
    Encoding,
    MaskValues,
    among,
    as_change,
    mask_values,
)
from batchwright.kinds.change.reading.rasters import Raster
from batchwright.kinds.change.reading.shapes import paint
from batchwright.kinds.change.reading.warping import Pixels, Read, Warper, grid_of
from batchwright.kinds.change.scenes.scene import IGNORE, SceneSource, Window
from batchwright.kinds.change.scenes.spec import LabelSpec, label_files
from batchwright.kinds.change.settings import ChangeSettings, Mask

if TYPE_CHECKING:
    from batchwright.kinds.change.reading.polygons import PolygonLayer


def is_graded(labels: LabelSpec, mask: Mask) -> bool:
    """Whether one mask holds classes of change, such as grades of damage."""
    return "mask" in labels and "colours" not in labels and bool(mask.classes)


def class_count(labels: LabelSpec, mask: Mask) -> int:
    if is_graded(labels, mask):
        encoding = Encoding.of(mask, graded=True)
    elif "colours" in labels:
        encoding = _map_encoding(labels, mask)
    else:
        return labels.get("classes", 0)
    return max([0, *encoding.unchanged, *encoding.changed]) + 1


def map_rule(labels: LabelSpec, mask: Mask) -> str:
    """How two class maps give change. Unless it is set, they are SECOND's if they may be."""
    own_classes = mask.classes or mask.colours or is_vector(labels["colours"][0])
    return mask.rule or ("difference" if own_classes and "classes" not in labels else "second")


def rule_is_guessed(labels: LabelSpec, mask: Mask) -> bool:
    """Whether change comes from class maps by SECOND's rule, which no setting has chosen."""
    from_maps = "colours" in labels and "mask" not in labels
    return from_maps and not mask.rule and map_rule(labels, mask) == "second"


def _map_encoding(labels: LabelSpec, mask: Mask) -> Encoding:
    """Here `unchanged` is the background, and `changed` lists every other class."""
    colours = [int(colour[1:], 16) for colour in mask.colours or ()]
    if mask.classes or colours:
        known, ignored = {*(mask.classes or ()), *range(len(colours))}, mask.ignored
    else:  # Beside a change mask, the settings under `mask` describe that.
        count = 2 if is_vector(labels["colours"][0]) else len(SECOND_COLOURS)
        known, ignored = set(range(count)), [] if "mask" in labels else mask.ignored
        colours = list(SECOND_COLOURS)
    others = sorted(known - {0, *ignored})
    return Encoding(sorted(known & {0} - {*ignored}), others, ignored, None, colours, (), True)


class LabelReader:
    def __init__(
        self, source: SceneSource, files: Files, warper: Warper, settings: ChangeSettings
    ) -> None:
        self._source, self._files, self._warper, self._settings = source, files, warper, settings
        self._spec = spec = source.spec.get("labels") or {}
        mask = settings.mask
        self._encoding = Encoding.of(mask, source.scene.graded)
        if "encoding" in spec and not source.scene.graded and mask.threshold is None:
            self._encoding = Encoding(spec["encoding"][0], spec["encoding"][1])
        elif "colours" in spec:  # `colours` then describes the class maps.
            self._encoding = Encoding.of(mask.model_copy(update={"colours": None}))
        self._dtype = np.min_scalar_type(-max(source.scene.classes, 1))
        self._shapes = lru_cache(8)(partial(frame_shapes, source, files))
        self._layers: dict[str, PolygonLayer] = {}

    @property
    def maps_are_coloured(self) -> bool:
        name = self._spec["colours"][0]
        return not is_vector(name) and self._files[name].is_coloured

    def change(self, window: Window, seen: MaskValues | None = None) -> np.ndarray:
        if "mask" in self._spec:
            pixels = self._values(self._spec["mask"], self._encoding, window)
            return as_change(pixels, self._encoding, seen)
        last = self.classes(len(self._source.scene.dates) - 1, window)
        if "shapes" in self._spec:  # They are cumulative.
            return np.sign(last).astype(np.int8)
        first = self.classes(0, window)
        marked = "colours" in self._spec and map_rule(self._spec, self._settings.mask) == "second"
        changed = (first > 0) | (last > 0) if marked else first != last
        return np.where((first < 0) | (last < 0), np.int8(IGNORE), changed.view(np.int8))

    def classes(self, frame: int, window: Window, seen: MaskValues | None = None) -> np.ndarray:
        if "colours" in self._spec:
            name = self._spec["colours"][frame]
            encoding = _map_encoding(self._spec, self._settings.mask)
        elif "mask" in self._spec:  # `change` has seen its values.
            name, encoding, seen = self._spec["mask"], self._encoding, None
        else:
            return paint(self._shapes(frame), window, self._dtype)
        pixels = self._values(name, encoding, window)
        known = as_change(pixels, encoding, seen) != IGNORE
        classes = np.full(known.shape, IGNORE, self._dtype)
        np.copyto(classes, pixels[0][0], "unsafe", known)
        return classes

    def ignored(self, window: Window) -> np.ndarray:
        """Under a cloud at the first or last date, or outside the area of interest."""
        spec, ignored = self._source.spec, np.zeros(window[2:], bool)
        for frame in (spec["frames"][0], spec["frames"][-1]):
            if name := frame.get("cloud"):
                ignored |= self._flags(name, self._is_cloud, window)
        if (area := spec.get("aoi")) and is_vector(area):
            ignored |= self._layer(area, None).draw(window, lambda _: 1, 0, bool) == 0
        elif area:
            ignored |= ~self._flags(area, _is_inside, window)
        return ignored

    def findings(self) -> list[Finding]:
        """Once every window has been read."""
        found = []
        for name in label_files(self._spec):
            if layer := self._layers.get(name):
                if len(layer.file.features) and not layer.touched and not self._spec.get("shared"):
                    message = (
                        f"None of the polygons of {name} lies on the scene. Check that it is this "
                        "scene's file, and set polygons.crs if its CRS is wrong."
                    )
                    found.append(Finding("no_overlap", message))
            elif name == self._spec.get("mask") and (nodata := self._files[name].file.nodata) in (
                self._settings.mask.changed or ()
            ):
                message = (
                    f"{name} marks {nodata:g} as nodata, and mask.changed says that it is "
                    "change, as which it was read. If it is no label, move it to mask.ignored."
                )
                found.append(Finding("nodata_overruled", message))
        return found

    def _values(self, name: str, encoding: Encoding, window: Window) -> Pixels:
        if is_vector(name):
            return self._drawn(name, encoding, window)
        return self._on_grid(name, partial(mask_values, self._files[name], encoding), window)

    def _on_grid(self, name: str, read: Read, window: Window, use: str = "label") -> Pixels:
        scene = self._source.scene
        if name in self._warper.warped or self._files[name].size != (scene.height, scene.width):
            return self._warper.read(name, read, window, "nearest", use)
        return read(window)

    def _flags(
        self, name: str, test: Callable[[Raster, np.ndarray], np.ndarray], window: Window
    ) -> np.ndarray:
        """False on ground that the file does not cover."""
        raster = self._files[name]
        if raster.file.count - bool(raster.alpha) > 1 and raster.file.count not in (3, 4):
            raise Rejected("mask_coloured", f"{name} has several bands. Save it with one.")

        def read(part: Window) -> Pixels:
            return test(raster, raster.read([1], part)).view(np.uint8), None

        return self._on_grid(name, read, window, test.__name__)[0][0] > 0

    def _is_cloud(self, raster: Raster, values: np.ndarray) -> np.ndarray:
        if (given := self._settings.clouds.values) is not None:
            return among(values, given)
        cloud = _is_inside(raster, values)
        if (found := np.unique(values[cloud]).tolist()) not in ([], [1], [255]):
            shown = ", ".join(f"{value:g}" for value in found[:8])
            raise Rejected(
                "mask_ambiguous",
                f"{raster.name} holds {shown}. List the values that mean cloud in clouds.values.",
            )
        return cloud

    def _layer(self, name: str, crs: str | None) -> PolygonLayer:
        from batchwright.kinds.change.reading.polygons import PolygonLayer, read_polygons

        if name not in self._layers:
            file = read_polygons(self._files, name, self._settings.polygons.layer)
            self._layers[name] = PolygonLayer(file, grid_of(self._source.scene), crs)
        return self._layers[name]

    def _drawn(self, name: str, encoding: Encoding, window: Window) -> Pixels:
        """Polygons, as the values that a mask would hold."""
        options, nowhere = self._settings.polygons, np.iinfo(np.int32).min
        layer = self._layer(name, options.crs)
        cells = layer.attribute(options.attribute) if options.attribute else None
        names = (self._settings.mask.classes or {}).items()
        numbers = {text.casefold(): number for number, text in names}
        if cells is None and len(encoding.changed) > 1 and encoding.classes:
            raise Rejected(
                "annotation_invalid",
                f"There are several classes, and nothing says which each polygon of {name} has. "
                "Name the attribute that does in polygons.attribute.",
            )

        def value_of(feature: int) -> int:
            if cells is None:
                return max(encoding.changed, default=1)
            if (text := str(cells[feature]).strip().casefold()) in numbers:
                return numbers[text]
            with suppress(TypeError, ValueError, OverflowError):
                if (number := float(cells[feature])).is_integer() and abs(number) < 2**30:  # type: ignore[arg-type]
                    return int(number)
            raise Rejected(
                "annotation_invalid",
                f"A polygon of {name} has the {options.attribute} {cells[feature]!r}, which is "
                "neither a whole number nor a name in mask.classes. Add it there, or correct it.",
            )

        fill = nowhere if options.outside == "ignored" else min(encoding.unchanged, default=0)
        values = layer.draw(window, value_of, fill, lambda value: value in encoding.ignored)[None]
        return values, values == nowhere if fill == nowhere else None


def _is_inside(raster: Raster, values: np.ndarray) -> np.ndarray:
    """Where a raster of flags is neither 0 nor nodata."""
    return (values != 0) & (values == values) & (values != raster.file.nodata)
