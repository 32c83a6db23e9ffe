"""Gives each group a split."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from batchwright.settings import Split
from batchwright.terminal import counted
from batchwright.validation.chunked_table import ChunkedTable
from batchwright.validation.grouping import Groups
from batchwright.validation.sides import MIXED, NAMES, NONE, TEST, TRAIN, VALID

_LEAST_SAMPLES_OFF = 5  # A share that is off by fewer samples is not worth a warning.


def assign_splits(
    table: ChunkedTable, groups: Groups, given: np.ndarray, settings: Split
) -> tuple[np.ndarray, tuple[str, int] | None]:
    """The split of each row in a group. Also the name and a row of a group moved to train."""
    members = groups.numbers >= 0
    group, own, count = groups.numbers[members], given[members], len(groups.drawn)

    def spread(among: np.ndarray | bool) -> np.ndarray:
        if not settings.stratify:
            return groups.drawn
        strata = table.frame([settings.stratify])[settings.stratify][members].groupby(group).first()
        return _evenly_spread(groups.drawn, groups.sizes() * among, strata)

    places, chosen = spread(True), np.full(count, TRAIN, np.int8)
    # Test and valid grow from opposite ends, so that changing one share leaves the other split.
    chosen[places >= 1 - settings.valid] = VALID
    chosen[places < settings.test] = TEST

    inherited = np.full(count, NONE, np.int8)
    for split in (TEST, VALID, TRAIN):
        inherited[group[own == split]] = split
    is_free = inherited == NONE
    chosen = np.where(is_free, chosen, inherited)

    if _takes_valid_from_train(own, settings):
        # A group that reaches into test stays in train, so that valid does not leak as well.
        only_train = inherited == TRAIN
        only_train[group[own > TRAIN]] = False
        chosen[only_train & (spread(only_train) >= 1 - settings.valid)] = VALID
        is_free, own = is_free | only_train, np.where(only_train[group], np.int8(NONE), own)

    moved = None
    if is_free.any() and not (chosen == TRAIN).any():
        sizes = groups.sizes() * is_free
        moved = _least_name(table, groups, members & (sizes == sizes.max())[groups.numbers])
        chosen[groups.numbers[moved[1]]] = TRAIN
    splits = np.full(len(members), NONE, np.int8)
    splits[members] = np.where(own == NONE, chosen[group], own)
    return splits, moved


def _least_name(table: ChunkedTable, groups: Groups, among: np.ndarray) -> tuple[str, int]:
    return min(
        (name, row)
        for chunk in table.chunks
        for row, name in zip(chunk, groups.names(chunk).to_pylist(), strict=True)
        if among[row]
    )


def _takes_valid_from_train(given: np.ndarray, settings: Split) -> bool:
    return settings.valid_from_train and not (given == VALID).any()


def drawn_rows(
    groups: Groups, given: np.ndarray, settings: Split, split: int = VALID
) -> np.ndarray:
    """Marks the rows from which the share of `split` is drawn."""
    members = groups.numbers >= 0
    from_train = split == VALID and _takes_valid_from_train(given[members], settings)
    return members & ((given == NONE) | ((given == TRAIN) & from_train))


def split_warnings(
    table: ChunkedTable, groups: Groups, given: np.ndarray, splits: np.ndarray, settings: Split
) -> Iterator[str]:
    """Where the settings did not give the splits that they ask for."""
    members = groups.numbers >= 0
    for column in settings.shared:
        count, example = 0, ""
        for rows in table.frames(list({"id", column}), members):
            if len(blank := rows["id"][rows[column].astype("str").fillna("").str.strip() == ""]):
                count, example = count + len(blank), example or blank.iloc[0]
        if count:
            yield (
                f"split.group_by: {column} is empty for {counted(count, 'sample')}, such as "
                f"{example}, which may leak. Fill it in, or leave them out with `exclude`."
            )
    if (splits[members] == MIXED).any():
        return
    own = set(np.unique(given[members]).tolist())
    if settings.valid and not settings.valid_from_train and TRAIN in own <= {TRAIN, TEST}:
        yield (
            "The source gives every sample its split, and none is valid, so that is empty. Set "
            "split.valid_from_train to true to take it from train, or split.valid to 0."
        )
    for split, asked in ((VALID, settings.valid), (TEST, settings.test)):
        if asked and (drawn := drawn_rows(groups, given, settings, split)).any():
            got, sizes = float((splits[drawn] == split).mean()), groups.sizes(drawn)
            yield from _share_warning(NAMES[split], got, asked, sizes[sizes > 0], settings)


def _share_warning(
    split: str, got: float, asked: float, sizes: np.ndarray, settings: Split
) -> Iterator[str]:
    """`sizes` are those of the groups from which the share was drawn."""
    total = int(sizes.sum())
    rules = [*settings.columns, *["split.group_pattern"] * bool(settings.group_pattern)]
    groups = f"The {counted(total, 'sample')} fell into {counted(len(sizes), 'group')}"
    if len(sizes) < total:
        groups += f", and the largest has {sizes.max():,}"
    hint = ""
    if len(settings.combinations) > 1:
        hint = (
            " split.group_by joins samples that agree in any one of its columns. For those that "
            f"agree in all, write [[{', '.join(settings.shared)}]]."
        )
    if not got and rules:
        yield (
            f"{split} is empty: by {' and '.join(rules)}, there are too few groups for its share. "
            f"{groups}. Raise split.{split}, or name other columns.{hint}"
        )
    elif abs(got - asked) * total >= _LEAST_SAMPLES_OFF and (
        abs(got - asked) > 0.2 or not asked / 2 <= got <= 2 * asked
    ):
        yield (
            f"{split} got {got:.0%} of the samples, where split.{split} asks for "
            f"{100 * asked:g}%. {groups}. Each group goes to one split by chance, so try another "
            f"split.seed.{hint}"
        )


def _evenly_spread(places: np.ndarray, sizes: np.ndarray, strata: pd.Series) -> np.ndarray:
    """Keeps the order of each stratum's groups, but spaces them by their numbers of samples."""
    groups = pd.DataFrame({"size": sizes, "stratum": strata.to_numpy()}).iloc[places.argsort()]
    by_stratum = groups.groupby("stratum", dropna=False)["size"]
    middles = (by_stratum.cumsum() - groups["size"] / 2) / by_stratum.transform("sum")
    return middles.sort_index().to_numpy()
