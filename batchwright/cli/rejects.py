from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from batchwright import terminal
from batchwright.cli.status import AsJson
from batchwright.errors import UsageError

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def rejects(
    name: str,
    /,
    *,
    as_json: AsJson = False,
    csv_file: Annotated[Path | None, Parameter(name="--csv", allow_leading_hyphen=True)] = None,
) -> None:
    """List a dataset's rejected samples, each with its code, the cause and a remedy.

    Example: `batchwright rejects songs --csv rejects.csv`

    Parameters
    ----------
    name
        The dataset.
    as_json
        Print JSON.
    csv_file
        Write a CSV file for a spreadsheet, or print it if the file is `-`.
    """
    import json

    from batchwright.store.rejections import read_rejections
    from batchwright.store.table import validated_folder
    from batchwright.workspace import Workspace

    rows = read_rejections(validated_folder(Workspace.find(), name))
    if csv_file == Path("-"):
        terminal.show(_as_csv(rows).replace("\r\n", "\n").rstrip("\n"))
    elif csv_file:
        _check_replaceable(csv_file)
        csv_file.parent.mkdir(parents=True, exist_ok=True)
        csv_file.write_bytes(_as_csv(rows).encode("utf-8-sig"))  # Excel needs the mark.
        terminal.say(f"Wrote {terminal.counted(len(rows), 'rejection')} to {csv_file}.")
    if as_json:
        terminal.show(json.dumps(rows, indent=2))
    elif not csv_file:
        lines = (f"{row['id']}  [{row['code']}]\n  {row['message']}" for row in rows)
        terminal.show("\n".join(lines) or f"{name} has no rejected samples.")


def _check_replaceable(path: Path) -> None:
    """`rejects songs --csv songs.csv` must not cost anyone their metadata."""
    if path.is_file():
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            if file.readline(1000) not in ("", _as_csv([])):
                raise UsageError(f"{path} holds something else already. Give --csv another name.")


def _as_csv(rows: list[dict[str, str]]) -> str:
    import csv
    import io

    from batchwright.store.rejections import COLUMNS

    text = io.StringIO()
    # Quoted throughout, so that a spreadsheet which splits at semicolons starts no new cell.
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(COLUMNS)
    writer.writerows([_never_a_formula(row[column]) for column in COLUMNS] for row in rows)
    return text.getvalue()


def _never_a_formula(cell: str) -> str:
    return f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell
