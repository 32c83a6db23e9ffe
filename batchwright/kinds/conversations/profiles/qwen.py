"""The text and markers of Qwen2-VL and Qwen2.5-VL, as their chat template makes them."""

from collections.abc import Sequence

import numpy as np

from batchwright.kinds.conversations.profiles import boxes
from batchwright.kinds.conversations.profiles.chatml import START, ChatMLEncoder, Turn
from batchwright.kinds.conversations.records import IMAGE_TAG, SPEAKERS, VIDEO_TAG, Record


class QwenEncoder(ChatMLEncoder):
    markup = boxes.Markup(
        "<|object_ref_start|>{}<|object_ref_end|>", *["<|box_start|>{}<|box_end|>"] * 2
    )

    def _markers(self) -> dict[str, list[int]]:
        begin, end = self._id("<|vision_start|>"), self._id("<|vision_end|>")
        return {kind: [begin, self._id(f"<|{kind}_pad|>"), end] for kind in ("image", "video")}

    def _turns(self, record: Record) -> Sequence[Turn]:
        turns = record["turns"]
        if turns[0][0] != "system":
            turns = [["system", "You are a helpful assistant."], *turns]
        tags = (IMAGE_TAG, VIDEO_TAG)
        return [(f"{START}{SPEAKERS[who]}\n", text, who == "gpt", tags) for who, text in turns]

    def _kept(self, ids: np.ndarray, spans: Sequence[tuple[int, int]], limit: int) -> int:
        return next((start for start, stop in spans if start < limit < stop), limit)
