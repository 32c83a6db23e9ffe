"""Renders at load time, for `store: source`, from files that are as validation saw them."""

from __future__ import annotations

import hashlib
import io
import mmap
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from batchwright.context import Context
from batchwright.errors import BatchwrightError, is_machine_fault
from batchwright.kinds.conversations.media.rendering import Renderer
from batchwright.kinds.conversations.media.sources import open_source
from batchwright.kinds.conversations.media.visuals import Visual, pictures
from batchwright.kinds.conversations.profiles.processed_images import ProcessorRenderer
from batchwright.kinds.conversations.records import EMBEDDED
from batchwright.kinds.conversations.stored.opening import StoredBuild, open_visual
from batchwright.sources.paths import below
from batchwright.store.file_index import signature

if TYPE_CHECKING:
    from PIL.Image import Image

    from batchwright.store.built import Built


class SourceRenderer:
    def __init__(self, built: Built, stored: StoredBuild, model_files: mmap.mmap) -> None:
        self._name, self._root = built.name, Context.load(built.workspace, built.name).root
        self._rules, layout = stored.decoding, stored.layout
        self._render: Callable[[Visual, Iterable[Image]], np.ndarray]
        if not layout.family.patched:
            self._render = ProcessorRenderer(
                model_files[:], stored.processor_options, layout.visual_keys
            )
        else:
            shape = (layout.patch_size, layout.hidden_stride, stored.resample)
            self._render = Renderer(*shape, layout.family)

    def __call__(self, plan: list[object]) -> np.ndarray:
        visual = open_visual(plan)
        digests = dict(zip(visual.sources, visual.digests, strict=True))

        def opener(source: str, limit: str) -> IO[bytes]:
            return self._open(source, limit, digests[source])

        return self._render(visual, pictures(visual, opener, self._rules))

    def _open(self, source: str, limit: str, digest: str) -> IO[bytes]:
        if source.startswith(EMBEDDED):
            return open_source(source, self._root, self._rules, limit)
        path, fault = below(self._root, source), "has changed since it was validated"
        try:
            if limit == "video_bytes":
                if _video_digest(path, signature(str(path))) == digest:
                    return path.open("rb")
            elif hashlib.sha256(content := path.read_bytes()).hexdigest() == digest:
                return io.BytesIO(content)
        except OSError as error:
            if is_machine_fault(error):
                raise
            fault = f"cannot be read ({error.strerror}), and `store: source` needs it"
        raise BatchwrightError(
            f"{path} {fault}. Restore it, or run `batchwright run {self._name}`."
        )


@lru_cache(1 << 14)
def _video_digest(path: Path, untouched: object) -> str:
    """A video is hashed again only once it is touched, since little of it is decoded."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
