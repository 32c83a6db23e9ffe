"""Importing this readies a process for per-sample work. Workers are forked from one that has."""

import os
from importlib import import_module

# There is a process a core already, and results must not depend on thread counts.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
for module in ("numpy", "batchwright.context"):
    import_module(module)
