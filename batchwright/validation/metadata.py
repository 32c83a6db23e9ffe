"""Joins the user's own table to the samples."""

from collections.abc import Callable, Sequence

import pandas as pd

from batchwright.errors import UsageError
from batchwright.findings import Finding
from batchwright.samples import split_named
from batchwright.sources.matching import IdMatcher, spelling
from batchwright.sources.tables import Columns, MissingColumn, read_side_table
from batchwright.terminal import counted
from batchwright.validation.ledger import Ledger
from batchwright.validation.own_columns import typed_column

_ORIGIN = "metadata.file"


def read_metadata(content: bytes, id_column: str) -> Columns:
    try:
        return read_side_table(content, _ORIGIN, id_column)
    except MissingColumn as error:
        raise UsageError(f"{error} Name the one with the samples' ids in metadata.id.") from None


def join_metadata(
    ids: pd.Series,
    columns: Columns,
    id_column: str,
    ledger: Ledger,
    warn: Callable[[str], None],
) -> dict[str, pd.Series]:
    """The table's other columns, in the order of the samples."""
    keys = [spelling(value) for value in columns[id_column]]
    others = {name: values for name, values in columns.items() if name != id_column}
    places: dict[str, int] = {}
    repeated = []
    for place, key in enumerate(keys):
        if key and (first := places.setdefault(key, place)) != place:
            if differing := [n for n, v in others.items() if repr(v[first]) != repr(v[place])]:
                raise UsageError(
                    f"{_ORIGIN} has two rows for {key!r}, which differ in {differing[0]}. Keep one."
                )
            repeated.append(key)
    matcher = IdMatcher(ids)
    matches: list[int | None] = [None] * len(ids)
    for (key, place), row in zip(places.items(), matcher.places(list(places)), strict=True):
        if row is not None and (matches[row] is None or key == matcher.ids[row]):
            matches[row] = place
    if all(match is None for match in matches):
        raise UsageError(
            f"No row of {_ORIGIN} matches a sample: its {id_column} is like {_some(keys)}, and "
            f"samples' ids are like {_some(list(ids[:3]))}. Name the right column in metadata.id; "
            "if a spreadsheet dropped leading zeros, format the column as text."
        )
    for row, match in enumerate(matches):
        if match is None:
            message = f"{_ORIGIN} has no row for it, so its columns are empty. Add one."
            ledger.add(row, Finding("no_metadata", message))
    used = {keys[match] for match in matches if match is not None}
    if unused := [key for key in keys if key not in used]:
        warn(f"{_ORIGIN} has {counted(len(unused), 'row')} with no sample: {_some(unused)}.")
    if repeated:
        warn(f"{_ORIGIN} repeats {counted(len(repeated), 'row')}: {_some(repeated)}.")
    return {
        name: typed_column([None if match is None else values[match] for match in matches])
        for name, values in others.items()
    }


def adopt_splits(table: pd.DataFrame, column: pd.Series, warn: Callable[[str], None]) -> None:
    """Takes a column named `split` for splits that the source gives, as MAESTRO's table does."""
    cells = column.dropna().astype("str")
    cells = cells[cells != ""]
    splits = cells.map({cell: split_named(cell) for cell in cells.unique()})
    if len(others := cells[splits.isna()]):
        warn(
            f"The column split of {_ORIGIN} decides nothing, as it holds {others.iloc[0]!r}. To "
            "keep its splits, write only train, valid and test in it."
        )
        return
    given = table["given_split"].astype("str")
    if len(rows := splits.index[given[splits.index].fillna(splits) != splits]):
        raise UsageError(
            f"{_ORIGIN} puts {table['id'][rows[0]]} in {splits[rows[0]]}, and the source puts it "
            f"in {given[rows[0]]}. Make them agree, or rename the column split."
        )
    table["given_split"] = given.fillna(splits)


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:3])) + (" and others" if len(names) > 3 else "")
