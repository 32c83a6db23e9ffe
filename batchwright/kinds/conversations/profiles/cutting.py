"""Reads from a tokenizer.json whether its ids stay the same when a text is cut into words."""

import json
import re
from collections.abc import Iterator
from typing import NamedTuple, TypedDict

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


class Cuts(NamedTuple):
    added: re.Pattern[str]
    """Finds the tokens that are taken out of a text before all else."""
    keeps_offsets: bool
    """Whether a token's offsets within its word are also the same."""


def cuts_of(content: bytes) -> Cuts | None:
    """None unless text may be cut before each space that follows anything but white space."""
    description: _Description = json.loads(content.decode("utf-8-sig"))
    if not _cuts_at_spaces(description):
        return None
    added = [t["content"] for t in description.get("added_tokens", ()) if not t["normalized"]]
    longest_first = sorted(filter(None, added), key=len, reverse=True)
    steps = _steps(description.get("post_processor"), "processors")
    return Cuts(
        re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})"),
        not any(step.get("trim_offsets") for step in steps),
    )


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
    # ByteLevel's own pattern is GPT-2's, which is as safe to cut as the known ones.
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
