"""Importing this readies a process for per-sample work. Workers are forked from one that has."""

import ctypes
import gc
import os
from importlib import import_module

from batchwright.work.machine import ONE_THREAD

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

os.environ.update(ONE_THREAD)
# glibc would hand each picture's memory back, and faulting it in again takes as long as decoding.
if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
    mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # The most that it allows.
    mallopt(_M_TRIM_THRESHOLD, 128 << 20)
# A partition is millions of small objects with no cycle, which the collector would keep searching.
gc.set_threshold(100_000, 5, 20)
for module in ("work.guarded", "work.measuring", "workspace.checking"):
    import_module(f"batchwright.{module}")
