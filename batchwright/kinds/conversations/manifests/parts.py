"""Finds the manifest files of a source, and says what it passes over."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from batchwright.errors import Rejected, SourceError
from batchwright.kinds.conversations.manifests.containers import SUFFIXES, first_rows, read_rows
from batchwright.kinds.conversations.manifests.csv_text import Cells
from batchwright.kinds.conversations.manifests.dataset_info import DatasetInfo, Names
from batchwright.kinds.conversations.manifests.dialects import Importer
from batchwright.kinds.conversations.manifests.json_text import Row
from batchwright.kinds.conversations.manifests.objectives import can_serve
from batchwright.kinds.conversations.manifests.packed import (
    COMPRESSED,
    MEDIA,
    glanced_at,
    opened,
    unpacked_manifests,
)
from batchwright.kinds.conversations.manifests.values import Fields, scalar
from batchwright.kinds.conversations.manifests.webdataset import shard_rows
from batchwright.sources import archives
from batchwright.sources.cells import ColumnType
from batchwright.sources.compression import unpacked, without_compression
from batchwright.sources.paths import below
from batchwright.sources.source import as_folder, count_by_type, files_on_disk
from batchwright.terminal import counted

if TYPE_CHECKING:
    from batchwright.kinds.conversations.settings import ConversationSettings

_ROWS_SNIFFED = 20
_TABLES = (".csv", ".tsv")
_NEVER_PARTS = re.compile(
    r"(dataset_infos?|dataset_dict|state|.*config|tokenizer|vocab|.*_tokens(_map)?)\.json"
    r"|.*weights\.\w+"
)
_COPIES = re.compile(r"cache-[0-9a-f]{16}.*\.arrow|.*\.llamafactory\.jsonl")
"""What `datasets` and our own export write beside the records, with the same records again."""


@dataclass
class ManifestFile:
    path: Path
    name: str
    settings: ConversationSettings
    names: Names
    """From the dataset_info.json beside it."""
    dialect: str | None = None

    @cached_property
    def importer(self) -> Importer:
        return Importer(self.settings, *self.names)

    @property
    def is_shard(self) -> bool:
        """Of WebDataset. Any other archive is read as a folder, and is no manifest itself."""
        return archives.is_archive(self.name)

    @property
    def is_plain(self) -> bool:
        """Whether its bytes on the local disk are its rows, so that they can be read in parts."""
        if self.is_shard or not isinstance(self.path, Path):
            return False
        with self.path.open("rb") as file:
            return unpacked(file) is file

    @property
    def media_folder(self) -> str:
        """Where its media are looked for first, from the source's folder."""
        return self.name if self.is_shard else posixpath.dirname(self.name)

    def rows(self) -> Generator[Row]:
        if self.is_shard:
            return shard_rows(self.path, self.name, self.settings.limits, self.importer.key)
        limits, is_text = self.settings.limits, self.settings.objective == "text"
        holds_turns = self.importer.holds_turns
        return read_rows(self.path, self.name, limits, holds_turns, as_documents=is_text)

    def first_records(self, count: int) -> Iterator[Fields]:
        with closing(self.rows()) as rows:
            for _, row in islice(rows, count):
                with suppress(Rejected):  # It is reported in its turn.
                    yield self.importer.fields(row)

    def sniff(self) -> bool:
        """Sets `dialect` from the first records, and says whether any suits the objective."""
        records = list(self.first_records(_ROWS_SNIFFED))
        found = filter(None, map(self.importer.dialect, records))
        # A record without media or parts looks like the plainer of two dialects.
        self.dialect = min(found, key=("ovis", "messages", "text").__contains__, default=None)
        return any(can_serve(fields, self.settings.objective) for fields in records)

    def first_fault(self) -> str | None:
        """Why its first record cannot be read, if it has text that could be a conversation."""
        for place, row in first_rows(self.rows(), 1):
            try:
                fields = self.importer.fields(row)
                if any(isinstance(value, str) or _is_turns(value) for value in fields.values()):
                    self.importer.conversation(row, fields)
            except Rejected as fault:
                return f"{self.name}, {place}: {fault.message}" if isinstance(row, dict) else None
        return None

    def columns(self, row: Fields, read: Iterable[str] | None) -> Fields:
        """The user's own columns. Those of a CSV file are typed as in any other table."""
        own = self.importer.columns(row, read)
        if not own:
            return own
        if not isinstance(row, Cells):
            return {key.strip(): scalar(value) for key, value in own.items()}
        typed = {key.strip(): self._column_types[key].value(row[key]) for key in own}
        return {key: value for key, value in typed.items() if value is not None}

    @cached_property
    def _column_types(self) -> dict[str, ColumnType]:
        """A whole column decides its type, so this takes one more pass over the file."""
        types: dict[str, ColumnType] = {}
        for _, row in self.rows():
            if isinstance(row, Cells):
                for key in filter(self.importer.may_be_column, row):
                    if key not in types:
                        types[key] = ColumnType(f"{self.name}, column {key.strip()}", row.delimiter)
                    types[key].observe(row[key])
        return types


class Parts:
    """A lone file is the manifest, whatever it holds. In a folder, a file's start decides."""

    def __init__(self, source: Path, settings: ConversationSettings) -> None:
        source = opened(source)
        self.is_folder = source.is_dir()
        self.files: list[ManifestFile] = []
        self.other_objectives: list[ManifestFile] = []
        self.unknown: list[ManifestFile] = []
        """These have a manifest's extension, but begin with no conversation."""
        self.packed: list[str] = []
        """Compressed or archived manifests beside plain ones, which only `read_packed` reads."""
        self._copies: list[str] = []
        self.others: list[str] = []
        """Files of any other type. Most are media."""
        self._objective, self._settings = settings.objective, settings
        on_disk = files_on_disk(source)
        self._folder, self._infos = on_disk.path, dict[str, DatasetInfo]()
        packed = []
        for name in (names := list(on_disk.names())):
            if not self.is_folder or name.lower().endswith(SUFFIXES):
                self._place(name)
            elif name.lower().endswith(COMPRESSED) or archives.is_archive(name):
                packed.append(name)
            else:
                self.others.append(name)
        # Reading them unasked beside plain manifests would change a dataset.
        if settings.read_packed or not self.files:
            found = unpacked_manifests(self._folder, packed, set(names) if packed else set())
            for name in found.manifests:
                self._place(name)
            self.files.sort(key=lambda file: file.name.split("/"))
            self._copies = found.copies
        else:
            found = glanced_at(self._folder, packed)
            self.packed = found.manifests
        self.others += found.others

    def warnings(self) -> list[str]:
        said = [warning for info in self._infos.values() for warning in info.warnings]
        if self.unknown:
            files = _some([file.name for file in self.unknown], "file")
            said.append(
                f"The scan passed over {files}, in which it found no conversation. To read a "
                "manifest with other keys, map them under rename.keys."
            )
        if self.other_objectives:
            files = _some([file.name for file in self.other_objectives], "file")
            said.append(
                f"The scan passed over {files}, whose records do not suit the objective "
                f"{self._objective}. Add each such file as a dataset of its own."
            )
        if self._objective == "text" and (texts := [n for n in self.others if n.endswith(".txt")]):
            said.append(
                f"The scan passed over {_some(texts, '.txt file')}, since it reads one only as the "
                "whole source. Join them into one file, or write them as JSONL with a key `text`."
            )
        if self.packed:
            files = _some(self.packed, "compressed file")
            said.append(f"The scan passed over {files}. Set read_packed to true to read them too.")
        if self._copies:
            files = _some(self._copies, "packed manifest")
            said.append(f"The scan passed over {files}, since it read an unpacked copy of each.")
        return said

    def passed_over(self) -> str:
        """The other files that are no media either, counted by type."""
        return count_by_type(name for name in self.others if not name.lower().endswith(MEDIA))

    def require_some(self) -> None:
        """Explains a folder that has records, none of which can be read."""
        for file in () if self.files else (*self.other_objectives, *self.unknown):
            is_side_table = (
                without_compression(file.name).lower().endswith(_TABLES) and not file.dialect
            )
            if not is_side_table and (fault := file.first_fault()):
                raise SourceError(fault)

    def _place(self, name: str) -> None:
        names = names_for(self._folder, name, self._infos)
        file = ManifestFile(below(self._folder, name), name, self._settings, names)
        base = without_compression(posixpath.basename(name)).lower()
        if not self.is_folder:
            file.sniff()
            self.files.append(file)
            return
        if _COPIES.fullmatch(base):
            return
        is_never_part, suits = bool(_NEVER_PARTS.fullmatch(base)), False
        try:
            suits = file.sniff()
        except SourceError:
            if not (base.endswith(_TABLES) or is_never_part):
                raise
        # A vocabulary has keys such as `text` and `prompt` too.
        if is_never_part and file.dialect in (None, "text", "trl"):
            return
        if file.dialect is None:
            self.unknown.append(file)
        else:
            (self.files if suits else self.other_objectives).append(file)


def names_for(folder: Path, name: str, infos: dict[str, DatasetInfo]) -> Names:
    """The nearest dataset_info.json that lists the file decides. `infos` keeps those read."""
    above = name
    while above:
        above = posixpath.dirname(above)
        if above not in infos:
            infos[above] = DatasetInfo(as_folder(below(folder, above)))
        own = name[len(above) :].lstrip("/")
        for spelling in dict.fromkeys((own, without_compression(own))):
            if any(names := infos[above].names_in(spelling)):
                return names
    return Names({}, {})


def _is_turns(value: object) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return (
        isinstance(first, dict) and len(first) <= 4 and all(type(v) is str for v in first.values())
    )


def _some(names: list[str], noun: str) -> str:
    return f"{counted(len(names), noun)}, such as {names[0]}"
