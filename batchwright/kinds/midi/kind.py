"""MIDI as the pipeline sees it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from batchwright.errors import UsageError
from batchwright.findings import Constraint, Finding
from batchwright.kinds.base import Detection, Kind
from batchwright.kinds.midi import checks, duplicates
from batchwright.kinds.midi.scan import PieceSpec, list_samples
from batchwright.kinds.midi.settings import MidiContext, MidiSettings
from batchwright.kinds.midi.shards import index_windows, window_parts
from batchwright.kinds.midi.tokens import fitting, losses
from batchwright.kinds.midi.windows.stored import open_windows
from batchwright.samples import Index, Link, Measurement, Part, Sample

if TYPE_CHECKING:
    import pandas as pd

    from batchwright.display import SourceBlock, Table
    from batchwright.similarity.comparing import Comparison
    from batchwright.store.built import Built
    from batchwright.store.shards import Shards

_WINDOWS = ("max_length", "conditioning", "augment", "windows")
_THUMBNAIL_TOKENS = 2000


class MidiKind(Kind[MidiSettings, PieceSpec, np.ndarray]):
    name = "midi"
    settings_model = MidiSettings
    codes = checks.CODES
    uses: ClassVar[Mapping[str, Sequence[str]]] = {
        "manifest": ("listing", "midi_column", "embedded", "limits.archive_ratio"),
        "measure": (
            *("tokens.steps_per_quarter", "tokens.sustain", "tokens.bends", "tokens.bend_range"),
            *("tokens.time", "tokens.step_ms", "tokens.tracks", "tokens.track_names", "tracks"),
            *("limits.file_bytes", "limits.events", "limits.bars"),
        ),
        "validate": ("duplicates", "limits.tokens"),
        "bpe": (
            "bpe",
            "tokens.extra",
            "conditioning.columns",
            "conditioning.bins",
            "windows.mark_start",
        ),
        "encode": _WINDOWS,
        "index": _WINDOWS,
    }
    revisions: ClassVar[Mapping[str, int]] = {"manifest": 2, "measure": 2, "columns": 2}
    path_settings = ("listing", "bpe.merges")
    weight_methods = ("length", "folder")
    histograms = ("tokens", "notes", "duration", "bars", "onset_error", "drift_seconds")
    units: ClassVar[Mapping[str, str]] = {"duration": "seconds", "onset_error": "grid steps"}

    def detect(self, source: Path, given: Mapping[str, object]) -> Detection | None:
        from batchwright.kinds.midi.layouts.detection import detect

        return detect(source, given)

    def gather(self, context: MidiContext, borrow: Callable[[str, str], Path]) -> dict[str, bytes]:
        settings, inputs = context.settings, {}
        if settings.bpe.merges is not None:
            inputs["bpe.merges"] = fitting.frozen_table(context, borrow)
        if settings.listing not in ("auto", "none"):
            if not (path := context.workspace.resolve(settings.listing)).is_file():
                raise UsageError(f"listing names {path}, which is not a file. Correct it.")
            inputs["listing"] = path.read_bytes()
        return inputs

    def scan(self, context: MidiContext) -> Iterator[Sample[PieceSpec]]:
        settings = context.settings
        listing: tuple[str, bytes] | bool = settings.listing == "auto"
        if settings.listing not in ("auto", "none"):
            path, root = (
                context.workspace.resolve(settings.listing).resolve(),
                context.root.resolve(),
            )
            is_inside = str(path).startswith(prefix := f"{root}/")  # Either may be a URL.
            name = str(path).removeprefix(prefix) if is_inside else path.name
            listing = name, context.input("listing").read_bytes()
        limits, column = settings.limits.for_listing(), settings.midi_column
        samples = list_samples(
            context.source, limits, listing, context.warn, column, embedded=settings.embedded
        )
        return iter(samples)

    def measure(self, sample: Sample[PieceSpec], context: MidiContext) -> Measurement[np.ndarray]:
        from batchwright.kinds.midi.measure import measure

        return measure(sample, context)

    def constraints(self, context: MidiContext) -> Sequence[Constraint]:
        settings = context.settings
        return checks.piece_constraints(
            settings.vocabulary, settings.limits.tokens, bool(settings.tracks.given)
        )

    def relate(self, sketches: Sequence[bytes], context: MidiContext) -> Iterable[Link]:
        return duplicates.relate(sketches, context.settings.duplicates.similarity)

    def comparisons(self, context: MidiContext) -> Sequence[Comparison]:
        return duplicates.comparisons(context.settings.duplicates.similarity)

    def review(self, table: pd.DataFrame, context: MidiContext) -> None:
        context.warnings += losses.loss_warnings(table[table["split"].notna()], context.settings)
        context.warnings += losses.unmatched_names(table["track_list"], context.settings)

    def thumbnail(self, sample: Sample[PieceSpec], context: MidiContext) -> bytes | None:
        from batchwright.kinds.midi.preview import piano_roll
        from batchwright.kinds.midi.tokens.decoder import decode_score

        measurement = self.measure(sample, context)
        if not measurement.values["notes"]:
            return None
        opening = measurement.data[:_THUMBNAIL_TOKENS]
        score, _ = decode_score(opening, context.settings.vocabulary)
        return piano_roll(score, 256, 96, labelled=False)

    def show_source(
        self, sample: Sample[PieceSpec], findings: Sequence[Finding], context: MidiContext
    ) -> Iterable[SourceBlock]:
        from batchwright.kinds.midi.source_view import show_source

        return show_source(sample, findings, context)

    def fit(self, context: MidiContext, folder: Path) -> Mapping[str, float]:
        return fitting.fit(context, folder)

    def parts(self, context: MidiContext) -> Iterable[Part]:
        return window_parts(context)

    def index(self, context: MidiContext, shards: Shards) -> Index:
        return index_windows(context, shards)

    def weights(
        self, method: str, arrays: Mapping[str, np.ndarray], context: MidiContext
    ) -> np.ndarray:
        if method == "length":
            return arrays["size"]
        folders = context.table(["folder"])["folder"].factorize()[0][arrays["sample"]]
        return 1 / np.bincount(folders)[folders]

    def batch_constraints(self, built: Built) -> Sequence[Constraint]:
        stored = open_windows(built)
        return checks.batch_constraints(stored.vocab_size, stored.max_length)

    def report_tables(self, built: Built) -> Sequence[Table]:
        from batchwright.kinds.midi.preview import report_tables

        return report_tables(built)

    def write_demo(self, folder: Path) -> dict[str, object]:
        from batchwright.kinds.midi.demo import write_demo

        return write_demo(folder)


KIND = MidiKind()
