"""Builds datasets with the real stages in this process, which is quicker than either driver."""

import json
import sys
from pathlib import Path

from batchwright.context import Context
from batchwright.params import read_yaml
from batchwright.tasks.running import is_current, run_stage
from batchwright.workspace import STAGES, Workspace


def configure(root, name, **settings):
    """Writes one dataset's settings, in place of any that it had."""
    root = Path(root).resolve()
    root.mkdir(parents=True, exist_ok=True)
    (root / "dvc.yaml").touch()
    params = dict(read_yaml(root / "params.yaml"))
    params.setdefault("datasets", {})[name] = settings
    text = json.dumps(params, indent=1, default=str, ensure_ascii=False)
    (root / "params.yaml").write_text(text, encoding="utf-8")
    return root


def build(root, name, through="loader", **settings):
    """Runs the stale stages, after writing `settings` if there are any. Returns the workspace."""
    root = configure(root, name, **settings) if settings else Path(root).resolve()
    main = sys.modules["__main__"]
    if getattr(main, "__file__", None) == "<stdin>":
        del main.__file__  # Worker processes would try to import it.
    context = Context.load(Workspace(root), name)
    for stage in STAGES[: STAGES.index(through) + 1]:
        if stage == "manifest" or not is_current(context.folder, stage):
            run_stage(context, stage)
    return root
