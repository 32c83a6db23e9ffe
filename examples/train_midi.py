"""Trains a small recurrent model on a MIDI dataset, then writes a piece of its own.

python examples/train_midi.py [WORKSPACE] [DATASET]

If the dataset sets `tracks.given`, the model learns to accompany those tracks, and the piece is
its accompaniment to a window that it has not trained on.
"""

import argparse
from itertools import islice
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

import batchwright as bw
from batchwright.kinds.midi import EOS


class Composer(nn.Module):
    def __init__(self, vocab_size, width=64):
        super().__init__()
        self.embed = nn.Embedding(vocab_size, width)
        self.recur = nn.LSTM(width, width, batch_first=True)
        self.head = nn.Linear(width, vocab_size)

    def forward(self, input_ids, state=None):
        hidden, state = self.recur(self.embed(input_ids), state)
        return self.head(hidden), state


@torch.no_grad()
def continued(model, prompt, count, banned):
    ids, (logits, state) = prompt.tolist(), model(prompt[None])
    for _ in range(count):
        logits[..., banned] = -torch.inf
        token = torch.multinomial(logits[:, -1].softmax(-1), 1)
        ids.append(token.item())
        logits, state = model(token, state)
    return ids


def accompanied(model, dataset):
    """The given part of the window that has most of it, then as much as the window has beside."""
    items = [dataset[index] for index in range(min(len(dataset), 20))]
    item = max(items, key=lambda item: (item["labels"] < 0).sum())
    prompt = item["input_ids"][item["labels"] < 0]
    banned = [EOS, dataset.tokenizer.token_id("GIVEN_END")]
    return continued(model, prompt, len(item["input_ids"]) - len(prompt), banned)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workspace", nargs="?", default=".")
    parser.add_argument("dataset", nargs="?", default="midi")
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--out", help="by default, generated.mid in the workspace")
    options = parser.parse_args(arguments)

    torch.manual_seed(0)
    train = bw.open_dataset(options.dataset, "train", options.workspace)
    loader = bw.create_loader(train, batch_size=8, batching="grouped")
    model, losses = Composer(train.vocab_size), []
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    while len(losses) < options.steps:
        for batch in islice(loader, options.steps - len(losses)):
            # Labels are not shifted: each position predicts the next one's.
            logits, _ = model(batch["input_ids"][:, :-1])
            loss = functional.cross_entropy(logits.flatten(0, 1), batch["labels"][:, 1:].flatten())
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        print(f"step {len(losses)}: loss {losses[-1]:.3f}")

    if train.built.settings["tracks"]["given"]:
        ids = accompanied(model, bw.open_dataset(options.dataset, "valid", options.workspace))
    else:
        ids = continued(model, train[0]["input_ids"][:4], 500, banned=[EOS])
    out = options.out or str(Path(options.workspace, "generated.mid"))
    train.tokenizer.decode(ids).write(out)
    print(f"Wrote {out}")
    return losses


if __name__ == "__main__":
    main()
