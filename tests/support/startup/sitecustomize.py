"""Spares the hundreds of processes that the tests start most of their search for garbage.

The search at exit alone is slow once torch or Prefect is imported. `make test-install` runs the
commands without this.
"""

import atexit
import gc

gc.set_threshold(100_000, 5, 20)
atexit.register(gc.freeze)
