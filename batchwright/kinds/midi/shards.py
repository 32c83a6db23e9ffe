"""The encode and index stages: each piece's windows are stored end to end, beside their lengths."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from batchwright.errors import UsageError
from batchwright.kinds.midi.tokens.fitting import TOKENIZER
from batchwright.kinds.midi.tokens.tokenizer import Tokenizer
from batchwright.kinds.midi.tokens.vocabulary import PIECE_START
from batchwright.kinds.midi.windows.conditioning import prefixes
from batchwright.kinds.midi.windows.cutting import (
    LEAST_ROOM,
    CutRules,
    cut_piece,
    reserved_lengths,
    room_for,
)
from batchwright.kinds.midi.windows.stored import MidiInfo
from batchwright.samples import Index, Part
from batchwright.store.hashing import digest_of

if TYPE_CHECKING:
    from batchwright.kinds.midi.settings import MidiContext
    from batchwright.store.shards import Shards


class _WindowPlan:
    """All that decides a piece's windows, other than its content."""

    def __init__(self, context: MidiContext) -> None:
        settings, content = context.settings, (context.folder / "bpe" / TOKENIZER).read_bytes()
        self.tokenizer = Tokenizer.from_bytes(content, TOKENIZER)
        self.vocabulary = digest_of(content)
        self.prefix = prefixes(context, self.tokenizer)
        self.mark = [self.tokenizer.token_id(PIECE_START)] if settings.windows.mark_start else []
        self.max_length, self.headroom = settings.max_length, settings.augment.reserved_share

        given = tuple(self.tokenizer.vocabulary.places_of(settings.tracks.given))
        varied = settings.augment.augmentation
        grows_by = varied if settings.augment.headroom == "auto" and any(varied) else None
        self._held_out = CutRules(settings.restates, given=given)
        self._training = self._held_out._replace(
            overlap=settings.windows.overlap, grows_by=grows_by
        )
        self._tracks = [settings.tracks.keep, settings.tracks.drop]

    def room(self, split: str) -> int:
        return room_for(self.max_length, self.headroom if split == "train" else 0)

    def rules(self, split: str) -> CutRules:
        return self._training if split == "train" else self._held_out

    def key(self, row: int, split: str, digest: str) -> str:
        decides = [digest, self.vocabulary, self.room(split), self.prefix(row)]
        if self.rules(split) != CutRules() or self.mark or any(self._tracks):
            decides += [self.rules(split), self.mark, self._tracks]
        return digest_of(decides)


def _corrected(key: str) -> str:
    """For a piece that the first release may have stored wrongly. Others keep their shards."""
    return digest_of(key, "corrected")


def window_parts(context: MidiContext) -> Iterator[Part]:
    """Cutting a piece takes less time than handing it to a worker would."""
    plan, vocabulary = _WindowPlan(context), context.settings.vocabulary
    reads_controls = vocabulary.sustain != "drop" or vocabulary.bends
    for row, split, sample, measurement in context.accepted():
        prefix = plan.prefix(row)
        if (room := plan.room(split) - len(prefix) - len(plan.mark)) < LEAST_ROOM:
            raise UsageError(
                f"{sample.id} has {len(prefix)} conditioning tokens, which leave no room for a "
                "note. Raise max_length, or shorten its lists."
            )
        cut = cut_piece(measurement.data, plan.tokenizer, room, plan.rules(split))
        dtype = cut.windows[0].dtype
        starts = [np.array(prefix + plan.mark, dtype)]
        starts += [np.array(prefix, dtype)] * (len(cut.windows) - 1)
        ids = np.concatenate(
            [part for pair in zip(starts, cut.windows, strict=True) for part in pair]
        )
        lengths = np.array(list(map(len, cut.windows)))
        if cut.reserved:
            lengths = np.array([lengths, cut.reserved])
        lengths = (lengths + list(map(len, starts))).astype(np.int32)

        key, values = plan.key(row, split, sample.digest), measurement.values
        is_reread = values["redeclared_notes"] or (reads_controls and values["adjusted_controls"])
        if is_reread or not cut.as_phrases:
            key = _corrected(key)
        yield Part(key, ids.nbytes, ids)
        yield Part(digest_of(key), lengths.nbytes, lengths)


def _part_numbers(shards: Shards, key: str) -> Sequence[int]:
    """Of a piece's ids and of its lengths, under whichever key `window_parts` gave them."""
    with suppress(KeyError):
        return shards.find([key, digest_of(key)]).tolist()
    return shards.find([_corrected(key), digest_of(_corrected(key))]).tolist()


def index_windows(context: MidiContext, shards: Shards) -> Index:
    plan, table = _WindowPlan(context), context.table(["id", "split", "digest", "notes"])
    settings, table = context.settings, table[table["split"].notna()]
    if (
        settings.vocabulary.has_controls
        and settings.windows.restate is None
        and not settings.restates
    ):
        context.warn(
            "A window that starts under a held pedal or bend does not say so. Set windows.restate "
            "to true to restate it, or to false to leave the windows as they are."
        )
    rows = table.index.to_numpy()
    pieces = zip(rows.tolist(), table["split"], table["digest"], strict=True)
    numbers = np.array([_part_numbers(shards, plan.key(*piece)) for piece in pieces], np.int64)
    # A second row, where there is one, holds the lengths that the windows may grow to.
    lengths = [np.array(shards[number], ndmin=2) for number in numbers[:, 1]]
    counts = np.array([some.shape[1] for some in lengths])
    size, needed = (np.concatenate([some[row] for some in lengths]) for row in (0, -1))
    before = np.cumsum(size, dtype=np.int64) - size
    in_training = np.repeat((table["split"] == "train").to_numpy(), counts)
    reserved = reserved_lengths(needed, plan.max_length, plan.headroom)
    return Index(
        ids=(f"{name}#{k}" for name, n in zip(table["id"], counts, strict=True) for k in range(n)),
        sample=np.repeat(rows, counts),
        arrays={
            "part": np.repeat(numbers[:, 0], counts),
            "start": before - np.repeat(before[np.cumsum(counts) - counts], counts),
            "size": size,
            "length": np.where(in_training, reserved, size).astype(np.int32),
        },
        info=MidiInfo(vocabulary=plan.vocabulary, vocab_size=plan.tokenizer.vocab_size),
        metrics={
            "tokens": int(size.sum()),
            "tokens_per_note": round(float(size.sum() / table["notes"].sum()), 3),
        },
    )
