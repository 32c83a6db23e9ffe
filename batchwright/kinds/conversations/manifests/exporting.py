"""Writes one split's accepted records as JSONL, with their media beside them."""

from __future__ import annotations

import mimetypes
import posixpath
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from batchwright.atomic import write_atomically
from batchwright.errors import SourceError, UsageError, unknown
from batchwright.kinds.conversations.manifests import llamafactory
from batchwright.kinds.conversations.manifests.parts import Parts
from batchwright.kinds.conversations.manifests.typed_lines import TypedLines
from batchwright.kinds.conversations.manifests.writing import DIALECTS, written
from batchwright.kinds.conversations.manifests.written_turns import Inexpressible
from batchwright.kinds.conversations.measure import encoder_of
from batchwright.kinds.conversations.media.sources import embedded_bytes
from batchwright.kinds.conversations.records import (
    EMBEDDED,
    Conversation,
    JsonObject,
    Record,
    with_sources,
)
from batchwright.samples import Sample
from batchwright.sources.paths import below
from batchwright.store.file_index import FileIndex
from batchwright.store.hashing import digest_of, read_json, write_json
from batchwright.terminal import counted

if TYPE_CHECKING:
    from batchwright.kinds.conversations.measure import Step

_SIGNATURES = {
    b"\x89PNG": ".png",
    b"\xff\xd8": ".jpg",
    b"GIF8": ".gif",
    b"WEBP": ".webp",
    b"ftyp": ".mp4",
}


def export(context: Step, split: str, folder: Path, dialect: str | None) -> None:
    if dialect is not None and dialect not in DIALECTS:
        raise unknown("dialect", dialect, DIALECTS)
    if not context.source.exists():
        raise SourceError(f"An export needs the source {context.source}. Mount or restore it.")
    dialect = dialect or _default_dialect(context)
    remarks: Counter[str] = Counter()
    firsts: dict[str, str] = {}
    with FileIndex(context.workspace) as index, ExitStack() as stack:
        whole, *copies = (
            stack.enter_context(closing(TypedLines(folder / f"{split}{ending}.jsonl")))
            for ending in ("", *llamafactory.COPIES)
        )
        needs_copies = dialect in llamafactory.DIALECTS and llamafactory.needs_copies(
            Conversation.from_spec(sample.spec) for sample in _samples(context, split)
        )
        for sample in _samples(context, split):
            _require_unchanged(sample, index, context)
            record, found = _exported(sample, dialect, context, folder)
            whole.add(row := _row(sample, record, dialect))
            if needs_copies and (fault := llamafactory.cannot_load(record)):
                found = [f"will be left out for LLaMA-Factory, which fails on {fault}"]
            elif needs_copies:
                copies[llamafactory.lists_frames(record)].add(row)
            remarks.update(found)
            firsts = dict.fromkeys(found, sample.id) | firsts
        whole.write()
        for copy in copies:
            copy.path.unlink(missing_ok=True)
            if copy.count:
                copy.write()
    _register(copies if needs_copies else [whole], f"{context.name}_{split}", dialect, context)
    for remark, count in remarks.items():
        context.say(f"{counted(count, 'record')} of {split}, such as {firsts[remark]}, {remark}.")


def _samples(context: Step, split: str | None) -> Iterator[Sample[Record]]:
    """Of one split, or of all."""
    splits = context.table(["split"])["split"]
    chosen = (splits.eq(split) if split else splits.notna()).to_numpy(bool, na_value=False)
    return (one for one, is_chosen in zip(context.samples(), chosen, strict=True) if is_chosen)


def _default_dialect(context: Step) -> str:
    """The source's own, if that can express every record. All splits then get the same."""
    found = {file.dialect for file in Parts(context.source, context.all_settings).files}
    known = [name for name in DIALECTS if name in found]
    dialect = known[0] if len(known) == 1 else "messages"
    for sample in _samples(context, None):
        record = Conversation.from_spec(sample.spec)
        if record.plain:
            return "trl"
        try:
            written(record, dialect)
        except Inexpressible:
            dialect = "openai"
    return dialect


def _exported(
    sample: Sample[Record], dialect: str, context: Step, folder: Path
) -> tuple[Conversation, list[str]]:
    """The record as it will be written, and what the user should know about that."""
    spec, remarks = sample.spec, []
    if dialect in llamafactory.DIALECTS and "objects" in spec:
        digests = dict(zip(sample.files, sample.digests, strict=True))
        spec = encoder_of(context).encode(spec, context.root, digests).grounded.spec()
        remarks.append(
            "will have boxes written out in this model's notation, since LLaMA-Factory does not "
            "read `objects`. The dialect swift keeps them"
        )
    placed = with_sources(spec, partial(_placed, root=context.root, folder=folder))
    record = Conversation.from_spec(placed)
    if record.plain and record.objective != "text" and dialect != "trl":
        record = replace(record, plain=False)
        remarks.append("became turns of a chat. The dialect trl keeps a prompt as plain text")
    if dialect in llamafactory.DIALECTS:
        remarks += llamafactory.remarks(record, dialect)
    return record, remarks


def _row(sample: Sample[Record], record: Conversation, dialect: str) -> JsonObject:
    try:
        row = written(record, dialect)
    except Inexpressible as what:
        raise UsageError(
            f"{sample.id} has {what}, which {dialect} cannot express. Use --dialect openai."
        ) from None
    # The file's name gives the split, and a source's own column might disagree with it.
    taken = ("split", *(("label", "kto_tag") if "label" in row else ()), *row)
    columns = {key: value for key, value in sample.columns.items() if key.lower() not in taken}
    return {"id": sample.id, **columns, **row}


def _register(files: list[TypedLines], name: str, dialect: str, context: Step) -> None:
    """Lists the split in dataset_info.json, in place of what an earlier export listed."""
    path, names = files[0].path.with_name("dataset_info.json"), (name, f"{name}_frames")
    info = read_json(path) if path.exists() else {}
    info = {key: entry for key, entry in info.items() if key not in names}
    for key, file in zip(names, files, strict=False):
        entry = llamafactory.entry(
            dialect, file.path.name, file.keys, context.all_settings.objective
        )
        if entry and file.count:
            info[key] = entry
        elif file.count and dialect in llamafactory.DIALECTS:
            context.say("LLaMA-Factory cannot read `video_frames`. For it, use --dialect sharegpt.")
    if names[1] in info:
        context.say(
            "One column cannot hold video files and lists of frames, so LLaMA-Factory gets two "
            f"datasets. Train on both {names[0]} and {names[1]}."
        )
    if info or path.exists():
        write_json(path, info)


def _require_unchanged(sample: Sample[Record], files: FileIndex, context: Step) -> None:
    paths = [str(context.root / file) for file in sample.files]
    found = files.look_up(paths)
    for path, digest in zip(paths, sample.digests, strict=True):
        if found[path][0] != digest:
            raise SourceError(
                f"{path} has changed since it was validated. Run `batchwright run {context.name}`."
            )


def _placed(source: str, root: Path, folder: Path) -> str:
    """Links a file into the export, or writes out embedded bytes. Gives the path from `folder`.

    A link for each file, since one to the whole root would bring in the source's manifests.
    """
    if source.startswith(EMBEDDED):
        content = embedded_bytes(source)
        known = (suffix for mark, suffix in _SIGNATURES.items() if mark in content[:12])
        suffix = next(known, mimetypes.guess_extension(source[5:].partition(";")[0]) or "")
        name = f"media/embedded/{digest_of(content)}{suffix}"
        write_atomically(folder / name, content)
        return name
    name = f"media/{source}"
    if source.startswith(("/", "../")):
        name = f"media/outside/{digest_of(source)}/{posixpath.basename(source)}"
    link, target = folder / name, below(root, source).resolve()
    if not isinstance(target, Path):  # No link leads into a bucket or an archive.
        if target.is_file():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.unlink(missing_ok=True)
            with target.open("rb") as original, link.open("wb") as copy:
                shutil.copyfileobj(original, copy)
    elif target.is_file() and link.resolve() != target:  # An unchosen frame may be missing.
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        try:
            link.symlink_to(target)
        except OSError:  # This file system has no links.
            shutil.copyfile(target, link)
    return name
