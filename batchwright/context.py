"""What one step knows of one dataset: its settings, its source and the artifacts before it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol

from batchwright import terminal
from batchwright.findings import Code
from batchwright.registry import kind_module
from batchwright.samples import Accepted, DataT, Measurement, Sample, SpecT
from batchwright.settings import Settings, SettingsT, restrict, set_at, value_at
from batchwright.stages import step_named
from batchwright.store.early_parts import EarlyParts
from batchwright.store.hashing import digest_of
from batchwright.work.measuring import Measurer, accepted_samples
from batchwright.work.parallel import Workload
from batchwright.workspace import Workspace
from batchwright.workspace.checking import load_settings

if TYPE_CHECKING:
    import pandas as pd

_ABSENT = object()


class Measures(Protocol):
    """What a Context needs of its kind."""

    name: str
    settings_model: type[Settings]
    uses: Mapping[str, Sequence[str]]
    revisions: Mapping[str, int]

    def all_codes(self) -> dict[str, Code]: ...
    def root(self, context: Context, /) -> Path: ...
    def measure(self, sample: Sample, context: Context, /) -> Measurement: ...


@dataclass
class Context(Generic[SettingsT, SpecT, DataT]):
    """What a kind's hooks are given: the dataset's settings, source and earlier artifacts."""

    workspace: Workspace
    name: str
    folder: Path
    """The dataset's folder, which holds an artifact for each stage."""
    all_settings: SettingsT
    """For the pipeline's own use. Kinds read `settings`."""
    step: str = "manifest"
    warnings: list[str] = field(default_factory=list)
    borrowers: tuple[str, ...] = ()
    """The datasets whose scans wait for this private build of it."""

    @classmethod
    def load(cls, workspace: Workspace, name: str) -> Context:
        return Context(workspace, name, workspace.built / name, load_settings(workspace, name))

    def at(self, step: str) -> Context[SettingsT, SpecT, DataT]:
        return replace(self, step=step, warnings=[])

    @cached_property
    def kind(self) -> Measures:
        return kind_module(self.all_settings.kind).KIND

    @cached_property
    def settings(self) -> SettingsT:
        """The dataset's settings. A step can read only those that `Kind.uses` lists for it."""
        if self.step == "manifest":
            return self.all_settings
        return restrict(self.all_settings, self._used_settings())

    @cached_property
    def source(self) -> Path:
        return self.workspace.resolve(self.all_settings.source)

    @cached_property
    def root(self) -> Path:
        """The folder to which the `files` of samples are relative."""
        return self.kind.root(self.at("manifest"))

    @property
    def manifest(self) -> Path:
        return self.folder / "manifest" / "samples.parquet"

    @cached_property
    def early_parts(self) -> EarlyParts:
        """Where `measure` may leave arrays for the encode stage."""
        return EarlyParts(self.workspace.local / "scratch" / "parts" / digest_of(str(self.folder)))

    def input(self, setting: str) -> Path:
        """Returns the file that holds what `Kind.gather` gave for a setting.

        If it gave nothing, the file does not exist.
        """
        return self.folder / "manifest" / "inputs" / setting

    def view(self) -> dict[str, Any]:
        """All that decides this step's result, other than samples and earlier artifacts."""
        values = self.all_settings.model_dump(mode="json", by_alias=True)
        for path in sorted((self.folder / "manifest" / "inputs").glob("*")):
            set_at(values, path.name, digest_of(path.read_bytes()))
        settings: dict[str, Any] = {}
        for setting in sorted(self._used_settings(), reverse=True):
            if (value := value_at(values, setting, _ABSENT)) is not _ABSENT:
                set_at(settings, setting, value)
        revisions = {step: self.revision(step) for step in ("measure", self.step)}
        view = {"kind": self.kind.name, "revisions": revisions, "settings": settings}
        columns = self.kind.revisions.get("columns", 1)
        return view if columns == 1 else {**view, "columns": columns}

    def revision(self, step: str) -> list[int]:
        """Of a step's algorithms: the common code's, and the kind's."""
        return [step_named(step).revision, self.kind.revisions.get(step, 1)]

    def samples(self) -> Iterator[Sample[SpecT]]:
        """Yields every sample of the manifest, in the order of the sample table."""
        from batchwright.store.manifest import read_samples

        return read_samples(self.manifest)

    def table(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Returns the validated sample table. An unknown column is an error in the settings."""
        from batchwright.store.table import read_table

        return read_table(self.folder, columns)

    def accepted(self, split: str | None = None) -> Iterator[Accepted[SpecT, DataT]]:
        """Streams the accepted samples, in order, with measurements from the cache or made anew."""
        return accepted_samples(self.folder, self.measurer(), split)

    def workload(self) -> Workload:
        """What the workers need to know, for the pipeline's own use."""
        seconds = self.all_settings.limits.seconds
        shared = (self.source, self.folder)
        return Workload(self.workspace, self.root, seconds, shared, self.kind.name)

    def measurer(self) -> Measurer:
        """How samples are measured and cached, for the pipeline's own use."""
        measuring = self.at("measure")
        prefix = digest_of(measuring.view()).encode()[:16]
        final = {name for name, code in self.kind.all_codes().items() if code.final}
        return Measurer(measuring._measure, prefix, final, self.workload())

    def warn(self, message: str) -> None:
        """Notes something about the whole dataset, for the run's summary and the report."""
        self.warnings.append(message)

    def say(self, message: str) -> None:
        """Tells whoever is watching the run. It is not tracked."""
        terminal.say(f"{self.name}: {message}")

    def _measure(self, sample: Sample) -> Measurement:
        return self.kind.measure(sample, self)

    def _used_settings(self) -> set[str]:
        uses = self.kind.uses
        return {
            *step_named(self.step).uses,
            *uses.get("measure", ()),
            *uses.get(self.step, ()),
        }
