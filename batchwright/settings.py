"""The settings that every kind has, and the view of them that one stage gets."""

import copy
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python
from typing_extensions import TypeVar

from batchwright.errors import UsageError, unknown
from batchwright.findings import Severity
from batchwright.written import as_written

Scalar = bool | int | float | str


class Section(BaseModel):
    """A group of settings. Give each field a `description`: the reference is made from them."""

    model_config = ConfigDict(
        extra="forbid",
        defer_build=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
    )

    @model_validator(mode="before")
    @classmethod
    def _as_the_user_wrote(cls, values: object) -> object:
        if not isinstance(values, dict):
            return {} if values is None else values
        types = {field.alias or name: field.annotation for name, field in cls.model_fields.items()}
        return {key: as_written(value, types.get(key)) for key, value in values.items()}


def added(
    default: object = None, *, default_factory: Callable[[], object] | None = None, **rules: Any
) -> Any:
    """Takes the place of pydantic's `Field` for a setting that an earlier release lacks.

    At its default it is left out of every stored file and digest, so it makes nothing stale.
    Opening a dataset puts it back.
    """
    make = default_factory or (lambda: copy.deepcopy(default))
    return Field(default_factory=make, exclude_if=lambda value: value == make(), **rules)


class Split(Section):
    valid: float = Field(
        0.1,
        ge=0,
        le=1,
        description="The share of the data that is held out for validation. Related samples stay "
        "together, so the share is met only on average.",
    )
    test: float = Field(
        0.0, ge=0, le=1, description="The share of the data that is held out for testing."
    )
    seed: int = Field(0, description="The seed that decides which samples are held out.")
    group_by: str | list[str | list[str]] = Field(
        [],
        description="Samples that have the same value in one of these columns go to the same "
        "split. To require that several columns all agree, put them in an inner list, as in "
        "`[[composer, title]]`.",
    )
    stratify: str | None = Field(
        None,
        description="A column, such as a genre. The samples of each of its values are divided by "
        "the shares above.",
    )
    group_pattern: str | None = added(
        None,
        description="A regular expression that is matched against each sample's id. Samples for "
        "which its parentheses capture the same text go to the same split.",
    )
    near_duplicates: bool = added(
        False,
        description="Keeps near copies and overlapping tiles in the same split. `add` turns it on.",
    )
    valid_from_train: bool = added(
        False,
        description="Takes the validation split out of the source's training split, if the source "
        "has none of its own.",
    )

    @property
    def combinations(self) -> list[list[str]]:
        """Samples that agree in every column of any of these share a split."""
        rules = [self.group_by] if isinstance(self.group_by, str) else self.group_by
        return [[rule] if isinstance(rule, str) else rule for rule in rules if rule != []]

    @property
    def shared(self) -> list[str]:
        return list(dict.fromkeys(name for columns in self.combinations for name in columns))

    @property
    def columns(self) -> list[str]:
        """All that these settings name."""
        return [*self.shared, *filter(None, [self.stratify])]

    @field_validator("group_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"{pattern} is no regular expression ({error}). Correct it") from None
        return pattern

    @model_validator(mode="after")
    def _leaves_room_to_train(self) -> Self:
        if self.valid + self.test >= 1:
            raise ValueError("valid and test must add up to less than 1, to leave a training split")
        return self


class Expectation(Section):
    type: str = Field(
        description="The name of one of Great Expectations' expectations, such as "
        "`expect_column_values_to_be_in_set`."
    )
    kwargs: dict[str, Any] = Field(
        {}, description="The expectation's arguments, such as `column` and `value_set`."
    )
    severity: Severity = Field(
        "reject",
        description="Whether a sample that fails the expectation is rejected, or only gets a "
        "warning.",
    )
    code: str | None = Field(
        None,
        description="The code that its findings get. By default, this is the expectation's `type`.",
    )


class Validation(Section):
    max_rejected: float = Field(
        0.05,
        ge=0,
        le=1,
        description="The dataset fails if more than this share of its samples is rejected.",
    )
    severity: dict[str, Severity] = Field(
        {},
        description="Makes a finding code `warn` or `reject` in place of its default, as in "
        "`{duplicate: reject}`.",
    )
    expectations: list[Expectation] = Field(
        [],
        description="Your own checks of the sample table, each written as an expectation of Great "
        "Expectations.",
    )
    against: list[str] = Field(
        [],
        description="The names of other datasets, such as benchmarks. A training sample that "
        "copies one of their samples gets the finding `benchmark_leak`.",
    )


class Metadata(Section):
    file: str | None = Field(
        None,
        description="A CSV, Excel, Parquet, JSON or JSONL table with a row for each sample. Its "
        "columns are added to the sample table.",
    )
    id: str = Field("id", description="The column of `metadata.file` that holds the samples' ids.")
    fields: list[str] = Field(
        [], description="Columns of the sample table whose values are put into each item and batch."
    )


class Condition(Section):
    column: str = Field(description="The column of the sample table to test.")
    op: Literal["==", "!=", "<", "<=", ">", ">=", "in", "not in"] = Field(
        "==", description="How the column is compared with the value."
    )
    value: Scalar | list[Scalar] = Field(
        description="The value to compare with, or a list of values for `in` and `not in`."
    )


class Exclude(Section):
    ids: list[str] = Field([], description="The ids of samples to leave out.")
    file: str | None = Field(
        None, description="A text file that names samples to leave out, with one id on each line."
    )
    patterns: list[str] = added(
        [],
        description="Leaves out each sample whose whole id matches one of these patterns, such as "
        "`drafts/*`.",
    )
    where: list[Condition] = Field(
        [], description="Leaves out each sample that meets one of these conditions."
    )


class Weights(Section):
    method: str | None = Field(
        None,
        description="How often each training item is drawn: `uniform`, `group`, `balanced`, "
        "`column`, or one of the kind's own methods. The default is `uniform`, except for "
        "labelled change data.",
    )
    column: str | None = Field(
        None,
        description="The column of the sample table that the methods `balanced` and `column` read.",
    )


class LoaderSettings(Section):
    batch_size: int = Field(
        8, ge=1, description="The batch size on each rank, if `create_loader` is not given one."
    )


class LimitSettings(Section):
    seconds: int = Field(
        900,
        ge=1,
        description="A sample that takes longer than this to decode is rejected as `decoder_hung`.",
    )


class Settings(Section):
    """One entry under `datasets` in params.yaml. Each kind extends it."""

    kind: str = Field(
        description="The kind of data: `conversations`, `midi`, `change`, or a kind from another "
        "package."
    )
    source: str = Field(
        min_length=1,
        description="The folder or file that holds the raw data, as a path or a bucket's URL. A "
        "relative path starts at the workspace.",
    )
    split: Split = Field(default_factory=Split)
    # `validate` is taken by a method of pydantic's.
    validation: Validation = Field(default_factory=Validation, alias="validate")
    metadata: Metadata = Field(default_factory=Metadata)
    exclude: Exclude = Field(default_factory=Exclude)
    weights: Weights = Field(default_factory=Weights)
    loader: LoaderSettings = Field(default_factory=LoaderSettings)
    limits: LimitSettings = Field(default_factory=LimitSettings)


SectionT = TypeVar("SectionT", bound=Section)
SettingsT = TypeVar("SettingsT", bound=Settings, default=Settings, covariant=True)


def parse(model: type[SectionT], values: Mapping[str, Any], where: str = "") -> SectionT:
    """Validates `values`, naming each wrong setting by its dotted path after `where`."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = dict(_explain(model, problem, where) for problem in reversed(error.errors()))
        raise UsageError("\n".join(reversed(problems.values()))) from None


def _explain(model: type[Section], problem: Mapping[str, Any], where: str) -> tuple[str, str]:
    section: type[Section] | None = model
    keys: list[str] = []
    for step in problem["loc"]:
        if section is None:
            break  # What follows names a member of a union, not a key.
        if isinstance(step, int):
            keys.append(str(step))
            continue
        known = fields_of(section)
        if step not in known:
            if problem["type"] != "extra_forbidden":
                continue
            wrong = str(unknown("setting", step, known))
            path = where + ".".join([*keys, step])
            return path, wrong if path == step else f"{path}: {wrong}"
        keys.append(step)
        section = section_in(known[step].annotation)
    path = (where + ".".join(keys)).rstrip(".") or "settings"
    if problem["type"] == "missing":
        return path, f"{path} is missing. Set it."
    if problem["type"] == "value_error":
        return path, f"{path}: {problem['msg'].removeprefix('Value error, ').rstrip('.')}."
    wanted = "Input should be a mapping" if problem["type"] == "model_type" else problem["msg"]
    hint = " If it is text, put it in quotes." if problem["type"] == "string_type" else ""
    return path, f"{path} is {problem['input']!r}, but {wanted.replace('Input', 'it', 1)}.{hint}"


def fields_of(section: type[Section]) -> dict[str, FieldInfo]:
    """Pydantic's field descriptions, under the names that users write."""
    return {field.alias or name: field for name, field in section.model_fields.items()}


def described_settings(section: type[Section], prefix: str = "") -> dict[str, FieldInfo]:
    """Pydantic's description of each single setting, by dotted path."""
    found = {}
    for key, field in fields_of(section).items():
        inner = section_in(field.annotation)
        if inner is None or field.description:
            found[prefix + key] = field
        if inner is not None:
            found |= described_settings(inner, f"{prefix}{key}.")
    return found


def section_in(annotation: Any) -> type[Section] | None:
    if not get_args(annotation) and isinstance(annotation, type):
        return annotation if issubclass(annotation, Section) else None
    return next(filter(None, map(section_in, get_args(annotation))), None)


def defaults_of(section: type[Section]) -> dict[str, Any]:
    """Nested JSON values. Required settings are left out."""
    values = {}
    for key, field in fields_of(section).items():
        inner = section_in(field.annotation)
        if inner is not None and not get_args(field.annotation):
            values[key] = defaults_of(inner)
        elif not field.is_required():
            values[key] = to_jsonable_python(field.get_default(call_default_factory=True))
    return values


def with_defaults(section: type[Section], stored: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings, with the default of each that they leave out."""
    values = defaults_of(section) | dict(stored)
    for key, field in fields_of(section).items():
        if (inner := section_in(field.annotation)) and isinstance(stored.get(key), Mapping):
            values[key] = with_defaults(inner, stored[key])
    return values


def chosen_values(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, object]:
    """By dotted path, each of the nested `values` that is not at its default."""
    chosen: dict[str, object] = {}
    for key, value in values.items():
        default = defaults.get(key)
        if isinstance(value, Mapping) and isinstance(default, Mapping):
            chosen |= {f"{key}.{path}": v for path, v in chosen_values(value, default).items()}
        elif value != default:
            chosen[key] = value
    return chosen


def restrict(section: SectionT, paths: Iterable[str]) -> SectionT:
    """A copy with only the dotted `paths`.

    A stage that reads a setting it has not declared would go stale unnoticed. On this copy it
    gets an AttributeError instead.
    """
    wanted = set(paths)
    copy = section.model_copy()
    for name, field in type(section).model_fields.items():
        key = field.alias or name
        inner = [path.removeprefix(f"{key}.") for path in wanted if path.startswith(f"{key}.")]
        if key in wanted:
            continue
        if not inner:
            del copy.__dict__[name]
        elif copy.__dict__[name] is not None:
            copy.__dict__[name] = restrict(copy.__dict__[name], inner)
    return copy


def value_at(values: Mapping[str, Any], path: str, absent: object = None) -> Any:
    found: Any = values
    for key in path.split("."):
        if found is not absent:
            found = found.get(key, absent) if isinstance(found, Mapping) else None
    return found


def set_at(values: dict[str, Any], path: str, value: Any) -> None:
    *parents, last = path.split(".")
    for key in parents:
        if values.get(key) is None:
            values[key] = {}
        values = values[key]
        if not isinstance(values, dict):
            raise UsageError(f"Cannot set {path}: {key} is a value, not a group of settings.")
    values[last] = value
