"""Lists a large source in workers, a slice each. A slice that has not changed is not read again."""

from __future__ import annotations

import hashlib
import io
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from batchwright import terminal
from batchwright.errors import SourceError
from batchwright.kinds.conversations.manifests.containers import first_rows
from batchwright.kinds.conversations.manifests.json_text import Row, json_lines
from batchwright.kinds.conversations.manifests.parts import ManifestFile
from batchwright.kinds.conversations.remarks import Remarks
from batchwright.kinds.conversations.scan import ManifestScan
from batchwright.samples import Sample
from batchwright.store import manifest
from batchwright.store.cache_files import load_value, replacing, save_value
from batchwright.store.file_index import FileIndex, hash_file
from batchwright.store.hashing import digest_of
from batchwright.version import __version__
from batchwright.work.guarded import restart_clock
from batchwright.work.parallel import CHUNK_BYTES, Job, changed_meanwhile, run_jobs

if TYPE_CHECKING:
    from batchwright.kinds.conversations.measure import Step

SLICE_BYTES = 4 << 20
_LONGEST_LINE_BYTES = 64 << 20


@dataclass(frozen=True)
class _Slice:
    file: ManifestFile
    digest: str
    span: range | None = None
    """Whole lines of a JSONL file, by their bytes. None is the whole file, of any format."""
    lines_before: int = 0

    @property
    def nbytes(self) -> int:
        return self.file.path.stat().st_size if self.span is None else len(self.span)

    def rows(self) -> Iterator[Row]:
        if self.span is None:
            yield from self.file.rows()
            return
        with self.file.path.open("rb") as file:
            file.seek(self.span.start)
            content = file.read(len(self.span))
        if hashlib.sha256(content).hexdigest() != self.digest:
            raise changed_meanwhile(str(self.file.path))
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8", "surrogateescape")
        for place, row in json_lines(text, self.file.settings.limits):
            yield f"line {int(place.removeprefix('line ')) + self.lines_before}", row


class _Listed(NamedTuple):
    """Of one slice, whose samples are in an Arrow file, not yet named by their positions."""

    path: Path
    checksum: str
    records: int
    remarks: Remarks


def listed_batches(context: Step) -> Iterator[pa.RecordBatch]:
    scan = ManifestScan(context.source, context.root, context.settings)
    scan.begin()
    with tempfile.TemporaryDirectory(dir=context.workspace.local_path("scratch", "x").parent) as at:
        done = _list_slices(scan, context, Path(at))
        slices = list(terminal.progress(done, f"{context.name}: reading", None, _count_of))
        for _, listed in slices:
            scan.remarks.extend(listed.remarks)
        twice = manifest.repeated_texts(
            lambda: (batch["id"] for batch in _named(scan, slices, ["id"]))
        )
        for batch in _named(scan, slices, manifest.SCHEMA.names):
            yield _kept_apart(scan, batch, twice) if twice else batch
    scan.end()
    for warning in scan.warnings:
        context.warn(warning)


def _count_of(done: tuple[ManifestFile, _Listed]) -> int:
    return done[1].records


def _list_slices(
    scan: ManifestScan, context: Step, scratch: Path
) -> Iterator[tuple[ManifestFile, _Listed]]:
    with FileIndex(context.workspace) as files:
        slices = [one for file in scan.parts.files for one in _slices(file, files)]
    cache = context.workspace.local / "cache" / "listings" / context.name
    read = context.all_settings.model_dump(mode="json", include=_settings_read(context))
    revisions = context.revision("manifest"), dict(context.kind.revisions)
    situation = __version__, revisions, read, scan.parts.is_folder
    keys = [digest_of(*situation, _identity(one)) for one in slices]
    is_shared_out = len(slices) > 1 and sum(one.nbytes for one in slices) > SLICE_BYTES

    def jobs() -> Iterator[Job[ManifestFile]]:
        for one, key in zip(slices, keys, strict=True):
            unopened = replace(one, file=replace(one.file))  # Its importer cannot be pickled.
            call = partial(_list, context, unopened, scratch / key, cache / key)
            if (known := _cached(cache / key)) or not is_shared_out:
                yield Job(one.file, outcome=known or call())
            else:
                yield Job(one.file, call, nbytes=one.nbytes * CHUNK_BYTES // SLICE_BYTES)

    with closing(run_jobs(jobs(), context.workload())) as stream:
        for job in (job for done in stream for job in done):
            if not isinstance(job.outcome, _Listed):
                raise SourceError(f"Cannot read {job.tag.name}. {job.outcome}")
            yield job.tag, job.outcome
    used = set(keys)
    for path in cache.glob("*"):
        if path.stem not in used:
            path.unlink(missing_ok=True)


def _settings_read(context: Step) -> set[str]:
    used = (*context.kind.uses["manifest"], *context.kind.uses["measure"])
    return {path.partition(".")[0] for path in used}


def _identity(one: _Slice) -> list[object]:
    return [one.file.name, one.file.names, one.digest, one.span is None, one.lines_before]


def _slices(file: ManifestFile, files: FileIndex) -> list[_Slice]:
    return _line_slices(file) or [_Slice(file, files.digest(file.path))]


def _line_slices(file: ManifestFile) -> list[_Slice] | None:
    """None unless it is a large file of JSONL in UTF-8, whose lines can be found by their bytes."""
    if file.path.stat().st_size <= SLICE_BYTES or not file.is_plain:
        return None
    slices, start, lines = [], 0, 0
    with file.path.open("rb") as opened:
        encoding = json.detect_encoding(head := opened.peek())
        is_json = encoding.startswith("utf-8") and head.decode(encoding, "ignore").startswith("{")
        has_lines = is_json and all(at.startswith("line") for at, _ in first_rows(file.rows(), 1))
        if not has_lines or file.name.lower().endswith(".txt"):
            return None
        while content := opened.read(SLICE_BYTES):
            if len(rest := opened.readline(_LONGEST_LINE_BYTES)) == _LONGEST_LINE_BYTES:
                return None
            content += rest
            digest = hashlib.sha256(content).hexdigest()
            slices.append(_Slice(file, digest, range(start, start := start + len(content)), lines))
            lines += content.count(b"\n")
            if b"\r" in content:
                lines += content.count(b"\r") - content.count(b"\r\n")
    return slices


def _cached(path: Path) -> _Listed | None:
    known: _Listed | None = load_value(path.with_suffix(".listed"))
    if known and hash_file(path, "sha256") == known.checksum:
        return known._replace(path=path)
    return None


def _list(context: Step, one: _Slice, scratch: Path, cached: Path) -> _Listed:
    """It is cached unless it has media, whose files may have changed by the next scan."""
    scan = ManifestScan(context.source, context.root, context.settings)
    count, options = 0, pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with replacing(scratch) as file, pa.ipc.new_file(file, manifest.SCHEMA, options=options) as out:
        for batch in manifest.batches_of(map(_digested, scan.read(one.file, one.rows()))):
            out.write_batch(batch)
            count += len(batch)
    listed = _Listed(scratch, hash_file(scratch, "sha256"), count, scan.remarks)
    if scan.remarks.has_media or (one.span is None and _has_changed(one)):
        return listed
    cached.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(scratch, cached)
    save_value(cached.with_suffix(".listed"), listed)
    return listed._replace(path=cached)


def _has_changed(one: _Slice) -> bool:
    return hash_file(str(one.file.path), "sha256") != one.digest


def _digested(sample: Sample) -> Sample:
    restart_clock()
    if not sample.files:
        sample.digest = manifest.content_digest(sample)
    return sample


def _named(
    scan: ManifestScan, slices: list[tuple[ManifestFile, _Listed]], columns: list[str]
) -> Iterator[pa.RecordBatch]:
    """A record with no id of its own is named by its position in its file."""
    options = pa.ipc.IpcReadOptions(
        included_fields=list(map(manifest.SCHEMA.get_field_index, columns)), use_threads=False
    )
    before, position = None, 0
    for file, listed in slices:
        position, before, prefix = position * (file is before), file, scan.prefix_of(file)
        with pa.OSFile(str(listed.path)) as opened:
            reader = pa.ipc.open_file(opened, options=options)
            for batch in map(reader.get_batch, range(reader.num_record_batches)):
                if not manifest.text_sizes(batch["id"]).all():
                    given = enumerate(batch["id"].to_pylist(), position)
                    ids = manifest.text_array(name or f"{prefix}{at}" for at, name in given)
                    batch = batch.set_column(0, "id", ids)
                position += len(batch)
                yield batch


def _kept_apart(scan: ManifestScan, batch: pa.RecordBatch, twice: set[str]) -> pa.RecordBatch:
    given = batch["id"].to_pylist()
    # Only an id that is repeated, or that looks like the new name of one, can be in use already.
    ids = [scan.unused_id(name) if name in twice or "#" in name else name for name in given]
    return manifest.renamed(batch, ids)
