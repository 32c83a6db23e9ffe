"""Trains a small language model with Lightning, and resumes from its last checkpoint.

    python examples/train_with_lightning.py [WORKSPACE] [DATASET] [--devices 2]

Lightning stores the loader's state in its checkpoints, and leaves its sharding alone.
"""

import argparse
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from transformers import LlamaConfig, LlamaForCausalLM

import batchwright as bw


class LanguageModel(lightning.LightningModule):
    def __init__(self, train):
        super().__init__()
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
        config = LlamaConfig(vocab_size=train.vocab_size, num_hidden_layers=1, **sizes)
        self.model, self.dataset, self.losses = LlamaForCausalLM(config), train, []

    def train_dataloader(self):
        # Made here, since the ranks are known only once Lightning has started them.
        accumulation = self.trainer.accumulate_grad_batches
        return bw.create_loader(self.dataset, 2, accumulation_steps=accumulation)

    def training_step(self, batch):
        # The mean over a filler's labels, which are all ignored, is NaN.
        loss = self.model(**batch).loss.nan_to_num()
        self.log("loss", loss, prog_bar=True)
        self.losses.append(loss.item())
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-2)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workspace", nargs="?", default=".")
    parser.add_argument("dataset", nargs="?", default="midi")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--devices", type=int, default=1)
    parser.add_argument("--accumulation-steps", type=int, default=2)
    parser.add_argument("--out", type=Path, default="checkpoints/lightning")
    options = parser.parse_args(arguments)

    torch.manual_seed(0)
    module = LanguageModel(bw.open_dataset(options.dataset, "train", options.workspace))
    saving = ModelCheckpoint(
        options.out, "latest", every_n_train_steps=10, enable_version_counter=False
    )
    trainer = lightning.Trainer(
        max_steps=options.steps,
        devices=options.devices,
        accumulate_grad_batches=options.accumulation_steps,
        callbacks=[saving],
        logger=False,
    )
    latest = options.out / "latest.ckpt"
    trainer.fit(module, ckpt_path=latest if latest.exists() else None)
    return module.losses


if __name__ == "__main__":
    main()
