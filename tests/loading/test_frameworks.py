import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

import batchwright as bw
from batchwright.errors import UsageError
from tests.loading.support import VOCAB_SIZE, Toy, example, ids_of, run

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

STEPS = 7  # An epoch has three.
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


def expected(steps=STEPS):
    return [one for ids, _ in run(Toy(10), steps)[0] for one in ids]


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen, self.validated = torch.nn.Parameter(torch.ones(1)), [], []

    def forward(self, input_ids, labels, attention_mask):
        if (labels != -100).any():
            self.seen += [f"item{first}" for first in input_ids[:, 0].tolist()]
        return {"loss": self.weight.sum()}

    def train_dataloader(self):
        return bw.create_loader(Toy(10), 2, accumulation_steps=2)

    def val_dataloader(self):
        return bw.create_loader(Toy(10, "valid"), 2)

    def training_step(self, batch):
        return self(**batch)["loss"]

    def validation_step(self, batch):
        if not self.trainer.sanity_checking:
            self.validated += batch.ids

    def predict_step(self, batch):
        return batch.ids

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def fit(checkpoint=None, **options):
    module = Recorder()
    options.setdefault("enable_checkpointing", "callbacks" in options)
    trainer = lightning.Trainer(accelerator="cpu", accumulate_grad_batches=2, **QUIET, **options)
    trainer.fit(module, ckpt_path=checkpoint)
    return module


def test_lightning_resumes_at_every_step(tmp_path):
    saving = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    assert fit(max_steps=STEPS, callbacks=[saving]).seen == expected()
    for step in range(1, STEPS):
        resumed = fit(tmp_path / f"step={step}.ckpt", max_steps=STEPS)
        assert expected(step) + resumed.seen == expected()


@pytest.mark.parametrize("limit", [1.0, 2])
def test_lightning_resumes_from_an_epochs_end(limit, tmp_path):
    saving = ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    whole = fit(max_epochs=3, limit_train_batches=limit, callbacks=[saving]).seen
    resumed = fit(tmp_path / "epoch=0.ckpt", max_epochs=3, limit_train_batches=limit)
    assert resumed.seen == whole[len(whole) // 3 :]


def test_lightning_moves_on_when_it_remakes_the_loader_and_validates_in_full():
    module = fit(max_epochs=2, reload_dataloaders_every_n_epochs=1)
    assert module.seen == expected(6)
    assert module.validated == Toy(10).ids * 2


def test_lightning_predicts_each_item_once():
    loader = bw.create_loader(Toy(10, "valid"), 3)
    ids = lightning.Trainer(accelerator="cpu", **QUIET).predict(Recorder(), loader)
    assert [one for batch in ids for one in batch] == ids_of(loader) == Toy(10).ids


class BareTrainer(Trainer):
    """Leaves resuming to Trainer, which skips the batches that it has had."""

    def __init__(self, *args, loader):
        super().__init__(*args, train_dataset=loader.dataset)
        self.get_train_dataloader = lambda: loader


def train(trainer, folder, checkpoint=None, seed=0):
    args = TrainingArguments(
        folder,
        max_steps=STEPS,
        gradient_accumulation_steps=2,
        save_steps=1,
        save_strategy="no" if checkpoint else "steps",
        use_cpu=True,
        disable_tqdm=True,
        report_to="none",
    )
    model = Recorder()
    loader = bw.create_loader(Toy(10), 2, accumulation_steps=2, seed=seed)
    trainer(model, args, loader=loader).train(checkpoint and str(folder / checkpoint))
    return model.seen


@pytest.mark.parametrize("stored", [True, False])
def test_trainer_resumes_at_every_step(stored, tmp_path):
    trainer = example("train_with_trainer").LoaderTrainer if stored else BareTrainer
    assert train(trainer, tmp_path) == expected()
    for step in range(1, STEPS):
        assert expected(step) + train(trainer, tmp_path, f"checkpoint-{step}") == expected()
    if stored:
        with pytest.raises(UsageError, match="seed is 0"):
            train(trainer, tmp_path, "checkpoint-2", seed=1)


@pytest.fixture
def llama():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=VOCAB_SIZE, num_hidden_layers=1, **sizes))


def test_trainer_evaluates_on_the_dataset_itself(llama, tmp_path):
    valid = Toy(8, "valid")
    args = TrainingArguments(tmp_path, remove_unused_columns=False, use_cpu=True, report_to="none")
    metrics = Trainer(llama, args, eval_dataset=valid, data_collator=valid.collate).evaluate()
    loss = llama(**valid.collate([valid[index] for index in range(8)])).loss
    assert metrics["eval_loss"] == pytest.approx(loss.item(), abs=1e-4)


def test_filler_gives_every_parameter_a_gradient_of_zero(llama):
    [filler] = bw.create_loader(Toy(1), 1, rank=1, world_size=2)
    llama(**filler).loss.nan_to_num().backward()
    assert all((parameter.grad == 0).all() for parameter in llama.parameters())


def test_a_rank_may_look_for_a_checkpoint_before_the_folder_exists(tmp_path):
    folder, model = tmp_path / "out", Recorder()
    args = TrainingArguments(folder, max_steps=1, use_cpu=True, report_to="none")
    loader = bw.create_loader(Toy(10), 4)
    trainer = example("train_with_trainer").LoaderTrainer(model, args, loader=loader)
    folder.rmdir()
    trainer.train(resume_from_checkpoint=True)
    assert model.seen == expected(1)
