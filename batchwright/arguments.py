"""Checks of the numbers that callers pass to public functions."""

import numbers
from typing import TypeGuard

from batchwright.errors import UsageError


def is_integer(value: object) -> TypeGuard[int]:
    return type(value) is int or (isinstance(value, numbers.Integral) and type(value) is not bool)


def whole_number(name: str, value: object, least: int = 1, most: int | None = None) -> int:
    if not is_integer(value) or value < least or (most is not None and value > most):
        bounds = f"from {least} up" if most is None else f"from {least} to {most}"
        raise UsageError(f"{name} must be a whole number {bounds}, not {value!r}.")
    return int(value)


def probability(name: str, value: float) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= value <= 1:
        raise UsageError(f"{name} must be a probability from 0 to 1, not {value!r}.")
    return float(value)
