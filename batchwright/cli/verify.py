from batchwright import terminal
from batchwright.errors import BatchwrightError


def verify(*names: str) -> int:
    """Check that no built file has been damaged, by comparing each with its hash.

    The command exits with 1 if it finds damage, which `batchwright run` then repairs.

    Example: `batchwright verify songs`

    Parameters
    ----------
    names
        The datasets to check. By default, it checks them all.
    """
    from batchwright.store.verifying import faults_of
    from batchwright.workspace import Workspace
    from batchwright.workspace.params import chosen_names

    workspace, is_sound = Workspace.find(), True
    chosen, in_cache = chosen_names(workspace, names), {}
    if (workspace.root / ".dvc").is_dir() and (workspace.root / "dvc.lock").exists():
        from batchwright.dvc_adapter import damaged_cache_entries

        try:
            in_cache = damaged_cache_entries(workspace, chosen)
        except BatchwrightError as error:
            terminal.say(f"DVC's cache is not checked. {error}")
    for name in chosen:
        if not (workspace.built / name).exists() and not names:
            terminal.show(f"{name}: not built")
            continue
        faults = list(faults_of(workspace, name))
        faults += [(entry, "is damaged in DVC's cache") for entry in in_cache.get(name, ())]
        terminal.show(f"{name}: {'damaged' if faults else 'intact'}")
        for path, fault in faults:
            terminal.show(f"  {str(path).removeprefix(f'{workspace.root}/')} {fault}")
        is_sound = is_sound and not faults
    if not is_sound:
        terminal.say("`batchwright run` repairs it. Without the source, use `dvc pull --force`.")
    return 0 if is_sound else 1
