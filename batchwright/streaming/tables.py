"""A dataset's tables, from a workspace, a copied folder or a DVC remote."""

import pandas as pd

from batchwright.store.table import FINDINGS, read_table, validated_folder
from batchwright.streaming.opening import Folder, place_of


def sample_table(
    name: str,
    workspace: Folder = ".",
    *,
    stream: bool | str = False,
    rev: str | None = None,
    cache_dir: Folder | None = None,
    cache_bytes: int | None = None,
) -> pd.DataFrame:
    """Returns a pandas table with each sample's status, split, group and measurements.

    It has a row for every sample that was read, even if the dataset failed validation. The keywords
    mean what they do in `open_dataset`.
    """
    place = place_of(name, workspace, stream, rev, cache_dir, cache_bytes)
    return read_table(validated_folder(*place))


def finding_table(
    name: str,
    workspace: Folder = ".",
    *,
    stream: bool | str = False,
    rev: str | None = None,
    cache_dir: Folder | None = None,
    cache_bytes: int | None = None,
) -> pd.DataFrame:
    """Returns a pandas table with a row for each warning and each rejection.

    Its columns are the sample's `row` in the sample table and its `id`, and the finding's `code`,
    `severity` and `message`. The keywords mean what they do in `open_dataset`.
    """
    place = place_of(name, workspace, stream, rev, cache_dir, cache_bytes)
    return read_table(validated_folder(*place), file=FINDINGS)
