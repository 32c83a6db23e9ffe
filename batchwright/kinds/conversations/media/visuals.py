"""Looks at an image or a video once, to plan it, and gives its pictures for rendering."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Generator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from batchwright.findings import Finding
from batchwright.kinds.conversations.media.geometry import Size
from batchwright.kinds.conversations.media.sampling import Sampling
from batchwright.kinds.conversations.media.sources import Decoding, open_source
from batchwright.kinds.conversations.records import EMBEDDED, label_of
from batchwright.similarity.thumbnails import sign_frame, sign_picture

if TYPE_CHECKING:
    from PIL import Image

CONTENT_BYTES = 16
_MOST_PIXELS_HELD = 64_000_000  # For one record. Pillow spends four bytes on each.
_STRIP_PIXELS = 1 << 16  # A strip stays in the processor's cache while it is hashed.
Opener = Callable[[str, str], IO[bytes]]
"""Takes a source and the name of the limit on its size."""


class Seen(NamedTuple):
    """What decoding a source showed."""

    size: Size
    content: bytes
    """Equal for equal pictures, however they are saved."""
    findings: Sequence[Finding] = ()
    """Each message names the source."""
    non_finite: int = 0
    frames: Sequence[int] = ()
    """The chosen frames of a video file."""
    seconds: float = 0
    """From one chosen frame to the next."""
    rate: float = 0
    """The file's frames a second. Frame n is shown at n / rate."""
    revision: int = 0
    """1 for a video whose frames an earlier version could get wrong. It belongs in part keys."""
    signature: bytes = b""
    """Thumbnails, by which near copies are found."""


class Visual(NamedTuple):
    """One image or video of a record, as the model will see it."""

    kind: str
    sources: Sequence[str]
    """An image, a video file, or the chosen frames of a list."""
    digests: Sequence[str]
    frames: Sequence[int]
    """The chosen frames of a video file."""
    height: int
    width: int
    seconds: float = 0
    """From one chosen frame to the next."""

    @property
    def frame_count(self) -> int:
        return len(self.frames or self.sources)


def digest_of_source(source: str, digests: Mapping[str, str]) -> str:
    """Empty for a file that has not been hashed."""
    if source.startswith(EMBEDDED):
        return hashlib.sha256(source.encode(errors="replace")).hexdigest()
    return digests.get(source, "")


def see_image(source: str, root: Path, rules: Decoding) -> tuple[Seen, Image.Image]:
    from batchwright.kinds.conversations.media.images import decode_image

    with open_source(source, root, rules, "image_bytes") as file:
        image, findings, non_finite = decode_image(file, label_of(source), rules)
    return Seen((image.height, image.width), b"", findings, non_finite), image


class HeldPictures:
    """The pictures that planning a record has decoded, so that rendering need not decode them."""

    def __init__(self) -> None:
        self._pictures: dict[tuple[str, int | None], Image.Image] = {}
        self._room = _MOST_PIXELS_HELD

    def hold(self, picture: Image.Image, source: str, frame: int | None = None) -> None:
        pixels = picture.width * picture.height
        if pixels <= self._room and (source, frame) not in self._pictures:
            self._pictures[source, frame], self._room = picture, self._room - pixels

    def of(self, visual: Visual) -> list[Image.Image] | None:
        """What `pictures` would give, or None unless all of that is held."""
        frames: list[int | None] = [*visual.frames] or [None]
        keys = [(source, frame) for source in visual.sources for frame in frames]
        if all(key in self._pictures for key in keys):
            return [self._pictures[key] for key in keys]
        return None


def identify_image(source: str, root: Path, rules: Decoding, held: HeldPictures) -> Seen:
    seen, image = see_image(source, root, rules)
    held.hold(image, source)
    content = hashlib.sha256(repr(image.size).encode())
    rows = max(_STRIP_PIXELS // image.width, 1)
    for top in range(0, image.height, rows):
        content.update(image.crop((0, top, image.width, min(top + rows, image.height))).tobytes())
    return seen._replace(content=content.digest()[:CONTENT_BYTES], signature=sign_picture(image))


def identify_file(
    source: str, digest: str, root: Path, rules: Decoding, held: HeldPictures
) -> Seen:
    """Decodes no file that it has seen lately. Records about one image often follow one another."""
    slot = _slot_of(source, digest, root, rules)
    if not slot:
        slot.append(identify_image(source, root, rules, held))
    return slot[0]


@lru_cache(4096)
def _slot_of(source: str, digest: str, root: Path, rules: Decoding) -> list[Seen]:
    return []


def sample_video(
    source: str, digest: str, root: Path, rules: Decoding, sampling: Sampling, held: HeldPictures
) -> Seen:
    from batchwright.kinds.conversations.media.video import open_video

    with (
        open_source(source, root, rules, "video_bytes") as file,
        open_video(file, label_of(source), rules) as video,
    ):
        if sampling.counts_by_duration:
            chosen = video.choose(lambda count: sampling.chosen(count, video.rate))
        else:
            chosen = sampling.chosen(video.count, video.rate)
        sizes, signature = [], bytearray()
        for number, frame in enumerate(video.frames(chosen)):
            held.hold(frame, source, chosen[number])
            sizes.append((frame.height, frame.width))
            signature += sign_frame(frame, number, len(chosen))
    content = bytes.fromhex(digest)[:CONTENT_BYTES]
    seconds = sampling.seconds_apart(video.count, video.rate, len(chosen))
    revision = int(video.is_hard_to_seek)
    return Seen(sizes[0], content, (), 0, chosen, seconds, video.rate, revision, bytes(signature))


def pictures(visual: Visual, opener: Opener, rules: Decoding) -> Generator[Image.Image]:
    """At their stored size. A frame that repeats is the same object again."""
    from batchwright.kinds.conversations.media.images import decode_image

    if visual.frames:
        from batchwright.kinds.conversations.media.video import open_video

        with (
            opener(visual.sources[0], "video_bytes") as file,
            open_video(file, label_of(visual.sources[0]), rules) as video,
        ):
            yield from video.frames(visual.frames)
        return
    previous = None
    for source in visual.sources:
        if source != previous:
            with opener(source, "image_bytes") as file:
                image, previous = decode_image(file, label_of(source), rules).image, source
        yield image


def opener_at(root: Path, rules: Decoding) -> Opener:
    return lambda source, limit: open_source(source, root, rules, limit)


def unpatched(frame: np.ndarray, height: int, width: int, patch: int, stride: int) -> np.ndarray:
    """One rendered frame as a picture of the shape [height, width, 3]."""
    block = patch * stride
    blocks = frame.reshape(height // block, width // block, stride, stride, 3, patch, patch)
    return blocks.transpose(0, 2, 5, 1, 3, 6, 4).reshape(height, width, 3)
