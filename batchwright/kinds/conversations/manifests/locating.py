"""Finds the files of a record's media, and keeps count of those that are missing."""

from __future__ import annotations

import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from batchwright.errors import Rejected, SourceError
from batchwright.kinds.conversations.manifests.attachments import embedded
from batchwright.kinds.conversations.manifests.paths import MediaRoot
from batchwright.kinds.conversations.media.sampling import Sampling
from batchwright.kinds.conversations.records import EMBEDDED, Conversation, Record
from batchwright.samples import Sample

if TYPE_CHECKING:
    from batchwright.kinds.conversations.settings import ConversationSettings

_BARE_BASE64 = re.compile(r"(/9j/|iVBORw0KGgo|R0lGOD|UklGR)[A-Za-z0-9+/\s]{60,}={0,2}\s*")


@dataclass
class MediaCounts:
    media: int = 0
    missing: int = 0
    first_missing: str = ""
    its_subfolder: str = ""

    def extend(self, later: MediaCounts) -> None:
        self.media += later.media
        self.missing += later.missing
        if not self.first_missing:
            self.first_missing, self.its_subfolder = later.first_missing, later.its_subfolder


class MediaLocator:
    def __init__(self, root: MediaRoot, settings: ConversationSettings) -> None:
        self._root, self._settings = root, settings
        self.counts = MediaCounts()

    def located(
        self, conversation: Conversation, sample: Sample[Record], subfolder: str
    ) -> Conversation:
        """With each path as it is spelled on disk, from the root. It fills `sample.files`."""
        found: dict[str, bool] = {}

        def locate(source: str, is_opened: bool = True) -> str:
            if source.startswith(EMBEDDED):
                return source
            if _BARE_BASE64.fullmatch(source):
                return embedded(source)
            path, is_there = self._root.locate(source, subfolder, self._settings.read_packed)
            if is_opened:
                found[path] = is_there
            return path

        def locate_frames(frames: list[str], number: int) -> list[str]:
            if len(frames) > (limit := self._settings.limits.frames):
                message = f"It lists {len(frames):,} frames, and limits.frames is {limit:,}."
                raise Rejected("too_large", f"{message} Shorten the list, or raise that.")
            options = conversation.options_of("video", number)
            chosen = set(Sampling.of(self._settings.profile, options).listed(len(frames)))
            return [locate(frame, place in chosen) for place, frame in enumerate(frames)]

        images = [locate(image) for image in conversation.images]
        videos = [
            locate(video) if isinstance(video, str) else locate_frames(video, number)
            for number, video in enumerate(conversation.videos)
        ]
        sample.files = [path for path in found if "\0" not in path]
        missing = [path for path, is_there in found.items() if not is_there]
        self.counts.media += len(found)
        self.counts.missing += len(missing)
        if missing:
            if not self.counts.first_missing:
                self.counts.first_missing, self.counts.its_subfolder = missing[0], subfolder
            raise Rejected(
                "unreadable_media", self._root.missing(missing[0], self._settings.read_packed)
            )
        if images == conversation.images and videos == conversation.videos:
            return conversation
        return replace(conversation, images=images, videos=videos)

    def missing_are_packed(self) -> bool:
        """Whether `read_packed` would find the first file that is missing."""
        paths = (
            self.counts.first_missing,
            posixpath.join(self.counts.its_subfolder, self.counts.first_missing),
        )
        with suppress(Rejected, SourceError):
            return bool(self.counts.first_missing) and any(map(self._root.packed.find, paths))
        return False

    def missing(self) -> str | None:
        """A warning, if most of the media located so far are missing."""
        if 2 * self.counts.missing <= self.counts.media:
            return None
        counts = f"{self.counts.missing:,} of {self.counts.media:,} media files are missing."
        return (
            f"{counts} {self._root.missing(self.counts.first_missing, self._settings.read_packed)}"
        )
