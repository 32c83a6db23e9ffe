"""The settings of a conversations dataset."""

import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from batchwright.kinds.conversations.families import FAMILIES, FRAMES_AT_A_RATE, Family, ProfileName
from batchwright.kinds.conversations.records import Objective
from batchwright.settings import LimitSettings, Section, Settings, added

_ONLY_FOR_PROCESSORS = (
    *("template_options", "template_date", "train_preamble"),
    *("processor_options", "compact_pixels"),
)
_FOR_PROCESSORS = (
    *("name", "model", "boxes", "multimodal_max_length", "text_max_length"),
    *_ONLY_FOR_PROCESSORS,
)
_ThreeIds = Annotated[list[int], Field(min_length=3, max_length=3)]
_Channels = Annotated[list[float], Field(min_length=3, max_length=3)]


class Profile(Section):
    """The defaults are those of Ovis2.5. Another `name` brings its own."""

    name: ProfileName = Field(
        "ovis2.5",
        description="The family of models whose tensors to make. Each family brings its own "
        "defaults for the other settings under `profile`.",
    )
    model: str | None = Field(
        None,
        description="The folder or hub name of the model whose own processor and chat template "
        "make the tensors, under the profile `processor`.",
    )
    patch_size: int = Field(16, ge=1, description="The side of a patch, in pixels.")
    hidden_stride: int = Field(
        2, ge=1, description="The number of patches along each side of one visual token."
    )
    temporal_patch_size: int = Field(
        1, ge=1, description="The number of video frames in one patch. Ovis needs 1."
    )
    image_mean: _Channels = Field(
        [0.5] * 3,
        description="This is subtracted from pixel values that run from 0 to 1. Give one number, "
        "or three for red, green and blue.",
    )
    image_std: _Channels = Field(
        [0.5] * 3,
        description="Pixel values are then divided by this. Give one number, or three for red, "
        "green and blue.",
    )
    resample: Literal["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"] = Field(
        "bilinear", description="The filter with which Pillow resizes images and frames."
    )
    single_image_min_pixels: int = Field(
        200704,
        ge=0,
        description="A record's only image is enlarged if it has fewer pixels than this.",
    )
    single_image_max_pixels: int = Field(
        2408448,
        ge=1,
        description="A record's only image is shrunk if it has more pixels than this.",
    )
    multiple_image_min_pixels: int = Field(
        200704,
        description="The fewest pixels for each image of a record that has several. A negative "
        "number means `single_image_min_pixels`.",
    )
    multiple_image_max_pixels: int = Field(
        200704,
        description="The most pixels for each image of a record that has several. With a negative "
        "number, the images share `single_image_max_pixels` between them.",
    )
    video_min_pixels: int = Field(
        200704,
        description="The fewest pixels for each frame of a video, or for all its frames together "
        "under `qwen3-vl`. A negative number means `single_image_min_pixels`.",
    )
    video_max_pixels: int = Field(
        200704,
        description="The most pixels for each frame of a video, or for all its frames together "
        "under `qwen3-vl`. With a negative number, the frames share `single_image_max_pixels`.",
    )
    min_frames: int = Field(
        8, ge=1, description="A video with fewer frames than this repeats some of them."
    )
    max_frames: int = Field(
        8,
        ge=1,
        description="The most frames to take from a video. They are taken at even steps.",
    )
    multimodal_max_length: int | None = Field(
        4096,
        ge=1,
        description="The most tokens to keep of a record that has images or videos. `null` keeps "
        "them all.",
    )
    text_max_length: int | None = Field(
        4096,
        ge=1,
        description="The most tokens to keep of a record that has only text. `null` keeps them "
        "all.",
    )
    boxes: Literal["fractions", "thousandths", "pixels"] | None = Field(
        "fractions", description="How the coordinates of `objects` are written into the text."
    )
    frame_list_rate: float = Field(
        2.0,
        gt=0,
        description="The frames per second that `qwen2.5-vl` assumes for a video that is given as "
        "a list of frames.",
    )
    tokens_per_second: int = Field(
        2,
        ge=1,
        description="The value of `tokens_per_second` in the vision config of a `qwen2.5-vl` "
        "model. It matters only when records with videos are packed.",
    )

    fps: float | None = added(
        None,
        gt=0,
        description="The number of frames that the Qwen profiles take from each second of a "
        "video. Setting it changes the defaults of `min_frames` and `max_frames` to 4 and 768.",
    )
    visual_token_ids: dict[Literal["image", "video"], _ThreeIds] = added(
        {},
        description="The three token ids that begin, fill and end an `image` or a `video`. Set "
        "them only if your model's ids differ from those of its family.",
    )
    template_options: dict[str, JsonValue] = added(
        {},
        description="Variables for the model's chat template, such as `enable_thinking`. Only the "
        "profile `processor` takes them.",
    )
    template_date: datetime.date | None = added(
        None,
        description="The date that the chat template is told is today's. Only the profile "
        "`processor` takes it.",
    )
    train_preamble: bool = added(
        False,
        description="Under the profile `processor`, the loss also covers what the template writes "
        "at the start of an answer, such as an empty `<think>` block. `add` turns it on if the "
        "template may write one.",
    )
    compact_pixels: bool = added(
        False,
        description="Under the profile `processor`, stores each pixel value in one byte wherever "
        "that loses nothing. `add` turns it on for a model that takes images.",
    )
    processor_options: dict[str, JsonValue] = added(
        {},
        description="Arguments for the model's image processor, such as `max_pixels` or "
        "`do_image_splitting`. Only the profile `processor` takes them.",
    )

    @property
    def family(self) -> Family:
        return FAMILIES[self.name]

    @model_validator(mode="before")
    @classmethod
    def _with_its_defaults(cls, given: object) -> object:
        if isinstance(given, str):
            given = {"name": given}
        if not isinstance(given, dict):
            return given
        if given.get("model") and "name" not in given:
            given = {**given, "name": "processor"}
        family = FAMILIES.get(str(given.get("name")))
        values = {**(family.defaults if family else {}), **given}
        if values.get("fps") is None:
            return values
        least, most = FRAMES_AT_A_RATE
        if isinstance(chosen := values.get("max_frames"), int):
            least = max(1, min(least, chosen))
        return {"min_frames": least, "max_frames": most, **values}

    @field_validator("image_mean", "image_std", mode="before")
    @classmethod
    def _for_every_channel(cls, value: object) -> object:
        return [value] * 3 if isinstance(value, int | float) else value

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        is_ovis = self.family.resizing == "ovis"
        if is_ovis and self.fps is not None:
            raise ValueError(
                "Ovis takes a number of frames, not fps. Set min_frames and max_frames"
            )
        if is_ovis and self.temporal_patch_size != 1:
            raise ValueError("temporal_patch_size must be 1, or Ovis gets too few visual tokens")
        if self.min_frames > self.max_frames:
            raise ValueError("min_frames exceeds max_frames. Lower one, or raise the other")
        if min(self.image_std) <= 0:
            raise ValueError("image_std must be above 0")
        if 0 in (self.multiple_image_max_pixels, self.video_max_pixels):
            raise ValueError("a pixel budget of 0 leaves no picture. Raise it")
        if self.family.patched == (self.model is not None):
            raise ValueError("set `name: processor` and `model` together, or neither")
        if not self.family.patched:
            self._suits_a_processor()
        elif unread := [name for name in _ONLY_FOR_PROCESSORS if getattr(self, name)]:
            raise ValueError(f"{unread[0]} applies only to the processor profile. Remove it")
        return self

    def _suits_a_processor(self) -> None:
        for name, field in type(self).model_fields.items():
            default = field.get_default(call_default_factory=True)
            if name not in _FOR_PROCESSORS and getattr(self, name) != default:
                raise ValueError(
                    f"the processor decides {name}. Remove it, and see processor_options"
                )
        if self.boxes == "pixels":
            raise ValueError("a processor does not say how it resizes, so boxes cannot be `pixels`")


class Fixes(Section):
    """Each departs from the model's own training code, and removes a warning."""

    exif_orientation: bool = Field(
        False, description="Turns each photograph upright, as its EXIF orientation says."
    )
    alpha: bool = Field(False, description="Lays transparent images over white.")
    sixteen_bit: bool = Field(
        False,
        description="Scales 16-bit grey images to 8 bits. Otherwise every level above 255 turns "
        "white.",
    )
    video_beside_image: bool = Field(
        False,
        description="Under Ovis, uses the video of a record that also has images, provided that "
        "its text has `<video>`.",
    )
    control_tokens: bool = Field(
        False,
        description="Reads a control token that is spelled out in a turn, such as `<|im_end|>`, "
        "as plain text.",
    )
    shrink_to_fit: bool = Field(
        False,
        description="Shrinks a record's images and videos until the whole record fits the maximum "
        "length.",
    )
    missing_placeholders: bool = added(
        False,
        description="If a record has media but no `<image>` or `<video>` for them, puts those "
        "placeholders before its first question.",
    )
    literal_tags: bool = added(
        False,
        description="Reads a spare `<image>` or `<video>` as plain text, if it stands in an "
        "answer or within a sentence.",
    )
    join_answers: bool = added(
        False, description="Joins answers that follow one another into one turn, as ms-swift does."
    )


class Rename(Section):
    keys: dict[str, str] = Field(
        {},
        description="Maps the keys of your records and turns to keys that Batchwright knows, as "
        "in `{question: instruction}`.",
    )
    roles: dict[str, str] = Field(
        {},
        description="Maps the roles in your records to roles that Batchwright knows, as in "
        "`{customer: user}`.",
    )


class ConversationLimits(LimitSettings):
    record_bytes: int = Field(
        256_000_000,
        ge=1,
        description="The most bytes that one record may have, with the media that are embedded in "
        "it.",
    )
    nesting: int = Field(
        64, ge=4, le=200, description="How deep the lists and objects of a record may be nested."
    )
    image_bytes: int = Field(
        1_000_000_000, ge=1, description="The most bytes that an image file may have."
    )
    video_bytes: int = Field(
        50_000_000_000, ge=1, description="The most bytes that a video file may have."
    )
    pixels: int = Field(
        250_000_000,
        ge=1,
        description="The most pixels that an image or a frame may have, before or after resizing.",
    )
    frames: int = Field(
        5_000_000, ge=1, description="The most frames that a video or a list of frames may have."
    )


class ConversationSettings(Settings):
    tokenizer: str | None = Field(
        None,
        description="Your model's folder, its `tokenizer.json`, or its name on the Hugging Face "
        "Hub with an optional `@revision`.",
    )
    pad_token: str | None = Field(
        None,
        description="The token that pads the shorter rows of a batch. The default is "
        "`<|endoftext|>`, or the model's own under the profile `processor`.",
    )
    media_root: str | None = Field(
        None,
        description="The folder at which relative paths of images and videos start. By default, "
        "it is the folder of the manifest.",
    )
    allow_outside_root: bool = Field(
        False, description="Accepts paths of images and videos that lead out of `media_root`."
    )
    read_packed: bool = added(
        False,
        description="Looks for missing media inside the archives beside them, and reads compressed "
        "or archived manifests even beside plain ones.",
    )
    store: Literal["pixels", "source"] = Field(
        "pixels",
        description="With `pixels`, resized images and frames are stored, so training decodes "
        "nothing. With `source`, they are decoded from your files as batches are loaded, which "
        "saves disk space.",
    )
    dummy_image: bool = Field(
        False,
        description="Adds a masked image to each batch that has no image or video, so that the "
        "vision tower runs on every rank.",
    )
    objective: Objective = added(
        "sft",
        description="What the records teach: answers (`sft`), a chosen over a rejected answer "
        "(`preference`), answers labelled good or bad (`unpaired`), or plain documents (`text`).",
    )
    system_prompt: str | None = added(
        None, description="A system prompt for each conversation that has none of its own."
    )
    train_on: Literal["answers", "last_answer"] = added(
        "answers",
        description="Whether the loss covers all the `answers` of a record, or only its "
        "`last_answer`.",
    )
    text_prompts: Literal["plain", "chat"] = added(
        "plain",
        description="How a `prompt` and its answers are read when they are strings. `plain` joins "
        "them as they stand, as TRL does, and `chat` makes them the turns of a chat.",
    )
    profile: Profile = Field(default_factory=Profile)
    fixes: Fixes = Field(default_factory=Fixes)
    rename: Rename = Field(default_factory=Rename)
    limits: ConversationLimits = Field(default_factory=ConversationLimits)

    @model_validator(mode="after")
    def _suits_the_profile(self) -> Self:
        unavailable = {
            "tokenizer": self.tokenizer,
            "fixes.control_tokens": self.fixes.control_tokens,
            "fixes.shrink_to_fit": self.fixes.shrink_to_fit,
        }
        for name, value in unavailable.items():
            if value and not self.profile.family.patched:
                raise ValueError(f"{name} does not apply to the processor profile. Remove it")
        return self
