"""Trains a small model that reads pictures and text, on conversations in the Ovis2.5 profile.

python examples/train_conversations.py [WORKSPACE] [DATASET]
"""

import argparse
from itertools import islice

import torch
from torch import nn
from torch.nn import functional

import batchwright as bw

VISUAL = -300
"""Stands for four patches of a picture. -301 to -304 open and close images and videos."""
MARKERS = 5
PATCH_VALUES = 4 * 3 * 16 * 16


class Reader(nn.Module):
    def __init__(self, vocab_size, width=64):
        super().__init__()
        self.vocab_size = vocab_size
        self.embed = nn.Embedding(vocab_size + MARKERS, width)
        self.see = nn.Sequential(nn.Linear(PATCH_VALUES, width), nn.LayerNorm(width))
        self.recur = nn.LSTM(width, width, batch_first=True)
        self.head = nn.Linear(width, vocab_size)

    def forward(self, input_ids, labels, pixel_values, **unused):
        hidden = self.embed(input_ids.where(input_ids >= 0, self.vocab_size + VISUAL - input_ids))
        if pixel_values is not None:
            seen = self.see(pixel_values.reshape(-1, PATCH_VALUES))
            hidden = hidden.masked_scatter((input_ids == VISUAL)[..., None], seen)
        hidden, _ = self.recur(hidden)
        # Labels are not shifted: each position predicts the next one's.
        trained = labels[:, 1:] != -100
        return functional.cross_entropy(self.head(hidden[:, :-1][trained]), labels[:, 1:][trained])


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workspace", nargs="?", default=".")
    parser.add_argument("dataset", nargs="?", default="conversations")
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args(arguments)

    torch.manual_seed(0)
    train = bw.open_dataset(options.dataset, "train", options.workspace)
    loader = bw.create_loader(train, batch_size=4, batching="grouped")
    model, losses = Reader(train.vocab_size), []
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    while len(losses) < options.steps:
        for batch in islice(loader, options.steps - len(losses)):
            loss = model(**batch)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        print(f"step {len(losses)}: loss {losses[-1]:.3f}")
    return losses


if __name__ == "__main__":
    main()
