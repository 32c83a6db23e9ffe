"""Reads a file of any version from DVC's cache or its remote, by the file's hash."""

import logging
import os
from pathlib import Path

from dvc.exceptions import DvcException
from dvc.logger import set_loggers_level
from dvc.repo import Repo

from batchwright.errors import BatchwrightError
from batchwright.workspace import Workspace


class StoredFiles:
    """It takes no lock and keeps the current folder, so a server's threads may use it."""

    def __init__(self, workspace: Workspace) -> None:
        os.environ["DVC_NO_ANALYTICS"] = "1"
        try:
            with set_loggers_level(logging.CRITICAL), Repo(str(workspace.root)) as repo:
                self._repo = repo
        except DvcException as error:
            raise BatchwrightError(f"DVC cannot open the workspace: {error}") from None

    def in_cache(self, md5: str) -> Path | None:
        path = Path(self._repo.cache.local.oid_to_path(md5))
        return path if path.is_file() else None

    def download(self, md5: str, to: Path) -> Path | None:
        """None if there is no default remote. Each type of remote raises errors of its own."""
        if not self._repo.config["core"].get("remote"):
            return None
        with set_loggers_level(logging.CRITICAL):
            stored = self._repo.cloud.get_remote_odb().get(md5)
            stored.fs.get_file(stored.path, str(to))
        return to
