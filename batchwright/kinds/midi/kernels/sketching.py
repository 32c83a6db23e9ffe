"""MinHash over runs of pitch intervals."""

import numpy as np

from batchwright.bpe.kernels import kernel, scramble

INTERVALS = 8  # A byte each, so that a run fills 64 bits.


@kernel
def min_hashes(voices: np.ndarray, pitches: np.ndarray, count: int) -> np.ndarray:
    """One byte of each of `count` least hashes, or none if no voice has a whole run."""
    factors, terms = np.empty(count, np.uint32), np.empty(count, np.uint32)
    for k in range(count):
        bits = scramble(np.uint64(k + 1))
        factors[k], terms[k] = bits >> np.uint64(32) | np.uint64(1), bits
    least = np.full(count, 2**32 - 1, np.uint32)
    run, length, found = np.uint64(0), 0, False
    for at in range(1, len(pitches)):
        run = run << np.uint64(8) | np.uint64(128 + pitches[at] - pitches[at - 1])
        length = length + 1 if voices[at] == voices[at - 1] else 0
        if length >= INTERVALS:
            hashed, found = np.uint32(scramble(run) >> np.uint64(32)), True
            for k in range(count):
                least[k] = min(least[k], np.uint32(hashed * factors[k] + terms[k]))
    signature = np.empty(count if found else 0, np.uint8)
    for k in range(len(signature)):
        signature[k] = scramble(np.uint64(least[k])) >> np.uint64(56)
    return signature
