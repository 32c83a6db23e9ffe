"""Lists the pieces of a folder, an archive or a table, with the splits that the source gives."""

import posixpath
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypedDict

from batchwright.errors import Rejected, SourceError, decoding
from batchwright.findings import Finding
from batchwright.kinds.midi.layouts import listing_files, listings
from batchwright.kinds.midi.layouts.split_folders import split_by_folder
from batchwright.kinds.midi.scores.score import Limits, too_large
from batchwright.samples import SPLITS, Sample, split_in_path, split_named
from batchwright.sources import archives
from batchwright.sources.folders import is_litter
from batchwright.sources.source import count_by_type, files_on_disk
from batchwright.store.hashing import digest_of
from batchwright.terminal import counted

EXTENSIONS = (".mid", ".midi", ".kar", ".rmi", ".smf")
_TABLES = (".parquet", ".arrow", ".feather")
_MAY_HIDE_MIDI = (".7z", ".rar", ".gz", ".bz2", ".xz", ".zst", ".tzst")


class PieceSpec(TypedDict, total=False):
    """Where a piece lies within its file. It is empty for a file of its own."""

    place: int
    size: int
    within: list[int]
    """The place and size of the inner archive that holds it."""
    column: str
    row: int


Found = tuple[Sample[PieceSpec], bytes | None]
"""A sample, with its content if listing it meant reading it."""


def is_midi(name: str) -> bool:
    return name.lower().endswith(EXTENSIONS)


def is_table(name: str) -> bool:
    return name.lower().endswith(_TABLES)


def _is_zstd(name: str) -> bool:
    return name.lower().endswith(archives.ZSTD_SUFFIXES)


def _name_of(member: archives.Member) -> str:
    return posixpath.normpath(member.name.replace("\\", "/")).lstrip("/")


def is_embedded(sample: Sample[PieceSpec]) -> bool:
    return "row" in sample.spec or "within" in sample.spec or _is_zstd(sample.files[0])


def root_of(source: Path) -> Path:
    return files_on_disk(source).path


def table_holds_midi(root: Path, file: str, column: str | None) -> bool:
    from batchwright.kinds.midi.layouts.byte_tables import midi_column

    try:
        return midi_column(root / file, file, column) is not None
    except Rejected:
        return False
    except SourceError:  # It does, but which column to read is still to be settled.
        return True


@dataclass
class PieceFinder:
    """One pass over a source, which notes what else it meets."""

    source: Path
    limits: Limits
    column: str | None = None
    """The setting `midi_column`."""
    listings: dict[str, bytes] | None = None
    """Unless it is None, it is filled with the tables that may give splits."""
    embedded: bool = True
    """The setting of that name."""
    passed_over: list[str] = field(default_factory=list)
    unread_tables: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def _reads_embedded(self) -> bool:
        """Tables, inner and zstd archives never join plain files unasked, changing a dataset."""
        return self.embedded or not any(map(is_midi, self._plain_names()))

    def _opens(self, name: str) -> bool:
        return archives.is_archive(name) and (not _is_zstd(name) or self._reads_embedded)

    def _plain_names(self) -> Iterator[str]:
        root = root_of(self.source)
        for file in files_on_disk(self.source).names():
            yield file
            if archives.is_archive(file) and not _is_zstd(file):
                with suppress(Rejected):
                    names = map(_name_of, archives.members(root / file, self.limits))
                    yield from (name for name in names if not is_litter(name))

    def pieces(self) -> Iterator[Found]:
        root, is_folder = root_of(self.source), self.source.is_dir()
        for file in files_on_disk(self.source).names():
            try:
                if is_midi(file):
                    yield Sample(file, [file]), None
                elif self._opens(file):
                    members = archives.members(root / file, self.limits)
                    yield from self._in_archive(members, file, f"{file}/" * is_folder, [])
                elif is_table(file):
                    yield from self._in_table(root, file)
                else:
                    self.passed_over.append(file)
                    if self.listings is not None and listing_files.may_be_listing(file):
                        listing_files.keep_if_listing(root / file, file, self.listings)
            except Rejected as fault:
                if not is_folder:
                    raise SourceError(f"{self.source}: {fault.message}") from None
                yield Sample(file, [file], findings=[Finding(fault.code, fault.message)]), None

    def _in_archive(
        self, members: Iterator[archives.Member], file: str, prefix: str, within: list[int]
    ) -> Iterator[Found]:
        seen: Counter[str] = Counter()
        for member in members:
            name = _name_of(member)
            is_listing = self.listings is not None and listing_files.may_be_listing(name)
            if is_litter(name):
                continue
            if not (is_midi(name) or self._opens(name)):
                self.passed_over.append(prefix + name)
                if is_table(name) and not self.notes:
                    self.notes.append(
                        f"Tables inside archives, such as {prefix + name}, are not read. If they "
                        "hold MIDI, unpack the archive."
                    )
                if not is_listing:
                    continue
            seen[name] += 1
            spec = PieceSpec(place=member.place, size=member.size)
            if within:
                spec["within"] = within
            number = f"#{seen[name]}" if seen[name] > 1 else ""
            sample, content = Sample(prefix + name + number, [file], spec), None
            try:
                if archives.is_archive(name):
                    yield from self._in_inner_archive(member, sample)
                    continue
                if member.size > self.limits.file_bytes:
                    raise too_large("It has", member.size, self.limits)
                content = member.read()
                sample.digest = digest_of(content)
            except Rejected as fault:
                if fault.code == "archive_too_large":
                    raise
                sample.findings = [Finding(fault.code, fault.message)]
            if not is_listing or sample.findings:  # One that cannot be read may hold the splits.
                yield sample, content
            elif self.listings is not None and content and listing_files.is_listing(content, name):
                self.listings[prefix + name] = content

    def _in_inner_archive(
        self, member: archives.Member, sample: Sample[PieceSpec]
    ) -> Iterator[Found]:
        if "within" in sample.spec:
            raise Rejected(
                "bad_archive", "It lies inside two other archives. Unpack the outer one."
            )
        if not self._reads_embedded:
            raise Rejected(
                "bad_archive",
                "It is inside another archive. Set embedded to true to read it, or unpack the "
                "outer one.",
            )
        within = [member.place, member.size]
        return self._in_archive(member.members(), sample.files[0], f"{sample.id}/", within)

    def _in_table(self, root: Path, file: str) -> Iterator[Found]:
        from batchwright.kinds.midi.layouts import byte_tables

        if self.column is None and not self._reads_embedded:
            if table_holds_midi(root, file, None):
                self.unread_tables.append(file)
            column = None
        else:
            column = byte_tables.midi_column(root / file, file, self.column)
        if column is None:
            self.passed_over.append(file)
            return
        named_split, unknown_split = split_in_path(posixpath.basename(file)), None
        rows = byte_tables.table_rows(root / file, column, self.limits)
        for row, (content, columns) in enumerate(rows):
            sample = Sample(f"{file}:{row}", [file], PieceSpec(column=column, row=row), named_split)
            sample.columns, sample.positional, sample.origin = columns, True, (file, f"row {row}")
            key = next((key for key in columns if key.lower() == "split"), "")
            if split := split_named(str(columns.get(key))):
                sample.split = split
            elif columns.get(key):
                unknown_split = columns[key]
            if not content:
                message = f"Its cell in the column {column} is empty. Fill it, or remove the row."
                sample.findings = [Finding("unreadable", message)]
            else:
                sample.digest = digest_of(content)
            yield sample, content
        if unknown_split is not None:
            self.notes.append(
                f"The column split of {file} holds {unknown_split!r}, which decides nothing. To "
                f"keep its splits, write only {', '.join(SPLITS)} in it."
            )


def read_sample(sample: Sample[PieceSpec], root: Path, limits: Limits) -> bytes:
    from batchwright.kinds.midi.scores.reader import read_file

    for finding in sample.findings:
        raise Rejected(*finding)
    spec, path = sample.spec, root / sample.files[0]
    if "row" in spec:
        from batchwright.kinds.midi.layouts.byte_tables import read_row

        return read_row(path, sample.digests[0], spec["column"], spec["row"])
    if "place" in spec:
        within = spec.get("within", ())
        return archives.read_member(path, sample.digests[0], spec["place"], spec["size"], within)
    if isinstance(path, Path):
        return read_file(path, limits)
    with decoding("unreadable", "the file", "Check that it exists and may be read."):
        if (size := path.stat().st_size) > limits.file_bytes:
            raise too_large("It has", size, limits)
        return path.read_bytes()


def list_samples(
    source: Path,
    limits: Limits,
    listing: tuple[str, bytes] | bool,
    warn: Callable[[str], None],
    column: str | None = None,
    passed_over: list[str] | None = None,
    embedded: bool = True,
) -> list[Sample[PieceSpec]]:
    """`listing` is one's name and content, or whether to look for one in the source.

    `passed_over` is filled with the files that are neither pieces nor listings.
    """
    tables = dict([listing]) if isinstance(listing, tuple) else {}
    finder = PieceFinder(source, limits, column, tables if listing is True else None, embedded)
    samples = [sample for sample, _ in finder.pieces()]
    for sample in samples:
        sample.columns["folder"] = posixpath.dirname(sample.id)
    split_by_folder(samples, warn)
    listings.apply_listings(samples, tables, isinstance(listing, tuple), warn)
    for note in finder.notes:
        warn(note)
    if finder.unread_tables:
        warn(
            f"Passed over {counted(len(finder.unread_tables), 'table')} of MIDI bytes, such as "
            f"{finder.unread_tables[0]}. Set embedded to true to add the rows as pieces."
        )
    if packed := [name for name in finder.passed_over if name.lower().endswith(_MAY_HIDE_MIDI)]:
        warn(
            f"Passed over {count_by_type(packed)}, such as {packed[0]}. To read any MIDI files "
            "inside, unpack them, or pack them as zip or tar."
            + " For a .tar.zst, set embedded to true."
            * any(map(_is_zstd, packed))
        )
    if passed_over is not None:
        passed_over += [name for name in finder.passed_over if name not in tables]
    return samples
