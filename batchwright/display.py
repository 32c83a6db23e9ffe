"""What kinds hand to reports and previews. All text is plain; pages escape it."""

from collections.abc import Sequence
from typing import NamedTuple


class Picture(NamedTuple):
    caption: str
    png: bytes


class Passage(NamedTuple):
    caption: str
    spans: Sequence[tuple[str, bool]]
    """Pieces of text, each with whether the model is trained on it."""


class Attachment(NamedTuple):
    filename: str
    media_type: str
    content: bytes


class Table(NamedTuple):
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | int | float]]


Block = Picture | Passage | Attachment | Table
