"""Lists the files of a source folder, the same way for every kind."""

import errno
import os
import re
from collections.abc import Iterator
from pathlib import Path

from batchwright.errors import SourceError, is_machine_fault
from batchwright.terminal import counted, say

CLOCK_TICK_NS = 2 * 10**9
"""Some file systems keep times this coarsely, so a file this young may change unseen."""
BUILT_MARK = ".batchwright-output"
"""Marks a folder of ours, so that a source which contains it does not list it."""
RELEASED_STATES = ".batchwright-states.json"
_LITTER = frozenset(
    {"__MACOSX", "Thumbs.db", "desktop.ini", "@eaDir", "__pycache__", RELEASED_STATES}
)
_FILE_NAME = re.compile(r"[^.]\.[A-Za-z][A-Za-z0-9]{0,7}$")
_TOOL_FOLDERS = frozenset(
    {".git", ".dvc", ".batchwright", ".venv", ".cache", ".ipynb_checkpoints", ".AppleDouble"}
)


def is_litter(path: str) -> bool:
    """Whether an operating system or a tool left this here. Also for paths inside archives."""
    return any(map(_is_litter_name, path.split("/")))


def _is_litter_name(name: str) -> bool:
    return (
        name in _LITTER or name in _TOOL_FOLDERS or name.startswith(("._", ".#", ".Trash", ".DS_"))
    )


def walk(folder: Path) -> Iterator[str]:
    """Paths of the files under `folder`, relative to it and sorted.

    Links are followed unless they loop. A dead link with a file's extension is listed, so that it
    gets rejected, and is mentioned, since a folder may have such a name too. Any other dead link,
    like a folder that cannot be listed, raises `SourceError`.
    """
    if not isinstance(folder, Path):  # It is a `VirtualPath`, which has no links.
        yield from _without_litter(list(folder.files()))
        return
    dead: list[str] = []
    above = frozenset(map(_identity, [folder, *folder.resolve().parents]))
    yield from _walk(str(folder), "", above, dead)
    if dead:
        say(
            f"Cannot follow {counted(len(dead), 'link')} in the source, such as {dead[0]}. If one "
            "led to a folder, its files are missing. Mount or restore it, or remove the link."
        )


def _without_litter(names: list[str]) -> Iterator[str]:
    marks = (name for name in names if name.rpartition("/")[2] == BUILT_MARK)
    ours = tuple(name.removesuffix(BUILT_MARK) for name in marks)
    return (name for name in names if not (name.startswith(ours) or is_litter(name)))


def _identity(path: Path | os.DirEntry[str]) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _walk(
    folder: str, prefix: str, above: frozenset[tuple[int, int]], dead: list[str]
) -> Iterator[str]:
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except (PermissionError, FileNotFoundError) as error:
        raise _unreachable(folder, error) from None
    if any(entry.name == BUILT_MARK for entry in entries):
        return
    for entry in entries:
        if _is_litter_name(entry.name):
            continue
        try:
            is_folder = entry.is_dir()
            if not (is_folder or entry.is_file()):
                entry.stat()
                continue  # A pipe, a socket or a device.
        except OSError as error:
            if is_machine_fault(error):
                raise
            if error.errno == errno.ELOOP:
                continue  # It leads nowhere, and never did.
            if not _FILE_NAME.search(entry.name):
                raise _unreachable(entry.path, error) from None
            is_folder = False
            dead.append(entry.path)
        if not is_folder:
            yield prefix + entry.name
        elif (identity := _identity(entry)) not in above:
            yield from _walk(entry.path, f"{prefix}{entry.name}/", above | {identity}, dead)


def _unreachable(path: str, error: OSError) -> SourceError:
    """Nobody can tell how much of the source is behind it, so the scan does not go on."""
    link = f", a link to {Path(path).readlink()}" if os.path.islink(path) else ""  # noqa: PTH114
    return SourceError(
        f"Cannot list {path}{link}: {error.strerror}. Part of the source may be missing. Mount "
        "or restore it and make it readable, or remove it from the source."
    )
