"""Reads the layers of scenes straight from their files."""

import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from batchwright.kinds.change.reading.files import Files
from batchwright.kinds.change.reading.imagery import Imagery
from batchwright.kinds.change.reading.labels import LabelReader
from batchwright.kinds.change.reading.rasters import gdal
from batchwright.kinds.change.reading.warping import Pixels, Warper
from batchwright.kinds.change.scenes.dates import on_date
from batchwright.kinds.change.scenes.scene import (
    Layer,
    Measured,
    Scene,
    SceneSource,
    Window,
    packed,
)
from batchwright.kinds.change.scenes.spec import SceneSpec
from batchwright.kinds.change.settings import ChangeSettings
from batchwright.kinds.change.shards import as_tiles
from batchwright.samples import Part, Sample

# macOS allows a process 256 open files.
_OPEN_SCENES, _OPEN_FILES = 4, 32


class Reader:
    """Holds one scene's files open. Use it inside `gdal()`."""

    def __init__(self, source: SceneSource, files: Files, settings: ChangeSettings) -> None:
        self._source, self._nodata = source, settings.nodata
        self.warper = Warper(source.scene, files, source.warped)
        self.imagery = Imagery(source.scene, files, self.warper, settings.align.resampling)
        self.labels = LabelReader(source, files, self.warper, settings)

    def frame(self, frame: int, window: Window) -> Pixels:
        assets, bands = self._source.spec["frames"][frame]["assets"], self._source.bands[frame]
        return self.imagery.read(assets, bands, on_date(self._nodata, frame), window)

    def read(self, layer: Layer, window: Window) -> np.ndarray:
        if layer.name == "change":
            return self.labels.change(window)[None]
        if layer.name == "classes":
            return self.labels.classes(layer.frame, window)[None]
        if layer.name == "ignored":
            return self.labels.ignored(window)[None].view(np.uint8)
        values, missing = self.frame(layer.frame, window)
        if layer.name == "pixels":
            return values
        return packed(np.zeros(values.shape, bool) if missing is None else missing)


def layer_parts(
    sample: Sample[SceneSpec], measured: Measured, root: Path, settings: ChangeSettings
) -> Iterator[Part]:
    scene = measured.scene
    whole = SceneSource(scene, sample.spec, measured.bands, measured.warped)
    # Each part travels to a worker by itself, so it leaves behind the annotations, where it can.
    imagery = replace(whole, spec={**sample.spec, "labels": {}})
    files = replace(sample, spec={})
    places = product(scene.windows(), scene.layers)
    for key, (window, layer) in zip(measured.keys, places, strict=True):
        if key:
            source = whole if layer.name in ("change", "classes") else imagery
            nbytes = window.height * window.width * scene.pixel_bytes(layer)
            read = partial(_read_part, source, root, settings, layer, window)
            yield Part(key, nbytes, read, files)


def _read_part(
    source: SceneSource, root: Path, settings: ChangeSettings, layer: Layer, window: Window
) -> np.ndarray:
    with gdal():
        files = Files(root, settings.limits)
        array = Reader(source, files, settings).read(layer, window)
    return as_tiles(array, source.scene.tiling.columns)


class SourceScenes:
    def __init__(
        self, sources: Sequence[SceneSource], root: Path, settings: ChangeSettings
    ) -> None:
        self._sources, self._root, self._settings = sources, root, settings
        self._readers: dict[tuple[int, int, int], Reader] = {}

    def __len__(self) -> int:
        return len(self._sources)

    def __getitem__(self, number: int) -> Scene:
        return self._sources[number].scene

    def read(self, number: int, layer: Layer, window: Window) -> np.ndarray:
        # A forked worker or a thread must not move the position of another's open file.
        key = os.getpid(), threading.get_ident(), number
        with gdal():
            reader = self._readers.pop(key, None) or self._reader(self._sources[number])
            for old in list(self._readers)[: 1 - _OPEN_SCENES]:
                self._readers.pop(old, None)
            self._readers[key] = reader
            return reader.read(layer, window)

    def _reader(self, source: SceneSource) -> Reader:
        files = Files(self._root, self._settings.limits, _OPEN_FILES)
        return Reader(source, files, self._settings)

    def __reduce__(self) -> tuple[object, ...]:
        return SourceScenes, (self._sources, self._root, self._settings)
