"""Fetches a streamed dataset's items before the loader needs them, as the order is known."""

from __future__ import annotations

import os
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from typing import TYPE_CHECKING, cast

from batchwright.loading.dataset import BuiltDataset, ItemDataset
from batchwright.loading.mixing import Mixture
from batchwright.loading.scouting import Scout
from batchwright.loading.share import Foreseen, Share
from batchwright.sources.per_process import PerProcess

if TYPE_CHECKING:
    from batchwright.streaming.shards import StreamedShards

_ITEMS_AHEAD, _LEAST_SHARES_AHEAD, _GROWTH = 512, 2, 3
_MOST_BYTES_AHEAD = 256 << 20
_QUIET_ITEMS = 8192


def is_streamed(dataset: ItemDataset) -> bool:
    if isinstance(dataset, Mixture):
        return any(map(is_streamed, dataset.parts))
    return isinstance(dataset, BuiltDataset) and dataset.built.shards.is_remote


def foretold(shares: Iterator[Share], workers: int) -> Iterator[Share]:
    """Adds `ahead` to each share. Torch deals shares to its workers in turn."""
    coming: deque[Share] = deque(islice(shares, 1))
    depth = max(_ITEMS_AHEAD // len(coming[0]), _LEAST_SHARES_AHEAD) if coming else 0
    for number in count():
        # The horizon widens by degrees, so that the first batch has the network to itself.
        turn = number // workers
        told, horizon = min(_GROWTH * (turn - 1), depth - 1), min(1 + _GROWTH * turn, depth)
        coming.extend(islice(shares, max(horizon * workers + 1 - len(coming), 0)))
        if not coming:
            return
        new = islice(coming, (max(told, 0) + 1) * workers, horizon * workers + 1, workers)
        coming[0].ahead = [share.foreseen() for share in new]
        yield coming.popleft()


@dataclass
class _Request:
    share: Foreseen
    blocks: list[tuple[StreamedShards, Sequence[int]]] = field(default_factory=list)
    nbytes: int = 0


def _release(requests: Iterable[_Request]) -> None:
    for request in requests:
        for shards, blocks in request.blocks:
            shards.release(blocks)


class ReadAhead:
    """Each process that makes batches calls `reach` with each of its shares."""

    def __init__(self, dataset: ItemDataset, workers: int) -> None:
        self._window = PerProcess(partial(_Window, dataset, workers))

    def reach(self, share: Share) -> None:
        self._window().reach(share)


class _Window:
    """The shares that one process is fetching, and those that it knows to come after them."""

    def __init__(self, dataset: ItemDataset, workers: int) -> None:
        self._dataset = dataset
        parts = dataset.parts if isinstance(dataset, Mixture) else [dataset]
        self._streams = {
            part: cast("StreamedShards", part.built.shards)
            for part in parts
            if isinstance(part, BuiltDataset) and is_streamed(part)
        }
        for shards in self._streams.values():
            shards.share_cache(one.mirror for one in self._streams.values())
        self._scouts: dict[BuiltDataset, Scout] = {}
        self._requested: deque[_Request] = deque()
        # A loop that ends early leaves requests, and the dataset may outlive its loader.
        weakref.finalize(self, _release, self._requested)
        self._waiting: deque[Foreseen] = deque()
        # What a node's processes hold ahead should fit in the cache that they share.
        ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
        processes = workers * max(int(ranks) if ranks.isdecimal() else 1, 1)
        room = min(shards.cache_bytes for shards in self._streams.values()) // (2 * processes)
        self._most_bytes = min(room, _MOST_BYTES_AHEAD)
        self._downloads = self._quiet = 0

    def reach(self, share: Share) -> None:
        now = share.foreseen()
        downloads = sum(shards.fetcher.downloads for shards in self._streams.values())
        self._quiet = self._quiet + len(share) if downloads == self._downloads else 0
        self._downloads = downloads
        passed = []
        while self._requested and self._requested[0].share != now:
            passed.append(self._requested.popleft())
        if not self._requested:
            while self._waiting and self._waiting.popleft() != now:
                pass
            self._waiting.appendleft(now)
        self._waiting.extend(share.ahead)
        # Scouting costs a second read, which is wasted for as long as the cache has everything.
        if self._quiet < _QUIET_ITEMS:
            nbytes = sum(request.nbytes for request in self._requested)
            while self._waiting and (len(self._requested) < 2 or nbytes < self._most_bytes):
                self._requested.append(self._request(self._waiting.popleft()))
                nbytes += self._requested[-1].nbytes
        _release(passed)  # Only now, since the new shares may need the same blocks.

    def _request(self, share: Foreseen) -> _Request:
        draws = defaultdict(list)
        for index, position in zip(share.indices, share.positions, strict=True):
            dataset = self._dataset
            part, own = (
                dataset.ids.locate(index) if isinstance(dataset, Mixture) else (dataset, index)
            )
            draws[part].append((own, (share.seed, share.epoch, position)))
        request = _Request(share)
        for part, shards in self._streams.items():
            if part in draws:
                if part not in self._scouts:
                    self._scouts[part] = Scout(part)
                blocks = shards.request(self._scouts[part].parts(draws[part]))
                request.blocks.append((shards, blocks))
                request.nbytes += sum(map(shards.blocks.nbytes, blocks))
        return request
