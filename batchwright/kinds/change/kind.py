"""Change detection, as the stages see it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from batchwright.findings import Constraint, Finding
from batchwright.kinds.base import Detection, Kind
from batchwright.kinds.change import checks, scan
from batchwright.kinds.change.crops import weights
from batchwright.kinds.change.crops.indexing import index_crops, order_bands, placed
from batchwright.kinds.change.crops.info import read_info
from batchwright.kinds.change.duplicates import comparisons, relate
from batchwright.kinds.change.layouts.listing import SceneFiles, root_of
from batchwright.kinds.change.scenes.scene import Measured
from batchwright.kinds.change.scenes.spec import SceneSpec
from batchwright.kinds.change.settings import ChangeSettings
from batchwright.kinds.change.shards import StoredScenes, part_tables, scene_tables
from batchwright.samples import Index, Link, Measurement, Part, Sample

if TYPE_CHECKING:
    import pandas as pd

    from batchwright.context import Context
    from batchwright.display import Picture, SourceBlock, Table
    from batchwright.similarity.comparing import Comparison
    from batchwright.store.built import Built
    from batchwright.store.shards import Shards

    ChangeContext = Context[ChangeSettings, SceneSpec, Measured]


class ChangeKind(Kind[ChangeSettings, SceneSpec, Measured]):
    name = "change"
    settings_model = ChangeSettings
    codes = checks.CODES
    uses: ClassVar[Mapping[str, Sequence[str]]] = {
        "manifest": (
            *("layout", "folders", "patterns", "split_prefixes", "sensors", "categories"),
            *("aoi", "polygons.file"),
        ),
        "measure": (
            *("mask", "channels", "nodata", "alpha", "divisor", "band_names", "unscale"),
            *("align", "clouds", "polygons.attribute", "polygons.layer", "polygons.crs"),
            "polygons.outside",
            *(
                f"limits.{name}"
                for name in ("pixels", "frames", "bands", "block_bytes", "json_bytes")
            ),
        ),
        "validate": ("video_slice.height", "video_slice.width"),
        "index": (
            *("video_slice", "max_iterations", "task_mode", "normalize_mode", "mean", "std"),
            *("split.valid", "split.test", "split.seed", "split.block_size"),
        ),
        "loader": ("augment",),
    }
    revisions: ClassVar[Mapping[str, int]] = {"manifest": 4, "columns": 4}
    weight_methods = (*weights.METHODS, weights.BY_CLASS)
    histograms = ("changed_share", "pixels", "frames")

    def detect(self, source: Path, given: Mapping[str, object]) -> Detection | None:
        from batchwright.kinds.change.layouts.detection import detect

        return detect(source, given)

    def root(self, context: ChangeContext) -> Path:
        return root_of(context.source)

    def scan(self, context: ChangeContext) -> Iterator[Sample[SceneSpec]]:
        listing = SceneFiles(context.source, context.settings, context.warn)
        return scan.scan(listing, scan.find_layout(listing))

    def measure(self, sample: Sample[SceneSpec], context: ChangeContext) -> Measurement[Measured]:
        from batchwright.kinds.change.measure import measure

        return measure(sample, context.root, context.settings)

    def compare(self, table: pd.DataFrame, context: ChangeContext) -> None:
        checks.compare(table, context.settings)

    def constraints(self, context: ChangeContext) -> Sequence[Constraint]:
        return checks.constraints(context.settings)

    def relate(self, sketches: Sequence[bytes], context: ChangeContext) -> Iterable[Link]:
        return relate(sketches, context.settings.split.footprints)

    def comparisons(self, context: ChangeContext) -> Sequence[Comparison]:
        return comparisons(context.settings.split.footprints)

    def review(self, table: pd.DataFrame, context: ChangeContext) -> None:
        checks.review(table, context.settings, context.warn)

    def thumbnail(self, sample: Sample[SceneSpec], context: ChangeContext) -> bytes | None:
        from batchwright.kinds.change.preview import thumbnail

        return thumbnail(sample, context.root, context.settings)

    def show_source(
        self, sample: Sample[SceneSpec], findings: Sequence[Finding], context: ChangeContext
    ) -> Iterable[SourceBlock]:
        from batchwright.kinds.change.source_view import show_source

        return show_source(sample, findings, context)

    def parts(self, context: ChangeContext) -> Iterator[Part]:
        from batchwright.kinds.change.reading.source import layer_parts

        for accepted in context.accepted():
            yield from layer_parts(
                accepted.sample, accepted.measurement.data, context.root, context.settings
            )

    def index(self, context: ChangeContext, shards: Shards) -> Index:
        rows, splits, scenes, keys = [], [], [], []
        for row, split, sample, measurement in context.accepted():
            rows.append(row)
            splits.append(split)
            scenes.append(placed(measurement.data.scene, sample.id, split, context.settings))
            keys.append(measurement.data.keys)
        order_bands(scenes, context.settings)
        tables = scene_tables(scenes) | part_tables(keys, shards)
        index = index_crops(StoredScenes(tables, shards), splits, context.settings, context.warn)
        return replace(index, sample=np.array(rows)[index.sample], tables=tables)

    def default_weight_method(self, info: Mapping[str, object]) -> str:
        known = read_info(info)
        usual = "ratio_pct" if known["supervised"] else "uniform"
        return weights.BY_CLASS if known["by_class"] else usual

    def weights(
        self, method: str, arrays: Mapping[str, np.ndarray], context: ChangeContext
    ) -> np.ndarray:
        if method == weights.BY_CLASS:
            return weights.class_weights(arrays.get("class_pixels"))
        return weights.weigh(arrays["changed"], arrays["unchanged"], method, context.warn)

    def batch_constraints(self, built: Built) -> Sequence[Constraint]:
        return checks.batch_constraints(built.settings, read_info(built.info))

    def report_tables(self, built: Built) -> Sequence[Table | Picture]:
        from batchwright.kinds.change.crops.reporting import report_tables

        return report_tables(built)

    def write_demo(self, folder: Path) -> dict[str, object]:
        from batchwright.kinds.change.demo import write_demo

        return write_demo(folder)


KIND = ChangeKind()
