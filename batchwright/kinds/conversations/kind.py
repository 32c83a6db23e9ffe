"""Joins the parts of this kind to the pipeline."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from batchwright.findings import Constraint, Finding
from batchwright.kinds.base import Detection
from batchwright.kinds.conversations import checks, duplicates
from batchwright.kinds.conversations.manifests.packed import root_of
from batchwright.kinds.conversations.measure import Measured, layout_of, measure, measure_many
from batchwright.kinds.conversations.media.sources import Decoding
from batchwright.kinds.conversations.profiles.model_files import model_content, model_setting
from batchwright.kinds.conversations.records import Record
from batchwright.kinds.conversations.settings import ConversationSettings
from batchwright.kinds.conversations.stored.opening import open_build
from batchwright.kinds.conversations.summary import RecordSummary, summarise
from batchwright.kinds.partitioned import PartBatch, PartitionedKind
from batchwright.samples import Index, Link, Measurement, Sample

if TYPE_CHECKING:
    import pyarrow as pa

    from batchwright.display import SourceBlock, Table
    from batchwright.errors import Rejected
    from batchwright.kinds.conversations.measure import Step
    from batchwright.similarity.comparing import Comparison
    from batchwright.store.built import Built
    from batchwright.store.shards import Shards
    from batchwright.work.partitions import Condensed


class Conversations(PartitionedKind[ConversationSettings, Record, Measured, RecordSummary]):
    name = "conversations"
    settings_model = ConversationSettings
    codes = checks.CODES
    uses: ClassVar[Mapping[str, Sequence[str]]] = {
        "manifest": (
            *("media_root", "allow_outside_root", "read_packed", "rename", "text_prompts"),
            *("limits.record_bytes", "limits.nesting"),
        ),
        "measure": (
            *("tokenizer", "pad_token", "profile", "fixes"),
            *("objective", "system_prompt", "train_on"),
            *("limits.image_bytes", "limits.video_bytes", "limits.pixels", "limits.frames"),
        ),
        "encode": ("store",),
        "index": ("store", "dummy_image"),
    }
    revisions: ClassVar[Mapping[str, int]] = {"manifest": 3, "columns": 3}
    path_settings = ("tokenizer", "media_root", "profile.model")
    weight_methods = ("trained_tokens", "modality")
    histograms = ("uncut_tokens", "trained_tokens", "pixels", "stored_pixels")
    units: ClassVar[Mapping[str, str]] = {"uncut_tokens": "tokens, before cutting"}

    def detect(self, source: Path, given: Mapping[str, object]) -> Detection | None:
        from batchwright.kinds.conversations.manifests.detection import detect

        return detect(source, given)

    def root(self, context: Step) -> Path:
        named = context.settings.media_root
        return root_of(context.source, None if named is None else context.workspace.resolve(named))

    def gather(self, context: Step, borrow: Callable[[str, str], Path]) -> dict[str, bytes]:
        from batchwright.kinds.conversations.scan import gathered_inputs

        settings = context.settings
        model = model_content(settings, context.workspace.resolve)
        return {model_setting(settings): model, **gathered_inputs(context.source)}

    def scan(self, context: Step) -> Iterator[Sample[Record]]:
        from batchwright.store.manifest import samples_in

        for batch in self.scan_batches(context):
            for sample in samples_in(batch):
                sample.digest = ""  # A subclass may yet change the record.
                yield sample

    def scan_batches(self, context: Step) -> Iterator[pa.RecordBatch]:
        from batchwright.kinds.conversations.listing import listed_batches
        from batchwright.kinds.conversations.profiles.choosing import format_warnings

        layout_of(context)  # So that a wrong tokenizer shows before the long work.
        for warning in format_warnings(context.settings, context.workspace.resolve):
            context.warn(warning)
        return listed_batches(context)

    def measure(self, sample: Sample[Record], context: Step) -> Measurement[Measured]:
        return measure(sample, context)

    def measure_many(
        self, samples: Sequence[Sample[Record]], context: Step
    ) -> Sequence[Measurement[Measured] | Rejected]:
        return measure_many(samples, context)

    def condense(
        self, measurements: Sequence[Measurement[Measured] | None], context: Step
    ) -> Condensed[RecordSummary]:
        return summarise(measurements, context.settings.objective)

    def constraints(self, context: Step) -> Sequence[Constraint]:
        return list(checks.sample_constraints(context.settings, layout_of(context)))

    def relate(self, sketches: Sequence[bytes], context: Step) -> Iterable[Link]:
        return duplicates.links(sketches, context.warn)

    def relate_columns(
        self, sketches: Callable[[], Iterable[pa.Array]], context: Step
    ) -> Iterable[Link]:
        return duplicates.links_of_columns(sketches, context.warn)

    def comparisons(self, context: Step) -> Sequence[Comparison]:
        return duplicates.comparisons()

    def show_source(
        self, sample: Sample[Record], findings: Sequence[Finding], context: Step
    ) -> Iterable[SourceBlock]:
        from batchwright.kinds.conversations.source_view import show_source

        return show_source(sample, findings, context)

    def thumbnail(self, sample: Sample, context: Step) -> bytes | None:
        from batchwright.kinds.conversations.preview import thumbnail

        rules = Decoding.of(vars(context.settings.fixes), vars(context.settings.limits))
        return thumbnail(sample, context.root, rules)

    def part_batches(self, context: Step) -> Iterable[PartBatch]:
        from batchwright.kinds.conversations.shards import part_batches

        return part_batches(self.partitions(context), context)

    def index_pieces(self, context: Step, shards: Shards) -> Iterable[Index]:
        from batchwright.kinds.conversations.indexing import index_pieces

        return index_pieces(self.partitions(context), context, shards)

    def weights(self, method: str, arrays: Mapping[str, np.ndarray], context: Step) -> np.ndarray:
        if method == "trained_tokens":
            return arrays["trained_tokens"]
        return 1 / np.bincount(arrays["modality"])[arrays["modality"]]

    def batch_constraints(self, built: Built) -> Sequence[Constraint]:
        longest = int(built.arrays["length"].max())
        return list(checks.batch_constraints(open_build(built).layout, longest))

    def report_tables(self, built: Built) -> Sequence[Table]:
        from batchwright.kinds.conversations.preview import report_tables

        return report_tables(built)

    def export(self, context: Step, split: str, folder: Path, dialect: str | None) -> None:
        from batchwright.kinds.conversations.manifests.exporting import export

        export(context, split, folder, dialect)

    def write_demo(self, folder: Path) -> dict[str, object]:
        from batchwright.kinds.conversations.demo import write_demo

        return write_demo(folder)


KIND = Conversations()
