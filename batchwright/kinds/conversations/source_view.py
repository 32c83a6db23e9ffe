"""A record as the explorer shows it: its turns, its media, and its text in the manifest."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING, cast

import numpy as np

from batchwright.display import Excerpt, Faulty, Mark, Picture, Remark, SourceBlock
from batchwright.errors import Rejected
from batchwright.findings import Finding
from batchwright.kinds.conversations.manifests.packed import opened
from batchwright.kinds.conversations.media.sources import Decoding, open_source
from batchwright.kinds.conversations.media.visuals import see_image
from batchwright.kinds.conversations.records import EMBEDDED, SPEAKERS, Record, label_of
from batchwright.kinds.conversations.scan import ManifestScan
from batchwright.kinds.source_view import as_png, blamed, marks_in
from batchwright.sources.paths import below
from batchwright.terminal import counted

if TYPE_CHECKING:
    from pathlib import Path

    from batchwright.context import Context
    from batchwright.kinds.conversations.settings import ConversationSettings
    from batchwright.samples import Sample

_LONGEST_TEXT, _MEDIA_SHOWN, _FRAMES_SHOWN = 200_000, 16, 6
_IMAGE_SIDE, _FRAME_SIDE = 512, 256
_ENCODED = re.compile(r"([A-Za-z0-9+/]{48})[A-Za-z0-9+/]{400,}={0,2}")
_COLUMN = re.compile(r"\bcolumn (\d+)")


def show_source(
    sample: Sample, findings: Sequence[Finding], context: Context[ConversationSettings]
) -> Iterator[SourceBlock]:
    if record := cast("Record", sample.spec):
        yield _turns(record, findings)
    if context.source.exists():
        rules = Decoding.of(vars(context.settings.fixes), vars(context.settings.limits))
        yield from _media(sample, findings, context.root, rules)
        if sample.origin:
            yield from _in_manifest(*sample.origin, findings, context)
    elif sample.origin:
        yield Remark("It was read from {}, {}.".format(*sample.origin))


def _turns(record: Record, findings: Sequence[Finding]) -> Excerpt:
    parts = [f"tools: {record['tools']}"] if "tools" in record else []
    for prefix, turns, details in (
        ("", record["turns"], record.get("details")),
        ("rejected ", record.get("rejected", []), record.get("rejected_details")),
    ):
        for place, (role, text) in enumerate(turns):
            calls = details[place].get("calls", ()) if details else ()
            called = "".join(f"\n(calls {name} with {given})" for name, given, _ in calls)
            parts.append(f"{prefix}{SPEAKERS.get(role, role)}: {text}{called}")
    return _excerpt("Its turns, as they were read", "\n\n".join(parts), findings)


def _excerpt(caption: str, text: str, findings: Sequence[Finding]) -> Excerpt:
    text = _ENCODED.sub(lambda found: f"{found[1]}… ({len(found[0]):,} characters)", text)
    if len(text) > _LONGEST_TEXT:
        caption, text = f"{caption} (the first {_LONGEST_TEXT:,} characters)", text[:_LONGEST_TEXT]
    # A finding about a missing or refused file gives its path without quotes.
    paths = {found.span(1): found[1] for found in re.finditer(r'"([^"\s]+\.\w{2,5})"', text)}
    named = [
        Mark(*span, finding.code)
        for finding in findings
        for span, path in paths.items()
        if path in finding.message
    ]
    return Excerpt(caption, text, [*marks_in(text, findings), *named])


def _media(
    sample: Sample, findings: Sequence[Finding], root: Path, rules: Decoding
) -> Iterator[SourceBlock]:
    record = cast("Record", sample.spec)
    # Only what the scan vouched for is opened. A record may name any path.
    own = set(sample.files)
    listed = [(source, False) for source in record.get("images", ())]
    for video in record.get("videos", ()):
        if isinstance(video, str):
            listed.append((video, True))
        else:
            frames = [frame for frame in video if frame in own or frame.startswith(EMBEDDED)]
            listed += [(frames[n], False) for n in _spread(len(frames))]
    if not record:  # It was rejected while its files were being looked for.
        listed = [(file, False) for file in sample.files if below(root, file).is_file()]
    listed = [entry for entry in listed if entry[0] in own or entry[0].startswith(EMBEDDED)]
    for source, is_video in listed[:_MEDIA_SHOWN]:
        label = label_of(source)
        try:
            for picture in (_frames if is_video else _image)(source, root, rules):
                yield blamed(picture, label, findings)
        except Rejected as fault:
            if record:
                yield Faulty(fault.code, Remark(fault.message))
    if len(listed) > _MEDIA_SHOWN:
        yield Remark(f"It has {counted(len(listed) - _MEDIA_SHOWN, 'more picture')}.")


def _image(source: str, root: Path, rules: Decoding) -> Iterator[Picture]:
    _, image = see_image(source, root, rules)
    caption = f"{label_of(source)}, {image.width} x {image.height}"
    yield Picture(caption, as_png(image, _IMAGE_SIDE))


def _frames(source: str, root: Path, rules: Decoding) -> Iterator[Picture]:
    from batchwright.kinds.conversations.media.video import open_video

    with (
        open_source(source, root, rules, "video_bytes") as file,
        open_video(file, label_of(source), rules) as video,
    ):
        chosen = _spread(video.count)
        for number, frame in zip(chosen, video.frames(chosen), strict=True):
            caption = f"{label_of(source)}, frame {number + 1:,} of {video.count:,}"
            yield Picture(caption, as_png(frame, _FRAME_SIDE))


def _spread(count: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, _FRAMES_SHOWN)).round().astype(int).tolist()


def _in_manifest(
    name: str, place: str, findings: Sequence[Finding], context: Context[ConversationSettings]
) -> Iterator[SourceBlock]:
    source, caption = opened(context.source), f"{name}, {place}"
    path = below(source, name) if source.is_dir() else source
    if not path.is_file():
        yield Remark(f"It was read from {caption}, and that file is gone.")
        return
    if path.stat().st_mtime > (context.folder / "manifest" / "record.json").stat().st_mtime:
        yield Remark(f"{name} is newer than this build, so this place may hold another record now.")
    line = _line_of(path, place)
    if line is None:
        with closing(
            ManifestScan(context.source, context.root, context.settings).rows(name)
        ) as rows:
            row = next((row for at, row in rows if at == place), None)
    else:
        try:
            row = json.loads(line, strict=False)
        except (ValueError, RecursionError):
            yield _broken_line(caption, line, findings)
            return
    if row is None or isinstance(row, Rejected):
        yield Remark(f"It was read from {caption}, which cannot be shown.")
    else:
        yield _excerpt(
            caption, json.dumps(row, indent=2, ensure_ascii=False, default=_described), findings
        )


def _line_of(path: Path, place: str) -> str | None:
    """Of a JSONL file. Counting lines is many times quicker than parsing the records before it."""
    found = re.fullmatch(r"line (\d+)", place)
    if not found or path.suffix not in (".json", ".jsonl", ".ndjson"):
        return None
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    with path.open(encoding=encoding, errors="backslashreplace") as text:
        return next(islice(text, int(found[1]) - 1, None), "").strip().lstrip("\ufeff")


def _broken_line(caption: str, line: str, findings: Sequence[Finding]) -> Excerpt:
    text, marks = line[:_LONGEST_TEXT], []
    for code, message in findings:
        if (found := _COLUMN.search(message)) and (column := min(int(found[1]), len(text))):
            marks.append(Mark(column - 1, column, code))
    return Excerpt(caption, text, marks)


def _described(value: object) -> str:
    """What a table's cell may hold, and JSON may not."""
    return f"({counted(len(value), 'byte')})" if isinstance(value, bytes) else str(value)
