"""The compiled loops over hashes. They check nothing: their callers do."""

import numpy as np

from batchwright.bpe.kernels import helper, kernel, scramble


@kernel
def least_hashes(values: np.ndarray, count: int) -> np.ndarray:
    """MinHash: the share of equal places in two results estimates their Jaccard similarity."""
    factors, terms = _hash_functions(count)
    least = np.full(count, 2**32 - 1, np.uint32)
    for value in values:
        _lower(least, value, factors, terms)
    result = np.empty(count, np.uint8)
    for k in range(count):
        result[k] = scramble(np.uint64(least[k])) >> np.uint64(56)
    return result


@kernel
def edits_to_contain(
    words: np.ndarray,
    texts: np.ndarray,
    asked: np.ndarray,
    questions: np.ndarray,
    allowed: np.ndarray,
) -> np.ndarray:
    """For each span of `texts`, the fewest edits after which it holds that of `questions`.

    Those are spans of `words` and of `asked`. A result above `allowed` may be too low.
    """
    edits, present = np.empty(len(texts), np.int64), np.full(2**14, -1, np.int64)
    for pair in range(len(texts)):
        text = words[texts[pair, 0] : texts[pair, 1]]
        question = asked[questions[pair, 0] : questions[pair, 1]]
        for word in text:
            present[word & (2**14 - 1)] = pair
        edits[pair] = 0
        for word in question:
            edits[pair] += present[word & (2**14 - 1)] != pair
        if edits[pair] > allowed[pair]:
            continue
        costs, edits[pair] = np.arange(len(question) + 1), len(question)
        for word in text:
            diagonal = 0
            for k in range(len(question)):
                cost = min(diagonal + (word != question[k]), costs[k] + 1, costs[k + 1] + 1)
                diagonal, costs[k + 1] = costs[k + 1], cost
            edits[pair] = min(edits[pair], costs[-1])
    return edits


@helper
def _hash_functions(count: int) -> tuple[np.ndarray, np.ndarray]:
    factors, terms = np.empty(count, np.uint32), np.empty(count, np.uint32)
    for k in range(count):
        bits = scramble(np.uint64(k + 1))
        factors[k], terms[k] = bits >> np.uint64(32) | np.uint64(1), bits
    return factors, terms


@helper
def _lower(least: np.ndarray, value: np.uint64, factors: np.ndarray, terms: np.ndarray) -> None:
    hashed = np.uint32(scramble(value) >> np.uint64(32))
    for k in range(len(least)):
        least[k] = min(least[k], np.uint32(hashed * factors[k] + terms[k]))
