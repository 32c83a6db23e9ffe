"""Lists a dataset's samples with their content hashes, and writes each later stage's settings."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from batchwright import terminal
from batchwright.atomic import write_atomically
from batchwright.context import Context
from batchwright.errors import SourceError, UsageError
from batchwright.kinds.base import kind_of
from batchwright.sources.paths import forget_listings
from batchwright.stages import STAGE_TABLE, STAGES_WITH_SETTINGS
from batchwright.store.artifact import RECORD, ArtifactRecord, read_record, write_record
from batchwright.store.file_index import FileIndex
from batchwright.store.hashing import sha256_file, write_json
from batchwright.tasks.scanning.borrowing import OtherDatasets
from batchwright.tasks.scanning.memo import ScanMemo
from batchwright.tasks.upgrading import remember_released_build

_LINKS_NAMED = 5


def run(context: Context, folder: Path) -> None:
    """Leaves the folder untouched if nothing has changed, or if the scan fails."""
    remember_released_build(context)
    with scanned(context) as fresh:
        if fresh.folder != folder:
            if not context.borrowers:
                _say_if_shrunk(context, folder, fresh.folder)
            _move_into(folder, fresh, context)
        for path in list(folder.rglob("*")):
            is_listed = path.relative_to(folder).as_posix() in {*fresh.files, RECORD}
            if not is_listed and not path.is_dir():
                path.unlink()


def _move_into(folder: Path, fresh: ArtifactRecord, context: Context) -> None:
    """Files first and the record last, so that a half-updated folder counts as damaged."""
    with FileIndex(context.workspace) as files:
        for path, _ in replace(fresh, folder=folder).damage(sha256_file):
            name = path.relative_to(folder).as_posix()
            path.parent.mkdir(parents=True, exist_ok=True)
            # From another file system a move is a copy, which must not land in an open file.
            shutil.move(fresh.folder / name, partial := path.with_name(f".{path.name}.partial"))
            files.note({str(partial.replace(path)): fresh.files[name]["sha256"]})
    write_atomically(folder / RECORD, (fresh.folder / RECORD).read_bytes())


def _say_if_shrunk(context: Context, old: Path, new: Path) -> None:
    """An unmounted drive leaves only an empty folder. A tracked note would depend on history."""
    from batchwright.store.manifest import count_samples

    if (stored := read_record(old)) and not any(stored.damage()):
        with suppress(ValueError, OSError):  # A damaged table is about to be replaced.
            before, now = (count_samples(folder / "samples.parquet") for folder in (old, new))
            if now < before:
                context.say(
                    f"the source has {terminal.counted(now, 'sample')}, {before - now:,} fewer "
                    "than at the last build. If you removed none, check that all of it is mounted."
                )


def is_untouched(context: Context) -> bool:
    """Whether a scan would surely give the stored manifest. It only looks at files' times."""
    forget_listings()
    stored = read_record(context.folder / "manifest")
    if stored is None or not context.source.exists():
        return False
    return ScanMemo(context, _gather(context)).vouches_for(stored)


@contextmanager
def scanned(context: Context) -> Iterator[ArtifactRecord]:
    """The manifest of the source as it is now: the stored one, or one in a scratch folder."""
    forget_listings()
    if not context.source.exists():
        raise SourceError(
            f"The source {context.source} does not exist. Mount or restore it, or correct "
            f"datasets.{context.name}.source in params.yaml."
        )
    inputs = _gather(context)
    memo = ScanMemo(context, inputs)
    stored = read_record(context.folder / "manifest")
    with FileIndex(context.workspace) as files:
        if stored and memo.vouches_for(stored) and not any(stored.damage(files.digest)):
            yield stored
            return
        scratch_root = context.workspace.local_path("scratch", "scan").parent
        with tempfile.TemporaryDirectory(dir=scratch_root) as scratch:
            record = _scan(replace(context, folder=Path(scratch)), inputs, files, memo)
            memo.save(record)
            yield record


def _gather(context: Context) -> dict[str, bytes]:
    others, settings = OtherDatasets(context), context.settings
    inputs = kind_of(context).gather(context, others.artifact)
    named = {"metadata.file": settings.metadata.file, "exclude.file": settings.exclude.file}
    for setting, file in named.items():
        if file is not None:
            if not (path := context.workspace.resolve(file)).is_file():
                raise UsageError(f"{setting} names {path}, which is not a file. Correct it.")
            inputs[setting] = path.read_bytes()
    if settings.validation.against:
        inputs["validate.against"] = others.sketches(settings.validation.against)
    return inputs


def _scan(
    context: Context, inputs: dict[str, bytes], files: FileIndex, memo: ScanMemo
) -> ArtifactRecord:
    from batchwright.store.manifest import valid_unicode, write_batches
    from batchwright.tasks.scanning.listing import listed

    folder = context.folder / "manifest"
    for setting, content in inputs.items():
        write_atomically(context.input(setting), content)
    for stage in STAGES_WITH_SETTINGS:
        write_json(context.folder / STAGE_TABLE[stage].settings_file, context.at(stage).view())
    context.warnings = []
    batches = terminal.progress(listed(context, files, memo), f"{context.name}: listing", None, len)
    if not write_batches(batches, context.manifest):
        raise SourceError(
            f"{context.source} holds no samples of the kind {context.kind.name}. Add some, or "
            f"correct datasets.{context.name}.source in params.yaml."
        )
    if dead := memo.dead_links():
        named = ", ".join(map(valid_unicode, dead[:_LINKS_NAMED]))
        context.warn(
            f"The source holds {terminal.counted(len(dead), 'link')} that cannot be followed "
            f"({named}{', ...' if len(dead) > _LINKS_NAMED else ''}), so part of it may be "
            "missing. Restore what they point to, or remove them."
        )
    write_json(folder / "summary.json", {"warnings": context.warnings})
    write_record(folder, {})
    record = read_record(folder)
    assert record is not None
    return record
