"""Opens one split of a built dataset."""

import inspect
import os
from contextlib import suppress
from typing import Any

from batchwright.errors import UsageError, unknown
from batchwright.loading.dataset import BuiltDataset, Transform
from batchwright.registry import kind_module
from batchwright.samples import checked_split
from batchwright.store.built import Built
from batchwright.store.places import kind_in
from batchwright.streaming.opening import place_of

# A kind may have an option of the same name, for which None and False are values too.
_LEFT_OUT: Any = ...


def dataset_class(kind: str) -> type[BuiltDataset]:
    return kind_module(kind).DATASET


def open_dataset(
    name: str,
    split: str = "train",
    workspace: str | os.PathLike[str] = ".",
    *,
    transform: Transform | None = None,
    stream: bool | str = _LEFT_OUT,
    rev: str | None = _LEFT_OUT,
    cache_dir: str | os.PathLike[str] | None = _LEFT_OUT,
    cache_bytes: int | None = _LEFT_OUT,
    **options: Any,
) -> BuiltDataset:
    """Opens one split of a built dataset, as a torch Dataset.

    It reads what `batchwright run` built, so the raw data need not be on this machine.

    Parameters
    ----------
    name
        The name of a dataset in the workspace, or the path of a folder that `dvc get` or `dvc
        import` made.
    split
        The split to open: "train", "valid" or "test".
    workspace
        The workspace's folder, or any folder inside it.
    transform
        A function that is called on each item as `transform(item, rng)`, and returns the item to
        use. Take all randomness from the NumPy generator `rng`, and the batches stay reproducible.
    stream
        With True, the dataset is read from the default DVC remote. With the name of a remote, it is
        read from that one. By default, it is read from the workspace.
    rev
        The git revision whose version of the dataset to stream. By default, it is the version in
        the workspace's dvc.lock.
    cache_dir, cache_bytes
        The folder in which streamed data is kept, and the most bytes that it may hold. The defaults
        are the workspace's `.batchwright/stream` and 20 GB.
    options
        The options of the dataset's kind, such as `pixels="uint8"` for conversations. If a kind has
        an option named like one of the four for streaming, the kind gets it.
    """
    split = checked_split(split)
    given = {"stream": stream, "rev": rev, "cache_dir": cache_dir, "cache_bytes": cache_bytes}
    streaming: dict[str, Any] = {k: value for k, value in given.items() if value is not _LEFT_OUT}
    with suppress(UsageError):  # Opening says what is wrong.
        if streaming and (kind := kind_in(name, workspace)):
            options |= {key: streaming.pop(key) for key in _options_of(kind) if key in streaming}
    built = Built(*place_of(name, workspace, **streaming))
    offered = _options_of(built.kind)
    for option in options:
        if option not in offered:
            raise unknown(f"option for {built.kind} datasets", option, offered)
    dataset = dataset_class(built.kind)(built, split, **options)
    dataset.transform = transform
    return dataset


def _options_of(kind: str) -> list[str]:
    parameters = inspect.signature(dataset_class(kind)).parameters.values()
    return [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
