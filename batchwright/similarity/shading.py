"""Compares faint pictures, such as haze, water or sky, whose texture does not survive JPEG.

Their copies agree to within a level or two everywhere. So do many unrelated ones, and what counts
is how unlikely it is that their shading agrees by chance, from its broadest curves to its finest.
"""

import numpy as np

_DEGREE = 24
_ROUNDING = 0.6  # What rounding to whole levels leaves in each term, with a margin.
_LEAST_RANGE = 5  # Of levels. Less may be a block or two that JPEG left on flat ground.

# Polynomials, since smooth shading has few such terms, whereas it has waves of every frequency.
_CURVES = np.linalg.qr(np.polynomial.legendre.legvander(np.linspace(-1, 1, 64), _DEGREE))[0].T[1:]
# Terms along one axis alone are left out: all the tiles along a horizon have those in common.
_DEGREES = np.add.outer(np.arange(1, _DEGREE + 1), np.arange(1, _DEGREE + 1)).ravel()
_TERMS = np.bincount(_DEGREES)[: _DEGREE + 1]


def has_shading(grey: np.ndarray, side: int) -> bool:
    """Whether a perfect copy could be told from chance. `side` is the picture's shorter one."""
    return bool(np.ptp(grey) >= _LEAST_RANGE) and is_beyond_chance(grey, grey, side)


def is_beyond_chance(ours: np.ndarray, theirs: np.ndarray, side: int) -> bool:
    """A small picture needs more evidence, as it has few of JPEG's blocks, whose patterns recur."""
    return _evidence(ours, theirs) >= 30 + 1500 / side


def is_within_noise(ours: np.ndarray, theirs: np.ndarray, side: int) -> bool:
    """Whether two thumbnails differ by no more levels than saving a picture changes them."""
    apart, noise = ours - theirs, 0.8 + 55 / side
    if np.vdot(apart, apart) > apart.size * noise**2:
        return False
    broadly = apart.reshape(8, 8, 8, 8).mean(axis=(1, 3))
    return bool(np.mean(broadly**2) <= (0.4 * noise) ** 2)


def _evidence(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The logarithm of the odds against chance, from the correlation among each degree's terms."""
    a, b = ((_CURVES @ grey @ _CURVES.T).ravel() for grey in (ours, theirs))
    shared, total = (
        np.bincount(_DEGREES, terms)[2 : _DEGREE + 1]
        for terms in (2 * a * b, a * a + b * b + 2 * _ROUNDING**2)
    )
    return float(-_TERMS[2:] @ np.log1p(-np.square((shared / total).clip(0))) / 2)
