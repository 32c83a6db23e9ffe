"""Cuts shards into blocks: the ranges that are downloaded, checked and cached as one."""

from collections.abc import Iterable, Iterator

import numpy as np

_LARGE_PART_BYTES = 64 << 10
_LONGEST_RUN_BYTES = 8 << 20


class Blocks:
    """A large part is a block of its own. Small ones that start in one `stretch` share a block.

    With `pairs`, a large part takes in the small one that seems to belong with it, as a picture
    does with its record's tokens. Without a stretch, each block is a whole shard. Blocks are
    numbered by shard, then offset.
    """

    def __init__(
        self, parts: np.ndarray, shard_bytes: np.ndarray, stretch: int | None, pairs: bool = False
    ) -> None:
        self._order = np.lexsort((parts["offset"], parts["shard"]))
        shard, start = (parts[name][self._order].astype(np.int64) for name in ("shard", "offset"))
        stop = start + _part_bytes(parts)[self._order]
        begins = np.diff(shard, prepend=-1) != 0
        if stretch:
            large = stop - start >= _LARGE_PART_BYTES
            begins |= _cuts(large, begins, pairs, np.diff(start // stretch, prepend=-1) != 0)
        self._first = np.append(np.flatnonzero(begins), len(parts))
        self.of_part = np.empty(len(parts), np.int64)
        self.of_part[self._order] = begins.cumsum() - 1
        self.shard, self.start = shard[begins], start[begins]
        self.stop = stop[self._first[1:] - 1] if stretch else shard_bytes[self.shard]

    def __len__(self) -> int:
        return len(self.shard)

    def parts(self, block: int) -> list[int]:
        return self._order[self._first[block] : self._first[block + 1]].tolist()

    def nbytes(self, block: int) -> int:
        return self.stop.item(block) - self.start.item(block)

    def runs(self, blocks: Iterable[int]) -> Iterator[list[int]]:
        """Joins neighbours, which one request can fetch."""
        run: list[int] = []
        for block in sorted(blocks):
            if run and not (
                block == run[-1] + 1
                and self.shard.item(block) == self.shard.item(run[0])
                and self.stop.item(block) - self.start.item(run[0]) <= _LONGEST_RUN_BYTES
            ):
                yield run
                run = []
            run.append(block)
        if run:
            yield run


def _cuts(large: np.ndarray, opens: np.ndarray, pairs: bool, stretches: np.ndarray) -> np.ndarray:
    """The parts that begin a block. `opens` marks the first of a shard, and `stretches` of one."""
    cuts = large | np.roll(large, 1) | stretches
    # A sample's parts are stored together, so the ends of the shards show their order.
    large_first, large_last = large[opens].any(), large[np.roll(opens, -1)].any()
    if not pairs or large_first == large_last:
        return cuts
    before, after = (large, ~large) if large_first else (~large, large)
    second = after & np.roll(before, 1) & ~opens
    return (cuts | np.roll(second, -1) | np.roll(second, 1)) & ~second


def _part_bytes(parts: np.ndarray) -> np.ndarray:
    shapes = np.where(
        np.arange(parts["shape"].shape[1]) < parts["ndim"][:, None], parts["shape"], 1
    )
    types, which = np.unique(parts["dtype"], return_inverse=True)
    widths = np.array([np.dtype(name.decode()).itemsize for name in types], np.int64)
    return shapes.prod(axis=1, dtype=np.int64) * widths[which]
