"""Trains a small change detector, then stitches its map of the held-out ground and scores it.

Usage: python train_change.py [WORKSPACE] [DATASET]
"""

import sys
from pathlib import Path

import rasterio
import torch
from torch import nn

import batchwright as bw
from batchwright.kinds.change import Stitcher

STEPS = 150


def main(workspace: str = ".", name: str = "change") -> None:
    train, valid = (bw.open_dataset(name, split, workspace) for split in ("train", "valid"))
    if not len(valid):
        sys.exit(f"{name} has no validation crops to map. Raise its split.valid.")
    torch.manual_seed(0)
    frames, channels = train[0]["video"].shape[:2]
    model = nn.Sequential(
        nn.Flatten(1, 2),
        nn.Conv2d(frames * channels, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 2, 1),
    )
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    loader, losses = bw.create_loader(train), []
    while len(losses) < STEPS:
        for batch in loader:
            logits, target = model(batch["video"]), batch["total_bin_change"]
            loss = nn.functional.cross_entropy(logits, target, ignore_index=-1)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
    print(f"loss: {sum(losses[:10]) / 10:.3f} -> {sum(losses[-10:]) / 10:.3f}")

    folder = Path(workspace, "maps", name)
    with Stitcher(folder / "predicted") as predicted, Stitcher(folder / "true") as true:
        for batch in bw.create_loader(valid):
            with torch.no_grad():
                predicted.add(model(batch["video"]).softmax(1)[:, 1], batch)
            true.add(batch["total_bin_change"], batch)

    # On the maps, each pixel counts once, however many crops overlap it.
    hits = errors = 0
    for scene, path in predicted.paths.items():
        with rasterio.open(path) as scores, rasterio.open(true.paths[scene]) as labels:
            for _, window in labels.block_windows():
                found, label = scores.read(1, window=window) > 0.5, labels.read(1, window=window)
                hits += (found & (label == 1)).sum()
                errors += (found & (label == 0)).sum() + (~found & (label == 1)).sum()
    print(f"F1: {2 * hits / max(2 * hits + errors, 1):.3f}, on the maps in {folder}")


if __name__ == "__main__":
    main(*sys.argv[1:])
