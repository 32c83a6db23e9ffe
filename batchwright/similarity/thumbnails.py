"""The signature of a picture: a small thumbnail of it, and one of what lies inside its border."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from batchwright.similarity.shading import has_shading

if TYPE_CHECKING:
    from PIL.Image import Image

SIDE, COLOUR_SIDE = 64, 16
THUMBNAIL = np.dtype(
    [
        ("content", "V16"),  # Equal for pictures that are exact copies, which `relate` links.
        ("whole", "<u4", 2),  # The picture's height and width.
        ("size", "<u4", 2),  # Of the part that is shown.
        ("stretched", "?"),  # Its levels were scaled to 8 bits, so only their pattern counts.
        ("textured", "?"),  # Otherwise only its shading can tell it from another.
        ("grey", "u1", (SIDE, SIDE)),
        ("colour", "u1", (2, COLOUR_SIDE, COLOUR_SIDE)),  # Cb and Cr.
    ]
)
FRAMES_SIGNED = 8
Box = tuple[int, int, int, int]

_LEAST_SIDE = 16
_PLAIN = 6  # The most that the levels of a plain border vary, as JPEG leaves it.
_LEAST_INSIDE = 0.3  # Of the area. Less is a small drawing on a background, not a framed picture.
_LEAST_DETAILED = 0.02  # Of the cells. With fewer, the picture has no texture.
_LEAST_RANGE = 16  # Of levels. In less, the edges of JPEG's blocks would pass for texture.


def sign_picture(image: Image, stretched: bool = False) -> bytes:
    """Takes an RGB or a grey picture. A flat or tiny one gives nothing, and so matches nothing."""
    if min(image.size) < _LEAST_SIDE:
        return b""
    boxes = [(0, 0, *image.size), *filter(None, [_inside_border(image)])]
    thumbnails = (_thumbnail(image, box, stretched) for box in boxes)
    return b"".join(one.tobytes() for one in thumbnails if not _is_flat(one))


def is_signed(frame: int, frames: int, most: int = FRAMES_SIGNED) -> bool:
    """Picks `most` frames of a series, evenly, with the first and the last among them."""
    return frames <= most or frame in [step * (frames - 1) // (most - 1) for step in range(most)]


def sign_frame(image: Image, frame: int, frames: int) -> bytes:
    """For one of a video's frames. The signature of the video is theirs, joined."""
    return sign_picture(image) if is_signed(frame, frames) else b""


def with_content(signature: bytes, content: bytes) -> bytes:
    """Marks each thumbnail with the 16 bytes by which the kind tells exact copies."""
    starts = range(0, len(signature), THUMBNAIL.itemsize)
    return b"".join(content + signature[at + 16 : at + THUMBNAIL.itemsize] for at in starts)


def _thumbnail(image: Image, part: Box, stretched: bool) -> np.ndarray:
    from PIL.Image import Resampling

    width, height = part[2] - part[0], part[3] - part[1]
    # Pillow has quicker loops for equal factors.
    factor = max(1, min(width, height) // (3 * SIDE))
    small, box = image.reduce(factor, part), (0, 0, width / factor, height / factor)
    thumbnail = np.zeros((), THUMBNAIL)
    thumbnail["whole"], thumbnail["size"] = image.size[::-1], (height, width)
    thumbnail["stretched"], thumbnail["colour"] = stretched, 128
    thumbnail["grey"] = small.convert("L").resize((SIDE, SIDE), Resampling.BILINEAR, box)
    if small.mode == "RGB":
        colour = small.resize((COLOUR_SIDE, COLOUR_SIDE), Resampling.BOX, box).convert("YCbCr")
        thumbnail["colour"] = np.asarray(colour).transpose(2, 0, 1)[1:]
    thumbnail["textured"] = _has_detail(thumbnail["grey"]) or has_hues(thumbnail["colour"])
    return thumbnail


def _is_flat(thumbnail: np.ndarray) -> bool:
    side = int(thumbnail["size"].min())
    return not (thumbnail["textured"] or has_shading(thumbnail["grey"], side))


def _has_detail(grey: np.ndarray) -> bool:
    if np.ptp(grey) < _LEAST_RANGE:
        return False
    levels = grey[::2, ::2].astype(np.int16)
    around = levels[:-2, 1:-1] + levels[2:, 1:-1] + levels[1:-1, :-2] + levels[1:-1, 2:]
    bends = np.abs(4 * levels[1:-1, 1:-1] - around)
    return bool(np.count_nonzero(bends > 5) >= _LEAST_DETAILED * bends.size)


def has_hues(colour: np.ndarray) -> bool:
    """Whether its colours form a pattern, rather than a ramp."""
    pattern = colour - colour.mean(axis=1, keepdims=True)
    pattern -= pattern.mean(axis=2, keepdims=True)
    return bool(np.median(np.abs(pattern)) > 1)


def _inside_border(image: Image) -> Box | None:
    """The box inside a plain border, which may lie on two opposite sides or on all four."""
    width, height = image.size
    for one, other in (
        ((0, 0, width, 1), (0, height - 1, width, height)),
        ((0, 0, 1, height), (width - 1, 0, width, height)),
    ):
        if (level := _plain_level(image.crop(one))) is None:
            continue
        if (opposite := _plain_level(image.crop(other))) is None or abs(level - opposite) > _PLAIN:
            continue
        departures = np.asarray(image.convert("L").point([abs(n - level) for n in range(256)]))
        # The second axis is judged inside the first one's bars, which would make it look plain.
        if one[3] == 1:
            top, bottom = _edges(departures)
            left, right = _edges(departures[top:bottom].T)
        else:
            left, right = _edges(departures.T)
            top, bottom = _edges(departures[:, left:right])
        area = (right - left) * (bottom - top)
        if _LEAST_INSIDE * width * height <= area < width * height:
            return left, top, right, bottom
    return None


def _plain_level(line: Image) -> int | None:
    levels = np.asarray(line.convert("L"), np.float32)
    level = levels.mean()
    return round(level) if np.abs(levels - level).mean() <= _PLAIN / 2 else None


def _edges(departures: np.ndarray) -> tuple[int, int]:
    """The rows between a border above and one below, or else all."""
    profile = departures.sum(axis=1, dtype=np.uint32) / departures.shape[1]
    start, end = _edge(profile), len(profile) - _edge(profile[::-1])
    return (start, end) if 0 < start < end < len(profile) else (0, len(profile))


def _edge(departures: np.ndarray) -> int:
    """Where a profile leaves the border. JPEG and resizing blur that step, so it is its middle."""
    # The edge of a faint picture is nearly plain too, but no plainer than its inside.
    if departures[0] > min(_PLAIN, departures.mean() / 2):
        return 0
    start = int(np.argmax(departures > departures[0] + 1))
    step = departures[start : start + 12]
    return start + int(np.argmax(step >= (departures[0] + step.max()) / 2))
