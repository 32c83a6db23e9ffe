"""The values that pass between a kind and the stages."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

from typing_extensions import TypeVar

from batchwright.errors import unknown
from batchwright.findings import Finding

if TYPE_CHECKING:
    import numpy as np

SpecT = TypeVar("SpecT", default=Any)
DataT = TypeVar("DataT", default=Any)

SPLITS = ("train", "valid", "test")
_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "val", "vali", "validation", "dev"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def split_named(word: str) -> str | None:
    """The split that a folder, a prefix or a column value names, if any."""
    return _SPELLINGS.get(word.strip().lower())


def split_in_path(path: str) -> str | None:
    """The split in the last part that names just one, as `vali_data.json` and `test_public` do."""
    for part in reversed(path.split("/")):
        named = {split_named(word) for word in re.split(r"[^A-Za-z]+", part)} - {None}
        if len(named) == 1:
            return named.pop()
    return None


def checked_split(word: str) -> str:
    if split := split_named(word):
        return split
    raise unknown("split", word, SPLITS)


@dataclass(slots=True)
class Sample(Generic[SpecT]):
    """A file, a record or a scene, as listed by `Kind.scan`."""

    id: str
    """It must be unique in the dataset, and stay the same when other samples come and go."""
    files: list[str] = field(default_factory=list)
    """Every file that measuring or encoding opens, relative to the root. They may be missing."""
    spec: SpecT = field(default_factory=dict)  # type: ignore[assignment]
    """Whatever else the kind needs to read it, as JSON values."""
    split: str | None = None
    """The split that the source gives, if it does."""
    columns: dict[str, Any] = field(default_factory=dict)
    """The user's own scalar columns."""
    findings: list[Finding] = field(default_factory=list)
    """The faults seen while listing. If one of them is final, the sample is never measured."""
    digests: list[str] = field(default_factory=list)
    """The SHA-256 of each of `files`, or "" if it cannot be read. The manifest stage fills it."""
    digest: str = ""
    """Identifies the content. The manifest stage derives it from `files`, `digests` and `spec`,
    unless the kind sets it, as for a member of an archive."""
    positional: bool = False
    """Whether the id is a position, which other samples shift. `digest` then decides the split."""
    nbytes: int = field(default=0, compare=False)
    """Its rough size in memory. Set it if `spec` is large, so that stages hold fewer at once."""
    origin: tuple[str, str] | None = field(default=None, compare=False)
    """For a record, its file within the source and its place there, as in ("a.jsonl", "line 7").
    It is only shown to people, and is no part of the digest."""


@dataclass(slots=True)
class Measurement(Generic[DataT]):
    """What decoding one sample showed. It is cached by the sample's digest."""

    values: dict[str, Any]
    """Numbers and strings for the sample table, which the kind's constraints judge."""
    findings: list[Finding] = field(default_factory=list)
    """Faults that no column expresses."""
    sketch: bytes = b""
    """What `Kind.relate` needs. Keep it small: all sketches are in memory at once."""
    data: DataT = None  # type: ignore[assignment]
    """Picklable results that later stages would otherwise compute again, such as tokens."""
    signatures: Mapping[str, bytes] = field(default_factory=dict)
    """What `Kind.comparisons` read to find near copies, by name. They may be large."""

    def __setstate__(self, state: tuple[None, dict[str, object]]) -> None:
        # A measurement that release 0.1 cached has no signatures.
        for name, value in {"signatures": {}, **state[1]}.items():
            setattr(self, name, value)


class Accepted(NamedTuple, Generic[SpecT, DataT]):
    """A sample that passed validation. `row` is its place in the sample table."""

    row: int
    split: str
    sample: Sample[SpecT]
    measurement: Measurement[DataT]


class Link(NamedTuple):
    """Two samples, by their places among the sketches, that must share a split."""

    first: int
    second: int
    reason: str
    """Completes "It has ... <other id>", as in "the same notes as"."""
    duplicate: bool = False
    """Whether one is a copy of the other, rather than merely related to it."""


@dataclass(slots=True)
class Part:
    """One array of at most five axes to store in a shard. Equal keys are stored once."""

    key: str
    """A `store.hashing.digest_of` everything that decides its bytes, the algorithm included."""
    nbytes: int
    """Its size in bytes. An estimate will do, if it depends only on what the key covers."""
    content: np.ndarray | Callable[[], np.ndarray]
    """The array, or a picklable call that a worker makes if no shard holds the key yet."""
    sample: Sample | None = None
    """The sample whose files that call reads, so that an edit meanwhile is noticed."""


@dataclass
class Index:
    """The items of a dataset, of all splits together."""

    ids: Iterable[str]
    sample: np.ndarray
    """Each item's row in the sample table."""
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Arrays with a row for each item. Token data has `length`, the most tokens in an item."""
    split: np.ndarray | None = None
    """Each item's place in `SPLITS`, where that is not simply its sample's split."""
    tables: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Arrays of any other length."""
    info: Mapping[str, object] = field(default_factory=dict)
    """JSON values for the Dataset. Token data has `vocabulary`, a digest that `mix` compares."""
    metrics: Mapping[str, float] = field(default_factory=dict)
