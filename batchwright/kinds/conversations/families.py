"""The model families. Everything that sets one family's tensors apart is in its row."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

ProfileName = Literal["ovis2.5", "ovis2.5-hf", "qwen2-vl", "qwen2.5-vl", "qwen3-vl", "processor"]
Spacing = Literal["middles", "starts", "linspace"]
"""The middles of equal intervals (Ovis), their starts (Qwen2-VL), or first to last (Qwen3-VL)."""
FRAMES_AT_A_RATE = (4, 768)
"""The fewest and the most frames that Qwen's own code takes when it samples by time."""


class Markup(NamedTuple):
    """How a named object, a box and a point are written, as `str.format` templates."""

    reference: str = "{}"
    box: str = "{}"
    point: str = "{}"


@dataclass(frozen=True)
class Family:
    name: ProfileName
    defaults: Mapping[str, object] = field(default_factory=dict)
    """The settings under `profile` whose defaults differ from those of Ovis2.5."""
    model_types: tuple[str, ...] = ()
    """The values of `model_type` in the config.json of this family's models."""
    processor_class: str = ""
    """What transformers calls their processor, which a folder without config.json may name."""
    patched: bool = True
    """Whether Batchwright writes the text and cuts the patches. If not, the model's files do."""

    # The text.
    system_prompt: str | None = None
    """Opens a conversation that has no system prompt."""
    empty_reasoning: str = ""
    """Goes before a trained answer that has no reasoning."""
    final_line_break: bool = True
    """Whether a line break follows the last answer, as it does every other turn."""
    has_tools: bool = False
    markup: Markup = field(default_factory=Markup)

    # The visuals.
    markers: Mapping[str, tuple[int | str, ...]] = field(default_factory=dict)
    """For `image` and `video`, the tokens or ids that begin, fill and end one."""
    mixes_media: bool = True
    """Whether a record may hold images beside a video, and several videos."""
    resizing: Literal["ovis", "qwen"] = "qwen"
    frames: Spacing = "starts"
    """Which frames stand for a video. See `media.sampling`."""
    torch_frames: bool = False
    """Whether frames are resized by torch, as in transformers' video processors, or by Pillow."""
    whole_video_budget: bool = False
    """Whether the pixel budget of a video covers all its frames together."""
    timestamps: bool = False
    """Whether each step of a video is a block of its own, after its time in words."""
    cuts_adjoining_visuals: bool = False
    """Whether truncation inside a visual also removes the visuals directly before it."""

    # The batch.
    visual_keys: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """For `image` and `video`, the keys of their rows of pixels and of their grids."""
    spatial_positions: bool = False
    """Whether positions count time, height and width, which needs `mm_token_type_ids`."""
    seconds_per_step: bool = False
    """Whether batches have `second_per_grid_ts`."""
    extra_column: bool = False
    """Whether a batch in which no row needs padding gets one column of it."""
    needs_mask_key: bool = False
    """Whether the model requires `attention_mask`, so that packed batches give it as None."""

    @property
    def separates_videos(self) -> bool:
        """Whether the model runs its vision tower once for images and again for videos."""
        return len(set(self.visual_keys.values())) > 1


_SEPARATE_KEYS = {
    "image": ("pixel_values", "image_grid_thw"),
    "video": ("pixel_values_videos", "video_grid_thw"),
}
_OVIS = Family(
    "ovis2.5",
    model_types=("ovis2_5",),
    empty_reasoning="<think>\n\n</think>\n\n",
    final_line_break=False,
    markup=Markup("<ref>{}</ref>", "<box>{}</box>", "<point>{}</point>"),
    markers={"image": (-301, -300, -302), "video": (-303, -300, -304)},
    mixes_media=False,
    resizing="ovis",
    frames="middles",
    cuts_adjoining_visuals=True,
    visual_keys=dict.fromkeys(("image", "video"), ("pixel_values", "grid_thws")),
    extra_column=True,
    needs_mask_key=True,
)
_OVIS_HF = replace(
    _OVIS,
    name="ovis2.5-hf",
    markers={"image": (151670, 151655, 151671), "video": (151672, 151656, 151673)},
    visual_keys=_SEPARATE_KEYS,
    extra_column=False,
)
_QWEN2 = Family(
    "qwen2-vl",
    {
        "patch_size": 14,
        "temporal_patch_size": 2,
        "image_mean": [0.48145466, 0.4578275, 0.40821073],
        "image_std": [0.26862954, 0.26130258, 0.27577711],
        "resample": "bicubic",
        "single_image_min_pixels": 3136,
        "single_image_max_pixels": 1003520,
        "multiple_image_min_pixels": 3136,
        "multiple_image_max_pixels": 1003520,
        "video_min_pixels": 100352,
        "video_max_pixels": 602112,
        "boxes": "thousandths",
    },
    model_types=("qwen2_vl",),
    processor_class="Qwen2VLProcessor",
    system_prompt="You are a helpful assistant.",
    markup=Markup("<|object_ref_start|>{}<|object_ref_end|>", *["<|box_start|>{}<|box_end|>"] * 2),
    markers={
        kind: ("<|vision_start|>", f"<|{kind}_pad|>", "<|vision_end|>")
        for kind in ("image", "video")
    },
    visual_keys=_SEPARATE_KEYS,
    spatial_positions=True,
)
_QWEN2_5 = replace(
    _QWEN2,
    name="qwen2.5-vl",
    defaults={**_QWEN2.defaults, "boxes": "pixels"},
    model_types=("qwen2_5_vl",),
    processor_class="Qwen2_5_VLProcessor",
    has_tools=True,  # Its template has none, but its trainers use those of Qwen2.5.
    seconds_per_step=True,
)
_QWEN3 = replace(
    _QWEN2,
    name="qwen3-vl",
    defaults={
        "temporal_patch_size": 2,
        "resample": "bicubic",
        "single_image_min_pixels": 65536,
        "single_image_max_pixels": 16777216,
        "multiple_image_min_pixels": 65536,
        "multiple_image_max_pixels": 16777216,
        "video_min_pixels": 4096,
        "video_max_pixels": 25165824,
        "fps": 2.0,
        "multimodal_max_length": 20480,
        "boxes": "thousandths",
    },
    model_types=("qwen3_vl", "qwen3_vl_moe"),
    processor_class="Qwen3VLProcessor",
    system_prompt=None,
    has_tools=True,
    frames="linspace",
    torch_frames=True,
    whole_video_budget=True,
    timestamps=True,
)
_PROCESSOR = Family("processor", {"boxes": None}, patched=False)

FAMILIES: Mapping[str, Family] = {
    family.name: family for family in (_OVIS, _OVIS_HF, _QWEN2, _QWEN2_5, _QWEN3, _PROCESSOR)
}
