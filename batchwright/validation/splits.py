"""Gives each group a split."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from batchwright.samples import SPLITS
from batchwright.settings import Split
from batchwright.terminal import counted


def fractions(names: Iterable[str], seed: int) -> np.ndarray:
    """A number in [0, 1) for each name, which depends on nothing else but the seed."""
    digests = b"".join(hashlib.sha256(f"{seed}:{name}".encode()).digest()[:8] for name in names)
    return (np.frombuffer(digests, "<u8") >> 11) / 2.0**53


def assign_splits(table: pd.DataFrame, settings: Split) -> tuple[pd.Series, str | None]:
    """The split of each row that has a `group`, and the group moved to train, if one had to be."""
    rows = table[table["group"].notna()]
    group, names = pd.factorize(rows["group"], sort=True)
    sizes = np.bincount(group, minlength=len(names))
    places = fractions(names, settings.seed)
    if settings.stratify:
        places = _evenly_spread(places, sizes, rows[settings.stratify].groupby(group).first())
    # Test and valid grow from opposite ends, so that changing one share leaves the other split.
    chosen = np.select([places < settings.test, places >= 1 - settings.valid], [2, 1], 0)

    numbered = rows["given_split"].map({split: place for place, split in enumerate(SPLITS)})
    given = numbered.to_numpy("float64", na_value=np.nan)
    inherited = np.full(len(names), np.nan)
    np.fmin.at(inherited, group, given)
    is_free = np.isnan(inherited)
    chosen = np.where(is_free, chosen, inherited)

    moved = None
    if is_free.any() and not (chosen == 0).any():
        largest = int(np.argmax(sizes * is_free))
        chosen[largest], moved = 0, str(names[largest])
    numbers = np.where(np.isnan(given), chosen[group], given).astype(np.int64)
    splits = pd.Series(SPLITS, dtype="str").iloc[numbers].set_axis(rows.index)
    return splits.reindex(table.index), moved


def split_warnings(table: pd.DataFrame, settings: Split) -> Iterator[str]:
    """Where the user's columns did not do what they were named for."""
    rows = table[table["group"].notna()]
    for column in settings.shared:
        if len(blank := rows["id"][rows[column].astype("str").fillna("").str.strip() == ""]):
            yield (
                f"split.group_by: {column} is empty for {counted(len(blank), 'sample')}, such as "
                f"{blank.iloc[0]}, which may leak. Fill it in, or leave them out with `exclude`."
            )
    if settings.columns and rows["given_split"].isna().all():
        for split, share in (("valid", settings.valid), ("test", settings.test)):
            if share and not rows["split"].isin([split, "mixed"]).any():
                yield (
                    f"{split} is empty: by {' and '.join(settings.columns)}, there are too few "
                    f"groups for its share. Raise split.{split}, or name other columns."
                )


def _evenly_spread(places: np.ndarray, sizes: np.ndarray, strata: pd.Series) -> np.ndarray:
    """Keeps the order of each stratum's groups, but spaces them by their numbers of samples."""
    groups = pd.DataFrame({"size": sizes, "stratum": strata.to_numpy()}).iloc[places.argsort()]
    by_stratum = groups.groupby("stratum", dropna=False)["size"]
    middles = (by_stratum.cumsum() - groups["size"] / 2) / by_stratum.transform("sum")
    return middles.sort_index().to_numpy()
