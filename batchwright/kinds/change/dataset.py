"""The torch Datasets of crops, and their collation."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import distributed
from torch.utils.data import default_collate

from batchwright.errors import UsageError, unknown
from batchwright.kinds.change.crops.info import date_info, read_info
from batchwright.kinds.change.crops.weights import (
    BY_CLASS,
    METHODS,
    compute_dataset_example_weights,
)
from batchwright.kinds.change.examples.magnitude import Magnitude, magnitude
from batchwright.kinds.change.examples.making import Crops, Examples
from batchwright.kinds.change.examples.tasks import SEMANTIC, SUPERVISED, TASKS
from batchwright.kinds.change.examples.transforming import Transforms
from batchwright.kinds.change.layouts.names import plain_band
from batchwright.kinds.change.scenes.dates import on_date
from batchwright.kinds.change.scenes.scene import IGNORE
from batchwright.kinds.change.shards import StoredScenes
from batchwright.loading import loader
from batchwright.loading.dataset import BuiltDataset, Item, ItemDataset
from batchwright.loading.identity import digest_of_arrays
from batchwright.samples import checked_split

if TYPE_CHECKING:
    from batchwright.display import Block
    from batchwright.store.built import Built

_IMAGES = ("video", "anchor", "positive", "negative")
_TARGETS = tuple(task for task in TASKS if task != "ss_triplet")
STACK_KEYS = (*_IMAGES, "active_frames", *_TARGETS)


def custom_collate_fn(data: Sequence[Item], stack_keys: Collection[str] = STACK_KEYS) -> Item:
    """Makes a batch from a list of examples, with the keys that the first example has.

    The values of `stack_keys` are stacked along a new first axis, and the others become lists.
    """
    batch: Item = {key: [item[key] for item in data] for key in data[0]} if data else {}
    for key in batch.keys() & set(stack_keys):
        # In a worker, this stacks straight into shared memory.
        batch[key] = default_collate([torch.as_tensor(value) for value in batch[key]])
    return batch


class ChangeDataset(ItemDataset):
    """The crops of one split."""

    kind = "change"
    seed = 0
    unseeded = False
    rows: np.ndarray

    def _serve(self, crops: Crops, task_mode: str | None, transforms: Transforms) -> None:
        self._crops = crops
        self._examples = Examples(crops, self.rows, self.split == "train", task_mode, transforms)
        self.random = self._examples.random
        self.task_mode = self._examples.task
        self.bands: list[str] = crops.info["bands"]
        self.mean: list[float] | None = crops.info["mean"]
        self.std: list[float] | None = crops.info["std"]
        self.after = crops.info["after"]
        """The second date's `bands`, `mean` and `std`, where the settings tell the dates apart."""
        # With `get`, since filling in a default would import pydantic.
        names = crops.settings["mask"].get("classes") or {}
        self.classes = dict(sorted((int(number), name) for number, name in names.items()))
        """The name of each class, as `mask.classes` gives it."""

    def __getitem__(self, index: int) -> Item:
        index = range(len(self))[index]
        return self.draw(index, (self.seed, 0, index))

    def read(self, index: int, rng: np.random.Generator | None) -> Item:
        if rng and self.split != "train":  # So that scores can be compared between epochs.
            rng = np.random.default_rng((self.seed, 0, index))
        example = self._examples.make(self.rows.item(index), rng)
        return {
            key: torch.from_numpy(value) if isinstance(value, np.ndarray) else value
            for key, value in example.items()
        }

    def collate(self, items: Sequence[Item]) -> Item:
        return custom_collate_fn(items)

    def as_filler(self, item: Item) -> Item:
        ignored = {key: torch.full_like(item[key], IGNORE) for key in _TARGETS if key in item}
        if "ignore_mask" in item:
            ignored["ignore_mask"] = torch.ones_like(item["ignore_mask"])
        return {**item, **ignored, "crop_info": {**item["crop_info"], "filler": True}}

    @cached_property
    def batch_format(self) -> Mapping[str, object]:  # type: ignore[override]
        _, _, info, settings = self._crops

        def scale_of(date: int) -> Magnitude | None:
            """None where the data's own statistics bring it to a mean of 0 and a deviation of 1."""
            if on_date(settings["normalize_mode"], date) and not on_date(settings["mean"], date):
                return None
            return magnitude(self._crops, self._examples.grid.size, date)

        def of_date(date: int) -> dict[str, object]:
            own = date_info(info, date)
            given = on_date(settings["mean"], date) and {"mean": own["mean"], "std": own["std"]}
            return {
                "channels": [plain_band(name) for name in own["bands"]],
                "normalize_mode": None if given else on_date(settings["normalize_mode"], date),
                "mean and std": given,
            }

        before, after = of_date(0), of_date(1)
        return {
            **{
                name: value if value == after[name] else {"before": value, "after": after[name]}
                for name, value in before.items()
            },
            **{
                f"the scale of the {word} date (set divisor or normalize_mode)": scale_of(date)
                for date, word in enumerate(("first", "last"))
            },
            "unscale": settings["unscale"],
            "mask.classes": self.classes if self.task_mode in SEMANTIC else None,
            "the crop's size (video_slice)": self._examples.grid.output,
            "video_slice.n_frames": None if self.task_mode == "ss_triplet" else info["frames"],
            "task_mode": self.task_mode,
            # Only this task's labels depend on it.
            "the number of classes": info["classes"] if self.task_mode == "pw_sem_change" else None,
        }

    def loading_settings(self) -> Sequence[str]:
        always = ("video_slice", "divisor", "normalize_mode")
        return (*always, "augment") if self.split == "train" else always

    def crop_content(self, parts: Callable[[int], object]) -> dict[str, str]:
        """Digests of what this split's crops read. `parts` identifies a scene's arrays."""
        scenes, arrays, info, settings = self._crops
        rows = self._examples.rows_read
        numbers, ranks = np.unique(arrays["scene"][rows], return_inverse=True)
        described = [scenes[number] for number in numbers.tolist()]
        if not (self.split == "train" and settings["augment"]["shift"]):
            described = [replace(scene, block_size=None, blocks=None) for scene in described]
        later = [info["after"]] if info["after"] else []
        # Named one by one, so that a key which the info gains later refuses no checkpoint.
        shapes = info["bands"], info["frames"], info["classes"], info["labelled"]
        return {
            "crops": digest_of_arrays(ranks, arrays["y"][rows], arrays["x"][rows]),
            "scenes": digest_of_arrays(*(scene.to_json() for scene in described), shapes),
            "pixels and labels": digest_of_arrays(*map(parts, numbers.tolist())),
            "normalisation": digest_of_arrays(info["mean"], info["std"], *later),
            "task": digest_of_arrays(self.task_mode),
        }

    def pixel_counts(self) -> tuple[np.ndarray, np.ndarray]:
        """The changed and the unchanged pixels of each crop, before transforms and scaling."""
        return self._crops.arrays["changed"][self.rows], self._crops.arrays["unchanged"][self.rows]

    def class_counts(self) -> dict[int, np.ndarray]:
        """By class, its pixels in each crop. Empty without `mask.classes` or a semantic task."""
        classes = self._crops.info["counted_classes"] or ()
        return {
            n: self._crops.arrays["class_pixels"][self.rows, at] for at, n in enumerate(classes)
        }

    def filled_share(self, index: int) -> float:
        """The share of a crop that is not padding."""
        arrays, row, size = self._crops.arrays, self.rows[index], self._examples.grid.size
        scene = self._crops.scenes[arrays["scene"].item(row)]
        window = scene.clipped(arrays["y"].item(row), arrays["x"].item(row), *size)
        return window.height * window.width / (size[0] * size[1])


class StoredDataset(ChangeDataset, BuiltDataset):
    def __init__(
        self,
        built: Built,
        split: str,
        *,
        task_mode: str | None = None,
        transforms: Transforms = None,
    ) -> None:
        super().__init__(built, split, task_mode=task_mode, transforms=transforms)
        self._scenes = StoredScenes(built.tables, built.shards)
        crops = Crops(self._scenes, built.arrays, read_info(built.info), built.settings)
        self._serve(crops, task_mode or built.settings["task_mode"], transforms)

    def stored_content(self, checksums: np.ndarray) -> Mapping[str, str]:
        def parts(number: int) -> np.ndarray:
            numbers = self._scenes.parts(number)
            return np.where(numbers < 0, b"", checksums[numbers])

        return self.crop_content(parts)

    def measure_batch(self, batch: Item) -> Item:
        images = [batch[key] for key in _IMAGES if key in batch]
        labels = batch[self.task_mode] if self.task_mode in SUPERVISED else torch.zeros(1)
        return {
            "channels": images[0].shape[-3],
            "height": images[0].shape[-2],
            "width": images[0].shape[-1],
            "non_finite": sum(int((~image.isfinite()).sum()) for image in images),
            "lowest_label": int(labels.min()),
            "highest_label": int(labels.max()),
        }

    def preview(self, index: int) -> Sequence[Block]:
        from batchwright.kinds.change.preview import preview_blocks

        counts = [
            int(self.built.arrays[name][self.rows[index]]) for name in ("changed", "unchanged")
        ]
        return preview_blocks(self[index], self.task_mode, self._crops.info, counts, self.classes)


DATASET = StoredDataset


def create_loader(
    dataset: ChangeDataset,
    split: str,
    batch_size: int,
    n_workers: int = 0,
    collate_fn: Callable[[Sequence[Item]], object] = custom_collate_fn,
    example_sampler_method: str | None = None,
    **options: Any,
) -> loader.Loader:
    """Makes a loader for change crops, with the arguments that geowatch's loader takes.

    For the split `train`, crops are drawn by the weights of `example_sampler_method`, or shuffled
    if there is none. Other splits run in order. `options` go to `batchwright.create_loader`.
    """
    if example_sampler_method not in (None, *METHODS, BY_CLASS):
        raise unknown("weight method", example_sampler_method, (*METHODS, BY_CLASS))
    if not isinstance(dataset, ChangeDataset):
        raise UsageError("This create_loader takes a change-detection dataset. Use build_dataset.")
    training, weights = checked_split(split) == "train", None
    if training and example_sampler_method:
        weights = compute_dataset_example_weights(dataset, example_sampler_method)
    ranks = (
        distributed.is_available() and distributed.is_initialized() and distributed.get_world_size()
    )
    if (
        training
        and dataset.unseeded
        and "seed" not in options
        and options.get("world_size", ranks) not in (None, 0, 1)
    ):
        raise UsageError("With seed_num=-1, each rank would draw an order of its own. Give a seed.")
    return loader.create_loader(
        dataset,
        batch_size,
        n_workers,
        collate_fn=None if collate_fn is custom_collate_fn else collate_fn,
        weights=False if weights is None else weights,
        shuffle=training,
        **{"seed": dataset.seed, **options},
    )
