"""Shows a sample's files by their content alone, and marks what its findings name."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from batchwright.display import Block, Excerpt, Faulty, Mark, Picture, Remark, SourceBlock
from batchwright.findings import Finding
from batchwright.sources.paths import below
from batchwright.terminal import counted

if TYPE_CHECKING:
    from PIL.Image import Image

_FILES_SHOWN, _TEXT_BYTES, _DUMP_BYTES, _PICTURE_SIDE = 12, 100_000, 256, 768
DUMP_WIDTH = 16
_PICTURE_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "TIFF", "WEBP")
_NAMED = re.compile(r"""(?<!\w)'([^']+)'|"([^"]+)"|(<[^<>\s]+>)""")
_MOST_MARKS = 200


def show_files(
    files: Sequence[str], root: Path, findings: Sequence[Finding]
) -> Iterator[SourceBlock]:
    """Each file as a picture, as text, or else as its first bytes."""
    for name in files[:_FILES_SHOWN]:
        yield blamed(_show_file(below(root, name), name, findings), name, findings)
    if len(files) > _FILES_SHOWN:
        yield Remark(f"It has {counted(len(files) - _FILES_SHOWN, 'more file')}.")


def show_bytes(name: str, content: bytes, findings: Sequence[Finding] = ()) -> Block:
    """The start of a file, as text if it is UTF-8, and else as a dump of its bytes."""
    if not content:
        return Remark(f"{name} is empty.")
    start = content[:_TEXT_BYTES]
    try:
        text = start.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        # The cut may have fallen inside a character.
        was_cut = len(content) > len(start) and error.start > len(start) - 4
        text = start[: error.start].decode("utf-8-sig", "replace") if was_cut else "\0"
    if "\0" in text:
        return Excerpt(f"{name}, its first bytes", dump(content[:_DUMP_BYTES]))
    caption = name if len(content) == len(start) else f"{name}, its start"
    return Excerpt(caption, text, marks_in(text, findings))


def dump(content: bytes, offset: int = 0) -> str:
    """As hex editors show bytes. `offset` is the place of the first in its file."""
    lines = []
    for start in range(0, len(content), DUMP_WIDTH):
        row = content[start : start + DUMP_WIDTH]
        letters = "".join(chr(byte) if 32 <= byte < 127 else "." for byte in row)
        lines.append(f"{offset + start:06x}  {row.hex(' '):<{3 * DUMP_WIDTH}} {letters}")
    return "\n".join(lines)


def blamed(block: Block, name: str, findings: Sequence[Finding]) -> SourceBlock:
    """Flags the block if a finding names the file that it shows."""
    whole_name = re.compile(rf"(?<![\w./-]){re.escape(name)}(?![\w/-]|\.\w)")
    code = next((found.code for found in findings if whole_name.search(found.message)), None)
    return Faulty(code, block) if code else block


def marks_in(text: str, findings: Sequence[Finding]) -> list[Mark]:
    """Where the text holds a value that a finding quotes, or a tag that it names."""
    marks = []
    for finding in findings:
        for value in {"".join(groups) for groups in _NAMED.findall(finding.message)}:
            # A quoted word must not be marked inside a longer one.
            before, after = (r"\b" * value[end].isalnum() for end in (0, -1))
            places = re.finditer(before + re.escape(value) + after, text)
            marks += [Mark(*place.span(), finding.code) for place in places]
    return sorted(marks)[:_MOST_MARKS]


def as_png(image: Image, side: int = _PICTURE_SIDE) -> bytes:
    image = image.copy()
    image.thumbnail((side, side))
    image.info.clear()  # A colour profile would show what the model does not see.
    content = io.BytesIO()
    image.save(content, "PNG", compress_level=3)
    return content.getvalue()


def _show_file(path: Path, name: str, findings: Sequence[Finding]) -> Block:
    from PIL import Image

    if not path.is_file():
        return Remark(f"{name} is missing.")
    # Pillow's decoders raise errors of many types. The file's bytes are shown instead.
    with suppress(Exception), path.open("rb") as file:
        image = Image.open(file, formats=_PICTURE_FORMATS)
        return Picture(f"{name}, {image.width} x {image.height}", as_png(image.convert("RGB")))
    with path.open("rb") as file:
        return show_bytes(name, file.read(_TEXT_BYTES + 1), findings)
