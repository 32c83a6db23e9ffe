"""A short way to encode the commonest records, many at once: turns of text with nothing to report.

It only ever gives what `Encoder.encode` would, and leaves every other record to that.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from batchwright.errors import Rejected
from batchwright.kinds.conversations.profiles.base import Encoder
from batchwright.kinds.conversations.profiles.counts import Values, placeholder_values
from batchwright.kinds.conversations.records import MEDIA_TAG, SPEAKERS, Record, Turn, check_record
from batchwright.kinds.conversations.stored.tensor_format import pack_tokens


class BareRecord(NamedTuple):
    place: int
    values: Values
    tokens: bytes
    """Of the one row that `pack_tokens` makes."""
    length: int


def encode_bare(encoder: Encoder, records: Sequence[Record]) -> Iterator[BareRecord]:
    """Those that it can, each with its place among `records`."""
    bare = {at: turns for at, one in enumerate(records) if (turns := _bare_turns(encoder, one))}
    found, all_ids, all_trained, bounds = [], bytearray(), bytearray(), [0]
    limit = encoder.profile.text_max_length
    for (place, turns), row in zip(bare.items(), encoder.bare_rows([*bare.values()]), strict=True):
        if row:
            found.append((place, len(turns), len(row[0])))
            all_ids += row[0][:limit]
            all_trained += row[1][:limit]
            bounds.append(len(all_trained))
    if not found:
        return
    ids, trained = np.frombuffer(all_ids, np.intc), np.frombuffer(all_trained, np.bool_)
    layout, starts = encoder.layout, bounds[:-1]

    def counts(marked: np.ndarray) -> list[int]:
        return np.diff(np.flatnonzero(marked).searchsorted(bounds)).tolist()

    shared: Values = {"modality": "text", "turns": 0, "images": 0, "videos": 0}
    shared |= {**placeholder_values(()), "lost_visuals": 0}
    columns: dict[str, list[int]] = {}
    if layout.family.patched:
        shared["patch_rows"] = 0
        fills = counts(np.logical_or.reduce([ids == fill for fill in layout.fills]))
        columns["rows_in_tokens"] = [count * layout.hidden_stride**2 for count in fills]
    places, turn_counts, uncut = map(list, zip(*found, strict=True))
    kept = np.diff(bounds)
    columns |= {
        "turns": turn_counts,
        "tokens": kept.tolist(),
        "trained_tokens": counts(trained),
        "cut_tokens": (uncut - kept).tolist(),
        "uncut_tokens": uncut,
        "pad_tokens": [0] * len(found) if layout.pad_in_text else counts(ids == layout.pad_id),
        "lowest_id": np.minimum.reduceat(ids, starts).tolist(),
        "highest_id": np.maximum.reduceat(ids, starts).tolist(),
    }
    packed, rows = pack_tokens(ids, trained)[0].data, zip(*columns.values(), strict=True)
    for place, (start, stop), own in zip(places, pairwise(bounds), rows, strict=True):
        values = shared.copy()
        values.update(zip(columns, own, strict=True))
        yield BareRecord(place, values, packed[start:stop].tobytes(), stop - start)


def _bare_turns(encoder: Encoder, record: Record) -> list[Turn] | None:
    try:
        check_record(record)
    except Rejected:
        return None
    if len(record) > 1:
        return None
    turns = []
    for role, text in record["turns"]:
        if role == "tool" or encoder.control_token.search(text) or MEDIA_TAG.search(text):
            return None
        turns.append(Turn(SPEAKERS[role], text, role == "gpt"))
    return turns
