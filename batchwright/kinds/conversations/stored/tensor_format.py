"""What an encoder tells the code that makes batches, as JSON values."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from typing import Self

import numpy as np

from batchwright.kinds.conversations.families import FAMILIES, Family
from batchwright.store.hashing import digest_of

MODALITIES = ("text", "single_image", "multiple_image", "video", "mixed")
DUMMY_TOKENS = 3
VISUAL_KINDS = ("image", "video", "processed")
"""`processed` stands for all that a Hugging Face processor made of one record's images."""
_RELEASED_FIELDS = (
    *("profile", "vocab_size", "pad_id", "markers", "patch_size", "hidden_stride"),
    *("temporal_patch_size", "image_mean", "image_std", "tokens_per_second"),
    *("token_keys", "visual_keys"),
)


@dataclass(frozen=True)
class TensorFormat:
    profile: str
    vocab_size: int
    pad_id: int
    markers: dict[str, list[int]] = field(default_factory=dict)
    """For `image` and `video`: the ids that begin, fill and end one."""
    patch_size: int = 1
    hidden_stride: int = 1
    temporal_patch_size: int = 1
    image_mean: list[float] = field(default_factory=list)
    image_std: list[float] = field(default_factory=list)
    tokens_per_second: int = 1
    token_keys: list[str] = field(default_factory=list)
    """A processor's further outputs with one value a token."""
    visual_keys: list[str] = field(default_factory=list)
    """A processor's outputs that describe images."""
    pad_in_text: bool = False
    """Whether the pad token is also one that the chat template writes, or the stop token."""
    has_both_visuals: bool = False
    """Whether the dataset has images and videos, which `dummy_image` must then even out."""
    dummy_tokens: int = DUMMY_TOKENS
    """How many tokens each dummy visual adds to its row."""
    dummy: str = ""
    """A processor's outputs for its dummy image, as `stored.processed.to_text` gives them."""
    dataset_kinds: frozenset[str] = frozenset()
    """The kinds of visual that `evening_out` was given. They are not stored."""

    @property
    def family(self) -> Family:
        return FAMILIES[self.profile]

    @property
    def fills(self) -> set[int]:
        """The ids that stand for rows of pixels."""
        return {markers[1] for markers in self.markers.values()}

    def stored(self) -> dict[str, object]:
        """Its fields, less the later ones that are at their defaults."""
        usual = asdict(TensorFormat(self.profile, self.vocab_size, self.pad_id))
        own = asdict(replace(self, dataset_kinds=frozenset()))
        return {k: v for k, v in own.items() if k in _RELEASED_FIELDS or v != usual[k]}

    def vocabulary(self, model_files: bytes) -> str:
        """What `mix` compares. It covers only the first release's fields, so that old and new
        builds can be mixed. A later field that batches depend on belongs in `batch_format`.
        """
        return digest_of(model_files, {name: getattr(self, name) for name in _RELEASED_FIELDS})

    def stray_pads(self, ids: np.ndarray) -> int:
        return 0 if self.pad_in_text else int(np.count_nonzero(ids == self.pad_id))

    def evening_out(self, kinds: Collection[str]) -> Self:
        """For a dataset with `dummy_image` and these kinds of visual."""
        both = self.family.separates_videos and "image" in kinds and "video" in kinds
        return replace(self, has_both_visuals=both, dataset_kinds=frozenset(kinds))

    def dummies(self, kinds: Collection[str]) -> list[str]:
        """What `dummy_image` adds to a batch with these kinds of visual, so that every batch
        runs the vision tower equally often.
        """
        if self.has_both_visuals:
            return [kind for kind in ("image", "video") if kind not in kinds]
        return [] if kinds else ["image"]

    def grid(self, frames: int, height: int, width: int) -> tuple[int, int, int]:
        steps = -(-frames // self.temporal_patch_size)
        return steps, height // self.patch_size, width // self.patch_size

    def levels(self) -> np.ndarray:
        """What each byte becomes, by channel."""
        scaled = (np.arange(256) * (1 / 255)).astype(np.float32)
        mean, std = (np.array(v, np.float32)[:, None] for v in (self.image_mean, self.image_std))
        with np.errstate(all="ignore"):
            return (scaled - mean) / std


def pack_tokens(ids: np.ndarray, trained: np.ndarray, *more: np.ndarray) -> np.ndarray:
    """The stored form, in int32: a row of twice the id plus 1 if trained, then `more` rows."""
    return np.array([2 * ids + trained, *more], "<i4")


def unpack_tokens(stored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    row = stored[0].astype(np.int64)
    return row >> 1, (row & 1).astype(np.bool_)
