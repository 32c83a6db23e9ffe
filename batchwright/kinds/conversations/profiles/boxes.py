"""Writes structured boxes into the text, and spots coordinates that resizing makes wrong."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from batchwright.errors import Rejected
from batchwright.findings import Finding
from batchwright.kinds.conversations.media.visuals import Visual
from batchwright.kinds.conversations.records import BOX_TAG, REF_TAG, Record, excerpt

_TAGS = re.compile(f"{BOX_TAG}|{REF_TAG}")
_NUMBER = r"\s*(\d{1,6}(?:\.\d{1,20})?)\s*"
_COORDINATES = re.compile(
    rf"(?:[\[(]|<box>){_NUMBER},{_NUMBER}(?:[\])]\s*,\s*[\[(]|,){_NUMBER},{_NUMBER}(?:[\])]|</box>)"
)
_SLACK_PIXELS = 1  # Annotation tools round outwards.


class Markup(NamedTuple):
    """`str.format` templates."""

    reference: str = "{}"
    box: str = "{}"
    point: str = "{}"


def ground(
    record: Record,
    stored: Sequence[Visual],
    resized: Sequence[Visual],
    convention: str | None,
    markup: Markup,
) -> Record:
    """The record with ms-swift's `objects` in place of `<bbox>` and `<ref-object>`."""
    if "objects" not in record:
        return record
    objects, turns = record["objects"], record["turns"]
    for tag, key in ((BOX_TAG, "bbox"), (REF_TAG, "ref")):
        listed, count = objects.get(key, []), sum(text.count(tag) for _, text in turns)
        if not isinstance(listed, list) or len(listed) != count:
            raise _bad(f"The text has {count} {tag}, but objects.{key} is {excerpt(listed)}")
    if not all(isinstance(name, str) and name.isprintable() for name in objects.get("ref", ())):
        raise _bad(f"objects.ref is {excerpt(objects['ref'])}, not a list of names")
    images = [pair for pair in zip(stored, resized, strict=True) if pair[0].kind == "image"]
    written = {
        REF_TAG: map(markup.reference.format, objects.get("ref", ())),
        BOX_TAG: _written_boxes(objects, images, convention, markup),
    }
    turns = [[role, _TAGS.sub(lambda tag: next(written[tag[0]]), text)] for role, text in turns]
    return {**record, "turns": turns}


def _written_boxes(
    objects: dict[str, Any],
    images: Sequence[tuple[Visual, Visual]],
    convention: str | None,
    markup: Markup,
) -> Iterator[str]:
    if convention is None:
        raise _bad("It has boxes, but no convention for them", "Set profile.boxes.")
    if (unit := objects.get("bbox_type", "real")) not in ("real", "norm1"):
        raise _bad(f"objects.bbox_type is {excerpt(unit)}, not 'real' or 'norm1'")
    owners = objects.get("image_id", [0] * len(objects["bbox"]))
    if not isinstance(owners, list) or len(owners) != len(objects["bbox"]):
        raise _bad(f"objects.image_id is {excerpt(owners)}, not one number for each box")
    for box, owner in zip(objects["bbox"], owners, strict=True):
        if not isinstance(owner, int) or not 0 <= owner < len(images):
            raise _bad(f"A box belongs to image {excerpt(owner)}, and there are {len(images)}")
        stored, resized = images[owner]
        fractions = _fractions(box, stored, is_real=unit == "real")
        sides = (resized.width, resized.height) * 2
        if convention == "fractions":
            numbers = [f"{min(value, 0.999):.3f}" for value in fractions]
        elif convention == "thousandths":
            numbers = [str(min(round(value * 1000), 999)) for value in fractions]
        else:
            numbers = [str(round(v * side)) for v, side in zip(fractions, sides, strict=False)]
        corners = ",".join(f"({x},{y})" for x, y in zip(numbers[::2], numbers[1::2], strict=True))
        yield (markup.box if len(box) == 4 else markup.point).format(corners)


def _fractions(box: Any, image: Visual, is_real: bool) -> list[float]:
    is_numeric = isinstance(box, list) and all(type(value) in (int, float) for value in box)
    if not is_numeric or len(box) not in (2, 4) or not all(abs(v) < 1e12 for v in box):
        raise _bad(f"The box {excerpt(box)} is not [x1, y1, x2, y2] or [x, y]")
    if len(box) == 4 and (box[0] > box[2] or box[1] > box[3]):
        raise _bad(f"The box {box} ends before it starts", "Give two corners, not a size.")
    fractions = []
    for value, side in zip(box, (image.width, image.height) * 2, strict=False):
        fraction = value / side if is_real else value
        if not -_SLACK_PIXELS <= fraction * side <= side + _SLACK_PIXELS:
            raise _bad(
                f"The box {box} lies outside its image of {image.width}x{image.height}",
                "Check objects.bbox_type, and fixes.exif_orientation for a turned photograph.",
            )
        fractions.append(min(max(0.0, fraction), 1.0))
    return fractions


def _bad(fault: str, remedy: str = "Mend `objects`, or remove the record.") -> Rejected:
    return Rejected("bad_box", f"{fault}. {remedy}")


def stale_coordinates(
    record: Record, stored: Sequence[Visual], resized: Sequence[Visual], convention: str | None
) -> Iterator[Finding]:
    """Fractions survive a resize, so they pass."""
    pairs = zip(stored, resized, strict=True)
    changed = next(((a, b) for a, b in pairs if (a.height, a.width) != (b.height, b.width)), None)
    if changed is None:
        return
    for number, (_, text) in enumerate(record["turns"], 1):
        for found in _COORDINATES.finditer(text):
            if max(map(float, found.groups())) > 1:
                before, after = (f"{visual.width}x{visual.height}" for visual in changed)
                yield Finding(
                    "box_coordinates",
                    f"Turn {number} holds {excerpt(found[0])}, and its picture is resized from "
                    f"{before} to {after}. If those are pixels, give them as `objects`, which are "
                    f"rescaled to {convention}.",
                )
                return
