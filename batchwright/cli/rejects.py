from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from batchwright import terminal
from batchwright.cli.status import AsJson
from batchwright.errors import UsageError


def rejects(
    name: str,
    /,
    *,
    warnings: Annotated[bool, Parameter(negative=())] = False,
    as_json: AsJson = False,
    csv_file: Annotated[Path | None, Parameter(name="--csv", allow_leading_hyphen=True)] = None,
) -> None:
    """List a dataset's rejected samples, each with its code, the cause and a remedy.

    Example: `batchwright rejects songs --csv rejects.csv`

    Parameters
    ----------
    name
        The name of the dataset.
    warnings
        List every warning too, such as near copies and leaks, and give each row its severity.
    as_json
        Print the list as JSON.
    csv_file
        Write the list to this CSV file, for a spreadsheet. With `-`, print it as CSV.
    """
    import json

    import pyarrow as pa

    from batchwright.csv_writing import csv_bytes
    from batchwright.store.rejections import COLUMNS, read_rejections
    from batchwright.store.table import validated_folder
    from batchwright.workspace import Workspace

    folder = validated_folder(Workspace.find(), name)
    rows, columns = read_rejections(folder), [*COLUMNS]
    if warnings:
        rows, columns = _with_warnings(rows, folder), [*COLUMNS, "severity"]
    if csv_file:
        schema = pa.schema(dict.fromkeys(columns, pa.string()))
        content = csv_bytes(pa.Table.from_pylist(rows, schema))
        if csv_file == Path("-"):
            terminal.show(content.decode("utf-8-sig").rstrip("\n"))
        else:
            _check_replaceable(csv_file)
            csv_file.parent.mkdir(parents=True, exist_ok=True)
            csv_file.write_bytes(content)
            written = terminal.counted(len(rows), "finding" if warnings else "rejection")
            terminal.say(f"Wrote {written} to {csv_file}.")
    if as_json:
        terminal.show(json.dumps(rows, indent=2))
    elif not csv_file:
        nothing = f"{name} has no rejected samples{' and no warnings' * warnings}."
        terminal.show("\n".join(map(_lines, rows)) or nothing)


def _with_warnings(rejections: list[dict[str, str]], folder: Path) -> list[dict[str, str]]:
    from batchwright.store.table import FINDINGS, read_table

    found = read_table(folder, ["id", "code", "message", "severity"], FINDINGS)
    warned = found[found["severity"] == "warn"].itertuples(index=False, name=None)
    rejected = [{**row, "severity": "reject"} for row in rejections]
    return rejected + [dict(zip(found.columns, row, strict=True)) for row in warned]


def _lines(row: dict[str, str]) -> str:
    label = f"warning: {row['code']}" if row.get("severity") == "warn" else row["code"]
    return f"{row['id']}  [{label}]\n  {row['message']}"


def _check_replaceable(path: Path) -> None:
    """`rejects songs --csv songs.csv` must not cost anyone their metadata."""
    ours = ("", '"id","code","message"', '"id","code","message","severity"')
    if path.is_file():
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            if (line := file.readline(1000)) == "\n" or line.rstrip("\n") not in ours:
                raise UsageError(f"{path} holds something else already. Give --csv another name.")
