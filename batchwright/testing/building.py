"""Builds datasets with the real stages in this process, which is quicker than either driver."""

import json
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from batchwright.context import Context
from batchwright.store.hashing import sha256_file
from batchwright.tasks.running import run_stale_stages
from batchwright.workspace import Workspace
from batchwright.workspace.params import read_yaml

Folder = str | os.PathLike[str]


def configure(root: Folder, name: str, **settings: Any) -> Path:
    """Writes one dataset's settings, in place of any that it had, and returns the workspace."""
    root = Path(root).resolve()
    root.mkdir(parents=True, exist_ok=True)
    (root / "dvc.yaml").touch()
    params = dict(read_yaml(root / "params.yaml"))
    params.setdefault("datasets", {})[name] = settings
    text = json.dumps(params, indent=1, default=str, ensure_ascii=False)
    (root / "params.yaml").write_text(text, encoding="utf-8")
    return root


def build(root: Folder, name: str, through: str = "loader", **settings: Any) -> Path:
    """Builds a dataset in this process, without Prefect or DVC, and returns the workspace.

    Any `settings` first replace those that the dataset had. Stages that are up to date are skipped,
    and so are those after the stage `through`.
    """
    root = configure(root, name, **settings) if settings else Path(root).resolve()
    # Worker processes import the main module, and a script with no guard would build in each.
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        run_stale_stages(Context.load(Workspace(root), name), through)
    finally:
        sys.modules["__main__"] = main
    return root


def artifact_hashes(root: Folder, name: str = "") -> dict[str, str]:
    """The hash of every built file of one dataset, or of all."""
    return file_hashes(Workspace(Path(root)).built / name)


def file_hashes(folder: Path) -> dict[str, str]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): sha256_file(path) for path in paths}
