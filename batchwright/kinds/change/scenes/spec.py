"""What a layout says of a scene. These are JSON values, and the manifest stores them."""

from typing import NotRequired, TypedDict


class Quantization(TypedDict):
    """A stored value v stands for (v - offset) x gain + least."""

    offset: float
    gain: float
    least: float
    nodata: float | None


class Asset(TypedDict):
    file: str
    bands: NotRequired[list[str]]
    """The names of all its bands, where the layout declares them."""
    band: NotRequired[str]
    """What the file's name calls its band, if it turns out to have only one."""
    size: NotRequired[list[int]]
    warp: NotRequired[list[float]]
    """From its pixels to the scene's. Without one, both cover the same ground."""
    quantization: NotRequired[Quantization]


class FrameSpec(TypedDict):
    assets: list[Asset]
    """The first gives the grid, unless the scene has a `size`."""
    date: NotRequired[str | None]
    cloud: NotRequired[str]


class Annotations(TypedDict):
    warp: list[float]
    annotations: list[tuple[int, int, object]]
    """Each is an id, the value that it paints, and its segmentation."""


class LabelSpec(TypedDict, total=False):
    mask: str
    """A raster or a file of polygons, for the change from the first frame to the last."""
    shared: bool
    """Other scenes have the same file, so none of its polygons need lie in this one."""
    encoding: list[list[int]]
    """The mask's unchanged and changed values, where the layout knows them."""
    colours: list[str]
    """A class map for each of the two dates."""
    classes: int
    shapes: list[Annotations]
    footprints: list[list[tuple[str, int, bool]]]
    """By frame: a file, the value that it paints, and whether it is in pixel coordinates."""


class SceneSpec(TypedDict, total=False):
    frames: list[FrameSpec]
    labels: LabelSpec
    size: list[int]
    video_id: int | str
    all_bands: list[str]
    aoi: str


def label_files(labels: LabelSpec) -> list[str]:
    return [*filter(None, [labels.get("mask")]), *labels.get("colours", ())]
