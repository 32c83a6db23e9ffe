"""The interface between the pipeline and one kind of data."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from batchwright.errors import UsageError
from batchwright.findings import COMMON_CODES, Code, Constraint
from batchwright.samples import Index, Link, Measurement, Part, Sample
from batchwright.settings import Settings

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from batchwright.context import Context
    from batchwright.display import Table
    from batchwright.store.built import Built
    from batchwright.store.shards import Shards

SettingsT = TypeVar("SettingsT", bound=Settings)


@dataclass
class Detection:
    """What `batchwright add` found in a source."""

    summary: str
    """Such as "1,036 MIDI files"."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Inferred settings to write to params.yaml, by dotted path."""
    notes: list[str] = field(default_factory=list)
    """What the user should check or still has to decide."""


class Kind(ABC, Generic[SettingsT]):
    """Everything particular to one kind of data, in the order in which the stages ask for it.

    Every stage imports this object, so its methods import heavy libraries themselves. Whatever
    they return is tracked: it holds no absolute path, no time and no unseeded randomness.
    """

    name: ClassVar[str]
    settings_model: type[SettingsT]
    codes: ClassVar[Sequence[Code]]
    uses: ClassVar[Mapping[str, Sequence[str]]]
    """The kind's own settings that each step reads, by dotted path; it sees no others.

    The steps are `measure`, `validate`, `bpe`, `encode`, `index`, `weights` and `loader`.
    `manifest` sees every setting: list there those that only it reads. Every step also sees those
    of `measure`, and the Dataset sees those of all steps but `manifest`.
    """
    revisions: ClassVar[Mapping[str, int]] = {}
    """By step, `manifest` too; 1 if absent. Raise one with any change to what the step writes."""
    path_settings: ClassVar[Sequence[str]] = ()
    """Settings that may be paths, which `add` makes relative to the workspace."""
    weight_methods: ClassVar[Sequence[str]] = ()
    """Offered beside `uniform`, `group`, `balanced` and `column`."""
    histograms: ClassVar[Sequence[str]] = ()
    """Columns of the sample table that the report draws."""
    units: ClassVar[Mapping[str, str]] = {}
    """Of those columns whose names do not say."""

    @abstractmethod
    def detect(self, source: Path, given: Mapping[str, Any]) -> Detection | None:
        """Describes `source` if it is of this kind. `given` holds the user's nested settings."""

    def root(self, context: Context[SettingsT]) -> Path:
        """The folder at which the `files` of samples start."""
        return context.source if context.source.is_dir() else context.source.parent

    def gather(
        self, context: Context[SettingsT], borrow: Callable[[str, str], Path]
    ) -> dict[str, bytes]:
        """The content of settings that name something to read, such as a tokenizer.

        Steps then depend on that content, not on the name, and read it at `context.input(path)`.
        `borrow(dataset, stage)` gives the folder of another dataset's up-to-date artifact.
        """
        return {}

    @abstractmethod
    def scan(self, context: Context[SettingsT]) -> Iterator[Sample]:
        """Lists samples in a stable order, without decoding. May raise `SourceError`."""

    @abstractmethod
    def measure(self, sample: Sample, context: Context[SettingsT]) -> Measurement:
        """Decodes one sample fully, in a worker. Raises `Rejected` if nothing can be measured."""

    def compare(self, table: pd.DataFrame, context: Context[SettingsT]) -> None:
        """Adds to the measurements any columns that depend on the other samples, to be judged."""

    @abstractmethod
    def constraints(self, context: Context[SettingsT]) -> Sequence[Constraint]:
        """What Great Expectations checks. A sample's code is that of its first rejection."""

    def relate(self, sketches: Sequence[bytes], context: Context[SettingsT]) -> Iterable[Link]:
        """Finds samples that must share a split. By default, those with equal sketches."""
        first_with: dict[bytes, int] = {}
        for place, sketch in enumerate(sketches):
            if sketch and (first := first_with.setdefault(sketch, place)) != place:
                yield Link(first, place, "the same content as", duplicate=True)

    def review(self, table: pd.DataFrame, context: Context[SettingsT]) -> None:
        """A last look at the sample table, splits included, to `context.warn` of what it shows.

        `given_split` holds the source's splits. The kind may rewrite `split`; `mixed` there means
        that `index` gives each of the sample's items its own.
        """

    def thumbnail(self, sample: Sample, context: Context[SettingsT]) -> bytes | None:
        """A small PNG of a sample with a finding, made in a worker. May raise `Rejected`."""
        return None

    def fit(self, context: Context[SettingsT], folder: Path) -> Mapping[str, float]:
        """The bpe stage: learns from the training split, writes to `folder`, returns metrics."""
        return {}

    @abstractmethod
    def parts(self, context: Context[SettingsT]) -> Iterable[Part]:
        """The arrays to store, in a stable order."""

    @abstractmethod
    def index(self, context: Context[SettingsT], shards: Shards) -> Index:
        """Lists the items. `shards.find(keys)` gives the numbers of the parts they read."""

    def default_weight_method(self, info: Mapping[str, Any]) -> str:
        """`info` is that of the index."""
        return "uniform"

    def weights(
        self, method: str, arrays: Mapping[str, np.ndarray], context: Context[SettingsT]
    ) -> np.ndarray:
        """Weights of any scale by one of `weight_methods`.

        `arrays` are the index's, `sample` among them, cut to the training items.
        """
        raise NotImplementedError(f"{self.name} lists {method} but does not compute it")

    @abstractmethod
    def batch_constraints(self, built: Built) -> Sequence[Constraint]:
        """What the loader stage requires of `BuiltDataset.measure_batch`."""

    def report_tables(self, built: Built) -> Sequence[Table]:
        """The kind's own sections of the report on a finished build."""
        return ()

    def export(
        self, context: Context[SettingsT], split: str, folder: Path, dialect: str | None
    ) -> None:
        """Writes one split's accepted samples, in the table's order, for other trainers."""
        if dialect is not None:
            raise UsageError(f"{self.name} datasets have no dialects. Leave out --dialect.")
        table = context.table(["id", "split"])
        lines = "".join(f"{name}\n" for name in table["id"][table["split"] == split])
        (folder / f"{split}.txt").write_text(lines, encoding="utf-8")

    @abstractmethod
    def write_demo(self, folder: Path) -> dict[str, Any]:
        """Generates a small source, with a few bad samples, and returns its nested settings.

        `source` and the `path_settings` in them are relative to `folder`.
        """

    def all_codes(self) -> dict[str, Code]:
        return {code.name: code for code in (*COMMON_CODES, *self.codes)}
