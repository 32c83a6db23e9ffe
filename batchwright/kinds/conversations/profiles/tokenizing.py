"""Hides the differences between `tokenizers` 0.x and 1.x, in which a tokenizer must be compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import tokenizers

from batchwright.errors import UsageError

Tokenizer = Any
"""A `Tokenizer` of 0.x or a `CompiledTokenizer` of 1.x: either encodes, decodes and finds ids."""


class Tokenized(Protocol):
    ids: list[int]


Encode = Callable[..., Tokenized]

COMPILES = hasattr(tokenizers.Tokenizer, "compile")
"""Whether this is 1.x."""


def load_tokenizer(content: bytes) -> Tokenizer:
    """From a tokenizer.json, without any padding or truncation that it asks for."""
    try:
        tokenizer: Tokenizer = tokenizers.Tokenizer.from_str(content.decode("utf-8-sig"))
        if COMPILES:
            tokenizer.padding = tokenizer.truncation = None
            return tokenizer.compile()
    except Exception as error:  # tokenizers raises nothing narrower.
        raise UsageError(
            f"`tokenizer` is not a Hugging Face tokenizer.json ({str(error)[:100]}). Correct it."
        ) from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def special_tokens(tokenizer: Tokenizer) -> dict[int, str]:
    added = getattr(tokenizer, "added_tokens", None) or tokenizer.get_added_tokens_decoder()
    return {number: token.content for number, token in added.items() if token.special}


def literal_encoder(content: bytes) -> Encode:
    """An `encode` that reads special tokens as plain text."""
    tokenizer = load_tokenizer(content)
    if COMPILES:
        return partial(tokenizer.encode, encode_special_tokens=True)
    tokenizer.encode_special_tokens = True
    return tokenizer.encode
