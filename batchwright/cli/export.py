from pathlib import Path

from batchwright import terminal


def export(name: str, /, *, out: Path, dialect: str | None = None) -> None:
    """Write out each split's accepted samples and their weights, for use in another trainer.

    Example: `batchwright export chats --out exported --dialect sharegpt`

    Parameters
    ----------
    name
        The name of the dataset.
    out
        The folder to write to. It must be new, empty, or hold an earlier export.
    dialect
        The form in which to write conversations, such as `messages` or `sharegpt`. By default, it
        is that of the source.
    """
    from batchwright.context import Context
    from batchwright.tasks.exporting import export_dataset
    from batchwright.workspace import Workspace, expanded

    written = export_dataset(Context.load(Workspace.find(), name), expanded(out), dialect)
    terminal.show(f"Wrote {', '.join(written)} to {out}.")
