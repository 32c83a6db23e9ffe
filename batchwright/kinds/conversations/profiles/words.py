"""Tokenizes text a word at a time, and remembers the ids of recent words.

A lookup costs a small fraction of what `tokenizers` 0.x spends on a word. It gives the same ids
only if the tokenizer never looks across the places where we cut, so `_cuts_at_spaces` reads that
from the tokenizer's own description. Any other tokenizer is given each text whole, and so is every
tokenizer under 1.x, which is quicker than our lookups.
"""

from __future__ import annotations

import json
import re
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import TypedDict

from batchwright.kinds.conversations.profiles.tokenizing import COMPILES, Tokenizer

_MOST_WORDS = 60_000  # In each of two generations, which together take about 20 MB.
_LONGEST_WORD = 64
_ID_BYTES = array("i").itemsize
# A word begins at a space that follows anything but white space. U+180E was white space once.
_WORD = re.compile(r" *[^ ]+(?:(?<=[\s\u180e]) +[^ ]*)*| +")

_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SIGNS = r" ?[^\s\p{L}\p{N}]+"
# None of these looks behind, or matches a space after anything but white space. Each looks ahead
# only from white space. So each finds the same pieces in a word alone as within its text.
KNOWN_PATTERNS = {
    name: "|".join([*alternatives, _SPACES])
    for name, alternatives in {
        "Qwen": (_SUFFIX, _LEAD + r"\p{L}+", r"\p{N}", _SIGNS + r"[\r\n]*"),
        "Qwen3.5": (
            *(_SUFFIX, _LEAD + r"[\p{L}\p{M}]+", r"\p{N}"),
            r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*",
        ),
        "Llama 3": (_SUFFIX, _LEAD + r"\p{L}+", r"\p{N}{1,3}", _SIGNS + r"[\r\n]*"),
        "o200k": (
            *(f"{_LEAD}{_UPPER}*{_LOWER}+{_SUFFIX}?", f"{_LEAD}{_UPPER}+{_LOWER}*{_SUFFIX}?"),
            *(r"\p{N}{1,3}", _SIGNS + r"[\r\n/]*"),
        ),
        "Tekken": (
            *(f"{_LEAD}{_UPPER}*{_LOWER}+", f"{_LEAD}{_UPPER}+{_LOWER}*"),
            *(r"\p{N}", _SIGNS + r"[\r\n/]*"),
        ),
    }.items()
}

_Step = dict[str, object]


class _AddedToken(TypedDict):
    content: str
    normalized: bool
    lstrip: bool
    rstrip: bool
    single_word: bool


class _Description(TypedDict, total=False):
    """The parts of a tokenizer.json that decide where text may be cut."""

    added_tokens: list[_AddedToken]
    normalizer: _Step | None
    pre_tokenizer: _Step | None
    post_processor: _Step | None
    model: _Step


class _RecentWords(dict[str, bytes]):
    """A word that goes unused while the table fills twice is forgotten."""

    def __init__(self, tokenize: Callable[[str], array[int]]) -> None:
        self._tokenize, self._older = tokenize, dict[str, bytes]()

    def __missing__(self, word: str) -> bytes:
        ids = self._older.get(word) or self._tokenize(word).tobytes()
        if len(word) <= _LONGEST_WORD:
            if len(self) >= _MOST_WORDS:
                self._older = dict(self)
                self.clear()
            self[word] = ids
        return ids


class WordTokenizer:
    """Gives the ids of `tokenizer.encode(text, add_special_tokens=False)`."""

    def __init__(self, tokenizer: Tokenizer, content: bytes) -> None:
        """`content` is the tokenizer.json that `tokenizer` was loaded from."""
        self._tokenizer, self._content = tokenizer, content
        self._ids_of = _RecentWords(self._whole).__getitem__
        self._offsets_in = lru_cache(4096)(self._offsets)

    def ids(self, text: str) -> array[int]:
        if self._added is None:
            return self._whole(text)
        return array("i", b"".join(map(self._ids_of, self._words(text, self._added))))

    @cached_property
    def locates(self) -> bool:
        """Whether `locate` may be called."""
        steps = _steps(self._description.get("post_processor"), "processors")
        return self._added is not None and not any(step.get("trim_offsets") for step in steps)

    def locate(self, text: str, spans: Sequence[tuple[int, int]]) -> tuple[array[int], list[slice]]:
        """The ids, and for each span of characters, the places of the tokens that overlap it."""
        words = self._words(text, self._added) if self._added else [text]
        pieces = list(map(self._ids_of, words))
        starts = [0, *accumulate(map(len, words))]
        sizes = [0, *accumulate(map(len, pieces))]

        def place(position: int, is_start: bool) -> int:
            number = bisect_right(starts, position) - 1
            before, inside = sizes[number] // _ID_BYTES, position - starts[number]
            if not inside:
                return before
            word = words[number]
            offsets = (self._offsets_in if len(word) <= _LONGEST_WORD else self._offsets)(word)
            return before + sum(b <= inside if is_start else a < inside for a, b in offsets)

        places = [slice(place(start, True), place(stop, False)) for start, stop in spans]
        return array("i", b"".join(pieces)), places

    def _whole(self, text: str) -> array[int]:
        return array("i", self._tokenizer.encode(text, add_special_tokens=False).ids)

    def _offsets(self, word: str) -> list[tuple[int, int]]:
        return self._tokenizer.encode(word, add_special_tokens=False).offsets

    @staticmethod
    def _words(text: str, added: re.Pattern[str]) -> list[str]:
        sections = iter(added.split(text))
        words = _WORD.findall(next(sections))
        for token, section in zip(sections, sections, strict=True):
            words.append(token)
            words += _WORD.findall(section)
        return words

    @cached_property
    def _description(self) -> _Description:
        description: _Description = json.loads(self._content.decode("utf-8-sig"))
        description["model"] = {
            "dropout": description["model"].get("dropout")
        }  # The rest is large.
        return description

    @cached_property
    def _added(self) -> re.Pattern[str] | None:
        """Finds the tokens that are taken out before all else. None if text may not be cut."""
        if COMPILES or not _cuts_at_spaces(self._description):
            return None
        added = self._description.get("added_tokens", ())
        longest_first = sorted((t["content"] for t in added if not t["normalized"]), key=len)[::-1]
        return re.compile(f"({'|'.join(map(re.escape, filter(None, longest_first))) or '(?!)'})")


def _cuts_at_spaces(description: _Description) -> bool:
    for token in description.get("added_tokens", ()):
        looks_around = token["lstrip"] or token["rstrip"] or token["single_word"]
        if looks_around or (token["normalized"] and " " in token["content"]):
            return False
    # NFC joins nothing to a space, and turns nothing into one.
    if any(step["type"] != "NFC" for step in _steps(description.get("normalizer"), "normalizers")):
        return False
    steps = list(_steps(description.get("pre_tokenizer"), "pretokenizers"))
    if not steps or description["model"].get("dropout"):
        return False
    *splits, last = steps
    if last["type"] != "ByteLevel" or last.get("add_prefix_space", True):
        return False
    patterns = [step for step in splits if step["type"] != "Digits"]
    # ByteLevel's own pattern is GPT-2's, of which all that is said of the known ones is true.
    return all(map(_is_known, patterns)) and bool(patterns or last.get("use_regex", True))


def _is_known(split: _Step) -> bool:
    return (
        split["type"] == "Split"
        and (split["behavior"], split["invert"]) in (("Isolated", False), ("Removed", True))
        and any(split["pattern"] == {"Regex": known} for known in KNOWN_PATTERNS.values())
    )


def _steps(step: object, key: str) -> Iterator[_Step]:
    """The steps of one stage of a tokenizer. A sequence lists its own under `key`."""
    if isinstance(step, dict) and step["type"] == "Sequence":
        for inner in step[key]:
            yield from _steps(inner, key)
    elif isinstance(step, dict):
        yield step
