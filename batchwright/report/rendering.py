"""Fills the templates. Every value is escaped, and its control characters are spelled out."""

import base64
import hashlib
import math
import re
from collections.abc import Iterator
from datetime import datetime
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from batchwright import terminal
from batchwright.display import Excerpt
from batchwright.report import links
from batchwright.report.playback import playable_notes
from batchwright.version import __version__

TEMPLATES = Path(__file__).parent / "templates"
_PERCENTAGE = re.compile(r"([0-9]+(?:\.[0-9]+)?)%")
_PICTURE_TYPES = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg"}
_CODE = re.compile("`([^`\n]+)`")
_LONGEST_MESSAGE = 1500


def render(template: str, **values: object) -> bytes:
    return _environment().get_template(template).render(values).encode()


def number(value: object) -> str:
    """With thousands marked, and about four significant digits where it is not whole."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "none"
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value + 0.0:,.4g}"


def percent(share: float) -> str:
    """Never rounds some to none, or most to all."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}".replace(".0%", "%")


def words(key: str) -> str:
    text = key.replace("_", " ")
    return text[:1].upper() + text[1:]


def shortened(message: str) -> str:
    """Keeps the end, where the remedy is."""
    half = _LONGEST_MESSAGE // 2
    return message if len(message) <= 2 * half else f"{message[:half]} … {message[-half:]}"


def data_uri(content: bytes) -> str:
    """Whatever is not a picture gets a type that browsers only ever download."""
    types = (name for start, name in _PICTURE_TYPES.items() if content.startswith(start))
    media_type = next(types, "application/octet-stream")
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _share_in(cell: object) -> float | None:
    """The share that a cell such as "12.5%" gives."""
    found = _PERCENTAGE.fullmatch(cell) if isinstance(cell, str) else None
    return float(found[1]) / 100 if found and float(found[1]) <= 100 else None


def _with_code(text: str) -> Markup:
    """Sets in code type what one of our own messages has in backticks."""
    return Markup(_CODE.sub(r"<code>\1</code>", str(escape(terminal.printable(text)))))


def marked_pieces(excerpt: Excerpt) -> Iterator[tuple[str, str | None]]:
    """Its text in pieces, each with the code of the finding that points at it."""
    done = 0
    for start, end, code in sorted(excerpt.marks):
        if end > (start := max(start, done)):
            yield excerpt.text[done:start], None
            yield excerpt.text[start:end], code
            done = end
    yield excerpt.text[done:], None


def _moment(iso: str) -> Markup:
    """The page's script puts it in the reader's own time zone."""
    text = f"{datetime.fromisoformat(iso):%d %b %Y, %H:%M} UTC"
    return Markup('<time datetime="{}">{}</time>').format(iso, text)


def _as_text(value: object) -> object:
    return terminal.printable(value) if type(value) is str else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=number,
        percent=percent,
        words=words,
        data_uri=data_uri,
        share_in=_share_in,
        with_code=_with_code,
        counted=terminal.counted,
        size=terminal.size,
        moment=_moment,
        marked_pieces=marked_pieces,
        playable_notes=playable_notes,
        block_type=lambda block: type(block).__name__,
    )
    script = (TEMPLATES / "report.js").read_text(encoding="utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; "
        f"script-src 'sha256-{script_hash}'"
    )
    environment.globals.update(
        version=__version__,
        style=Markup((TEMPLATES / "report.css").read_text(encoding="utf-8")),
        script=Markup(script),
        links=links,
        # A second defence: the browser runs no other script, and reaches no other host.
        policy=f"{policy}; img-src data:; form-action 'none'",
        explorer_policy=f"{policy}; img-src 'self' data:; form-action 'self'",
    )
    return environment
