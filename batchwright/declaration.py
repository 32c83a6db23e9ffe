"""The part of a kind that needs no dataset: what it declares, detects and generates."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic

from batchwright.findings import COMMON_CODES, Code
from batchwright.settings import SettingsT


@dataclass
class Detection:
    """What `batchwright add` found in a source."""

    summary: str
    """What the source holds, as in "1,036 MIDI files"."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Inferred settings to write to params.yaml, by dotted path. None removes a setting."""
    notes: list[str] = field(default_factory=list)
    """What the user should check or still has to decide."""
    splits: Collection[str | None] = ()
    """The splits that the source gives its samples, with None if it gives some of them none."""
    is_blocked: bool = False
    """Whether a note names something that the user must mend before the dataset can be built."""


class KindDeclaration(ABC, Generic[SettingsT]):
    """The base of `Kind`. Every kind sets `name`, `settings_model`, `codes` and `uses`."""

    name: ClassVar[str]
    settings_model: type[SettingsT]
    codes: ClassVar[Sequence[Code]]
    uses: ClassVar[Mapping[str, Sequence[str]]]
    """The kind's own settings that each step reads, by dotted path. A step sees no others.

    The steps are `measure`, `validate`, `bpe`, `encode`, `index`, `weights` and `loader`.
    `manifest` sees every setting: list there those that only it reads. Every step also sees those
    of `measure`, and the Dataset sees those of all steps but `manifest`.
    """
    revisions: ClassVar[Mapping[str, int]] = {}
    """The revision of each step, including `manifest`. A step that is not listed has revision 1.

    Raise it whenever you change what the step writes.

    When only the values, findings or sketch of a measurement change, raise `columns` instead of
    `measure`: samples are then measured again, and their shards are kept.
    """
    path_settings: ClassVar[Sequence[str]] = ()
    """Settings that may be paths, which `add` makes relative to the workspace."""
    weight_methods: ClassVar[Sequence[str]] = ()
    """The kind's own methods of weighting, beside `uniform`, `group`, `balanced` and `column`."""
    histograms: ClassVar[Sequence[str]] = ()
    """Columns of the sample table that the report draws."""
    units: ClassVar[Mapping[str, str]] = {}
    """The unit of each histogram column whose name does not give it, as in `{"duration": "s"}`."""

    @abstractmethod
    def detect(self, source: Path, given: Mapping[str, Any]) -> Detection | None:
        """Tells `batchwright add` what `source` holds, or returns None if it is of another kind.

        `given` holds the settings that the user gave with `--set`, as nested dictionaries.
        """

    @abstractmethod
    def write_demo(self, folder: Path) -> dict[str, Any]:
        """Generates a small source, with a few bad samples, and returns its nested settings.

        `source` and the `path_settings` in them are relative to `folder`.
        """

    def all_codes(self) -> dict[str, Code]:
        return {code.name: code for code in (*COMMON_CODES, *self.codes)}
