from typing import Annotated

from cyclopts import Parameter

from batchwright import terminal


def add(
    name: str,
    source: str,
    /,
    *,
    kind: str | None = None,
    assignments: Annotated[list[str] | None, Parameter(name="--set", json_list=False)] = None,
) -> None:
    """Add a dataset to params.yaml, after working out the kind and layout of its files.

    This builds nothing. It prints the settings that it chose, and `batchwright run` then uses them.

    Example: `batchwright add songs ~/midi --set split.valid=0.05`

    Parameters
    ----------
    name
        The name to give the dataset.
    source
        A folder, an archive or a manifest, on disk or at a URL such as s3://bucket/folder. It is
        never changed.
    kind
        The kind of data: midi, conversations or change. By default, the files decide.
    assignments
        A setting for the dataset, written as KEY=VALUE with the value in YAML. You can give the
        option several times.
    """
    import json

    from batchwright.settings import value_at
    from batchwright.workspace import Workspace
    from batchwright.workspace.adding import new_entry, parse_assignments
    from batchwright.workspace.params import save_dataset

    workspace = Workspace.find()
    entry, found = new_entry(workspace, name, source, kind, parse_assignments(assignments or []))
    save_dataset(workspace, name, entry)
    terminal.show(f"Added {name} ({entry['kind']}) to params.yaml: {found.summary.rstrip('.')}.")
    for setting in found.settings:
        terminal.show(f"  {setting}: {json.dumps(value_at(entry, setting), ensure_ascii=False)}")
    for note in found.notes:
        terminal.show(f"  note: {note}")
    if found.is_blocked:
        terminal.show("A run is unlikely to build it until you have followed the notes.")
    terminal.show(f"{'Then' if found.is_blocked else 'Next'}: batchwright run {name}")
