"""Writes a small tokenizer.json itself, since versions of `tokenizers` build one differently."""

import json
import re
from pathlib import Path

_CONTROL_TOKENS = (
    *("<|endoftext|>", "<|im_start|>", "<|im_end|>"),
    *("<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"),
)
_WORD = re.compile(r" ?[^\W\d_]+| ?\d+| ?(?:[^\s\w]|_)+|\s+")


def write_tokenizer(path: Path, texts: list[str]) -> None:
    """Byte-level BPE whose merges spell the words of `texts`, from left to right."""
    letters, texts = _letters_of_bytes(), [*texts, "system", "user", "assistant"]
    found = (word.encode() for text in texts for word in _WORD.findall(text))
    words = sorted({"".join(letters[byte] for byte in word) for word in found})
    merges = dict.fromkeys((word[:end], word[end]) for word in words for end in range(1, len(word)))
    # A space binds first, or a word would merge without the space before it.
    ordered = sorted(merges, key=lambda pair: not pair[0].startswith(letters[ord(" ")]))
    pieces = [*sorted(letters), *map("".join, ordered)]
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": number, "content": token, **plain, "special": token in _CONTROL_TOKENS}
        for number, token in enumerate((*_CONTROL_TOKENS, "<think>", "</think>"), len(pieces))
    ]
    level = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": True,
    }
    vocab = {piece: number for number, piece in enumerate(pieces)}
    document = {
        "version": "1.0",
        "added_tokens": added,
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": vocab, "merges": ordered},
    }
    path.write_text(json.dumps(document, ensure_ascii=False), encoding="utf-8")


def _letters_of_bytes() -> list[str]:
    """Visible Latin-1 characters stand for themselves, and other bytes take 256 and up."""
    spare = map(chr, range(256, 512))
    return [c if c.isprintable() and c != " " else next(spare) for c in map(chr, range(256))]
