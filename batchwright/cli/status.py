from collections.abc import Mapping
from typing import Annotated

from cyclopts import Parameter

from batchwright import terminal

AsJson = Annotated[bool, Parameter(name="--json")]
_COUNTS = ("read", "accepted", "rejected")


def status(*names: str, as_json: AsJson = False) -> None:
    """Say whether each dataset is up to date, without building anything.

    A dataset is `fresh` if it matches its source and settings, and `stale` if a run has work to do.
    It is `failed` if a run would fail again, and `no_source` if its source is absent.

    Example: `batchwright status --json`

    Parameters
    ----------
    names
        The datasets to check. By default, it checks them all.
    as_json
        Print the result as JSON.
    """
    import json

    from batchwright.context import Context
    from batchwright.tasks.freshness import freshness
    from batchwright.workspace import Workspace
    from batchwright.workspace.params import chosen_names

    workspace = Workspace.find()
    datasets: dict[str, dict[str, object]] = {}
    for name in chosen_names(workspace, names):
        context = Context.load(workspace, name)
        found = freshness(context)
        verdict: Mapping[str, object] = found.outcome.verdict or {}
        datasets[name] = {
            "kind": context.kind.name,
            "state": found.state,
            **{key: verdict.get(key) for key in _COUNTS},
            "fingerprint": found.outcome.fingerprint,
        }
        if not as_json:
            counts = "".join(f", {verdict[key]:,} {key}" for key in _COUNTS if verdict)
            terminal.show(f"{name} ({context.kind.name}): {found.state}{counts}")
            if found.reason:
                terminal.show(f"  {found.reason}")
    if as_json:
        terminal.show(json.dumps({"datasets": datasets}, indent=2))
    elif not datasets:
        terminal.show("There are no datasets yet. Add one: `batchwright add NAME SOURCE`.")
    for folder in () if names else workspace.leftovers(datasets):
        place = folder.relative_to(workspace.root)
        terminal.say(f"{place} belongs to no dataset in params.yaml. You can delete it.")
