"""Opens media, from a file or from the manifest itself, under the dataset's limits."""

import base64
import io
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import IO, Any, Self
from urllib.parse import unquote_to_bytes

from batchwright.errors import Rejected, decoding
from batchwright.kinds.conversations.records import EMBEDDED, label_of
from batchwright.sources.paths import below

REMEDY = "Replace the file, or remove the record."


@dataclass(frozen=True)
class Decoding:
    """The settings that decide whether, and to which pixels, a file decodes."""

    exif_orientation: bool
    alpha: bool
    sixteen_bit: bool
    image_bytes: int
    video_bytes: int
    pixels: int
    frames: int

    @classmethod
    def of(cls, fixes: Mapping[str, Any], limits: Mapping[str, Any]) -> Self:
        """By name, so that settings stored before a field came get that field's default."""
        given = {**fixes, **limits}
        return cls(**{one.name: given[one.name] for one in fields(cls) if one.name in given})

    def changes(self) -> list[bool]:
        """The part that decides the pixels."""
        return [self.exif_orientation, self.alpha, self.sixteen_bit]

    def require(self, limit: str, amount: int, label: str) -> None:
        if amount > getattr(self, limit):
            raise self.too_large(limit, amount, label)

    def too_large(self, limit: str, amount: int, label: str) -> Rejected:
        return Rejected(
            "too_large",
            f"{label} has {amount:,} {limit.rpartition('_')[2]} or more, and limits.{limit} is "
            f"{getattr(self, limit):,}. Make it smaller, or raise that.",
        )


def embedded_bytes(source: str) -> bytes:
    header, _, payload = source.partition(",")
    content = unquote_to_bytes(payload) if "%" in payload else payload.encode()
    if header.lower().endswith(";base64"):
        return base64.b64decode(content + b"==", altchars=b"-_")
    return content


def open_source(source: str, root: Path, rules: Decoding, limit: str) -> IO[bytes]:
    """`limit` names the bound on its size."""
    with decoding("unreadable_media", label_of(source), REMEDY):
        is_embedded = source.startswith(EMBEDDED)
        file = io.BytesIO(embedded_bytes(source)) if is_embedded else below(root, source).open("rb")
    try:
        rules.require(limit, file.seek(0, os.SEEK_END), label_of(source))
    except Rejected:
        file.close()
        raise
    file.seek(0)
    return file
