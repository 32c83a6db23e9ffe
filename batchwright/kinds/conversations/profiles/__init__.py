"""Encoders: from a record to tokens, planned visuals and measurements, for one model family."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from batchwright.kinds.conversations.profiles.base import Encoder
    from batchwright.kinds.conversations.settings import ConversationSettings


def make_encoder(settings: ConversationSettings, content: bytes) -> Encoder:
    """`content` is that of the tokenizer, or of the processor's files."""
    if settings.profile.name == "processor":
        from batchwright.kinds.conversations.profiles.processor import ProcessorEncoder

        return ProcessorEncoder(settings, content)
    from batchwright.kinds.conversations.profiles.ovis import OvisEncoder
    from batchwright.kinds.conversations.profiles.qwen import QwenEncoder

    return (OvisEncoder if settings.profile.name == "ovis2.5" else QwenEncoder)(settings, content)
