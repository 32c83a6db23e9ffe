"""Compares names as people write them."""

import unicodedata
from functools import lru_cache


@lru_cache(4096)
def folded(text: str) -> str:
    """The same for spellings that differ only in case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
