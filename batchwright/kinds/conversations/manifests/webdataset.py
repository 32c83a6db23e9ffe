"""Reads a WebDataset shard: a tar in which adjacent files with one stem make up a record."""

from __future__ import annotations

import json
import posixpath
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby, islice
from pathlib import Path
from typing import TYPE_CHECKING

from batchwright.errors import Rejected, SourceError
from batchwright.kinds.conversations.manifests.json_text import Row, too_large
from batchwright.kinds.conversations.manifests.values import bad_record, listed
from batchwright.sources import archives
from batchwright.sources.folders import is_litter
from batchwright.sources.paths import signature

if TYPE_CHECKING:
    from batchwright.kinds.conversations.settings import ConversationLimits

IMAGES = (
    *(".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif", ".jp2", ".ppm"),
    ".qoi",
)
VIDEOS = (".mp4", ".mov", ".m4v", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".flv")
_AUDIO = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a")
_TEXTS = (".json", ".txt", ".text", ".cls")
_KEYS = {"images": IMAGES, "videos": VIDEOS, "audios": _AUDIO}
_GROUPS_SEEN, _LARGEST_SEEN = 40, 2**20


@dataclass
class _Group:
    key: str
    texts: dict[str, bytes | None] = field(default_factory=dict)
    """By what follows the key in their names. None is one that is too large."""
    files: list[str] = field(default_factory=list)


def is_shard(path: Path) -> bool:
    """As against an archive of a folder, whose manifests hold many records each."""
    return path.suffix.lower() != ".zip" and _is_shard(path, signature(str(path)))


@lru_cache(4096)
def _is_shard(path: Path, _version: object) -> bool:
    with suppress(Rejected, OSError):  # Whoever lists it says what is wrong with it.
        groups = list(islice(_groups(path, _LARGEST_SEEN), _GROUPS_SEEN))
        return 3 * sum(map(_is_record, groups)) > len(groups)
    return False


def _is_record(group: _Group) -> bool:
    if not (group.files or re.search(r"\d", posixpath.basename(group.key))):
        return False  # Such as dataset_info.json.
    if "json" not in group.texts:
        return bool(group.texts) and len(group.texts) + len(group.files) > 1
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(group.texts["json"] or b""), dict)
    return False


def _key_of(member: archives.Member) -> str:
    folder, name = posixpath.split(member.path)
    return posixpath.join(folder, name.partition(".")[0])


def _groups(path: Path, most_bytes: int) -> Iterator[_Group]:
    members = archives.members(path, archives.ExpansionLimits())
    for key, own in groupby((one for one in members if not is_litter(one.path)), _key_of):
        group = _Group(key)
        for member in own:
            if member.path.lower().endswith(_TEXTS):
                content = member.read() if member.size <= most_bytes else None
                group.texts[member.path[len(key) + 1 :].lower()] = content
            else:
                group.files.append(member.path)
        yield group


def shard_rows(
    path: Path, name: str, limits: ConversationLimits, known_key: Callable[[str], str]
) -> Generator[Row]:
    """`known_key` gives our spelling of a key. Media are named by their paths within the shard."""
    seen: set[str] = set()
    try:
        for group in _groups(path, limits.record_bytes):
            if group.key in seen:
                raise SourceError(
                    f"In {name}, the files of {group.key} do not follow one another, as WebDataset "
                    "requires. Pack it again, with `tar --sort=name`."
                )
            seen.add(group.key)
            try:
                row: object = _row(group, limits, known_key)
            except Rejected as fault:
                row = fault
            yield f"key {group.key}", row
    except Rejected as fault:
        raise SourceError(f"{name}: {fault.message}") from None


def _row(group: _Group, limits: ConversationLimits, known_key: Callable[[str], str]) -> object:
    texts = {ending: _value(group, ending, limits) for ending in group.texts}
    if not isinstance(row := texts.pop("json", {}), dict):
        return row
    if "id" not in map(known_key, row):
        row["id"] = group.key
    others = [file for file in group.files if not file.lower().endswith(sum(_KEYS.values(), ()))]
    if "txt" in texts and not others and "text" not in map(known_key, row):
        texts["text"] = texts.pop("txt")
    # Another file is named in a list, so that it is reported as a key which is not read.
    for key, value in (texts | {file[len(group.key) + 1 :]: [file] for file in others}).items():
        if row.setdefault(key, value) != value:
            raise bad_record(f"Its JSON and a file of its own both give `{key}`", "Keep one.")
    for plural, suffixes in _KEYS.items():
        if files := [file for file in group.files if file.lower().endswith(suffixes)]:
            _attach(row, files, plural, group.key, known_key)
    return row


def _value(group: _Group, ending: str, limits: ConversationLimits) -> object:
    if (content := group.texts[ending]) is None:
        raise too_large(limits)
    try:
        if ending.endswith("json"):
            return json.loads(content, strict=False)
        return content.decode("utf-8-sig").removesuffix("\n").removesuffix("\r")
    except (ValueError, RecursionError):
        form = "JSON" if ending.endswith("json") else "UTF-8"
        raise bad_record(f"{group.key}.{ending} is not valid {form}", "Write it again.") from None


def _attach(
    row: dict[str, object], files: list[str], plural: str, stem: str, known: Callable[[str], str]
) -> None:
    """Makes the record name exactly these files. Its own order of them is kept."""
    spellings = {
        spelling: file
        for file in files
        for spelling in (file[len(stem) + 1 :], posixpath.basename(file), file)
    }
    keys = [key for key in row if known(key) in (plural, plural[:-1]) and row[key]]
    for key in keys:
        named = listed(row[key])
        # A writer often keeps the path that a lone file had before it was packed.
        is_lone = len(named) == len(files) == 1 and isinstance(named[0], str)
        row[key] = files if is_lone else [spellings.get(str(one), one) for one in named]
    mentioned = set(_strings(row[key] for key in keys or row if keys or isinstance(row[key], list)))
    if not keys and mentioned.isdisjoint(files):
        row[plural] = files
    elif unnamed := [file for file in files if file not in mentioned]:
        raise bad_record(
            f"It names some {plural}, but not {unnamed[0]}, which is packed with it",
            "Name each of its files, or none.",
        )


def _strings(values: Iterator[object]) -> Iterator[str]:
    waiting = list(values)
    while waiting:
        if isinstance(value := waiting.pop(), str):
            yield value
        elif isinstance(value, list | dict):
            waiting += value.values() if isinstance(value, dict) else value
