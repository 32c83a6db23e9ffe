"""A workspace: where its files are, its params.yaml, and how it and its datasets are set up."""

from batchwright.sources.folders import BUILT_MARK
from batchwright.sources.paths import expanded
from batchwright.workspace.layout import Workspace, scripts_folder

__all__ = ["BUILT_MARK", "Workspace", "expanded", "scripts_folder"]
