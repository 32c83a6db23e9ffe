"""Exact byte pair encoding over integer ids. Numba is imported only when a kernel first runs."""

from batchwright.bpe.lists import (
    apply_bpe,
    default_no_merge_ids,
    effective_vocab_size,
    train_bpe,
    unapply_bpe,
)
from batchwright.bpe.storage import load, save

__all__ = [
    "apply_bpe",
    "default_no_merge_ids",
    "effective_vocab_size",
    "load",
    "save",
    "train_bpe",
    "unapply_bpe",
]
