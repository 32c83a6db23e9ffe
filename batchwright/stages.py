"""The one table of stages. dvc.yaml, the records and the runner all follow it."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    name: str
    upstream: str | None
    """The file of the stage before it that it depends on."""
    has_settings: bool = True
    """Whether `manifest` writes a settings file for it."""
    uses: Sequence[str] = ()
    """The settings common to all kinds that it reads."""
    revision: int = 1
    """Raise it with any change to what the stage's common code writes."""
    has_metrics: bool = True
    persists: bool = False
    """Its folder is kept between runs, so that it can use its earlier files again."""
    activity: str | None = None
    """What a run says while it works. Quick stages say nothing."""

    @property
    def settings_file(self) -> str:
        return f"manifest/settings/{self.name}.json"

    @property
    def inputs(self) -> tuple[str, ...]:
        """The files that its record vouches for, from the dataset's folder."""
        settings = self.settings_file if self.has_settings else None
        return tuple(filter(None, (self.upstream, settings)))


_VALIDATION = ("split", "validate", "exclude", "metadata.file", "metadata.id", "limits.seconds")
_TABLE = (
    Stage(
        "manifest",
        None,
        has_settings=False,
        has_metrics=False,
        persists=True,
        activity="scanning the source",
    ),
    Stage(
        "validate", "manifest/samples.parquet", uses=_VALIDATION, revision=4, activity="validating"
    ),
    Stage("gate", "validate/record.json", has_settings=False, has_metrics=False),
    Stage("bpe", "gate/record.json"),
    Stage("encode", "bpe/record.json", has_metrics=False, persists=True, activity="encoding"),
    Stage("index", "encode/record.json", uses=("metadata.fields",)),
    Stage("weights", "index/record.json", uses=("weights",)),
    Stage(
        "loader",
        "weights/record.json",
        uses=("loader",),
        revision=2,
        activity="checking the loaders",
    ),
)
STAGE_TABLE = {stage.name: stage for stage in _TABLE}
STAGES = tuple(STAGE_TABLE)
STAGES_WITH_SETTINGS = tuple(stage.name for stage in _TABLE if stage.has_settings)
MEASURE = Stage("measure", None)
"""Decoding is a step of several stages, which share its cached results."""


def step_named(name: str) -> Stage:
    return MEASURE if name == MEASURE.name else STAGE_TABLE[name]


def stages_through(last: str) -> tuple[str, ...]:
    return STAGES[: STAGES.index(last) + 1]
