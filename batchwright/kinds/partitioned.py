"""The further hooks of a kind whose datasets may have many millions of samples."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Generic, NamedTuple

import numpy as np
from typing_extensions import TypeVar

from batchwright.errors import Rejected
from batchwright.kinds.base import Kind
from batchwright.samples import DataT, Index, Link, Measurement, Part, Sample, SpecT
from batchwright.settings import SettingsT

if TYPE_CHECKING:
    import pyarrow as pa

    from batchwright.context import Context
    from batchwright.store.shards import Shards
    from batchwright.work.partitions import Condensed, Partitions

SummaryT = TypeVar("SummaryT", default=object)


class PartBatch(NamedTuple):
    """Consecutive parts, as `Kind.parts` would give them."""

    keys: np.ndarray
    """Of type S32, each a `digest_of`."""
    nbytes: np.ndarray
    read: Callable[[Sequence[str]], Iterable[np.ndarray]]
    """A picklable call that gives the arrays with some of those keys, in a worker."""


class PartitionedKind(Kind[SettingsT, SpecT, DataT], Generic[SettingsT, SpecT, DataT, SummaryT]):
    """Each hook does for many samples what one of `Kind` does for one, and must agree with it.

    The stages then never hold an object for each sample, and skip the partitions that have not
    changed. The last type argument is that of a partition's summary.
    """

    @abstractmethod
    def scan_batches(self, context: Context[SettingsT, SpecT, DataT]) -> Iterator[pa.RecordBatch]:
        """What `scan` lists, as `store.manifest.batch_of` makes it."""

    @abstractmethod
    def measure_many(
        self, samples: Sequence[Sample[SpecT]], context: Context[SettingsT, SpecT, DataT]
    ) -> Sequence[Measurement[DataT] | Rejected]:
        """It calls `work.guarded.restart_clock` before each sample."""

    @abstractmethod
    def condense(
        self,
        measurements: Sequence[Measurement[DataT] | None],
        context: Context[SettingsT, SpecT, DataT],
    ) -> Condensed[SummaryT]:
        """Of one partition. It sees the settings of `measure`."""

    @abstractmethod
    def relate_columns(
        self, sketches: Callable[[], Iterable[pa.Array]], context: Context[SettingsT, SpecT, DataT]
    ) -> Iterable[Link]:
        """Each call of `sketches` gives them all, some at a time."""

    @abstractmethod
    def part_batches(self, context: Context[SettingsT, SpecT, DataT]) -> Iterable[PartBatch]: ...

    @abstractmethod
    def index_pieces(
        self, context: Context[SettingsT, SpecT, DataT], shards: Shards
    ) -> Iterable[Index]:
        """At least one. Their arrays and tables are joined; the last has `info` and `metrics`."""

    def partitions(self, context: Context[SettingsT, SpecT, DataT]) -> Partitions[SummaryT]:
        from batchwright.work.partitions import Hooks, Partitions

        measuring = context.at("measure")
        measure = partial(self.measure_many, context=measuring)
        hooks = Hooks(measure, partial(self.condense, context=measuring))
        return Partitions(context.folder, context.measurer(), hooks)

    def parts(self, context: Context[SettingsT, SpecT, DataT]) -> Iterator[Part]:
        for keys, sizes, read in self.part_batches(context):
            names = keys.astype(str).tolist()
            yield from map(Part, names, sizes.tolist(), read(names))

    def index(self, context: Context[SettingsT, SpecT, DataT], shards: Shards) -> Index:
        last = (pieces := list(self.index_pieces(context, shards)))[-1]
        return replace(
            last,
            ids=[name for one in pieces for name in one.ids],
            sample=np.concatenate([one.sample for one in pieces]),
            arrays={n: np.concatenate([one.arrays[n] for one in pieces]) for n in last.arrays},
            tables={n: np.concatenate([one.tables[n] for one in pieces]) for n in last.tables},
        )
