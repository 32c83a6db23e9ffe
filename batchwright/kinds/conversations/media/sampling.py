"""Which frames of a video are taken: a fixed number, so many a second, or a record's choice."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from batchwright.errors import Rejected
from batchwright.kinds.conversations.families import FRAMES_AT_A_RATE, Spacing
from batchwright.kinds.conversations.media.geometry import choose_frames
from batchwright.kinds.conversations.records import MediaOptions

if TYPE_CHECKING:
    from batchwright.kinds.conversations.settings import Profile


@dataclass(frozen=True)
class Sampling:
    least: int
    most: int
    spacing: Spacing
    fps: float | None = None
    frames_in_patch: int = 1
    list_rate: float = 2.0
    """Frames a second in a video that is a list of frames."""
    start: float | None = None
    end: float | None = None
    """With `start`, the clip to take, in seconds."""

    @classmethod
    def of(cls, profile: Profile, options: MediaOptions) -> Self:
        counts, rate = (profile.min_frames, profile.max_frames), profile.frame_list_rate
        whole = cls(*counts, profile.family.frames, profile.fps, profile.temporal_patch_size, rate)
        return whole.with_options(options)

    def with_options(self, options: MediaOptions) -> Self:
        """A medium's own options win over the profile's, with qwen-vl-utils's meaning."""
        if not options:
            return self
        clipped = replace(self, start=options.get("video_start"), end=options.get("video_end"))
        if "nframes" in options:
            step = self.frames_in_patch
            wanted = max(round(options["nframes"] / step), 1) * step
            return replace(clipped, least=wanted, most=wanted, fps=None)
        turns_to_time = "fps" in options and self.fps is None
        least, most = FRAMES_AT_A_RATE if turns_to_time else (self.least, self.most)
        most = options.get("max_frames", max(most, options.get("min_frames", 0)))
        return replace(
            clipped,
            least=options.get("min_frames", min(least, most)),
            most=most,
            fps=options.get("fps", self.fps),
            list_rate=options.get("fps", self.list_rate),
        )

    @property
    def counts_by_duration(self) -> bool:
        """Ovis's code counts a file's frames from its rate and duration, not from its packets."""
        return self.spacing != "linspace" and (self.fps, self.start, self.end) == (None, None, None)

    def clip(self, count: int, rate: float) -> range:
        """The frames between `start` and `end`, both included."""
        first = math.ceil(round((self.start or 0) * rate, 6))
        last = count - 1 if self.end is None else math.floor(round(self.end * rate, 6))
        frames = range(first, min(last, count - 1) + 1)
        if count and not frames:
            raise Rejected(
                "bad_record",
                f"Its clip from second {self.start or 0:g} holds no frame of a video that lasts "
                f"{count / rate:.2f} seconds. Correct video_start and video_end.",
            )
        return frames

    def chosen(self, count: int, rate: float) -> list[int]:
        """In rising order. They repeat if there are too few."""
        frames = self.clip(count, rate)
        return [frames[place] for place in self._places(len(frames), rate)]

    def listed(self, count: int) -> list[int]:
        """The choice from a list of frames, which is never thinned just to fill whole patches."""
        return replace(self, frames_in_patch=1).chosen(count, self.list_rate)

    def seconds_apart(self, count: int, rate: float, taken: int) -> float:
        return len(self.clip(count, rate)) / rate / taken

    def _places(self, count: int, rate: float) -> list[int]:
        if self.fps is None and self.spacing != "linspace":
            return choose_frames(count, self.least, self.most, midpoints=self.spacing == "middles")
        if self.fps is None:
            wanted = min(max(count, self.least), self.most)
        else:
            wanted = min(max(int(count / rate * self.fps), self.least), self.most, count)
        if self.spacing == "linspace":
            return [round(place) for place in np.linspace(0, count - 1, wanted).tolist()]
        if self.spacing == "middles":
            return choose_frames(count, wanted, wanted)
        wanted = max(wanted // self.frames_in_patch, 1) * self.frames_in_patch
        return [count * place // wanted for place in range(wanted)]
