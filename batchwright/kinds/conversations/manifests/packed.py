"""Tells apart the archives of a source: WebDataset shards, packed folders, and the rest."""

from pathlib import Path

from batchwright.errors import Rejected, SourceError
from batchwright.kinds.conversations.manifests.containers import SUFFIXES
from batchwright.kinds.conversations.manifests.webdataset import IMAGES, VIDEOS, is_shard
from batchwright.sources import archives, compression
from batchwright.sources.paths import inside
from batchwright.sources.source import as_folder, is_archive_file

MEDIA = (*IMAGES, *VIDEOS)
COMPRESSED = tuple(one + end for one in SUFFIXES for end in compression.SUFFIXES)


def opened(source: Path) -> Path:
    """An archive is read as the folder that it holds, unless it is a WebDataset shard."""
    return inside(source) if is_archive_file(source) and not is_shard(source) else source


def root_of(source: Path, media_root: Path | None = None) -> Path:
    """The folder at which the paths of media start."""
    if media_root is not None:
        return as_folder(media_root)
    return folder if (folder := opened(source)).is_dir() else source.parent


def may_hold_manifests(archive: Path) -> bool:
    """Whether its first members are manifests and media, and not another kind's files."""
    try:
        names = [name.lower() for name in archives.first_names(archive)]
    except Rejected as fault:
        raise SourceError(f"{archive}: {fault.message}") from None
    ours = sum(name.endswith((*SUFFIXES, *COMPRESSED, *MEDIA)) for name in names)
    return ours > 0 and 3 * ours >= len(names)
