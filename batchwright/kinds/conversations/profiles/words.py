"""Tokenizes text a word at a time, and remembers the ids of recent words.

A lookup costs a small fraction of what `tokenizers` 0.x spends on a word. It gives the same ids
only if the tokenizer never looks across the places where we cut, so `cutting.py` reads that
from the tokenizer's own description. Any other tokenizer is given each text whole, and so is every
tokenizer under 1.x, which is quicker than our lookups.
"""

from __future__ import annotations

import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache

from batchwright.kinds.conversations.profiles.cutting import Cuts, cuts_of
from batchwright.kinds.conversations.profiles.tokenizing import COMPILES, Tokenizer

_MOST_WORDS = 60_000  # In each of a table's two generations.
_LONGEST_WORD = 64
_ID_BYTES = array("i").itemsize
_WHITE = re.compile(r"[\s\u180e]")  # U+180E was white space once.
_WORD = re.compile(rf" *[^ ]+(?:(?<={_WHITE.pattern}) +[^ ]*)*| +")
"""A word begins at a space that follows anything but white space."""
_FEWEST_TOGETHER = 16
_Sections = tuple[list[str], list[bytes]]
"""The parts of a text, of which every other one is an added token, and the ids of each."""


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
        self._expected: dict[str, _Sections] = {}

    def ids(self, text: str) -> array[int]:
        if self._cuts is None:
            return self._whole(text)
        return array("i", b"".join(self._sections(text)[1]))

    @contextmanager
    def expecting(self, texts: Sequence[str]) -> Iterator[None]:
        """Tokenizes these together, which takes far less time than one by one, for use within."""
        if self._cuts is not None and len(texts) >= _FEWEST_TOGETHER:
            from batchwright.kinds.conversations.profiles.word_batches import ids_by_words

            split = list(map(self._cuts.added.split, texts))
            plain = [section for sections in split for section in sections[::2]]
            found, first = ids_by_words(plain, self._ids_of, _WHITE), 0
            for text, sections in zip(texts, split, strict=True):
                ids = [b""] * len(sections)
                ids[::2] = found[first : (first := first + len(sections) // 2 + 1)]
                ids[1::2] = map(self._ids_of, sections[1::2])
                self._expected[text] = sections, ids
        try:
            yield
        finally:
            self._expected.clear()

    @property
    def locates(self) -> bool:
        """Whether `locate` may be called."""
        return self._cuts is not None and self._cuts.keeps_offsets

    def locate(self, text: str, spans: Sequence[tuple[int, int]]) -> tuple[array[int], list[slice]]:
        """The ids, and for each span of characters, the places of the tokens that overlap it."""
        sections, ids = self._sections(text)
        waiting = sorted({edge for span in spans for edge in span}, reverse=True)
        ended: dict[int, int] = {}  # By position, how many tokens have done so.
        begun: dict[int, int] = {}
        start = before = 0
        for number, section in enumerate(sections):
            if waiting and waiting[-1] < start + len(section):
                words = iter([section]) if number % 2 else (m[0] for m in _WORD.finditer(section))
                word, at, count = next(words), start, before
                while waiting and (position := waiting[-1]) < start + len(section):
                    if position >= at + len(word):
                        count += len(self._ids_of(word)) // _ID_BYTES
                        word, at = next(words), at + len(word)
                        continue
                    inside = waiting.pop() - at
                    find = self._offsets_in if len(word) <= _LONGEST_WORD else self._offsets
                    offsets = find(word) if inside else ()
                    ended[position] = count + sum([stop <= inside for _, stop in offsets])
                    begun[position] = count + sum([first < inside for first, _ in offsets])
            start, before = start + len(section), before + len(ids[number]) // _ID_BYTES
        places = [slice(ended.get(first, before), begun.get(last, before)) for first, last in spans]
        return array("i", b"".join(ids)), places

    def _sections(self, text: str) -> _Sections:
        if self._expected and (expected := self._expected.get(text)):
            return expected
        assert self._cuts is not None
        sections = self._cuts.added.split(text)
        return sections, [
            b"".join(map(self._ids_of, [section] if number % 2 else _WORD.findall(section)))
            for number, section in enumerate(sections)
        ]

    def _whole(self, text: str) -> array[int]:
        return array("i", self._tokenizer.encode(text, add_special_tokens=False).ids)

    def _offsets(self, word: str) -> list[tuple[int, int]]:
        return self._tokenizer.encode(word, add_special_tokens=False).offsets

    @cached_property
    def _cuts(self) -> Cuts | None:
        return None if COMPILES else cuts_of(self._content)
