"""Importing this readies a worker, or the process that forks workers, for judging rows."""

import gc
from importlib import import_module

from batchwright.lazy import postponed
from batchwright.validation.checker import quiet

gc.disable()
# Few expectations need these, and they are a third of its time and memory.
with quiet(), postponed("scipy.stats", "altair"):
    import_module("great_expectations")
gc.freeze()
gc.enable()
