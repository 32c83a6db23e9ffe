"""The compiled loops. They check nothing: their callers do.

Numba's cache notices a change only in a kernel's own file, so kernels call no other file's.
"""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles on first use, without the GIL, and caches beside the source or in the home folder."""
    try:
        return numba.njit(function, nogil=True, cache=True)
    except RuntimeError:  # Neither is writable, so each process must compile for itself.
        return numba.njit(function, nogil=True)


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels call: it is cached with them, and needs no Python wrapper."""
    return numba.njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True)
