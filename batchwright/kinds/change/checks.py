"""What can be wrong with a scene, alone or beside the others, and with a batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from batchwright.findings import Code, Constraint
from batchwright.kinds.change.crops.blocks import block_size
from batchwright.kinds.change.crops.grid import Grid
from batchwright.kinds.change.crops.info import ChangeInfo, widest
from batchwright.kinds.change.examples.tasks import checked_task
from batchwright.kinds.change.layouts.names import plain_band
from batchwright.kinds.change.scenes.dates import on_date
from batchwright.kinds.change.scenes.scene import IGNORE
from batchwright.kinds.change.settings import ChangeSettings
from batchwright.terminal import counted

if TYPE_CHECKING:
    import pandas as pd

_FINAL = {
    "no_partner": "A file has no partner of the same name among the other date's files or labels.",
    "name_ambiguous": "Two files claim the same place, as `1.png` and `1.tif` do.",
    "manifest_invalid": "A video's entry in a kwcoco manifest, or a table's row, is malformed.",
    "file_missing": "A file that the scene names does not exist.",
    "unreadable_media": "An image or a mask is damaged, or in an unknown format.",
    "sidecar_unsafe": "A file that accompanies an image could make GDAL read other files or URLs.",
    "too_large": "The scene or one of its files exceeds one of `limits`.",
    "file_contradicts": "A file has another size or number of bands than is declared.",
    "band_missing": "A frame lacks one of `channels`.",
    "band_count": "Its number of channels differs between dates, or from most scenes'.",
    "size_mismatch": "Its dates and labels differ in size.",
    "unalignable": "Nothing shows where on the scene's grid one of its files lies.",
    "annotation_invalid": "A polygon, a run-length mask or a file of polygons cannot be drawn.",
    "mask_coloured": "A mask has bands that differ, or colours that can be read in two ways.",
    "mask_ambiguous": "The labels or cloud masks allow several readings, and no setting decides.",
}
CODES = (
    *(Code(name, "reject", meaning, final=True) for name, meaning in _FINAL.items()),
    Code("single_frame", "reject", "A scene has fewer than two dates.", final=True, counted=False),
    Code(
        "date_invalid",
        "reject",
        "A date cannot be read. If this only warns, frames are ordered by their names.",
    ),
    Code("crs_mismatch", "reject", "A scene's dates or labels have different coordinate systems."),
    Code(
        "grid_mismatch",
        "reject",
        "The georeferences of a scene's files differ by more than a tenth of a pixel.",
    ),
    Code(
        "no_overlap",
        "reject",
        "A scene's own polygons, or a warped file, lie wholly outside the scene.",
    ),
    Code(
        "mask_values",
        "reject",
        "A mask has values that no setting explains. If this only warns, they are ignored.",
    ),
    Code(
        "non_finite_pixels",
        "reject",
        "An image has infinite values. If this only warns, they become nodata.",
    ),
    Code("no_labelled_pixel", "warn", "Every pixel is ignored or nodata."),
    Code("constant_image", "warn", "A frame has one value in each band, or only nodata."),
    Code("identical_dates", "warn", "Two consecutive frames have the same pixels."),
    Code("values_clipped", "warn", "The scaling rule clips values outside 0 to 32768."),
    Code("dtype_mismatch", "warn", "Its dates have dtypes that are scaled differently."),
    Code("scale_mismatch", "warn", "One date has a scale and offset, and another has none."),
    Code("band_names_differ", "warn", "Bands of different names were paired by their order."),
    Code("nodata_undeclared", "warn", "An image seems to have gaps that nothing marks as nodata."),
    Code("nodata_overruled", "warn", "A mask's nodata value is listed in `mask.changed`."),
)

DECLARE_MASK = (
    "Set mask.unchanged, mask.changed and mask.ignored, or else mask.threshold for grey masks, or "
    "mask.classes for classes"
)
CHOOSE_RULE = (
    "The class maps may not follow SECOND's rule, by which 0 is unchanged and every other class "
    "changed. Set mask.rule to difference if they are whole maps of each date, or else to second."
)
_ALIGN = "Set align.to to before, after or label, to warp them onto one grid"
_DECODED = ("decoded", 1)
_UNDECLARED = "Its labels have undeclared values: {undeclared_values}."
CONSTRAINTS = (
    Constraint("crs_mismatch", "crs_count", f"Its files are in {{crs}}. {_ALIGN}.", max=1),
    Constraint(
        "size_mismatch",
        "size_difference",
        f"{{sizes}} pixels. {_ALIGN}, if they are georeferenced or show the same ground. "
        "Otherwise crop them to one size.",
        max=0,
    ),
    Constraint(
        "band_count",
        "band_difference",
        "Its dates differ by {band_difference} in their number of bands. List the bands that they "
        "share in `channels` or, for two sensors, set channels.before and channels.after.",
        max=0,
    ),
    Constraint(
        "dtype_mismatch",
        "dtype_difference",
        "Its dates are {dtype}, which scale differently. Convert one or, for two sensors, set "
        "channels.before and channels.after.",
        max=0,
    ),
    Constraint(
        "grid_mismatch",
        "grid_shift",
        f"Its files lie up to {{grid_shift:g}} pixels apart on the map. {_ALIGN}.",
        max=0.1,
    ),
    Constraint(
        "band_count",
        "bands",
        "Its number of bands is {bands}, and most have {usual_bands}. Convert it, or set "
        "`channels`.",
        equals="usual_bands",
    ),
    Constraint(
        "band_count",
        "after_bands",
        "Its second date's number of bands is {after_bands}, and most have {usual_after_bands}. "
        "Convert it, or set channels.after.",
        equals="usual_after_bands",
    ),
    Constraint(
        "mask_ambiguous",
        "mask_ambiguous",
        "Its mask holds {mask_values}, and the masks together do not show which value means "
        f"change. {DECLARE_MASK}.",
        max=0,
        when=_DECODED,
    ),
    Constraint(
        "mask_values",
        "undeclared",
        f"{_UNDECLARED} {DECLARE_MASK}. If the values are a mistake, mend the file.",
        max=0,
        when=("label_form", "change"),
    ),
    Constraint(
        "mask_values",
        "undeclared",
        f"{_UNDECLARED} Name every class in mask.classes and list every colour in mask.colours; "
        "without those, class maps have only SECOND's seven. Values that mean no label go in "
        "mask.ignored.",
        max=0,
        when=("label_form", "classes"),
    ),
    Constraint("mask_ambiguous", "rule_ambiguous", CHOOSE_RULE, max=0, when=_DECODED),
    *(
        Constraint(code, column, message, max=0, when=_DECODED)
        for code, column, message in [
            (
                "non_finite_pixels",
                "infinite",
                "Its values are infinite in {infinite:,} places. Replace them with NaN.",
            ),
            (
                "constant_image",
                "constant_frames",
                "It is blank in {constant_frames} of its {frames} frames. Check the export.",
            ),
            (
                "identical_dates",
                "identical_dates",
                "Two dates are the same image. Check how they were copied.",
            ),
            (
                "values_clipped",
                "clipped",
                "In {clipped_bands}, it is clipped to the range 0 to 32768 in {clipped:,} places. "
                "Set `divisor` to keep those values, or `nodata` if they mark gaps.",
            ),
        ]
    ),
    Constraint(
        "no_labelled_pixel",
        "labelled",
        "All its {pixels:,} pixels are ignored or nodata. Label it, or check `nodata`, "
        "mask.ignored, the cloud masks and `aoi`.",
        min=1,
        when=("has_labels", 1),
    ),
)


def constraints(settings: ChangeSettings) -> list[Constraint]:
    two_sensors = isinstance(settings.channels, Mapping)
    return [rule for rule in CONSTRAINTS if two_sensors or rule.column != "after_bands"]


def batch_constraints(settings: Mapping[str, Any], info: ChangeInfo) -> list[Constraint]:
    height, width = Grid.of(settings["video_slice"]).output
    classes, task = info["classes"], checked_task(settings["task_mode"], info)
    highest = {"pw_sem_change": classes**2}.get(
        task or "", classes - 1 if "sem" in (task or "") else 1
    )
    sizes = {"channels": widest(info), "height": height, "width": width}
    return [
        *(
            Constraint("batch_shape", name, f"Its {name} is {{{name}}}, not {n}.", min=n, max=n)
            for name, n in sizes.items()
        ),
        Constraint("non_finite_pixels", "non_finite", "{non_finite} pixels are not finite.", max=0),
        Constraint("batch_labels", "lowest_label", "It has the label {lowest_label}.", min=IGNORE),
        Constraint(
            "batch_labels", "highest_label", "It has the label {highest_label}.", max=highest
        ),
    ]


def compare(table: pd.DataFrame, settings: ChangeSettings) -> None:
    """Adds the columns that depend on the other scenes."""
    from batchwright.kinds.change.reading.masks import follows_second, infer_encoding

    if "bands" not in table:
        return
    table["usual_bands"] = int(table["bands"].mode().max())
    if "after_bands" in table:
        table["usual_after_bands"] = int(table["after_bands"].mode().max())
    if "mask_values" not in table:
        return
    table["rule_ambiguous"] = 0
    if "marked_ever" in table:
        sums = (table[name].sum() for name in ("marked_ever", "marked_alike", "marked_once"))
        table["rule_ambiguous"] = (
            table["marked_ever"].notna() & (not follows_second(*sums))
        ).astype(int)
    guessed = table["mask_guessed"].fillna(0) == 1
    ignored = set(map(str, settings.mask.ignored))
    encoding = infer_encoding(set(own.split()) - ignored for own in table["mask_values"][guessed])
    # The default reads 1 and 255 as change, which is right only if one of them means it.
    table["mask_ambiguous"] = (guessed & (encoding is None or encoding.changed == [2])).astype(int)


def review(table: pd.DataFrame, settings: ChangeSettings, warn: Callable[[str], None]) -> None:
    """Marks the scenes to be split by blocks, and warns of what only the whole dataset shows."""
    scenes, shares = table[table["status"] == "accepted"], settings.split
    if scenes.empty:
        return
    free = scenes["given_split"].isna()
    by_blocks = len(scenes) == 1 if shares.blocks is None else shares.blocks
    if by_blocks and (shares.valid or shares.test):
        cut = settings.video_slice  # This stage may not read the rest of it, which `Grid` needs.
        crop = cut.height, cut.width or cut.height
        # The blocks of scenes that overlap would leak into one another.
        alone = scenes[free & ~scenes["group"].duplicated(keep=False)]
        for row, height, width in zip(alone.index, alone["height"], alone["width"], strict=True):
            rows, columns = block_size(int(height), int(width), crop, shares.block_size)
            if height > rows or width > columns:
                table.loc[row, "split"] = "mixed"
    if shares.valid and free.any() and not table["split"].isin(["valid", "mixed"]).any():
        groups = counted(scenes["group"].nunique(), "unrelated group")
        warn(
            f"No scene went to valid, out of {groups}. Set split.blocks to true to split scenes in "
            "space, or raise split.valid."
        )
    labelled = scenes["has_labels"] == 1
    if len(bare := scenes["id"][~labelled]) and labelled.any():
        warn(
            f"There are no labels for {counted(len(bare), 'scene')}, such as {bare.iloc[0]}, whose "
            "targets are -1."
        )
    for label in ("changed", "unchanged"):
        if labelled.any() and not scenes[label].any():
            warn(
                f"No pixel is labelled as {label}. Check the labels, their nodata value, and "
                "the settings under `mask`, `polygons` or `categories`."
            )
    _review_units(scenes, settings, warn)


def _review_units(
    scenes: pd.DataFrame, settings: ChangeSettings, warn: Callable[[str], None]
) -> None:
    """Whether one channel means one thing in every scene."""
    for date, column in enumerate(("band_names", "after_band_names")):
        if column not in scenes or on_date(settings.channels, date) not in (None, "ALL"):
            continue
        spelt = {tuple(map(plain_band, own.split("|"))): own for own in sorted(set(scenes[column]))}
        named = {bands: own for bands, own in spelt.items() if not "".join(bands).isdecimal()}
        shown, sets = ", ".join(list(spelt.values())[:3]), set(map(frozenset, named))
        if len(sets) > 1:
            warn(
                f"The scenes have different bands ({shown}), which were paired by their order. If "
                "that is right, set `channels` to their numbers."
            )
        elif len(named) > 1:
            warn(f"Band order differs between scenes ({shown}), so all are read in the commonest.")
    if len(scales := sorted(set(scenes["stored_units"].fillna("")))) > 1:
        units = "; ".join(scale or "no scale" for scale in scales[:3])
        warn(
            f"The scenes are stored in different units ({units}). Set unscale to true, to apply "
            "each one's scale and offset."
        )
    if len(dtypes := sorted(set(scenes["dtype"]))) > 1:
        warn(
            f"The scenes have different dtypes ({', '.join(dtypes)}). Check that they scale alike."
        )
