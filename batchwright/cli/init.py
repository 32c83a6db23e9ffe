from pathlib import Path

from batchwright import terminal


def init(folder: Path = Path(), /, *, demo: bool = False) -> None:
    """Make a folder into a workspace, which holds your settings and what is built from them.

    The workspace is a git and DVC repository. If the folder is one already, it keeps all that it
    has.

    Example: `batchwright init my-data --demo`

    Parameters
    ----------
    folder
        The folder to use. It is created if it does not exist.
    demo
        Also generate a small dataset of each kind, with a few bad samples on purpose.
    """
    import shlex

    from batchwright.workspace import expanded
    from batchwright.workspace.scaffold import add_demo, create_workspace

    workspace = create_workspace(expanded(folder).resolve())
    terminal.show(f"{workspace.root} is a workspace.")
    if demo and (names := add_demo(workspace)):
        terminal.show(f"Generated in data/demo: {', '.join(names)}.")
    move = "" if workspace.root == Path.cwd() else f"cd {shlex.quote(str(folder))} && "
    terminal.show(f"Next: {move}batchwright {'run' if demo else 'add NAME SOURCE'}")
