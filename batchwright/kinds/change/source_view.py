"""A scene as the explorer shows it: each date, its label files, and the labels as they are read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from batchwright.display import Faulty, Picture, Remark, SourceBlock, Table
from batchwright.errors import Rejected
from batchwright.findings import Finding
from batchwright.kinds.change.layouts.names import is_vector
from batchwright.kinds.change.preview import panels
from batchwright.kinds.change.reading.files import Files
from batchwright.kinds.change.reading.headers import inspect
from batchwright.kinds.change.reading.rasters import gdal
from batchwright.kinds.change.reading.source import Reader
from batchwright.kinds.change.scenes.scene import IGNORE
from batchwright.kinds.change.scenes.spec import SceneSpec, label_files
from batchwright.kinds.source_view import as_png, blamed

if TYPE_CHECKING:
    from batchwright.context import Context
    from batchwright.kinds.change.settings import ChangeSettings
    from batchwright.samples import Sample

_SIDE, _DATES_SHOWN, _FILES_LISTED, _MOST_LABEL_PIXELS = 256, 12, 60, 10**8
_UNDECLARED = "mask_values"
_BLACK, _WHITE, _GREY, _RED = (0, 0, 0), (255, 255, 255), (128, 128, 128), (230, 40, 40)


def show_source(
    sample: Sample[SceneSpec], findings: Sequence[Finding], context: Context[ChangeSettings]
) -> Iterator[SourceBlock]:
    root, settings, spec = context.root, context.settings, sample.spec
    frames, labels = spec.get("frames", []), spec.get("labels") or {}
    places = np.linspace(0, len(frames) - 1, min(len(frames), _DATES_SHOWN)).round().astype(int)
    drawn: list[tuple[str, SceneSpec]] = [
        (_date_of(spec, n), {**spec, "frames": [frames[n]], "labels": {}}) for n in places.tolist()
    ]
    for title, part in (*drawn, ("Labels", {**spec, "frames": []})):
        for name, image in panels(replace(sample, spec=part), root, settings, _SIDE):  # type: ignore[arg-type]
            yield blamed(Picture(f"{title}: {name}", as_png(image)), name, findings)
    if labels:
        with suppress(Rejected):  # Its findings say why there are no labels to draw.
            yield from _labels_as_read(spec, findings, root, settings)
    if len(frames) > len(drawn):
        yield Remark(f"These are {len(drawn)} of its {len(frames):,} dates.")
    named = [(_date_of(spec, n), a["file"]) for n, one in enumerate(frames) for a in one["assets"]]
    named += [("Labels", name) for name in label_files(labels)]
    if named:
        files = Files(root, settings.limits)
        with gdal():
            rows = [(use, name, _described(files, name)) for use, name in named[:_FILES_LISTED]]
        caption = "Files" if len(named) == len(rows) else f"{len(rows)} of {len(named):,} files"
        yield Table(caption, ("For", "File", "Holds"), rows)


def _date_of(spec: SceneSpec, number: int) -> str:
    frames = spec["frames"]
    plain = ("Before", "After")[number] if len(frames) == 2 else f"Date {number + 1}"
    return f"{plain}, {date[:10]}" if (date := frames[number].get("date")) else plain


def _described(files: Files, name: str) -> str:
    try:
        if is_vector(name):
            return "polygons" if files.exists(name) else "nothing: it is missing"
        raster = files[name]
    except Rejected as fault:
        return fault.message
    return f"{raster.size[0]} x {raster.size[1]} pixels, {raster.file.count} x {raster.dtype}"


def _labels_as_read(
    spec: SceneSpec, findings: Sequence[Finding], root: Path, settings: ChangeSettings
) -> Iterator[SourceBlock]:
    """Labels may be polygons or colours, and only this shows what they are taken to mean."""
    with gdal():
        files = Files(root, settings.limits)
        source, values, _ = inspect(spec, files, settings)
        if values["size_difference"] or values["band_difference"]:
            return
        scene = source.scene
        if not scene.labelled or scene.height * scene.width > _MOST_LABEL_PIXELS:
            return
        labels = Reader(source, files, settings).labels
        read = np.empty((scene.height, scene.width), np.int8)
        for window in scene.windows():
            y, x, height, width = window
            read[y : y + height, x : x + width] = labels.change(window)
    is_faulty = any(finding.code == _UNDECLARED for finding in findings)
    step = -(-max(read.shape) // _SIDE)
    shrunk = read[::step, ::step].copy()
    if is_faulty:  # A few stray pixels must not vanish in the shrinking.
        rows, columns = (np.arange(0, length, step) for length in read.shape)
        least = np.minimum.reduceat(np.minimum.reduceat(read, rows, 0), columns, 1)
        shrunk[least == IGNORE] = IGNORE
    colours = np.array([_BLACK, _WHITE, _RED if is_faulty else _GREY], np.uint8)
    image = Image.fromarray(colours[np.sign(shrunk)])
    size = [max(1, round(side * _SIDE / max(image.size))) for side in image.size]
    rest = "red is undeclared or ignored" if is_faulty else "grey is ignored"
    picture = Picture(
        f"Labels as read: white is changed, black is unchanged, {rest}",
        as_png(image.resize((size[0], size[1]), Image.Resampling.NEAREST)),
    )
    yield Faulty(_UNDECLARED, picture) if is_faulty else picture
