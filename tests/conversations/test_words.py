"""Remembering the ids of words never changes a text's ids."""

import json
import random
from itertools import product

import pytest

from batchwright.kinds.conversations.profiles import words
from batchwright.kinds.conversations.profiles.cutting import KNOWN_PATTERNS
from batchwright.kinds.conversations.profiles.tokenizing import COMPILES, load_tokenizer
from batchwright.kinds.conversations.profiles.words import WordTokenizer

FRAGMENTS = [
    *[" "] * 8,
    *"\n\n\r\t\x1c\x85\xa0\u180e\u2000\u3000\ufeff",
    *"abAB12./'<>",
    *("'s", "e\u0301", "\u0301", "\u0323", "\u0958", "\u1100\u1161", "中", "🙂"),
    *("<a>", "<a>b", "<a b>", "ab.", "é."),
]
ALPHABET = [chr(n) for n in (*range(33, 127), *range(161, 173), *range(174, 324))]
"""The characters that stand for the 256 bytes."""
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
GPT2 = BYTES | {"use_regex": True}


def sequence(*steps):
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": list(steps)}}


def split(pattern, behavior="Isolated", invert=False):
    step = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}
    return sequence(step, BYTES)


def described(token=None, **stages):
    """Any two bytes of the fragments merge, so that a cut in a wrong place changes the ids."""
    mapped = "Ġ Ċ č ĉ Ĝ Â ħ ł á İ â Ģ ã ï » ¿ a b A B 1 2 . / ' s e Ì ģ Ã © < >"
    pairs = [list(pair) for pair in product(mapped.split(), repeat=2)]
    random.Random(0).shuffle(pairs)
    vocabulary = [*ALPHABET, *map("".join, pairs)]
    usual = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    added = [{"content": "<a>", "special": True, **(token or {})}, {"content": "<a>b"}]
    added += [{"content": "<a b>"}, *({"content": c, "normalized": True} for c in ("ab.", "é."))]
    description = {
        "version": "1.0",
        "added_tokens": [usual | one | {"id": n} for n, one in enumerate(added, len(vocabulary))],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": GPT2,
        "model": {
            "type": "BPE",
            "vocab": {t: n for n, t in enumerate(vocabulary)},
            "merges": pairs,
        },
    }
    return json.dumps(description | stages).encode()


CUT = {
    "GPT-2": {"normalizer": None},
    "SmolLM2": sequence({"type": "Digits", "individual_digits": True}, GPT2),
    "runs of digits": sequence({"type": "Digits", "individual_digits": False}, GPT2),
    "matches kept": split(KNOWN_PATTERNS["o200k"], "Removed", True),
    **{name: split(pattern) for name, pattern in KNOWN_PATTERNS.items()},
}
WHOLE = {
    "no splitting": {"pre_tokenizer": BYTES},
    "a space in front": {"pre_tokenizer": GPT2 | {"add_prefix_space": True}},
    "spaces behind": split(r"\S+\s*"),
    "stripping": {"normalizer": {"type": "Strip", "strip_left": True, "strip_right": True}},
    "a token that takes spaces": {"token": {"rstrip": True}},
    "a token of two words": {"token": {"content": "a b", "normalized": True}},
}


@pytest.mark.parametrize("name", [*CUT, *WHOLE])
def test_ids_and_places_equal_the_tokenizers_own(name, monkeypatch):
    monkeypatch.setattr(words, "_MOST_WORDS", 200)
    content = described(**(CUT | WHOLE)[name])
    tokenizer, rng = load_tokenizer(content), random.Random(name)
    ours = WordTokenizer(tokenizer, content)
    assert ours.locates == (name in CUT and not COMPILES)
    for _ in range(1000):
        text = "".join(rng.choices(FRAGMENTS, k=rng.randrange(24)))
        expected = tokenizer.encode(text, add_special_tokens=False)
        assert list(ours.ids(text)) == expected.ids, repr(text)
        if ours.locates and text:
            spans = [sorted(rng.sample(range(len(text) + 1), 2)) for _ in range(2)]
            ids, found = ours.locate(text, spans)
            assert list(ids) == expected.ids
            for (start, stop), places in zip(spans, found, strict=True):
                inside = [n for n, (a, b) in enumerate(expected.offsets) if b > start and a < stop]
                assert list(range(len(ids))[places]) == inside, (text, start, stop)


@pytest.mark.parametrize("name", [*CUT, *WHOLE])
def test_texts_that_are_tokenized_together_get_the_same_ids_and_places(name):
    content, rng = described(**(CUT | WHOLE)[name]), random.Random(name)
    ours = WordTokenizer(load_tokenizer(content), content)

    def results(texts):
        located = [ours.locate(text, [(1, 5)]) for text in texts if ours.locates]
        return list(map(ours.ids, texts)), located

    mixed = ["".join(rng.choices(FRAGMENTS, k=rng.randrange(24))) for _ in range(1000)]
    for texts in (mixed, [""] * 20, ["<a>"] * 20):
        with ours.expecting(texts):
            assert len(ours._expected) == len(set(texts)) * (name in CUT and not COMPILES)
            together = results(texts)
        assert together == results(texts)


def test_the_table_of_words_is_bounded(monkeypatch):
    monkeypatch.setattr(words, "_MOST_WORDS", 10)
    table = words._RecentWords(WordTokenizer(load_tokenizer(described()), described()).ids)
    for word in [*map(str, range(95)), "a" * 1000]:
        assert table[word]
    assert list(table) == ["90", "91", "92", "93", "94"] and len(table._older) == 10


def test_offsets_that_are_trimmed_are_left_to_the_tokenizer():
    content = described(post_processor=GPT2)
    assert not WordTokenizer(load_tokenizer(content), content).locates
