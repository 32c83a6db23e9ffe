"""What the tests' workers would each import, imported once in the process that forks them.

Commands that a test starts are not affected, so they show that a worker needs none of this.
"""

import gc
import pkgutil
from importlib import import_module

from numba.core.registry import cpu_target

from batchwright import similarity
from batchwright.registry import SHIPPED

for module in (
    *(f"{package}.kind" for package in (*SHIPPED.values(), "batchwright_text")),
    *(found.name for found in pkgutil.iter_modules(similarity.__path__, "batchwright.similarity.")),
    *("batchwright.work.partitions", "pyarrow.parquet", "rasterio", "tokenizers"),
):
    import_module(module)
cpu_target.target_context.refresh()  # Numba does this before it loads its first kernel.
gc.freeze()
