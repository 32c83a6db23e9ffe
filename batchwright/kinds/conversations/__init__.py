"""Vision-language conversations: manifests of turns with their images and videos."""

from typing import TYPE_CHECKING

from batchwright.lazy import lazy_exports

if TYPE_CHECKING:
    from batchwright.kinds.conversations.dataset import DATASET
    from batchwright.kinds.conversations.direct import ConversationDataset
    from batchwright.kinds.conversations.kind import KIND

__all__ = ["DATASET", "KIND", "ConversationDataset"]

__getattr__ = lazy_exports(
    __name__,
    {
        "dataset": ["DATASET"],
        "direct": ["ConversationDataset"],
        "kind": ["KIND"],
    },
)
