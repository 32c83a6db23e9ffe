"""What a sample looks like in its source, or in the artifacts where the source is absent.

These decode users' files, so they are called in workers.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from batchwright.context import Context
from batchwright.display import Excerpt, Faulty, Picture, Remark, SourceBlock
from batchwright.errors import BatchwrightError, Rejected, explained
from batchwright.findings import Finding
from batchwright.kinds.base import kind_of
from batchwright.samples import Sample
from batchwright.sources.paths import below
from batchwright.sources.urls import masked
from batchwright.store.hashing import sha256_file
from batchwright.store.manifest import read_sample
from batchwright.workspace import Workspace

_FILES_CHECKED, _BYTES_CHECKED, _LONGEST_SPEC = 16, 64 << 20, 20_000


def source_blocks(
    workspace: Workspace, name: str, row: int, findings: Sequence[Finding]
) -> list[SourceBlock]:
    """`row` is the sample's place in the sample table."""
    sample = _sample_at(workspace, name, row)
    try:
        context = Context.load(workspace, name)
    except BatchwrightError as error:
        return [Remark(f"Its source cannot be found. {error}"), *_listing_of(sample)]
    blocks: list[SourceBlock] = []
    try:
        is_present = context.source.exists()
    except BatchwrightError as error:  # It is in a store that cannot be reached.
        stored = _stored_thumbnail(workspace, name, row)
        pictures = [Picture("As validation saw it", stored)] if stored else []
        remark = Remark(f"{error} This is what the artifacts hold.")
        return [remark, *_listing_of(sample), *pictures]
    if is_present:
        blocks += _changed_files(sample, context.root)
    else:
        where = context.all_settings.source
        blocks.append(Remark(f"The source, {where}, is absent. This is what the artifacts hold."))
    try:
        with explained():
            for block in kind_of(context).show_source(sample, findings, context):
                blocks.append(_without_secrets(block))
    except Rejected as fault:
        if all(fault.message not in finding.message for finding in findings):
            blocks.append(Remark(fault.message))
    except BatchwrightError as error:
        blocks.append(Remark(str(error)))
    if all(isinstance(block, Remark) for block in blocks):
        blocks += _listing_of(sample)
    stored = _stored_thumbnail(workspace, name, row)
    if stored and not any(isinstance(_unwrapped(block), Picture) for block in blocks):
        blocks.append(Picture("As validation saw it", stored))
    return blocks


def thumbnail_of(workspace: Workspace, name: str, row: int) -> bytes | str:
    """A PNG, or for a sample without a picture the start of its text."""
    with suppress(BatchwrightError), explained():
        context = Context.load(workspace, name).at("validate")
        if png := kind_of(context).thumbnail(_sample_at(workspace, name, row), context):
            return png
    blocks = [_unwrapped(block) for block in source_blocks(workspace, name, row, ())]
    for block in blocks:
        if isinstance(block, Picture):
            return block.png
    return next((block.text[:1000] for block in blocks if isinstance(block, Excerpt)), "")


def _without_secrets(block: SourceBlock) -> SourceBlock:
    """A record may hold a signed URL, and a report is passed around."""
    return block._replace(text=masked(block.text)) if isinstance(block, Excerpt) else block


def _unwrapped(block: SourceBlock) -> SourceBlock:
    return block.block if isinstance(block, Faulty) else block


def _sample_at(workspace: Workspace, name: str, row: int) -> Sample:
    return read_sample(workspace.built / name / "manifest" / "samples.parquet", row)


def _stored_thumbnail(workspace: Workspace, name: str, row: int) -> bytes | None:
    path = workspace.built / name / "validate" / "thumbnails" / f"{row}.png"
    return path.read_bytes() if path.is_file() else None


def _listing_of(sample: Sample) -> Iterator[Excerpt]:
    if sample.spec:
        text = json.dumps(sample.spec, indent=1, ensure_ascii=False)
        yield Excerpt("As the scan listed it", masked(text)[:_LONGEST_SPEC])


def _changed_files(sample: Sample, root: Path) -> Iterator[Remark]:
    """Otherwise a mended file would seem to have been rejected wrongly."""
    for file, digest in list(zip(sample.files, sample.digests, strict=True))[:_FILES_CHECKED]:
        with suppress(OSError, BatchwrightError):
            path = below(root, file)
            is_small = path.is_file() and path.stat().st_size <= _BYTES_CHECKED
            if is_small and sha256_file(path) != digest:
                yield Remark(f"{file} has changed since this build, and is shown as it is now.")


def or_remark(outcome: Sequence[SourceBlock] | BatchwrightError) -> Sequence[SourceBlock]:
    """What a worker gave for `source_blocks`, as blocks even if it failed."""
    if isinstance(outcome, BatchwrightError):
        return [Remark(f"Its source cannot be shown. {getattr(outcome, 'message', outcome)}")]
    return outcome
