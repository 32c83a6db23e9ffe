"""A folder of reports, which may also hold the user's own files."""

import hashlib
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypedDict

from batchwright.atomic import write_atomically
from batchwright.errors import UsageError
from batchwright.store.hashing import read_json, sha256_file, write_json
from batchwright.workspace import BUILT_MARK, Workspace
from batchwright.workspace.locking import locked

INDEX = "index.html"
_LEDGER = ".batchwright-reports.json"
FileContent = bytes | Path
"""What a file is to hold, or a file to copy."""


def page_name(dataset: str) -> str:
    """No dataset's name holds a dot, so `<dataset>.<anything>` is never another's file."""
    return f"{dataset}.report.html" if dataset.lower() == "index" else f"{dataset}.html"


def dataset_of(file: str) -> str | None:
    return None if file == INDEX else file.partition(".")[0]


def has_reports(path: Path) -> bool:
    return (path / _LEDGER).is_file()


class Written(TypedDict):
    """Files that are made together."""

    key: str
    """A digest of what they were made from. It is empty if they are worth making again."""
    files: list[str]
    blocked: list[str]
    """Those that could not be written, since a file of the user's has the name."""


class ReportFolder:
    """Replaces or removes a file only while it holds what we wrote."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._hashes: dict[str, list[str]] = {}
        self.written: dict[str, Written] = {}
        """By `<dataset>.<part>`."""
        self.blocked: dict[str, FileContent] = {}
        """What could not be written this time, by the name of its file."""
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            ledger = read_json(path / _LEDGER)
            self._hashes = dict(ledger["files"])
            self.written = dict(ledger["written"])

    @property
    def files(self) -> list[str]:
        """Those that we wrote and that are still there."""
        return [name for name in self._hashes if (self.path / name).is_file()]

    def is_current(self, part: str, key: str) -> bool:
        written = self.written.get(part)
        return bool(
            written
            and written["key"] == key
            and all((self.path / name).exists() for name in written["files"])
        )

    def renew(self, part: str, key: str, files: Mapping[str, FileContent]) -> None:
        """Puts `files` in the place of the part's earlier ones."""
        self.write(files)
        earlier = self.written[part]["files"] if part in self.written else []
        for obsolete in set(earlier) - files.keys():
            self.remove(obsolete)
        blocked = sorted(files.keys() & self.blocked.keys())
        self.written[part] = Written(key=key, files=sorted(files), blocked=blocked)
        self.save()

    def write(self, files: Mapping[str, FileContent]) -> None:
        hashes = {name: _sha256(content) for name, content in files.items()}
        for name, new in list(hashes.items()):
            path = self.path / name
            old = sha256_file(path) if path.is_file() else new
            if path.is_dir() or path.is_symlink() or old not in (new, *self._hashes.get(name, ())):
                self.blocked[name] = files[name]
                del hashes[name]
            else:
                self._hashes[name] = sorted({old, new})
        self.save()  # First, so that either content is known for ours after a crash.
        for name, new in hashes.items():
            _write(self.path / name, files[name])
            self._hashes[name] = [new]

    def remove(self, name: str) -> None:
        path = self.path / name
        if path.is_file() and sha256_file(path) in self._hashes.get(name, ()):
            path.unlink()
        self._hashes.pop(name, None)

    def require_pages(self) -> None:
        """Raises if a page could not be written. Its old content would pass for the new."""
        for name in self.blocked:
            if name.endswith(".html"):
                raise UsageError(
                    f"A report would replace {self.path / name}, which Batchwright did not write. "
                    "Move it away, or choose another folder with --out."
                )

    def save(self) -> None:
        # Release 0.1 takes a ledger without `notes` for none, and then replaces no file.
        ledger = {"files": self._hashes, "written": self.written, "notes": {}}
        write_json(self.path / _LEDGER, ledger)


def _sha256(content: FileContent) -> str:
    return (
        sha256_file(content) if isinstance(content, Path) else hashlib.sha256(content).hexdigest()
    )


def _write(path: Path, content: FileContent) -> None:
    if isinstance(content, Path):
        shutil.copyfile(content, path.with_name(f".{path.name}.partial")).replace(path)
    else:
        write_atomically(path, content)


@contextmanager
def report_folder(workspace: Workspace, path: Path) -> Iterator[ReportFolder]:
    if any(place.exists() and not place.is_dir() for place in (path, *path.parents)):
        raise UsageError(f"{path} is a file, or lies under one. Name a folder with --out.")
    with locked(workspace.local_path("locks", "reports"), "another report"):
        if not path.exists():  # The mark would hide a folder of the user's from scans.
            write_atomically(path / BUILT_MARK, b"")
        folder = ReportFolder(path)
        yield folder
        folder.save()
