"""Gives each visual of a record its target size, under the budget of its modality."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from batchwright.errors import Rejected
from batchwright.kinds.conversations.media import geometry
from batchwright.kinds.conversations.media.visuals import Visual
from batchwright.kinds.conversations.records import Record, label_of

if TYPE_CHECKING:
    from batchwright.kinds.conversations.settings import Profile

BUDGETS = ("single_image", "multiple_image", "video")
OWN_BUDGET = "own"
"""For a record whose bounds are not simply one pair of settings."""


class Sizing:
    def __init__(self, profile: Profile, record: Record, stored: Sequence[Visual]) -> None:
        self._profile, self._stored = profile, stored
        self._factor = profile.patch_size * profile.hidden_stride
        self._budgets, self._names = [], set()
        images = len(record.get("images", ()))
        for visual in stored:
            is_video = visual.kind == "video"
            name = "video" if is_video else "multiple_image" if images > 1 else "single_image"
            sharers = visual.frame_count if is_video else images
            least, most = geometry.pixel_budget(profile, name, sharers)
            if not is_video and record.keys() & {"min_pixels", "max_pixels"}:
                most = record.get("max_pixels", most)
                least = min(record.get("min_pixels", least), most)
            given = tuple(getattr(profile, f"{name}_{end}_pixels") for end in ("min", "max"))
            self._budgets.append((least, most))
            self._names.add(name if (least, most) == given else OWN_BUDGET)
        self._is_shrunk = False

    def visuals(self) -> list[Visual]:
        return [self._resized(*pair) for pair in zip(self._stored, self._budgets, strict=True)]

    def shrink(self, share: float) -> bool:
        """Lowers the budgets to a share of the present sizes. False if they can go no lower."""
        block, budgets = self._factor**2, []
        for visual, (least, most) in zip(self.visuals(), self._budgets, strict=True):
            most = max(block, int(min(most, visual.height * visual.width) * share))
            budgets.append((min(least, most), most))
        if budgets == self._budgets:
            return False
        self._budgets, self._names, self._is_shrunk = budgets, {OWN_BUDGET}, True
        return True

    def values(self, resized: Sequence[Visual]) -> dict[str, Any]:
        areas = [visual.height * visual.width for visual in resized]
        pairs = list(zip(areas, self._budgets, strict=True))
        return {
            "stored_pixels": max(visual.height * visual.width for visual in self._stored),
            "frames": sum(visual.frame_count for visual in resized if visual.kind == "video"),
            "pixels": max(areas),
            "least_pixels": min(areas),
            "budget": next(iter(self._names)) if len(self._names) == 1 else OWN_BUDGET,
            "pixels_over": max(0, *(area - most for area, (_, most) in pairs)),
            "pixels_under": max(0, *(least - area for area, (least, _) in pairs)),
        }

    def _resized(self, visual: Visual, budget: tuple[int, int]) -> Visual:
        size, is_ovis = (visual.height, visual.width), self._profile.name == "ovis2.5"
        stored = f"{label_of(visual.sources[0])} is {visual.width}x{visual.height}"
        if not is_ovis and max(size) / min(size) > geometry.MAX_ASPECT:
            reason = f"and Qwen takes sides of at most {geometry.MAX_ASPECT} to 1"
            raise Rejected("extreme_aspect", f"{stored}, {reason}. Crop or pad it.")
        resize = geometry.ovis_size if is_ovis else geometry.qwen_size
        height, width = resize(size, self._factor, *budget)
        if self._is_shrunk:
            height, width = max(height, self._factor), max(width, self._factor)
        if not (height and width):
            raise Rejected(
                "zero_size",
                f"{stored}, and would be {width}x{height} within {budget[1]:,} pixels. Crop or pad "
                "it, or raise the profile's budget.",
            )
        return visual._replace(height=height, width=width)
