"""From the summaries of partitions to the parts that shards hold."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from batchwright.kinds.conversations.measure import encoder_of
from batchwright.kinds.conversations.media.visuals import (
    Visual,
    digest_of_source,
    opener_at,
    pictures,
)
from batchwright.kinds.conversations.records import EMBEDDED, Record, sources_of
from batchwright.kinds.conversations.stored.opening import open_visual, stored_visual
from batchwright.kinds.partitioned import PartBatch
from batchwright.samples import Sample
from batchwright.store.hashing import digest_of
from batchwright.work.parallel import unchanged

if TYPE_CHECKING:
    from batchwright.kinds.conversations.measure import PlannedVisual, Step
    from batchwright.kinds.conversations.summary import RecordSummary
    from batchwright.work.partitions import Partition, Partitions

_Samples = Callable[[], list[Sample[Record]]]


def visual_key(planned: PlannedVisual, context: Step) -> str:
    """Under `store: source`, the part says how to make the pixels."""
    key, _, fields = planned
    return key if context.settings.store == "pixels" else digest_of("plan", key, fields)


def part_batches(partitions: Partitions[RecordSummary], context: Step) -> Iterator[PartBatch]:
    """Each record's tokens, and then its visuals."""
    for partition, accepted, summary in partitions.summaries():
        samples = cache(partial(partitions.samples, partition))
        visuals = [(at, one) for at, own in summary.visuals.items() if accepted[at] for one in own]
        after = accepted.cumsum()[[place for place, _ in visuals]]
        keys = np.array([visual_key(planned, context) for _, planned in visuals], "S32")
        sizes = [planned[1] for _, planned in visuals]
        if context.settings.store != "pixels":
            sizes = [len(_plan(planned, place, samples)) for place, planned in visuals]
        yield PartBatch(
            np.insert(summary.token_keys[accepted], after, keys),
            np.insert(summary.token_bytes[accepted], after, sizes),
            partial(_read, partitions, partition, np.packbits(accepted), context),
        )


def _read(
    partitions: Partitions[RecordSummary],
    partition: Partition,
    accepted_bits: np.ndarray,
    context: Step,
    keys: Sequence[str],
) -> Iterator[np.ndarray]:
    (summary, tokens), accepted = partitions.condensed(partition), np.unpackbits(accepted_bits)
    samples = cache(partial(partitions.samples, partition))
    visuals = {
        visual_key(planned, context): (planned, place)
        for place, own in reversed(summary.visuals.items())
        for planned in own
        if accepted[place]
    }
    for key in keys:
        if key not in visuals:
            yield tokens[key]
        elif context.settings.store != "pixels":
            yield _plan(*visuals[key], samples)
        elif (early := context.early_parts.take(key)) is not None:
            yield early
        else:
            yield _render(*visuals[key], samples, context)


def _plan(planned: PlannedVisual, place: int, samples: _Samples) -> np.ndarray:
    fields = stored_visual(_restored(planned, place, samples))
    return np.frombuffer(json.dumps(fields).encode(), np.uint8)


def _render(planned: PlannedVisual, place: int, samples: _Samples, context: Step) -> np.ndarray:
    encoder, visual = encoder_of(context), _restored(planned, place, samples)
    with unchanged(samples()[place], context.root):
        opener = opener_at(context.root, encoder.rules)
        return encoder.render(visual, pictures(visual, opener, encoder.rules))


def _restored(planned: PlannedVisual, place: int, samples: _Samples) -> Visual:
    visual = open_visual(planned[2])
    if all(visual.sources):
        return visual
    embedded = (s for s in sources_of(samples()[place].spec) if s.startswith(EMBEDDED))
    by_digest = {digest_of_source(source, {}): source for source in embedded}
    pairs = zip(visual.sources, visual.digests, strict=True)
    return visual._replace(sources=[source or by_digest[digest] for source, digest in pairs])
