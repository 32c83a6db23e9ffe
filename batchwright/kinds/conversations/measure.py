"""Encodes records in a worker, and keeps what the later stages need of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from batchwright.errors import Rejected
from batchwright.findings import Finding, evaluate
from batchwright.kinds.conversations.checks import CODES, sample_constraints
from batchwright.kinds.conversations.duplicates import signatures_of_many, sketch_of
from batchwright.kinds.conversations.profiles import make_encoder
from batchwright.kinds.conversations.profiles.model_files import model_setting
from batchwright.kinds.conversations.records import EMBEDDED, Record
from batchwright.kinds.conversations.stored.opening import stored_visual
from batchwright.samples import Measurement, Sample
from batchwright.store.cache_files import load_value, save_value
from batchwright.store.file_index import signature
from batchwright.store.hashing import digest_of
from batchwright.version import __version__

if TYPE_CHECKING:
    import numpy as np

    from batchwright.context import Context
    from batchwright.kinds.conversations.media.visuals import Seen, Visual
    from batchwright.kinds.conversations.profiles.base import EncodedRecord, Encoder
    from batchwright.kinds.conversations.settings import ConversationSettings
    from batchwright.kinds.conversations.stored.tensor_format import TensorFormat

    Step = Context[ConversationSettings, Record, "Measured"]

PlannedVisual = tuple[str, int, tuple[object, ...]]
"""The key of its part, the part's size, and its stored fields."""
Measured = tuple[str, int, bytes, list[int], list[PlannedVisual]]
"""The key of the tokens, their number of rows, their bytes, `EncodedRecord.sizes` and the visuals.

These are plain tuples, which are the quickest to unpickle.
"""
FINAL_CODES = frozenset(code.name for code in CODES if code.final)
_RECORDS_AT_ONCE = 1024


class _Identity(NamedTuple):
    path: Path
    signature: object
    settings: str


class _Encoders:
    """A worker gets a new copy of the context with each chunk of samples, but loads only once."""

    def __init__(self) -> None:
        self._context: Step | None = None
        self._identity: _Identity | None = None
        self._encoder: Encoder

    def __call__(self, context: Step) -> Encoder:
        if context is not self._context:
            settings = context.at("measure").settings
            path = context.input(model_setting(settings))
            identity = _Identity(path, signature(str(path)), repr(vars(settings)))
            if identity != self._identity:
                self._encoder, self._identity = make_encoder(settings, path.read_bytes()), identity
            self._context = context
        return self._encoder


encoder_of = _Encoders()


def layout_of(context: Step) -> TensorFormat:
    """The encoder's, from the cache if it is there, since importing transformers takes seconds."""
    path = context.workspace.local / "cache" / "layouts" / context.name
    key = digest_of(__version__, context.at("measure").view())
    known: dict[str, TensorFormat] = load_value(path) or {}
    if key not in known:
        known = {key: encoder_of(context).layout}
        with suppress(OSError):
            save_value(path, known)
    return known[key]


def measure(sample: Sample[Record], context: Step) -> Measurement[Measured]:
    if isinstance(outcome := measure_many([sample], context)[0], Rejected):
        raise outcome
    return outcome


def measure_many(
    samples: Sequence[Sample[Record]], context: Step
) -> list[Measurement[Measured] | Rejected]:
    from batchwright.work.guarded import outcome_of, restart_clock  # Training needs no workers.

    encoder, early = encoder_of(context), context.early_parts
    keeps_pixels = context.all_settings.store == "pixels" and early.has_room()

    def keep(visual: Visual, encoded: EncodedRecord, array: np.ndarray) -> None:
        early.keep(_planned(visual, encoder, encoded)[0], array)

    outcomes: list[Measurement[Measured] | Rejected] = []
    records: list[Record] = []
    seen: list[Mapping[str, Seen]] = []
    for start in range(0, len(samples), _RECORDS_AT_ONCE):
        restart_clock()
        some = samples[start : start + _RECORDS_AT_ONCE]
        bare = _bare_measurements([sample.spec for sample in some], encoder)
        for place, sample in enumerate(some):
            if place in bare:
                outcomes.append(bare[place])
                seen.append({})
            else:
                digests = dict(zip(sample.files, sample.digests, strict=True))
                arguments = sample.spec, context.root, digests, keep if keeps_pixels else None
                if isinstance(encoded := outcome_of(partial(encoder.encode, *arguments)), Rejected):
                    outcomes.append(encoded)
                    continue
                outcomes.append(_measurement(sample.spec, encoder, encoded))
                seen.append(encoded.seen)
            records.append(sample.spec)
    signatures = signatures_of_many(records, seen)
    made = (outcome for outcome in outcomes if isinstance(outcome, Measurement))
    for place, measurement in enumerate(made):
        measurement.signatures = {name: column[place] for name, column in signatures.items()}
    return outcomes


def _bare_measurements(
    records: Sequence[Record], encoder: Encoder
) -> dict[int, Measurement[Measured]]:
    """Of the records that have only turns of text, by their places."""
    from batchwright.kinds.conversations.profiles.bare import encode_bare

    return {
        place: Measurement(
            values, [], sketch_of(records[place], {}), (digest_of(tokens, 1), 1, tokens, [size], [])
        )
        for place, values, tokens, size in encode_bare(encoder, records)
    }


def _measurement(record: Record, encoder: Encoder, encoded: EncodedRecord) -> Measurement[Measured]:
    visuals = [_planned(visual, encoder, encoded) for visual in encoded.visuals]
    tokens, rows = encoded.tokens.tobytes(), len(encoded.tokens)
    data = (digest_of(tokens, rows), rows, tokens, encoded.sizes, visuals)
    sketch = sketch_of(record, {source: seen.content for source, seen in encoded.seen.items()})
    return Measurement({**encoded.values}, encoded.findings, sketch, data)


def _planned(visual: Visual, encoder: Encoder, encoded: EncodedRecord) -> PlannedVisual:
    decided_by = [encoder.recipe, visual.digests, visual.frames, visual.height, visual.width]
    if revision := encoded.seen[visual.sources[0]].revision:
        decided_by.append(revision)
    # Embedded media stay in the manifest, where the encode stage finds them by their digests.
    named = ["" if source.startswith(EMBEDDED) else source for source in visual.sources]
    fields = stored_visual(visual._replace(sources=named))
    return digest_of(*decided_by), encoder.stored_bytes(visual), fields


class Judge:
    """Encodes and judges single records, where there is no workspace."""

    def __init__(self, settings: ConversationSettings, model_files: bytes) -> None:
        self.encoder = make_encoder(settings, model_files)
        self._constraints = list(sample_constraints(settings, self.encoder.layout))

    def encoded(self, record: Record, root: Path) -> EncodedRecord:
        """With all its findings. Raises `Rejected` for one that leaves nothing to use."""
        encoded = self.encoder.encode(record, root)
        encoded.findings[:0] = evaluate(self._constraints, encoded.values)
        for code, message in encoded.findings:
            if code in FINAL_CODES:
                raise Rejected(code, message)
        return encoded

    def findings(self, sample: Sample[Record], root: Path) -> list[Finding]:
        """Those that validation would give the sample by itself, with those of the scan."""
        if any(finding.code in FINAL_CODES for finding in sample.findings):
            return sample.findings
        try:
            return [*sample.findings, *self.encoded(sample.spec, root).findings]
        except Rejected as fault:
            return [*sample.findings, Finding(fault.code, fault.message)]
