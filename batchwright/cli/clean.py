from typing import Annotated

from cyclopts import Parameter

from batchwright import terminal


def clean(
    *, everything: Annotated[bool, Parameter(name="--all")] = False, dry_run: bool = False
) -> None:
    """Show the size of the caches, and trim them to what the datasets still use.

    This changes no result, although a later build may take longer. To trim DVC's own cache, use
    `dvc gc`.

    Example: `batchwright clean --dry-run`

    Parameters
    ----------
    everything
        Empty the caches altogether.
    dry_run
        Show the sizes, and delete nothing.
    """
    from batchwright.tasks.cleaning import cache_sizes, trim_caches
    from batchwright.workspace import Workspace

    workspace = Workspace.find()
    before = cache_sizes(workspace)
    if not dry_run:
        with workspace.exclusive():
            trim_caches(workspace, everything)
    after = cache_sizes(workspace)
    for what, nbytes in before.items():
        left = "" if dry_run else f", now {terminal.size(after[what])}"
        terminal.show(f"{what}: {terminal.size(nbytes)}{left}")
