"""The parts of a dataset that lies in a DVC remote."""

import warnings
from collections import Counter, OrderedDict
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from batchwright import terminal
from batchwright.sources.per_process import PerProcess
from batchwright.store.artifact import ArtifactRecord
from batchwright.store.shards import Shards, array_in
from batchwright.streaming.blocks import Blocks
from batchwright.streaming.fetching import BlockBytes, BlockFetcher
from batchwright.streaming.mirror import Mirror
from batchwright.streaming.threads import in_background

# Where all will fit in the cache, the neighbours of a small part are not fetched in vain.
_STRETCH_IF_ALL_FITS, _STRETCH_OTHERWISE = 256 << 10, 4 << 10
_RECENT_BLOCKS, _RECENT_BYTES = 256, 32 << 20


@dataclass
class _AtHand:
    coming: dict[int, Future[BlockBytes]] = field(default_factory=dict)
    wishes: Counter[int] = field(default_factory=Counter)
    recent: OrderedDict[int, BlockBytes] = field(default_factory=OrderedDict)
    recent_bytes: int = 0


class StreamedShards(Shards):
    """A part that was not requested earlier is fetched when it is read."""

    is_remote = True

    def __init__(self, mirror: Mirror, record: ArtifactRecord, checksums: np.ndarray | None):
        super().__init__(record.folder, checksums)
        sizes = np.array([record.files[name]["bytes"] for name in self.names], np.int64)
        self.mirror, self.cache_bytes, self._sizes = mirror, mirror.cache.limit, sizes
        self._plain = Shards(record.folder, checksums)
        self._cut(fits=mirror.nbytes <= self.cache_bytes)
        if checksums is None and sizes.sum() > self.cache_bytes:
            warnings.warn(
                f"{mirror.name} was built by release 0.1, so it streams by whole shards, and its "
                f"{terminal.size(sizes.sum())} do not fit in the cache. Each shard will be fetched "
                "many times. Raise cache_bytes, or build and push the dataset again.",
                stacklevel=2,
            )

    def share_cache(self, mirrors: Iterable[Mirror]) -> None:
        """Tells it of all the datasets that are read with it, which may not fit together."""
        folder = self.mirror.cache.folder
        rivals = {one.folder: one.nbytes for one in mirrors if one.cache.folder == folder}
        if self._fits and sum(rivals.values()) > self.cache_bytes:
            self._cut(fits=False)

    def _cut(self, fits: bool) -> None:
        stretch = _STRETCH_IF_ALL_FITS if fits else _STRETCH_OTHERWISE
        is_checked, self._fits = self.checksums is not None, fits
        self.blocks = Blocks(self.records, self._sizes, stretch if is_checked else None, fits)
        self.fetcher = BlockFetcher(self.mirror, self._plain, self.blocks)
        self._at_hand = PerProcess(_AtHand)

    def __getitem__(self, number: int | np.integer) -> np.ndarray:
        block = self.blocks.of_part.item(number)
        return array_in(self._content(block), self.records[number], self.blocks.start.item(block))

    def request(self, parts: Iterable[int]) -> list[int]:
        """Starts to fetch these parts, and keeps them until `release` gets the blocks returned."""
        at_hand = self._at_hand()
        blocks = list({self.blocks.of_part.item(number) for number in parts})
        at_hand.wishes.update(blocks)
        for block in (at_hand.recent.keys() & blocks).difference(at_hand.coming):
            at_hand.coming[block] = Future()
            at_hand.coming[block].set_result(at_hand.recent[block])
        for run in self.blocks.runs(block for block in blocks if block not in at_hand.coming):
            futures = {block: Future[BlockBytes]() for block in run}
            at_hand.coming.update(futures)
            in_background(partial(_fulfil, self.fetcher, futures))
        return blocks

    def release(self, blocks: Sequence[int]) -> None:
        at_hand = self._at_hand()
        for block in blocks:
            at_hand.wishes[block] -= 1
            if at_hand.wishes[block] <= 0:
                del at_hand.wishes[block]
                with suppress(KeyError):
                    at_hand.coming.pop(block).cancel()

    def _content(self, block: int) -> BlockBytes:
        at_hand = self._at_hand()
        if (content := at_hand.recent.get(block)) is not None:
            return content
        if (future := at_hand.coming.get(block)) is None:
            _fulfil(self.fetcher, {block: (future := Future())})
        if future.exception():  # So that a caller who goes on gets a new try.
            at_hand.coming.pop(block, None)
        at_hand.recent[block] = content = future.result()
        at_hand.recent_bytes += len(content)
        # A block that is held keeps its room on disk, even after the cache has removed it.
        most = min(_RECENT_BYTES, self.cache_bytes // 16)
        while len(at_hand.recent) > 1 and (
            at_hand.recent_bytes > most or len(at_hand.recent) > _RECENT_BLOCKS
        ):
            at_hand.recent_bytes -= len(at_hand.recent.popitem(last=False)[1])
        return content


def _fulfil(fetcher: BlockFetcher, futures: dict[int, Future[BlockBytes]]) -> None:
    wanted = {n: future for n, future in futures.items() if future.set_running_or_notify_cancel()}
    try:
        fetcher.fetch(list(wanted), lambda block, content: wanted.pop(block).set_result(content))
    except Exception as error:
        for future in wanted.values():
            future.set_exception(error)
