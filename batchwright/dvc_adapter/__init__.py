"""The only code that uses DVC's internals. It runs each stage of dvc.yaml by itself."""

from typing import TYPE_CHECKING

from batchwright.lazy import lazy_exports

if TYPE_CHECKING:
    from batchwright.dvc_adapter.cache import damaged_cache_entries
    from batchwright.dvc_adapter.graph import Graph, Step, end_commands, open_graph
    from batchwright.dvc_adapter.repository import CommandFailed

__all__ = ["CommandFailed", "Graph", "Step", "damaged_cache_entries", "end_commands", "open_graph"]

__getattr__ = lazy_exports(
    __name__,
    {
        "cache": ["damaged_cache_entries"],
        "graph": ["Graph", "Step", "end_commands", "open_graph"],
        "repository": ["CommandFailed"],
    },
)
