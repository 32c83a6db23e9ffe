"""Trains a small language model with Hugging Face's Trainer, and resumes from its last checkpoint.

    python examples/train_with_trainer.py [WORKSPACE] [DATASET]
    torchrun --nproc-per-node 2 examples/train_with_trainer.py --accumulation-steps 1

Stop it and start it again on any number of devices, keeping the global batch size.
"""

import argparse
import json
from pathlib import Path

import torch
from transformers import (
    LlamaConfig,
    LlamaForCausalLM,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)
from transformers.trainer_utils import get_last_checkpoint

import batchwright as bw


class LoaderTrainer(Trainer):
    """Trains from a Batchwright loader, whose state goes into each checkpoint."""

    def __init__(self, *args, loader, **kwargs):
        super().__init__(*args, train_dataset=loader.dataset, **kwargs)
        self.loader = loader
        self.add_callback(SaveLoader(loader))

    def get_train_dataloader(self):
        return self.loader

    def get_resumed_dataloader(self, dataloader, num_batches):
        return dataloader  # Its state has moved it already.

    def train(self, resume_from_checkpoint=None, **kwargs):
        if resume_from_checkpoint is True:
            folder = Path(self.args.output_dir)  # The first rank may not have made it yet.
            resume_from_checkpoint = get_last_checkpoint(folder) if folder.is_dir() else None
        if resume_from_checkpoint:
            state = Path(resume_from_checkpoint, "loader.json").read_text()
            self.loader.load_state_dict(json.loads(state))
        return super().train(resume_from_checkpoint, **kwargs)


class SaveLoader(TrainerCallback):
    def __init__(self, loader):
        self.loader = loader

    def on_save(self, args, state, control, **kwargs):
        if args.should_save:
            path = Path(args.output_dir, f"checkpoint-{state.global_step}", "loader.json")
            path.write_text(json.dumps(self.loader.state_dict()))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workspace", nargs="?", default=".")
    parser.add_argument("dataset", nargs="?", default="midi")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--accumulation-steps", type=int, default=2)
    parser.add_argument("--out", default="checkpoints/trainer")
    options = parser.parse_args(arguments)

    # This starts torch.distributed, so it comes before the loader.
    args = TrainingArguments(
        options.out,
        max_steps=options.steps,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=options.accumulation_steps,
        learning_rate=1e-2,
        lr_scheduler_type="constant",
        logging_steps=1,
        save_steps=10,
        use_cpu=not torch.accelerator.is_available(),
        report_to="none",
    )
    train = bw.open_dataset(options.dataset, "train", options.workspace)
    loader = bw.create_loader(
        train, args.train_batch_size, accumulation_steps=args.gradient_accumulation_steps
    )
    set_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=train.vocab_size, num_hidden_layers=1, **sizes))
    trainer = LoaderTrainer(model, args, loader=loader)
    trainer.train(resume_from_checkpoint=True)
    return [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]


if __name__ == "__main__":
    main()
