"""Satellite change detection: image pairs and time series, cut into crops."""

from typing import TYPE_CHECKING

from batchwright.lazy import lazy_exports

if TYPE_CHECKING:
    from batchwright.kinds.change.dataset import create_loader, custom_collate_fn
    from batchwright.kinds.change.direct import build_dataset
    from batchwright.kinds.change.stitching import Stitcher
    from batchwright.kinds.change.weights import compute_dataset_example_weights, sampler_weights

__all__ = [
    "Stitcher",
    "build_dataset",
    "compute_dataset_example_weights",
    "create_loader",
    "custom_collate_fn",
    "sampler_weights",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "dataset": ["DATASET", "create_loader", "custom_collate_fn"],
        "direct": ["build_dataset"],
        "kind": ["KIND"],
        "stitching": ["Stitcher"],
        "weights": ["compute_dataset_example_weights", "sampler_weights"],
    },
)
