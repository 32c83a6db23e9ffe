"""Tells apart the archives of a source: WebDataset shards, packed folders, and the rest."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from batchwright.errors import Rejected, SourceError
from batchwright.kinds.conversations.manifests.containers import SUFFIXES
from batchwright.kinds.conversations.manifests.webdataset import IMAGES, VIDEOS, is_shard
from batchwright.sources import archives, compression
from batchwright.sources.paths import below, inside
from batchwright.sources.source import as_folder, is_archive_file, open_source

MEDIA = (*IMAGES, *VIDEOS)
COMPRESSED = tuple(one + end for one in SUFFIXES for end in compression.SUFFIXES)
_ARCHIVES_SEEN = 8


class PackedFiles(NamedTuple):
    """The archives and compressed files of a folder, or what lies in them."""

    manifests: list[str]
    copies: list[str]
    """Manifests that also lie in the folder unpacked."""
    others: list[str]


def opened(source: Path) -> Path:
    """An archive is read as the folder that it holds, unless it is a WebDataset shard."""
    return inside(source) if is_archive_file(source) and not is_shard(source) else source


def root_of(source: Path, media_root: Path | None = None) -> Path:
    """The folder at which the paths of media start."""
    if media_root is not None:
        return as_folder(media_root)
    return folder if (folder := opened(source)).is_dir() else source.parent


def unpacked_manifests(folder: Path, packed: list[str], plain: set[str]) -> PackedFiles:
    """Sorts out the files `packed`, and their members. `plain` are the folder's other names."""
    found = PackedFiles([], [], [])

    def add(name: str, unpacked_places: tuple[str, ...]) -> None:
        (found.manifests if plain.isdisjoint(unpacked_places) else found.copies).append(name)

    for name in packed:
        if not archives.is_archive(name):
            add(name, (compression.without_compression(name),))
        elif is_shard(path := below(folder, name)):
            add(name, archives.unpacked_places(name, archives.first_names(path)[0]))
        elif may_hold_manifests(path):
            for member in open_source(path).names():
                if (bare := compression.without_compression(member)).lower().endswith(SUFFIXES):
                    add(f"{name}/{member}", archives.unpacked_places(name, bare))
                else:
                    found.others.append(f"{name}/{member}")
        else:
            found.others.append(name)
    return found


def glanced_at(folder: Path, packed: list[str]) -> PackedFiles:
    """For a warning. Only a few archives are looked into, since most hold just media."""
    found, seen = PackedFiles([], [], []), 0
    for name in packed:
        has_manifests = not archives.is_archive(name)
        if not has_manifests and (seen := seen + 1) <= _ARCHIVES_SEEN:
            with suppress(Rejected):
                first = archives.first_names(below(folder, name))
                has_manifests = any(one.lower().endswith(SUFFIXES + COMPRESSED) for one in first)
        (found.manifests if has_manifests else found.others).append(name)
    return found


def may_hold_manifests(archive: Path) -> bool:
    """Whether its first members are manifests and media, and not another kind's files."""
    try:
        names = [name.lower() for name in archives.first_names(archive)]
    except Rejected as fault:
        raise SourceError(f"{archive}: {fault.message}") from None
    ours = sum(name.endswith((*SUFFIXES, *COMPRESSED, *MEDIA)) for name in names)
    return ours > 0 and 3 * ours >= len(names)
