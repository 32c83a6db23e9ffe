"""What can be wrong with a record, and the constraints that find it in the measurements."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from batchwright.findings import Code, Constraint
from batchwright.kinds.conversations.profiles.sizing import BUDGETS, OWN_BUDGET
from batchwright.kinds.conversations.stored.tensor_format import MODALITIES, TensorFormat

if TYPE_CHECKING:
    from batchwright.kinds.conversations.settings import ConversationSettings, Profile

_FINAL = {
    "bad_record": "The record is not valid JSON or CSV, has a missing or mistyped field, or has a "
    "prompt with no answer.",
    "unknown_role": "A turn's role is not system, user, assistant or tool, under any known name.",
    "bad_tool": "A tool's definition or a call's arguments are not JSON, or it has no name.",
    "unsupported_audio": "The record has audio.",
    "unsupported_tools": "The record has tools or calls, and the profile has no format for them.",
    "unsupported_content": "The record holds something that the profile or the objective cannot "
    "express, other than audio or tools.",
    "remote_media": "An image or a video is a URL outside the media root, so it is not fetched.",
    "outside_media_root": "A path leads out of `media_root`, and `allow_outside_root` is off.",
    "unreadable_media": "A file is missing, truncated or in no known format.",
    "too_large": "The record or a medium is beyond one of `limits`.",
    "zero_size": "An image is so thin that a side would be resized to 0.",
    "extreme_aspect": "An image's sides differ by more than Qwen's 200 to 1.",
    "bad_box": "`objects` is missing or does not match the text, or a box lies outside its image.",
    "tools_dropped": "The model's chat template leaves out the record's tools, calls or results.",
    "processor_refused": "The model's processor or chat template cannot take the record.",
    "mixed_placeholders": "Under Ovis, `<image>` and `<video>` are active in different turns.",
    "placeholder_mismatch": "There is not exactly one placeholder for each image and video.",
    "pad_token_in_text": "The pad token is among the tokens that are kept.",
    "token_out_of_range": "A token id is outside the vocabulary.",
    "too_long": "It is over the maximum length, and a processor's images cannot be cut.",
    "patch_mismatch": "The rows of pixels do not match the visual tokens.",
    "non_finite_pixels": "A pixel is NaN or infinite, as stored or once normalised.",
}
CODES = (
    *(Code(name, "reject", meaning, final=True) for name, meaning in _FINAL.items()),
    Code("no_trained_tokens", "reject", "No token of an answer is left to learn from."),
    Code("equal_answers", "reject", "The chosen and the rejected answer are the same."),
    Code("difference_truncated", "reject", "The two answers differ only after they are cut."),
    Code("result_without_call", "reject", "A tool's result follows no call that awaits one."),
    Code("undeclared_tool", "warn", "A call names a tool that the record does not define."),
    Code("empty_answer", "warn", "A trained answer has no text and no call."),
    Code("turn_order", "warn", "Questions and answers do not alternate, or start with an answer."),
    Code("disliked_answer", "warn", "A record with a false `label` is trained like the rest."),
    Code(
        "unread_key", "warn", "A key of the record, a turn or a part is neither read nor a column."
    ),
    Code("ambiguous_key", "warn", "A key such as `context` is unread, but may be meant as input."),
    Code("literal_tag", "warn", "A tag such as `<video>` or `<bbox>` is read as plain text."),
    Code("text_dropped", "warn", "The chat template leaves out some of a turn."),
    Code("no_stop_token", "warn", "Nothing closes an answer, and the tokenizer has no stop token."),
    Code("truncated", "warn", "The end of the conversation is cut off."),
    Code("visuals_truncated", "warn", "Truncation removes an image or a video."),
    Code("over_budget", "warn", "Rounding leaves a visual above its pixel budget."),
    Code("under_budget", "warn", "Rounding leaves a visual below its pixel budget."),
    Code("exif_ignored", "warn", "A photograph's EXIF orientation is not applied."),
    Code("alpha_discarded", "warn", "An image's transparency is dropped."),
    Code(
        "sixteen_bit_clipped",
        "warn",
        "An image has grey levels above 255, which turn white, or from 0 to 1, which turn black.",
    ),
    Code("video_ignored", "warn", "Under Ovis, a video beside images is left out."),
    Code("control_token", "warn", "A turn's text spells a control token."),
    Code("box_coordinates", "warn", "The text holds a box, and its image is resized."),
)
_PLACEHOLDERS = (
    "It needs {images} image and {videos} video placeholders, and has: {placeholders}. "
    "Give each image one <image> and each video one <video>. fixes.missing_placeholders does so "
    "where there is none, and fixes.literal_tags reads a tag within a sentence as text."
)
_OUT_OF_RANGE = "It has ids from {lowest_id} to {highest_id}. Check `tokenizer`."
_PAD = "The pad token is {pad_tokens} of its tokens. Remove it from the text, or change pad_token."
_NON_FINITE = (
    "Its pixels hold NaN or infinity ({non_finite}). Mend the image, or profile.image_std."
)
_ROWS = (
    "It has {patch_rows} rows of pixels, but visual tokens for {rows_in_tokens}. Remove tokens "
    "such as <|image_pad|> from the text."
)


def sample_constraints(
    settings: ConversationSettings, layout: TensorFormat
) -> Iterator[Constraint]:
    profile = settings.profile
    if not profile.family.mixes_media and not settings.fixes.video_beside_image:
        message = "It has both kinds of placeholder ({placeholders}). Keep one, or use `qwen2-vl`."
        yield Constraint("mixed_placeholders", "placeholder_kinds", message, max=1)
    for kind in ("image", "video"):
        column = f"{kind}_placeholders"
        yield Constraint("placeholder_mismatch", column, _PLACEHOLDERS, equals=f"{kind}s")
    yield from _on_ids(layout)
    if profile.family.patched:
        yield Constraint("patch_mismatch", "patch_rows", _ROWS, equals="rows_in_tokens")
    for modality in MODALITIES:
        when, setting = ("modality", modality), "text" if modality == "text" else "multimodal"
        message = f"It has {{tokens}} tokens. Raise profile.{setting}_max_length, now {{max}}."
        limit = getattr(profile, f"{setting}_max_length")
        yield Constraint("too_long", "tokens", message, max=limit, when=when)
        if modality != "text":
            yield Constraint("non_finite_pixels", "non_finite", _NON_FINITE, max=0, when=when)
    yield from _on_truncation(profile)
    yield from _on_budgets(profile)


def batch_constraints(layout: TensorFormat, longest: int) -> Iterator[Constraint]:
    yield from _on_ids(layout)
    yield Constraint("too_long", "tokens", "A row has {tokens} tokens, not {max}.", max=longest)
    yield Constraint("non_finite_pixels", "non_finite", _NON_FINITE, max=0)
    if layout.family.patched:
        yield Constraint("patch_mismatch", "patch_rows", _ROWS, equals="rows_in_tokens")
        message = "It has {patch_rows} rows of pixels, but grids for {rows_in_grids}."
        yield Constraint("patch_mismatch", "patch_rows", message, equals="rows_in_grids")


def _on_ids(layout: TensorFormat) -> Iterator[Constraint]:
    lowest = min([0, *(marker for markers in layout.markers.values() for marker in markers)])
    yield Constraint("pad_token_in_text", "pad_tokens", _PAD, max=0)
    yield Constraint("token_out_of_range", "lowest_id", _OUT_OF_RANGE, min=lowest)
    yield Constraint("token_out_of_range", "highest_id", _OUT_OF_RANGE, max=layout.vocab_size - 1)


def _on_truncation(profile: Profile) -> Iterator[Constraint]:
    shrinking = ", or set fixes.shrink_to_fit" if profile.family.patched else ""
    remedy = f"Raise the profile's maximum length{shrinking}."
    message = "None of its {tokens} tokens is trained ({cut_tokens} more were cut off)."
    yield Constraint(
        "no_trained_tokens",
        "trained_tokens",
        f"{message} Give it an answer, since prompt-only data is not prepared here. If one was "
        f"cut: {remedy}",
        min=1,
    )
    message = "Cutting it to {tokens} tokens loses {lost_visuals} of its images and videos."
    yield Constraint("visuals_truncated", "lost_visuals", f"{message} {remedy}", max=0)
    message = "Its last {cut_tokens} tokens are cut off, leaving {tokens}."
    yield Constraint("truncated", "cut_tokens", f"{message} {remedy}", max=0)


def _on_budgets(profile: Profile) -> Iterator[Constraint]:
    remedy = "The model's own resizing does the same. Widen the budget to avoid it."
    for name in BUDGETS:
        least, most = (getattr(profile, f"{name}_{end}_pixels") for end in ("min", "max"))
        when = ("budget", name)
        message = f"A visual has {{pixels}} pixels, and {name}_max_pixels is {most}. {remedy}"
        yield Constraint("over_budget", "pixels", message, max=most, when=when)
        message = (
            f"A visual has {{least_pixels}} pixels, and {name}_min_pixels is {least}. {remedy}"
        )
        yield Constraint("under_budget", "least_pixels", message, min=least, when=when)
    for side in ("over", "under"):
        message = f"A visual is {{pixels_{side}}} pixels {side} this record's budget. {remedy}"
        yield Constraint(
            f"{side}_budget", f"pixels_{side}", message, max=0, when=("budget", OWN_BUDGET)
        )
