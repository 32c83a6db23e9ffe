"""Lists the crops of accepted scenes, with their splits, pixel counts and band statistics."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from batchwright.errors import UsageError
from batchwright.kinds.change.crops import blocks
from batchwright.kinds.change.crops.grid import Grid, count_classes, count_pixels
from batchwright.kinds.change.crops.info import ChangeInfo, DateInfo, stored_info
from batchwright.kinds.change.crops.statistics import band_statistics
from batchwright.kinds.change.examples.choosing import Clip
from batchwright.kinds.change.examples.targets import dense_target
from batchwright.kinds.change.examples.tasks import SEMANTIC, SUPERVISED, checked_task
from batchwright.kinds.change.layouts.names import plain_band
from batchwright.kinds.change.scenes.dates import on_date
from batchwright.kinds.change.scenes.scene import Scene, Scenes, read_change
from batchwright.kinds.change.settings import ChangeSettings
from batchwright.samples import SPLITS, Index
from batchwright.terminal import counted


def placed(scene: Scene, name: str, split: str, settings: ChangeSettings) -> Scene:
    """Completes a measured scene with its id and, if it is split in space, its blocks."""
    scene.name = name
    if split == "mixed":
        crop = Grid.of(settings.video_slice.model_dump()).size
        size = blocks.block_size(scene.height, scene.width, crop, settings.split.block_size)
        scene.block_size, scene.blocks = size, blocks.assign_blocks(scene, size, settings.split)
    return scene


def order_bands(scenes: Sequence[Scene], settings: ChangeSettings) -> None:
    """Scenes that hold the same bands in different orders are all read in the commonest."""
    for date in (0, 1):
        if on_date(settings.channels, date) not in (None, "ALL"):
            continue
        names = [tuple(map(plain_band, scene.bands_of(date))) for scene in scenes]
        usual = Counter(names).most_common(1)[0][0]
        for scene, own in zip(scenes, names, strict=True):
            if own != usual and sorted(own) == sorted(usual) and len(set(own)) == len(own):
                frames = range(len(scene.dates))
                scene.orders = scene.orders or [[*range(len(scene.bands_of(t)))] for t in frames]
                for frame in frames[1:] if date else frames[:1]:
                    scene.orders[frame] = [own.index(name) for name in usual]


def index_crops(
    scenes: Scenes, splits: Sequence[str], settings: ChangeSettings, warn: Callable[[str], None]
) -> Index:
    """Its `sample` holds the numbers of scenes, not yet the rows of the sample table."""
    info = _describe(scenes, settings)
    task = checked_task(settings.task_mode, info)
    info["supervised"] = task in SUPERVISED
    grid = Grid.of(settings.video_slice.model_dump())
    crops = np.concatenate([_crops(scenes, n, split, grid) for n, split in enumerate(splits)])
    straddling = int((crops[:, 1] == blocks.STRADDLES).sum())
    kept = [np.flatnonzero(crops[:, 1] == n)[: settings.max_iterations] for n in range(len(SPLITS))]
    if straddling:
        warn(f"Left out {counted(straddling, 'crop')} straddling the border of two splits.")
    for split, rows in zip(SPLITS[1:], kept[1:], strict=True):
        if "mixed" in splits and getattr(settings.split, split) and not len(rows):
            warn(
                f"No crop fits inside the {split} blocks. Raise split.block_size or split.{split}."
            )
    rows = np.sort(np.concatenate(kept))
    number, split_numbers, y, x, changed, unchanged = crops[rows].T
    arrays = {"scene": number, "y": y, "x": x, "changed": changed, "unchanged": unchanged}
    if info["classes"] and (task in SEMANTIC or settings.mask.classes):
        counting = "total_sem_change" if info["graded"] or task == "total_sem_change" else "sem_seg"
        counts = [_class_counts(scenes, n, grid, counting) for n in range(len(scenes))]
        info["counted_classes"] = present = sorted({key for own in counts for key in own})
        sizes = np.bincount(crops[:, 0], minlength=len(scenes))
        table = np.zeros((len(crops), len(present)), np.int64)
        for own, end, size in zip(counts, sizes.cumsum(), sizes, strict=True):
            for key, column in own.items():
                table[end - size : end, present.index(key)] = column
        arrays["class_pixels"] = table[rows]
        info["by_class"] = bool(task in SEMANTIC and settings.mask.classes)

    training = [n for n, split in enumerate(splits) if split in ("train", "mixed")]
    if info["after"]:
        _add_statistics(info["after"], scenes, training, settings, 1)
    _add_statistics(info, scenes, training, settings, 0 if info["after"] else None)
    return Index(
        ids=_ids(scenes, number, y, x),
        sample=number,
        split=split_numbers,
        arrays=arrays,
        info=stored_info(info),
        metrics={"straddling_crops": straddling},
    )


def crop_counts(scenes: Scenes, number: int, grid: Grid) -> np.ndarray:
    """One pass over a scene's mask."""
    scene = scenes[number]
    windows = scene.windows() if scene.labelled else ()
    pieces = ((window, read_change(scenes, number, window)) for window in windows)
    return count_pixels(pieces, grid, scene.height, scene.width).reshape(2, -1)


def _class_counts(scenes: Scenes, number: int, grid: Grid, task: str) -> dict[int, np.ndarray]:
    """By class, the pixels of each crop in the task's target, at the first and last date."""
    scene = scenes[number]
    clips = (Clip(number, window, [0, len(scene.dates) - 1]) for window in scene.windows())
    pieces = (
        (clip.window, plane)
        for clip in (clips if scene.classes else ())
        for plane in dense_target(task, scenes, clip, 0).reshape(-1, *clip.window[2:])
    )
    return count_classes(pieces, grid, scene.height, scene.width)


def _describe(scenes: Scenes, settings: ChangeSettings) -> ChangeInfo:
    every = (scenes[number] for number in range(len(scenes)))
    facts = [(len(s.dates), s.labelled, s.classes, s.graded) for s in every]
    longest, labelled, classes, graded = np.max(facts, 0)
    scaling = (settings.channels, settings.divisor, settings.normalize_mode, settings.mean)
    by_date = any(isinstance(setting, Mapping) for setting in scaling)
    if by_date and longest > 2:
        raise UsageError(
            f"Settings that differ by date take pairs, and a scene has {longest} frames. Give "
            "divisor, normalize_mode, mean and std one value for all dates."
        )
    after = DateInfo(bands=scenes[0].channels(1), mean=None, std=None)
    return {
        "bands": scenes[0].channels(0),
        "frames": int(min(settings.video_slice.n_frames or longest, longest)),
        "longest": int(longest),
        "labelled": bool(labelled),
        "supervised": False,
        "classes": int(classes),
        "mean": None,
        "std": None,
        "after": after if by_date else None,
        "graded": bool(graded),
        "counted_classes": None,
        "by_class": False,
    }


def _add_statistics(
    info: DateInfo,
    scenes: Scenes,
    training: Sequence[int],
    settings: ChangeSettings,
    date: int | None,
) -> None:
    mean, std = on_date(settings.mean, date or 0), on_date(settings.std, date or 0)
    if mean and std:
        info["mean"] = _one_a_band("mean", mean, info["bands"])
        info["std"] = _one_a_band("std", std, info["bands"])
    elif on_date(settings.normalize_mode, date or 0) == "global":
        divisor = on_date(settings.divisor, date or 0)
        info["mean"], info["std"] = band_statistics(scenes, training, divisor, date)


def _crops(scenes: Scenes, number: int, split: str, grid: Grid) -> np.ndarray:
    """A row a crop: scene, split, y, x, changed, unchanged."""
    scene = scenes[number]
    tops, lefts = grid.spans(0, scene.height)[0], grid.spans(1, scene.width)[0]
    y, x = np.repeat(tops, len(lefts)), np.tile(lefts, len(tops))
    if split == "mixed":
        origins = zip(y.tolist(), x.tolist(), strict=True)
        splits = [blocks.split_of(scene, scene.clipped(*origin, *grid.size)) for origin in origins]
    else:
        splits = [SPLITS.index(split)] * len(y)
    counts = crop_counts(scenes, number, grid)
    return np.column_stack([np.full(len(y), number), splits, y, x, *counts]).astype(np.int64)


def _ids(scenes: Scenes, numbers: np.ndarray, ys: np.ndarray, xs: np.ndarray) -> Iterator[str]:
    for number, y, x in zip(numbers, ys, xs, strict=True):
        yield f"{scenes[int(number)].name}@{y},{x}"


def _one_a_band(setting: str, values: list[float], bands: list[str]) -> list[float]:
    if len(values) not in (1, len(bands)):
        raise UsageError(
            f"{setting} has {len(values)} values, and the data has {len(bands)} channels "
            f"({', '.join(bands)}). Give one for each, or one for all."
        )
    return values * (len(bands) // len(values))
