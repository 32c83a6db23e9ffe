"""Importing this readies a process for per-sample work. Workers are forked from one that has."""

import ctypes
import gc
import os
from importlib import import_module

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

# There is a process a core already, and results must not depend on thread counts.
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
# glibc would hand each picture's memory back, and faulting it in again takes as long as decoding.
if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
    mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # The most that it allows.
    mallopt(_M_TRIM_THRESHOLD, 128 << 20)
# A partition is millions of small objects with no cycle, which the collector would keep searching.
gc.set_threshold(100_000, 5, 20)
for module in ("numpy", "batchwright.work.measuring", "batchwright.workspace.checking"):
    import_module(module)
