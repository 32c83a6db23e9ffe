"""What one step knows of one dataset: its settings, its source and the artifacts before it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic

from batchwright import terminal
from batchwright.kinds import get_kind
from batchwright.kinds.base import Kind, SettingsT
from batchwright.params import load_settings
from batchwright.samples import Accepted, Sample
from batchwright.settings import restrict, set_at, value_at
from batchwright.store.hashing import digest_of
from batchwright.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd

COMMON_USES: dict[str, Sequence[str]] = {
    "validate": ("split", "validate", "exclude", "metadata.file", "metadata.id", "limits.seconds"),
    "index": ("metadata.fields",),
    "weights": ("weights",),
    "loader": ("loader",),
}
# Raise one with any change to what the common code of that step writes.
_COMMON_REVISIONS = dict.fromkeys(
    ("manifest", "measure", "validate", "bpe", "encode", "index", "weights", "loader"), 1
)


@dataclass
class Context(Generic[SettingsT]):
    workspace: Workspace
    name: str
    folder: Path
    """Holds one artifact a stage."""
    all_settings: SettingsT
    """For the pipeline's own use. Kinds read `settings`."""
    step: str = "manifest"
    warnings: list[str] = field(default_factory=list)
    borrowers: tuple[str, ...] = ()
    """The datasets whose scans wait for this private build of it."""

    @classmethod
    def load(cls, workspace: Workspace, name: str) -> Context[Any]:
        return Context(workspace, name, workspace.built / name, load_settings(workspace, name))

    def at(self, step: str) -> Context[SettingsT]:
        return replace(self, step=step, warnings=[])

    @cached_property
    def kind(self) -> Kind[SettingsT]:
        return get_kind(self.all_settings.kind)

    @cached_property
    def settings(self) -> SettingsT:
        """Only those that this step has declared in `Kind.uses`."""
        if self.step == "manifest":
            return self.all_settings
        return restrict(self.all_settings, self._used_settings())

    @cached_property
    def source(self) -> Path:
        return self.workspace.resolve(self.all_settings.source)

    @cached_property
    def root(self) -> Path:
        """The folder at which the `files` of samples start."""
        return self.kind.root(self.at("manifest"))

    def input(self, setting: str) -> Path:
        """The content that `Kind.gather` gave for a setting. Absent if it gave none."""
        return self.folder / "manifest" / "inputs" / setting

    def view(self) -> dict[str, Any]:
        """All that decides this step's result, other than samples and earlier artifacts."""
        values = self.all_settings.model_dump(mode="json", by_alias=True)
        for path in sorted((self.folder / "manifest" / "inputs").glob("*")):
            set_at(values, path.name, digest_of(path.read_bytes()))
        settings: dict[str, Any] = {}
        for setting in sorted(self._used_settings(), reverse=True):
            set_at(settings, setting, value_at(values, setting))
        revisions = {step: self.revision(step) for step in ("measure", self.step)}
        return {"kind": self.kind.name, "revisions": revisions, "settings": settings}

    def revision(self, step: str) -> list[int]:
        """Of a step's algorithms: the common code's, and the kind's."""
        return [_COMMON_REVISIONS[step], self.kind.revisions.get(step, 1)]

    def samples(self) -> Iterator[Sample]:
        """Every sample of the manifest, in the order of the sample table."""
        from batchwright.store.manifest import read_samples

        return read_samples(self.folder / "manifest" / "samples.parquet")

    def table(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """The sample table, once validated. An unknown column is a settings error."""
        from batchwright.store.table import read_table

        return read_table(self.folder, columns)

    def accepted(self, split: str | None = None) -> Iterator[Accepted]:
        """Streams the accepted samples, in order, with measurements from the cache or made anew."""
        from batchwright.work.measuring import accepted_samples

        return accepted_samples(self, split)

    def warn(self, message: str) -> None:
        """Notes something about the whole dataset, for the run's summary and the report."""
        self.warnings.append(message)

    def say(self, message: str) -> None:
        """Tells whoever is watching the run. It is not tracked."""
        terminal.say(f"{self.name}: {message}")

    def _used_settings(self) -> set[str]:
        uses = self.kind.uses
        return {
            *COMMON_USES.get(self.step, ()),
            *uses.get("measure", ()),
            *uses.get(self.step, ()),
        }
