"""The interface between the pipeline and one kind of data."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, cast

from batchwright.declaration import Detection as Detection
from batchwright.declaration import KindDeclaration
from batchwright.errors import UsageError
from batchwright.findings import Constraint, Finding
from batchwright.kinds.source_view import show_files
from batchwright.registry import kind_module
from batchwright.samples import DataT, Index, Link, Measurement, Part, Sample, SpecT
from batchwright.settings import SettingsT
from batchwright.similarity.comparing import Comparison

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from batchwright.context import Context
    from batchwright.display import Picture, SourceBlock, Table
    from batchwright.store.built import Built
    from batchwright.store.shards import Shards


class Kind(KindDeclaration[SettingsT], Generic[SettingsT, SpecT, DataT]):
    """Everything particular to one kind of data. `KindDeclaration` has the rest of its members.

    Its type arguments are its settings and, if it wishes, the types of `Sample.spec` and
    `Measurement.data`. Every stage imports this object, so its methods import heavy libraries
    themselves. Whatever they return is tracked: it holds no absolute path, no time and no
    unseeded randomness.
    """

    # Required: every kind lists, measures, checks, stores and indexes its samples.

    @abstractmethod
    def scan(self, context: Context[SettingsT, SpecT, DataT]) -> Iterator[Sample[SpecT]]:
        """Lists samples in a stable order, without decoding. May raise `SourceError`."""

    @abstractmethod
    def measure(
        self, sample: Sample[SpecT], context: Context[SettingsT, SpecT, DataT]
    ) -> Measurement[DataT]:
        """Decodes one sample fully, in a worker. Raises `Rejected` if nothing can be measured."""

    @abstractmethod
    def constraints(self, context: Context[SettingsT, SpecT, DataT]) -> Sequence[Constraint]:
        """Returns the rules that Great Expectations checks on the measurements.

        A sample's code is that of the first rule that rejects it.
        """

    @abstractmethod
    def parts(self, context: Context[SettingsT, SpecT, DataT]) -> Iterable[Part]:
        """Yields the arrays to store, in a stable order."""

    @abstractmethod
    def index(self, context: Context[SettingsT, SpecT, DataT], shards: Shards) -> Index:
        """Lists the items. `shards.find(keys)` gives the numbers of the parts they read."""

    @abstractmethod
    def batch_constraints(self, built: Built) -> Sequence[Constraint]:
        """Returns the rules that the values from `BuiltDataset.measure_batch` must keep."""

    # Optional: each has a default that suits a simple kind.

    def root(self, context: Context[SettingsT, SpecT, DataT]) -> Path:
        """Returns the folder to which the `files` of samples are relative."""
        return context.source if context.source.is_dir() else context.source.parent

    def gather(
        self, context: Context[SettingsT, SpecT, DataT], borrow: Callable[[str, str], Path]
    ) -> dict[str, bytes]:
        """Returns the content of the settings that name something to read, such as a tokenizer.

        Steps then depend on that content, not on the name, and read it at `context.input(path)`.
        `borrow(dataset, stage)` gives the folder of another dataset's up-to-date artifact.
        """
        return {}

    def compare(self, table: pd.DataFrame, context: Context[SettingsT, SpecT, DataT]) -> None:
        """Adds to the measurements any columns that depend on the other samples, to be judged."""

    def relate(
        self, sketches: Sequence[bytes], context: Context[SettingsT, SpecT, DataT]
    ) -> Iterable[Link]:
        """Finds samples that must share a split. By default, those with equal sketches."""
        first_with: dict[bytes, int] = {}
        for place, sketch in enumerate(sketches):
            if sketch and (first := first_with.setdefault(sketch, place)) != place:
                yield Link(first, place, "the same content as", duplicate=True)

    def comparisons(self, context: Context[SettingsT, SpecT, DataT]) -> Sequence[Comparison]:
        """Describes what `relate` finds, and adds searches of the signatures for near copies."""
        return [Comparison("exact", "Samples with the same content")]

    def review(self, table: pd.DataFrame, context: Context[SettingsT, SpecT, DataT]) -> None:
        """Is called with the finished sample table, so that the kind can `context.warn` about it.

        `given_split` holds the source's splits. The kind may rewrite `split`; `mixed` there means
        that `index` gives each of the sample's items its own.
        """

    def fit(self, context: Context[SettingsT, SpecT, DataT], folder: Path) -> Mapping[str, float]:
        """Learns from the training split, writes the result to `folder`, and returns metrics."""
        return {}

    def default_weight_method(self, info: Mapping[str, Any]) -> str:
        """Returns the method to use when `weights.method` is not set.

        `info` comes from the `Index` that `index` returned.
        """
        return "uniform"

    def weights(
        self,
        method: str,
        arrays: Mapping[str, np.ndarray],
        context: Context[SettingsT, SpecT, DataT],
    ) -> np.ndarray:
        """Returns a weight for each training item, by one of `weight_methods`, on any scale.

        `arrays` holds the index's arrays, including `sample`, with a row for each training item.
        """
        raise NotImplementedError(f"{self.name} lists {method} but does not compute it")

    def export(
        self,
        context: Context[SettingsT, SpecT, DataT],
        split: str,
        folder: Path,
        dialect: str | None,
    ) -> None:
        """Writes one split's accepted samples, in the table's order, for other trainers."""
        if dialect is not None:
            raise UsageError(f"{self.name} datasets have no dialects. Leave out --dialect.")
        table = context.table(["id", "split"])
        lines = "".join(f"{name}\n" for name in table["id"][table["split"] == split])
        (folder / f"{split}.txt").write_text(lines, encoding="utf-8")

    # Display: these affect reports alone.

    def thumbnail(
        self, sample: Sample[SpecT], context: Context[SettingsT, SpecT, DataT]
    ) -> bytes | None:
        """Makes a small PNG of a sample with a finding, in a worker. It may raise `Rejected`."""
        return None

    def show_source(
        self,
        sample: Sample[SpecT],
        findings: Sequence[Finding],
        context: Context[SettingsT, SpecT, DataT],
    ) -> Iterable[SourceBlock]:
        """Shows a sample as it stands in the source, for the explorer and `preview`, in a worker.

        The sample may be rejected, and its files damaged or absent. What was yielded before a
        `Rejected` is still shown. By default, each file is shown as a picture, as text or as bytes.
        """
        return show_files(sample.files, context.root, findings)

    def report_tables(self, built: Built) -> Sequence[Table | Picture]:
        """Returns the kind's own sections of the report on a finished build."""
        return ()


def get_kind(name: str) -> Kind:
    return kind_module(name).KIND


def kind_of(context: Context) -> Kind:
    """`context.kind`, typed with the hooks that a Context does not need to know."""
    return cast(Kind, context.kind)
