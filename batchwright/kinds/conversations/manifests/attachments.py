"""Reads a record's images and videos, from its lists or its parts, with their own options."""

import base64
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from batchwright.kinds.conversations.manifests.reading import GivenMedium, Reading
from batchwright.kinds.conversations.manifests.values import (
    Fields,
    bad_record,
    is_given,
    listed,
    unsupported,
    unsupported_key,
)
from batchwright.kinds.conversations.records import (
    Conversation,
    MediaOptions,
    excerpt,
    has_box_tags,
)

BUDGET_KEYS = ("min_pixels", "max_pixels")
_SIZE_KEYS = ("resized_height", "resized_width")
_TIME_KEYS = (
    "min_frames",
    "max_frames",
    "video_start",
    "video_end",
    "sample_fps",
    "sample_nframes",
)
_OPTION_KEYS = {
    "image": (*BUDGET_KEYS, *_SIZE_KEYS),
    "video": (*BUDGET_KEYS, *_SIZE_KEYS, *_TIME_KEYS, "fps", "nframes"),
}
# A record's `fps` and `nframes` often describe its video, so there they need `sample_` in front.
_RECORD_KEYS = {"image": _SIZE_KEYS, "video": (*_SIZE_KEYS, *_TIME_KEYS)}
_SECONDS = ("video_start", "video_end")
_FRACTIONAL = ("fps", "sample_fps", *_SECONDS)
_SOURCE_KEYS = (
    *("bytes", "base64", "value", "image_url", "image", "video_url", "video"),
    *("url", "path", "source", "data"),
)
_DESCRIPTIVE_KEYS = ("type", "index", "media_type", "mime_type")
_OBJECT_KEYS = ("ref", "bbox", "bbox_type", "image_id")


def attachment(given: object, kind: str, where: str, reading: Reading) -> GivenMedium:
    """Of a part, or of a member of a list. The medium may be wrapped in further objects."""
    options: Fields = {}
    while isinstance(given, dict):
        wrapper = {reading.key(key): value for key, value in given.items() if is_given(value)}
        if "total_pixels" in wrapper and kind == "video":
            raise unsupported_key("total_pixels", where.capitalize(), "sizes its frames")
        key = next((key for key in _SOURCE_KEYS if key in wrapper), "")
        # Beside bytes, a path is only the name that the file once had.
        read = (
            key,
            "path" if key in _SOURCE_KEYS[:2] else "",
            *_DESCRIPTIVE_KEYS,
            *_OPTION_KEYS[kind],
        )
        reading.account_for(wrapper, (*read, *["detail"] * _is_full_detail(wrapper)), where)
        options |= {name: wrapper[name] for name in _OPTION_KEYS[kind] if name in wrapper}
        given = wrapper.get(key)
        if key in ("base64", "data") and isinstance(given, str) and not given.startswith("data:"):
            given = embedded(given)
    return GivenMedium(given, _checked_options(options))


def embedded(encoded: str) -> str:
    return f"data:application/octet-stream;base64,{encoded}"


def with_media(
    conversation: Conversation, fields: Fields, reading: Reading, read: set[str]
) -> Conversation:
    """Adds the keys that it takes to `read`."""
    images = _attached("image", _one_list(fields, "image", "images"), fields, reading, read)
    videos = _attached("video", _listed_videos(fields), fields, reading, read)
    budget = _budget(fields)
    read.update(("image", "images", "video", "videos", "video_frames", "chat_template_kwargs"))
    read.update(BUDGET_KEYS)
    return replace(
        conversation,
        images=[_source(image.source) for image in images],
        videos=[_video_source(video.source, reading) for video in videos],
        objects=_objects(conversation, fields, reading, read),
        min_pixels=budget.get("min_pixels"),
        max_pixels=budget.get("max_pixels"),
        image_options=[image.options for image in images],
        video_options=[video.options for video in videos],
    )


def _is_full_detail(wrapper: Fields) -> bool:
    return wrapper.get("detail") in ("auto", "high")


def _attached(
    kind: str, given: Sequence[object], fields: Fields, reading: Reading, read: set[str]
) -> list[GivenMedium]:
    """A medium's own options win over those of the record."""
    media = [attachment(one, kind, f"the list of {kind}s", reading) for one in given]
    parts = reading.inline[kind]
    filled = [part for part in parts if part.source is not None]
    if media and filled and [one.source for one in media] != [one.source for one in filled]:
        raise _two_lists()
    if not (media := media or filled):
        return []
    if kind == "video" and "total_pixels" in fields:
        raise unsupported_key("total_pixels", "It", "sizes its frames")
    idle = idle_options(fields)
    keys = [key for key in _RECORD_KEYS[kind] if key in fields and key not in idle]
    shared = _checked_options({key: fields[key] for key in keys})
    own = [attachment(one, kind, f"`{kind}_options`", reading) for one in _own(fields, kind)]
    read.update((*_RECORD_KEYS[kind], f"{kind}_options"))
    options = [shared | one.options for one in media]
    for more in (own, parts):
        if any(one.options for one in more):
            if len(more) != len(media):
                raise bad_record(f"It has options for {len(more)} of its {len(media)} {kind}s")
            options = [first | one.options for first, one in zip(options, more, strict=True)]
    return [GivenMedium(one.source, found) for one, found in zip(media, options, strict=True)]


def idle_options(fields: Fields) -> tuple[str, ...]:
    """A record's keys that look like options, but cannot be applied and may be mere columns."""
    sides = tuple(key for key in _SIZE_KEYS if key in fields)
    times = tuple(key for key in _SECONDS if key in fields)
    is_clip = not any(math.isnan(_number(fields[key])) for key in times)
    return (sides if len(sides) == 1 else ()) + (() if is_clip else times)


def _number(value: object) -> float:
    try:
        return float(str(value))
    except ValueError:
        return math.nan


def _own(fields: Fields, kind: str) -> list[object]:
    """As exports write them, so that the list of media stays a list of paths."""
    given = fields.get(f"{kind}_options")
    return given if isinstance(given, list) else listed(given)


def _checked_options(given: Mapping[str, object]) -> MediaOptions:
    options: dict[str, float] = {}
    for key, value in given.items():
        number, is_whole = _number(value), key not in _FRACTIONAL
        is_in_range = 0 < number < 1e12 or (number == 0 and key == "video_start")
        if not is_in_range or (is_whole and not number.is_integer()):
            wanted = "a whole number" if is_whole else "a number"
            raise bad_record(f"`{key}` is {excerpt(value)}, not {wanted} above 0")
        if number:
            options[key.removeprefix("sample_")] = int(number) if is_whole else number
    if len(options.keys() & set(_SIZE_KEYS)) == 1:
        raise bad_record("It has only one of `resized_height` and `resized_width`", "Give both.")
    if options.keys() >= {"fps", "nframes"}:
        raise bad_record("A video has both `fps` and `nframes`", "Keep one.")
    for first, last in (_SECONDS, ("min_frames", "max_frames")):
        if options.get(first, 0) > options.get(last, math.inf):
            raise bad_record(f"A video's `{first}` is beyond its `{last}`")
    return cast("MediaOptions", options)


def _budget(fields: Fields) -> MediaOptions:
    options = fields.get("chat_template_kwargs", {})
    if not isinstance(options, dict):
        raise bad_record(f"`chat_template_kwargs` is {excerpt(options)}, not an object")
    options = {key: value for key, value in options.items() if value is not None}
    if others := [key for key in options if key not in BUDGET_KEYS]:
        raise unsupported(
            f"Its `chat_template_kwargs` set {excerpt(others)}, and one record cannot have options "
            "of its own for the template",
            "Set them for the dataset under profile.template_options, and set "
            "rename.keys.chat_template_kwargs to another name.",
        )
    return _checked_options(options | {key: fields[key] for key in BUDGET_KEYS if key in fields})


def _listed_videos(fields: Fields) -> list[object]:
    if frames := fields.get("video_frames"):
        if not isinstance(frames, list):
            raise bad_record(f"`video_frames` is {excerpt(frames)}, not a list of paths")
        return [frames]
    return _one_list(fields, "video", "videos")


def _one_list(fields: Fields, singular: str, plural: str) -> list[object]:
    first, second = listed(fields.get(singular)), listed(fields.get(plural))
    if first and second and first != second:
        raise _two_lists()
    return first or second


def _two_lists() -> Exception:
    return bad_record("It lists different media in two places", "Keep one list.")


def _video_source(video: object, reading: Reading) -> str | list[str]:
    if not isinstance(video, list):
        return _source(video)
    frames = [attachment(frame, "image", "a list of frames", reading) for frame in video]
    if any(frame.options for frame in frames):
        raise unsupported("A frame of a video has a size of its own", "Give it to the video.")
    return [_source(frame.source) for frame in frames]


def _source(media: object) -> str:
    if isinstance(media, bytes) and media:
        return embedded(base64.b64encode(media).decode())
    if not isinstance(media, str) or not media.strip():
        raise bad_record(f"Its media include {excerpt(media)}, which is neither a path nor bytes")
    return media


def _objects(
    conversation: Conversation, fields: Fields, reading: Reading, read: set[str]
) -> Fields:
    objects = fields.get("objects")
    # Where the text has no place for them, a plain list is the user's own, such as tags.
    if not objects or (isinstance(objects, list) and not has_box_tags(conversation)):
        return {}
    if not isinstance(objects, dict):
        raise bad_record(f"`objects` is {excerpt(objects)}, not an object with `ref` and `bbox`")
    read.add("objects")
    reading.account_for(objects, _OBJECT_KEYS, "`objects`")
    given = {key: objects[key] for key in _OBJECT_KEYS if is_given(objects.get(key))}
    return cast("Fields", json.loads(json.dumps(given, default=str)))
