"""From measurements to stored parts, and to the index that finds them again."""

from __future__ import annotations

import json
from array import array
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from batchwright.kinds.conversations.measure import encoder_of
from batchwright.kinds.conversations.media.visuals import (
    Visual,
    digest_of_source,
    opener_at,
    pictures,
)
from batchwright.kinds.conversations.profiles.model_files import model_setting
from batchwright.kinds.conversations.records import EMBEDDED, Objective, Record, sources_of
from batchwright.kinds.conversations.stored.opening import (
    ConversationsInfo,
    open_visual,
    stored_visual,
)
from batchwright.kinds.conversations.stored.tensor_format import (
    MODALITIES,
    VISUAL_KINDS,
)
from batchwright.samples import Index, Measurement, Part, Sample
from batchwright.store.hashing import digest_of

if TYPE_CHECKING:
    from batchwright.kinds.conversations.measure import Measured, Step
    from batchwright.store.shards import Shards

_ARRAYS = ("sample", "length", "trained_tokens", "modality", "first_visual", "visuals")


def _restored(fields: tuple[object, ...], sample: Sample[Record]) -> Visual:
    visual = open_visual(fields)
    if all(visual.sources):
        return visual
    embedded = (s for s in sources_of(sample.spec) if s.startswith(EMBEDDED))
    by_digest = {digest_of_source(source, {}): source for source in embedded}
    pairs = zip(visual.sources, visual.digests, strict=True)
    return visual._replace(sources=[source or by_digest[digest] for source, digest in pairs])


def _render(visual: Visual, context: Step) -> np.ndarray:
    encoder = encoder_of(context)
    opener = opener_at(context.root, encoder.rules)
    return encoder.render(visual, pictures(visual, opener, encoder.rules))


def _plan_key(key: str, fields: tuple[object, ...]) -> str:
    return digest_of("plan", key, fields)


def parts(context: Step) -> Iterator[Part]:
    worker_context = context.at("measure")
    keeps_pixels = context.settings.store == "pixels"
    for _, _, sample, measurement in context.accepted():
        key, rows, tokens, _, visuals = measurement.data
        yield Part(key, len(tokens), np.frombuffer(tokens, "<i4").reshape(rows, -1))
        for key, nbytes, fields in visuals:
            visual = _restored(fields, sample)
            if keeps_pixels:
                # The worker needs its files, but not its text.
                reader: Sample = Sample(sample.id, sample.files, digests=sample.digests)
                yield Part(key, nbytes, partial(_render, visual, worker_context), reader)
            else:
                plan = json.dumps(stored_visual(visual)).encode()
                yield Part(_plan_key(key, fields), len(plan), np.frombuffer(plan, np.uint8))


def _items(
    name: str, measurement: Measurement[Measured], objective: Objective
) -> Iterator[tuple[str, dict[str, int]]]:
    """The id of each item that a record makes, and the arrays that depend on the objective."""
    sizes, values = measurement.data[3], measurement.values
    if objective == "text":
        for number, (size, stop) in enumerate(zip(sizes, accumulate(sizes), strict=True)):
            window = {"start": stop - size, "stop": stop}
            yield f"{name}#{number}", {"length": size, "trained_tokens": size, **window}
        return
    item = {"length": sum(sizes), "trained_tokens": values["trained_tokens"]}
    if objective == "preference":
        item["chosen_length"] = sizes[0]
    if objective == "unpaired":
        item["desirable"] = values["desirable"]
    yield name, item


def index(context: Step, shards: Shards) -> Index:
    settings, layout = context.settings, encoder_of(context).layout
    ids, shapes, seconds, kinds = [], array("q"), array("d"), array("b")
    columns = defaultdict(lambda: array("q"), {name: array("q") for name in _ARRAYS})
    token_keys, visual_keys = bytearray(), bytearray()
    stored_bytes: dict[str, int] = {}
    for row, _, sample, measurement in context.accepted():
        tokens_key, *_, planned = measurement.data
        modality = MODALITIES.index(measurement.values["modality"])
        shared = {"sample": row, "modality": modality}
        shared |= {"first_visual": len(seconds), "visuals": len(planned)}
        own_kinds = set()
        for key, nbytes, fields in planned:
            visual = open_visual(fields)
            stored_bytes[key] = nbytes
            visual_keys += (key if settings.store == "pixels" else _plan_key(key, fields)).encode()
            shapes.extend((VISUAL_KINDS.index(visual.kind), visual.height, visual.width))
            seconds.append(visual.seconds)
            own_kinds.add(visual.kind)
        for name, item in _items(sample.id, measurement, settings.objective):
            ids.append(name)
            token_keys += tokens_key.encode()
            kinds.append(len(own_kinds))
            for column, value in (shared | item).items():
                columns[column].append(value)
    arrays = {name: np.array(values, np.int64) for name, values in columns.items()}
    if settings.dummy_image:
        layout = encoder_of(context).evening_out({VISUAL_KINDS[number] for number in shapes[::3]})
        lacking = np.maximum(len(layout.dummies(())) - np.array(kinds), 0)
        arrays["length"] += layout.dummy_tokens * lacking
    content = context.input(model_setting(settings)).read_bytes()
    return Index(
        ids,
        arrays.pop("sample"),
        {**arrays, "tokens_part": _numbers(token_keys, shards)},
        tables={
            "visual_part": _numbers(visual_keys, shards),
            "visual_shape": np.array(shapes, np.int64).reshape(-1, 3),
            "visual_seconds": np.array(seconds, np.float64),
        },
        info=ConversationsInfo(
            layout=layout.stored(),
            vocabulary=layout.vocabulary(content),
            distinct_visuals=len(stored_bytes),
            pixel_bytes=sum(stored_bytes.values()),
        ),
        metrics={
            "tokens": int(arrays["length"].sum()),
            "trained_tokens": int(arrays["trained_tokens"].sum()),
        },
    )


def _numbers(keys: bytearray, shards: Shards) -> np.ndarray:
    return shards.find(np.frombuffer(keys, "S32"))
