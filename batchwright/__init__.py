"""Turns raw training data into validated, versioned PyTorch DataLoaders."""

from typing import TYPE_CHECKING

from batchwright.errors import BatchwrightError, Rejected
from batchwright.lazy import lazy_exports

if TYPE_CHECKING:
    from batchwright.loading.loader import create_loader
    from batchwright.loading.mixing import mix
    from batchwright.loading.opening import open_dataset
    from batchwright.store.table import sample_table

__version__ = "0.1.0"
__all__ = ["BatchwrightError", "Rejected", "create_loader", "mix", "open_dataset", "sample_table"]

__getattr__ = lazy_exports(
    __name__,
    {
        "loading.loader": ["create_loader"],
        "loading.mixing": ["mix"],
        "loading.opening": ["open_dataset"],
        "store.table": ["sample_table"],
    },
)
