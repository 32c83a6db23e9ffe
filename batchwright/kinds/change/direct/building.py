"""A Dataset over a plain folder: the pipeline's steps in memory, with nothing stored."""

import os
import secrets
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, wraps
from typing import ParamSpec

import numpy as np

from batchwright.errors import SourceError, UsageError, unknown
from batchwright.kinds.change.crops.indexing import index_crops, order_bands, placed
from batchwright.kinds.change.crops.info import read_info
from batchwright.kinds.change.crops.weights import compute_dataset_example_weights
from batchwright.kinds.change.dataset import ChangeDataset
from batchwright.kinds.change.direct.judging import judge_scenes
from batchwright.kinds.change.examples.making import Crops
from batchwright.kinds.change.examples.transforming import Transforms
from batchwright.kinds.change.kind import KIND
from batchwright.kinds.change.layouts.listing import SceneFiles
from batchwright.kinds.change.reading.source import SourceScenes
from batchwright.kinds.change.scan import find_layout, scan
from batchwright.kinds.change.scenes.dates import BY_DATE
from batchwright.kinds.change.scenes.scene import SceneSource
from batchwright.kinds.change.settings import IARPA_LAYOUTS, LAYOUTS, ChangeSettings, layout_named
from batchwright.loading.identity import settings_content
from batchwright.samples import SPLITS, checked_split
from batchwright.settings import described_settings, set_at, value_at, with_defaults
from batchwright.sources.paths import given_path, path_at
from batchwright.store.hashing import digest_of
from batchwright.store.strings import Strings, pack_strings
from batchwright.workspace import Workspace
from batchwright.workspace.checking import checked_settings
from batchwright.workspace.params import dataset_entries

_NEED_THE_PIPELINE = (
    *("metadata.file", "metadata.fields", "exclude.file", "exclude.where", "weights.column"),
    *("split.group_by", "split.stratify", "validate.expectations", "validate.against"),
)
_FILLING = {
    "train": "Lower split.valid and split.test or, if the source gives the splits, add scenes.",
    "valid": "Raise split.valid or, if the source gives the splits, set split.valid_from_train.",
    "test": "Raise split.test or, if the source gives the splits, add scenes for testing.",
}
_Arguments = ParamSpec("_Arguments")


class FolderDataset(ChangeDataset):
    """`rejected` lists the id, code and message of each scene that was set aside."""

    def __init__(
        self, crops: Crops, ids: Sequence[str], split: str, transforms: Transforms
    ) -> None:
        self.split = split
        self.rows = np.flatnonzero(crops.arrays["split"] == SPLITS.index(split))
        self.ids = Strings(*pack_strings(ids[row] for row in self.rows.tolist()))
        self.batch_size = crops.settings["loader"]["batch_size"]
        self.rejected: list[dict[str, str]] = []
        self._serve(crops, crops.settings["task_mode"], transforms)
        self._method = crops.settings["weights"]["method"] or KIND.default_weight_method(crops.info)
        self.weighted = split == "train" and self._method != "uniform"

    @cached_property
    def weights(self) -> np.ndarray | None:  # type: ignore[override]
        if self.weighted:
            return compute_dataset_example_weights(self, self._method)
        return np.full(len(self), 1 / len(self)) if self.split == "train" else None


def _taking_split_settings(
    build: Callable[_Arguments, FolderDataset],
) -> Callable[_Arguments, FolderDataset]:
    """`split` names both an argument and a group of settings, and one call may give both."""

    @wraps(build)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> FolderDataset:
        if isinstance(shares := kwargs.get("split"), Mapping):
            if len(args) < 2:
                raise UsageError('Name the split too: build_dataset(name, "train", split={...}).')
            del kwargs["split"]
            kwargs.update({f"split.{key}": value for key, value in shares.items()})
        return build(*args, **kwargs)

    return call


@_taking_split_settings
def build_dataset(
    dset_name: str,
    split: str,
    video_slice: object = None,
    task_mode: str | None = None,
    transforms: Transforms = None,
    seed_num: int = 0,
    normalize_mode: str | None = None,
    channels: str | Sequence[str] | Mapping[str, str | Sequence[str]] | None = None,
    max_iterations: int | None = None,
    overwrite_dset_dir: str | os.PathLike[str] | None = None,
    **settings: object,
) -> FolderDataset:
    """Validates a folder, and returns a Dataset that reads one split's crops from its files.

    Parameters
    ----------
    dset_name
        The name of the folder's layout, or "auto" to detect it. Inside a workspace, it may also be
        the name of a dataset, whose source and settings are then used.
    video_slice
        A mapping or an object with `height`, `width`, `n_frames`, `scale` and `stride`.
    transforms
        A function, or a list of them, that takes `(video, target, ignore_mask)` and returns the
        same three. If it has a parameter `rng`, it gets a seeded NumPy generator there.
    seed_num
        The seed of every random draw, and of the split in the layout `peo`. With -1, the draws
        take a fresh seed.
    overwrite_dset_dir
        The folder or manifest to read. It replaces the source of a workspace's dataset.
    settings
        The kind's other settings: nested as in `split={"valid": 0}`, flat as in `split_valid=0`,
        or dotted as in `**{"split.valid": 0}`. The shares may also be just `valid` and `test`.
    """
    split = checked_split(split)
    if not isinstance(seed_num, int | np.integer) or seed_num < -1:
        raise UsageError(f"seed_num is {seed_num!r}. Give a whole number from 0 up, or -1.")
    entry = _entry(dset_name, overwrite_dset_dir)
    named = {
        "video_slice": _as_mapping(video_slice),
        "task_mode": task_mode,
        "normalize_mode": normalize_mode,
        "channels": channels,
        "max_iterations": max_iterations,
    }
    _override(entry, {key: value for key, value in named.items() if value is not None})
    _override(entry, _by_path(settings))
    checked = _checked(entry)
    notes: list[str] = []
    listing = SceneFiles(path_at(checked.source), checked, notes.append)
    if not listing.source.exists():
        raise SourceError(f"{listing.source} does not exist. Correct overwrite_dset_dir.")
    layout = find_layout(listing)
    if split == "test" and layout in ("peo", *IARPA_LAYOUTS):
        raise unknown(f"split of {layout}", split, SPLITS[:2])
    # An unseeded split would differ between the calls for train and for valid, and so leak.
    if layout == "peo" and "seed" not in checked.split.model_fields_set:
        checked.split.seed = max(int(seed_num), 0)

    dataset = _dataset(listing, layout, split, transforms)
    dataset.unseeded = bool(seed_num == -1)
    dataset.seed = secrets.randbits(32) if dataset.unseeded else int(seed_num)
    if not len(dataset):
        notes.append(f"The {split} split is empty. {_FILLING[split]}")
    for note in notes:
        warnings.warn(note, stacklevel=3)
    return dataset


def _dataset(
    listing: SceneFiles, layout: str | None, split: str, transforms: Transforms
) -> FolderDataset:
    settings = listing.settings
    accepted, rejected = judge_scenes(list(scan(listing, layout)), listing)
    sources = []
    for _, own_split, sample, measurement in accepted:
        scene = placed(measurement.data.scene, sample.id, own_split, settings)
        sources.append(
            SceneSource(scene, sample.spec, measurement.data.bands, measurement.data.warped)
        )
    order_bands([source.scene for source in sources], settings)
    scenes = SourceScenes(sources, listing.root, settings)
    splits = [one.split for one in accepted]
    index = index_crops(scenes, splits, settings, listing.warn)
    assert index.split is not None
    values = settings.model_dump(mode="json", by_alias=True, exclude={"source"})
    whole = with_defaults(ChangeSettings, values)
    crops = Crops(scenes, {**index.arrays, "split": index.split}, read_info(index.info), whole)
    dataset = FolderDataset(crops, list(index.ids), split, transforms)
    keys = [one.measurement.data.keys for one in accepted]
    named = [(one.sample.id, own) for one, own in zip(accepted, keys, strict=True)]
    dataset.released_fingerprint = digest_of(named, splits, values, split)
    dataset.identify(
        {
            **dataset.crop_content(lambda number: keys[number]),
            **settings_content(ChangeSettings, whole, dataset.loading_settings()),
        }
    )
    dataset.rejected = rejected
    return dataset


def _entry(name: str, folder: str | os.PathLike[str] | None) -> dict[str, object]:
    """The settings that `name` stands for, with an absolute `source`."""
    entries: dict[str, dict[str, object]] = {}
    workspace = None
    with suppress(UsageError):
        workspace = Workspace.find()
    if workspace:
        listed = dataset_entries(workspace).items()
        entries = {k: v for k, v in listed if isinstance(v, dict) and v.get("kind") == "change"}
    if name not in entries and not layout_named(name):
        raise unknown("dataset or layout", name, [*entries, *LAYOUTS])
    entry = entries.get(name) or {"kind": "change", "layout": name}
    if folder is not None:
        entry["source"] = str(given_path(folder))
    elif workspace and isinstance(source := entry.get("source"), str):
        entry["source"] = str(workspace.resolve(source))
    else:
        raise UsageError(
            f"No folder is known for {name}. Give overwrite_dset_dir, or add it to a workspace: "
            f"`batchwright add {name} FOLDER`."
        )
    return entry


def _as_mapping(video_slice: object) -> object:
    if video_slice is None or isinstance(video_slice, Mapping):
        return video_slice
    if isinstance(video_slice, int):
        return {"height": video_slice}
    fields = ("height", "width", "n_frames", "scale", "stride")
    found = {name: getattr(video_slice, name) for name in fields if hasattr(video_slice, name)}
    return found or video_slice


def _by_path(keywords: Mapping[str, object]) -> dict[str, object]:
    paths = {path.replace(".", "_"): path for path in described_settings(ChangeSettings)}
    paths |= {"valid": "split.valid", "test": "split.test"}
    return {paths.get(key.replace("__", "_"), key): value for key, value in keywords.items()}


def _override(entry: dict[str, object], given: Mapping[str, object], prefix: str = "") -> None:
    for key, value in given.items():
        path = f"{prefix}{key}"
        if isinstance(value, Mapping) and path not in (*BY_DATE, "mask.classes"):
            _override(entry, value, f"{path}.")
        elif value is not None or path != "video_slice.scale":
            set_at(entry, path, value)


def _checked(entry: dict[str, object]) -> ChangeSettings:
    try:
        settings = checked_settings("_", {"_": entry})
    except UsageError as error:
        raise UsageError(
            str(error).replace("datasets._.", "").replace("datasets._: ", "")
        ) from None
    assert isinstance(settings, ChangeSettings)
    values = settings.model_dump(by_alias=True)
    needy = [path for path in _NEED_THE_PIPELINE if value_at(values, path)]
    if needy or settings.weights.method == "group":
        raise UsageError(
            f"{needy[0] if needy else 'weights.method group'} needs the pipeline's sample table. "
            "Build the dataset with `batchwright run`, and open it with `open_dataset`."
        )
    return settings
