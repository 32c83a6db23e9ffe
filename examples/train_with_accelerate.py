"""Trains a small language model on packed rows with Accelerate, and resumes from its checkpoint.

    python examples/train_with_accelerate.py [WORKSPACE] [DATASET]
    torchrun --nproc-per-node 2 examples/train_with_accelerate.py --accumulation-steps 1

`prepare` leaves the loader as it is, so each batch is moved to the device in the loop.
"""

import argparse
from pathlib import Path

import torch
from accelerate import Accelerator
from transformers import LlamaConfig, LlamaForCausalLM

import batchwright as bw


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workspace", nargs="?", default=".")
    parser.add_argument("dataset", nargs="?", default="midi")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--accumulation-steps", type=int, default=2)
    parser.add_argument("--out", type=Path, default="checkpoints/accelerate")
    options = parser.parse_args(arguments)

    # This starts torch.distributed, so it comes before the loader.
    accelerator = Accelerator(
        gradient_accumulation_steps=options.accumulation_steps,
        cpu=not torch.accelerator.is_available(),
    )
    train = bw.open_dataset(options.dataset, "train", options.workspace)
    loader = bw.create_loader(
        train,
        1,
        accumulation_steps=options.accumulation_steps,
        batching="packed",
        pack_length=int(train.lengths.max()),
    )
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=train.vocab_size, num_hidden_layers=1, **sizes))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    accelerator.register_for_checkpointing(loader)
    if options.out.exists():
        accelerator.load_state(options.out)

    losses = []
    while loader.epoch < options.epochs:
        for batch in loader:
            with accelerator.accumulate(model):
                # The mean over a filler's labels, which are all ignored, is NaN.
                loss = model(**batch.to(accelerator.device)).loss.nan_to_num()
                accelerator.backward(loss)
                optimizer.step()
                optimizer.zero_grad()
            if not batch.filler:
                losses.append(loss.item())
                accelerator.print(f"loss {losses[-1]:.3f}")
        accelerator.save_state(options.out)
    accelerator.end_training()
    return losses


if __name__ == "__main__":
    main()
