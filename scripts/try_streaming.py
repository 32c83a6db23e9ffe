"""Checks that a clone with no data streams the same batches as the workspace that built them.

python scripts/try_streaming.py WORKSPACE CLONE
"""

import sys
from pathlib import Path

import torch

import batchwright as bw


def tensors_of_an_epoch(dataset: object, workers: int) -> list[list[torch.Tensor]]:
    loader = bw.create_loader(dataset, num_workers=workers)
    return [[value for value in batch.values() if torch.is_tensor(value)] for batch in loader]


if __name__ == "__main__":
    workspace, clone = sys.argv[1:]
    for name in ("midi", "change", "conversations"):
        assert not Path(clone, "data", "built", name, "encode").exists()
        local = tensors_of_an_epoch(bw.open_dataset(name, "train", workspace), workers=0)
        streamed = tensors_of_an_epoch(
            bw.open_dataset(name, "train", clone, stream=True), workers=2
        )
        assert local and all(local)
        torch.testing.assert_close(streamed, local, rtol=0, atol=0)
