"""The further hooks of a kind whose datasets may have many millions of samples."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeGuard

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
_FOR_MANY = {
    "scan": "scan_batches",
    "measure": "measure_many",
    "relate": "relate_columns",
    "parts": "part_batches",
    "index": "index_pieces",
}


class PartBatch(NamedTuple):
    """Describes several consecutive parts, in the order in which `Kind.parts` would give them."""

    keys: np.ndarray
    """The key of each part, which is a `digest_of`. The array has the type S32."""
    nbytes: np.ndarray
    read: Callable[[Sequence[str]], Iterable[np.ndarray]]
    """A picklable call that takes some of the keys and gives their arrays. A worker calls it."""


class PartitionedKind(Kind[SettingsT, SpecT, DataT], Generic[SettingsT, SpecT, DataT, SummaryT]):
    """Each hook does for many samples what one of `Kind` does for one, and must agree with it.

    The stages then never hold an object for each sample, and skip the partitions that have not
    changed. Where a subclass overrides only the hook for one, they call that hook instead. The last
    type argument is that of a partition's summary.
    """

    @abstractmethod
    def scan_batches(self, context: Context[SettingsT, SpecT, DataT]) -> Iterator[pa.RecordBatch]:
        """Yields the samples that `scan` would list, in batches from `store.manifest.batch_of`."""

    @abstractmethod
    def measure_many(
        self, samples: Sequence[Sample[SpecT]], context: Context[SettingsT, SpecT, DataT]
    ) -> Sequence[Measurement[DataT] | Rejected]:
        """Returns a `Measurement` or a `Rejected` for each sample.

        Call `work.guarded.restart_clock` before each one, so that the time limit applies to it
        alone.
        """

    @abstractmethod
    def condense(
        self,
        measurements: Sequence[Measurement[DataT] | None],
        context: Context[SettingsT, SpecT, DataT],
    ) -> Condensed[SummaryT]:
        """Returns a small summary of one partition's measurements, and its arrays by key.

        It sees only the settings of `measure`.
        """

    @abstractmethod
    def relate_columns(
        self, sketches: Callable[[], Iterable[pa.Array]], context: Context[SettingsT, SpecT, DataT]
    ) -> Iterable[Link]:
        """Returns the links that `relate` would.

        Each call of `sketches()` yields all the sketches again, in chunks.
        """

    @abstractmethod
    def part_batches(self, context: Context[SettingsT, SpecT, DataT]) -> Iterable[PartBatch]:
        """Yields the keys and sizes of the parts. Only the workers make their arrays."""

    @abstractmethod
    def index_pieces(
        self, context: Context[SettingsT, SpecT, DataT], shards: Shards
    ) -> Iterable[Index]:
        """Yields the index in one or more pieces.

        Their arrays and tables are joined, and `info` and `metrics` come from the last piece.
        """

    def partitions(self, context: Context[SettingsT, SpecT, DataT]) -> Partitions[SummaryT]:
        from batchwright.work.partitions import Hooks, Partitions

        measuring = context.at("measure")
        many = self.measure_many if does_many(self, "measure") else self._measure_each
        hooks = Hooks(partial(many, context=measuring), partial(self.condense, context=measuring))
        return Partitions(context.folder, context.measurer(), hooks)

    def parts(self, context: Context[SettingsT, SpecT, DataT]) -> Iterator[Part]:
        for keys, sizes, read in self.part_batches(context):
            names = keys.astype(str).tolist()
            yield from map(Part, names, sizes.tolist(), read(names))

    def index(self, context: Context[SettingsT, SpecT, DataT], shards: Shards) -> Index:
        last = (pieces := list(self.index_pieces(context, shards)))[-1]
        splits = [one.split for one in pieces if one.split is not None]
        return replace(
            last,
            ids=[name for one in pieces for name in one.ids],
            sample=np.concatenate([one.sample for one in pieces]),
            split=np.concatenate(splits) if splits else None,
            arrays={n: np.concatenate([one.arrays[n] for one in pieces]) for n in last.arrays},
            tables={n: np.concatenate([one.tables[n] for one in pieces]) for n in last.tables},
        )

    def _measure_each(
        self, samples: Sequence[Sample[SpecT]], context: Context[SettingsT, SpecT, DataT]
    ) -> list[Measurement[DataT] | Rejected]:
        from batchwright.work.guarded import outcome_of

        return [outcome_of(partial(self.measure, sample, context)) for sample in samples]


def does_many(kind: object, hook: str) -> TypeGuard[PartitionedKind]:
    """Whether the kind has a partner of this hook for many samples, which no override outdates."""
    if not isinstance(kind, PartitionedKind):
        return False
    names = {hook, _FOR_MANY[hook]}
    nearest = next(own for own in map(vars, (kind, *type(kind).__mro__)) if names & own.keys())
    return _FOR_MANY[hook] in nearest
