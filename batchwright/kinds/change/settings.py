"""The settings of change-detection datasets."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from batchwright.errors import unknown
from batchwright.kinds.change.examples.tasks import task_named
from batchwright.kinds.change.layouts.names import CRS_CODE
from batchwright.kinds.change.scenes.dates import BY_DATE, Date, on_date
from batchwright.settings import LimitSettings, Section, Settings, Split, added

IARPA_LAYOUTS = ("iarpa_drop1", "iarpa_drop2", "iarpa_drop1_ta1")
LAYOUTS = (
    *("auto", "table", "pattern", "levir_cd", "second", "oscd", "spacenet7", "peo", "kwcoco"),
    *IARPA_LAYOUTS,
)
CHANNEL_SETS = ("RGB", "RGB_NIR", "ALL")


def _listed(value: object) -> object:
    return [value] if isinstance(value, int | float | str) else value


def layout_named(word: str) -> str | None:
    """Ignores case and punctuation, so that `LEVIR-CD` and `SpaceNet 7` work."""
    plain = "".join(filter(str.isalnum, word.lower()))
    known = {name.replace("_", ""): name for name in LAYOUTS} | {"levir": "levir_cd"}
    return known.get(plain)


Values = Annotated[list[int], BeforeValidator(_listed)]
Names = Annotated[list[str], BeforeValidator(_listed)]
Numbers = Annotated[list[float], BeforeValidator(_listed), Field(min_length=1)]
Positive = Annotated[int, Field(ge=1)]
Divisor = Annotated[float, Field(gt=0)]
Channels = str | list[str]
Normalisation = Literal["global", "local", "local_trim"]
LARGEST_CLASS = 32767
_EACH_DATE = " To give each date its own, write `{before: ..., after: ...}`."


def _numbered(classes: object) -> object:
    """Names may be listed in the order of their values, or be the keys of their values."""
    if isinstance(classes, list):
        return dict(enumerate(classes))
    if isinstance(classes, Mapping) and not any(str(key).isdecimal() for key in classes):
        numbers = [number for number in classes.values() if isinstance(number, int)]
        if len(set(numbers)) == len(classes):
            return {number: name for name, number in classes.items()}
    return classes


Classes = Annotated[
    dict[Annotated[int, Field(ge=0, le=LARGEST_CLASS)], str],
    BeforeValidator(_numbered),
    Field(min_length=1),
]


class VideoSlice(Section):
    height: Positive = Field(256, description="The height of a crop, in pixels of the scene.")
    width: Positive | None = Field(
        None, description="The width of a crop. By default, it equals the height."
    )
    n_frames: Positive | None = Field(
        None,
        description="The number of dates in each crop. By default, it is that of the longest "
        "scene.",
    )
    scale: float = Field(
        1.0, gt=0, description="Resizes each crop by this factor, taking the nearest pixel."
    )
    stride: Positive | tuple[Positive, Positive] | None = Field(
        None,
        description="The step in pixels from one crop to the next, as a number or as `[y, x]`. By "
        "default, it is the size of a crop.",
    )

    @model_validator(mode="after")
    def _leaves_a_pixel(self) -> Self:
        if min(self.height, self.width or self.height) * self.scale < 1:
            raise ValueError("this scale leaves less than one pixel of a crop. Raise it")
        return self


class Mask(Section):
    unchanged: Values | None = Field(
        None, description="The values in a mask that mean no change. The default is 0."
    )
    changed: Values | None = Field(
        None,
        description="The values in a mask that mean change. The default is 1 or 255, provided "
        "that the masks use only one of the two.",
    )
    ignored: Values = Field(
        [], description="The values in a mask that mean that a pixel has no label."
    )
    threshold: float | None = added(
        description="In grey masks, this value and every value above it mean change."
    )
    classes: Classes | None = added(
        description="For masks of classes, the name of each value, as in `{0: none, 1: damaged}`. "
        "Each value is also the id of its class."
    )
    colours: Names | None = added(
        description="For masks in colour, the colours that stand for the values 0, 1 and so on, "
        'each written like `"#ff0000"`.'
    )
    rule: Literal["difference", "second"] | None = added(
        description="How change follows from a class map for each date. With `difference`, a "
        "pixel is changed if its two classes differ. With `second`, it is changed if either is "
        "not 0, as in the SECOND data set."
    )

    @field_validator("colours")
    @classmethod
    def _hexadecimal(cls, colours: list[str] | None) -> list[str] | None:
        for colour in colours or ():
            if not re.fullmatch("#[0-9a-fA-F]{6}", colour):
                raise ValueError(f'{colour!r} is no colour. Write it in quotes, as "#ff0000"')
        return colours

    @model_validator(mode="after")
    def _one_meaning_each(self) -> Self:
        groups = [set(group or ()) for group in (self.unchanged, self.changed, self.ignored)]
        if twice := groups[0] & groups[1] | groups[2] & (groups[0] | groups[1]):
            raise ValueError(f"{min(twice)} has two meanings. List each value once")
        others = (self.unchanged, self.changed, self.classes, self.colours)
        if self.threshold is not None and any(other is not None for other in others):
            raise ValueError(
                "threshold replaces unchanged, changed, classes and colours. Drop them"
            )
        return self


class Folders(Section):
    before: str | None = Field(
        None,
        description="The folder of the first date's images, if it does not have a usual name such "
        "as `A`.",
    )
    after: str | None = Field(None, description="The folder of the second date's images.")
    label: str | None = Field(None, description="The folder of the change masks.")
    label_before: str | None = added(description="The folder of the first date's class maps.")
    label_after: str | None = added(description="The folder of the second date's class maps.")
    cloud_before: str | None = added(description="The folder of the first date's cloud masks.")
    cloud_after: str | None = added(description="The folder of the second date's cloud masks.")


class Patterns(Section):
    before: str | None = added(
        description="A pattern for the paths of the first date's images, such as "
        "`images/{id}_pre.png`. Files with the same `{id}` belong together."
    )
    after: str | None = added(description="The pattern for the second date's images.")
    label: str | None = added(
        description="The pattern for the change masks, or for the files of polygons."
    )
    label_before: str | None = added(description="The pattern for the first date's class maps.")
    label_after: str | None = added(description="The pattern for the second date's class maps.")
    cloud_before: str | None = added(description="The pattern for the first date's cloud masks.")
    cloud_after: str | None = added(description="The pattern for the second date's cloud masks.")

    @field_validator("*", mode="before")
    @classmethod
    def _quoted(cls, pattern: object) -> object:
        if isinstance(pattern, Mapping):
            raise ValueError("put the pattern in quotes, since YAML reads {...} as a mapping")
        return pattern


class Align(Section):
    to: Literal["before", "after", "label"] | None = added(
        description="Warps the other files of each scene onto the grid of this one. Without it, a "
        "scene whose files lie on different grids is rejected."
    )
    resampling: Literal["bilinear", "nearest", "cubic", "average"] = added(
        "bilinear",
        description="How imagery is resampled when it is warped. Labels always take the nearest "
        "pixel.",
    )


class Polygons(Section):
    file: str | None = added(
        description="One file of polygons that holds the labels of all scenes. It must lie within "
        "the source."
    )
    attribute: str | None = added(
        description="The attribute that holds each polygon's mask value or class name. By "
        "default, every polygon marks change."
    )
    layer: str | None = added(description="The layer to read from a GeoPackage that has several.")
    crs: str | None = added(
        description="The polygons' coordinate system, if their file gives none or a wrong one. "
        "Write a code such as EPSG:32633, or `pixels`."
    )
    outside: Literal["unchanged", "ignored"] = added(
        "unchanged", description="The label of ground that no polygon covers."
    )

    @field_validator("crs")
    @classmethod
    def _a_code(cls, crs: str | None) -> str | None:
        if crs not in (None, "pixels") and not re.fullmatch(CRS_CODE, crs or ""):
            raise ValueError("give a code such as EPSG:32633, or `pixels`")
        return crs


class Clouds(Section):
    values: Values | None = added(
        description="The values in a cloud mask that mean cloud. By default, a cloud mask must be "
        "binary, with 1 or 255 for cloud."
    )


class Categories(Section):
    ignored: Names = Field(
        ["ignore", "unknown", "negative"],
        description="The kwcoco categories whose pixels get the label -1, which the loss should "
        "ignore.",
    )
    changed: Names | None = Field(
        None,
        description="The kwcoco categories whose pixels get the category's id as their label. The "
        "rest count as background. By default, this is every category that is not ignored.",
    )


class CropAugment(Section):
    shift: bool = Field(
        False, description="Moves each training crop at random, by up to half a stride."
    )
    flip: bool = Field(False, description="Mirrors each training crop at random, on either axis.")
    rotate: bool = Field(
        False,
        description="Turns each training crop by a random number of quarter turns, or of half "
        "turns if it is not square.",
    )
    swap_dates: bool = Field(
        False,
        description="Reverses the dates of training crops at random. It works only with the "
        "binary tasks.",
    )


class ChangeSplit(Split):
    blocks: bool | None = Field(
        None,
        description="Cuts each scene into blocks of ground, and gives each block a split. By "
        "default, this is done only if the dataset has one scene.",
    )
    block_size: Positive | None = Field(
        None,
        description="The side of such a block, in pixels. By default, it is 1 to 8 crops, "
        "depending on the size of the scene.",
    )
    footprints: bool = Field(
        True,
        description="Keeps scenes that overlap on the map in the same split. Turn it off if your "
        "files' georeferences are false.",
    )


class ChangeLimits(LimitSettings):
    pixels: Positive = Field(
        10**10, description="The most pixels that the image of one date may have."
    )
    frames: Positive = Field(5000, description="The most dates that a scene may have.")
    bands: Positive = Field(1024, description="The most bands that a file may have.")
    block_bytes: Positive = Field(
        2**30, description="The most bytes that one strip or tile of an image file may have."
    )
    json_bytes: Positive = Field(
        2**31, description="The most bytes that a kwcoco manifest or a file of polygons may have."
    )


class ChangeSettings(Settings):
    layout: str = Field(
        "auto", description=f"How the source's files are arranged. One of: {', '.join(LAYOUTS)}."
    )
    folders: Folders = Field(default_factory=Folders)
    patterns: Patterns = added(default_factory=Patterns)
    align: Align = added(default_factory=Align)
    split_prefixes: bool = Field(
        True,
        description="Takes a pair's split from the start of its name, so that `test_1.png` goes "
        "to `test`.",
    )
    sensors: Names | None = Field(
        None,
        description="Keeps only the kwcoco frames whose `sensor_coarse` is one of these. By "
        "default, the IARPA layouts keep `S2`, and the others keep every frame.",
    )
    categories: Categories = Field(default_factory=Categories)
    mask: Mask = Field(default_factory=Mask)
    polygons: Polygons = added(default_factory=Polygons)
    clouds: Clouds = added(default_factory=Clouds)
    aoi: str | None = added(
        description="The area of interest, as a file of polygons or a mask within the source. "
        "Ground outside it gets the label -1."
    )
    channels: Channels | dict[Date, Channels] | None = Field(
        None,
        description="The bands to read: RGB, RGB_NIR, ALL, or a list of names or of numbers "
        "counted from 1. The default is RGB, or ALL for files that do not name their bands."
        + _EACH_DATE,
    )
    band_names: Names | dict[Date, Names] | None = added(
        description="The names of each image's bands, in the file's order, for files that do not "
        "name them." + _EACH_DATE
    )
    nodata: float | dict[Date, float] | None = Field(
        None,
        description="The pixel value that marks missing imagery. It replaces any that the files "
        "declare." + _EACH_DATE,
    )
    unscale: bool = added(
        False,
        description="Applies each band's scale and offset, which gives physical values such as "
        "reflectance.",
    )
    alpha: Literal["auto", "mask", "band"] = Field(
        "auto",
        description="Whether a band that is tagged as alpha is a `mask` of missing pixels, or an "
        "ordinary `band`. `auto` decides by the values in a TIFF, and takes it as a mask in other "
        "files.",
    )
    task_mode: str | None = Field(
        None,
        description="What the model should predict. The default is `total_bin_change`, or no "
        "target at all if the data has no labels.",
    )
    video_slice: VideoSlice = Field(default_factory=VideoSlice)
    max_iterations: Positive | None = Field(
        None,
        description="Keeps only this many crops of each split, counted from the first, as for a "
        "quick trial.",
    )
    divisor: Divisor | dict[Date, Divisor] | None = Field(
        None,
        description="Pixel values are divided by this number, and not clipped. By default, uint8 "
        "is divided by 255, other integers by 32768, and floats are left as they are." + _EACH_DATE,
    )
    normalize_mode: Normalisation | dict[Date, Normalisation] | None = Field(
        None,
        description="Standardises each band by its mean and standard deviation. `global` takes "
        "those from the training split, `local` from each crop, and `local_trim` from each crop "
        "without its lowest and highest 15%." + _EACH_DATE,
    )
    mean: Numbers | dict[Date, Numbers] | None = Field(
        None,
        description="A mean of your own for each channel. It is subtracted after the pixels are "
        "divided by `divisor`." + _EACH_DATE,
    )
    std: Numbers | dict[Date, Numbers] | None = Field(
        None,
        description="A standard deviation of your own for each channel, to go with `mean`."
        + _EACH_DATE,
    )
    augment: CropAugment = Field(default_factory=CropAugment)
    split: ChangeSplit = Field(default_factory=ChangeSplit)
    limits: ChangeLimits = Field(default_factory=ChangeLimits)

    @field_validator("layout")
    @classmethod
    def _known_layout(cls, word: str) -> str:
        if name := layout_named(word):
            return name
        raise unknown("layout", word, LAYOUTS)

    @field_validator("task_mode")
    @classmethod
    def _known_task(cls, name: str | None) -> str | None:
        return name if name is None else task_named(name)

    @field_validator(*BY_DATE, mode="before")
    @classmethod
    def _known_dates(cls, value: object) -> object:
        if not isinstance(value, Mapping):
            return value
        for key in value.keys() - {"before", "after"}:
            raise unknown("date", key, ("before", "after"))
        return {date: own for date, own in value.items() if own is not None} or None

    @field_validator("channels")
    @classmethod
    def _known_channels(cls, value: Channels | dict[Date, Channels] | None) -> object:
        if isinstance(value, dict):
            return {date: _checked_channels(own) for date, own in value.items()}
        return value if value is None else _checked_channels(value)

    @model_validator(mode="after")
    def _one_source_of_statistics(self) -> Self:
        for frame in (0, 1):
            mean, std = on_date(self.mean, frame), on_date(self.std, frame)
            if (mean is None) != (std is None):
                raise ValueError("give both mean and std, or neither")
            if std and min(std) <= 0:
                raise ValueError("every std must be above 0")
            if mean and on_date(self.normalize_mode, frame) in ("local", "local_trim"):
                raise ValueError("mean and std contradict a local normalize_mode. Leave out one")
        return self


def _checked_channels(value: Channels) -> Channels:
    if value == []:
        raise ValueError("list at least one band")
    if not isinstance(value, str):
        return value
    if "|" in value:
        return value.split("|")
    if value.upper() not in CHANNEL_SETS:
        sets = unknown("channel set", value, CHANNEL_SETS)
        raise ValueError(f"{sets} Or give a list of bands, such as [B04, B08]")
    return value.upper()
