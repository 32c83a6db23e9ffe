"""Decodes a whole image to 8-bit RGB, and says what was lost on the way."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile

from batchwright.errors import decoding
from batchwright.kinds.conversations.media.sources import REMEDY, Decoding

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Not all that Pillow knows: for EPS it would run Ghostscript on a stranger's file.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "JPEG2000", "PPM", "QOI")


class Decoded(NamedTuple):
    image: Image.Image
    harms: list[tuple[str, str]]
    """Finding codes, each with what follows the file's name in its message."""
    non_finite: int


def decode_image(file: IO[bytes], label: str, rules: Decoding) -> Decoded:
    with _strict_pillow(rules.pixels), decoding("unreadable_media", label, REMEDY):
        image = _opened(file, label, rules)
        rules.require("pixels", image.width * image.height, label)
        image.load()
        orientation = _orientation(image)
        harms = []
        non_finite = int((~np.isfinite(np.asarray(image))).sum()) if image.mode == "F" else 0
        if image.mode.startswith(("I", "F")):
            levels = np.asarray(image)
            if image.mode == "F" and 0 < levels.max() <= 1:
                if rules.sixteen_bit:
                    image = Image.fromarray(np.rint(levels.clip(0, 1) * 255).astype(np.uint8))
                else:
                    harm = "has grey levels from 0 to 1, which all turn black"
                    harms.append(("sixteen_bit_clipped", f"{harm}. Set fixes.sixteen_bit"))
            elif rules.sixteen_bit and (image.mode.startswith("I;16") or levels.max() > 255):
                image = Image.fromarray(np.rint(levels.clip(0, 65535) / 257).astype(np.uint8))
            elif levels.max() > 255:
                harm = f"has grey levels up to {levels.max():g}, and all above 255 turn white"
                harms.append(("sixteen_bit_clipped", f"{harm}. Set fixes.sixteen_bit"))
        if image.has_transparency_data:
            layered = image.convert("RGBA")
            if layered.getchannel("A").getextrema() != (255, 255):
                if rules.alpha:
                    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), layered)
                else:
                    harm = "has transparent pixels, whose hidden colours will show"
                    harms.append(("alpha_discarded", f"{harm}. Set fixes.alpha"))
        if image.mode != "RGB":
            image = image.convert("RGB")
    if orientation in _UPRIGHT:
        if rules.exif_orientation:
            image = image.transpose(_UPRIGHT[orientation])
        else:
            harm = f"has EXIF orientation {orientation}, so the model sees it turned or mirrored"
            harms.append(("exif_ignored", f"{harm}. Set fixes.exif_orientation"))
    return Decoded(image, harms, non_finite)


def _canvas_pixels(head: bytes) -> int:
    """Of a PNG or a WebP, since merely opening an animated one allocates them. Otherwise 0."""
    if head.startswith(b"\x89PNG") and head[12:16] == b"IHDR":
        return int.from_bytes(head[16:20]) * int.from_bytes(head[20:24])
    if head.startswith(b"RIFF") and head[8:16] == b"WEBPVP8X":
        width, height = (int.from_bytes(head[at : at + 3], "little") + 1 for at in (24, 27))
        return width * height
    return 0


def _opened(file: IO[bytes], label: str, rules: Decoding) -> Image.Image:
    rules.require("pixels", _canvas_pixels(file.read(30)), label)
    file.seek(0)
    Image.init()
    try:
        return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])
    except Image.DecompressionBombError as error:  # At twice the limit, before a GIF is allocated.
        said = re.search(r"(\d+) pixels", str(error))
        raise rules.too_large("pixels", int(said[1]) if said else 2 * rules.pixels, label) from None
    except Image.UnidentifiedImageError:  # Its message has the absolute path.
        file.seek(0)
        start = file.read(12)
        what = f"is not an image that Pillow decodes (it starts with {start!r})"
        raise ValueError(f"it {what if start else 'is empty'}") from None


def _orientation(image: Image.Image) -> object:
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, OSError, TypeError):
        return None  # Damaged metadata is no reason to lose a sound picture.


@contextmanager
def _strict_pillow(most_pixels: int) -> Iterator[None]:
    """Our limit stands in for Pillow's, and a training script's leniency does not reach us."""
    before = Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES
    Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = most_pixels, False
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES = before
