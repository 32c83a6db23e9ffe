from pathlib import Path

from batchwright import terminal


def export(name: str, /, *, out: Path, dialect: str | None = None) -> None:
    """Write each split's accepted samples, and the training weights, for other trainers.

    Example: `batchwright export chats --out exported --dialect sharegpt`

    Parameters
    ----------
    name
        The dataset.
    out
        A new or empty folder, or that of an earlier export.
    dialect
        For conversations, the dialect to write. Default: the source's.
    """
    from batchwright.context import Context
    from batchwright.tasks.exporting import export_dataset
    from batchwright.workspace import Workspace, expanded

    written = export_dataset(Context.load(Workspace.find(), name), expanded(out), dialect)
    terminal.show(f"Wrote {', '.join(written)} to {out}.")
