"""The loader on datasets that the real stages built."""

import json
import pickle
import shutil
import subprocess
import sys
import warnings
from itertools import islice

import pytest
import torch

import batchwright as bw
from batchwright.cli import main
from batchwright.errors import BatchwrightError, UsageError
from batchwright.testing import build
from benchmarks.loading import enlarge, padding
from tests.loading.support import ids_of, run
from tests.support import real_data
from tests.support.texts import TEXT, write_texts


def texts(split, numbers):
    return {f"{split}/{split}{n}.txt": f"Text number {n}. " * (1 + n % 4) for n in numbers}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """`a` is weighted and has fields. `b` holds out two of its training texts, renamed."""
    root = tmp_path_factory.mktemp("built")
    files = texts("train", range(12)) | texts("valid", range(12, 15))
    write_texts(root / "a", files)
    write_texts(root / "b", texts("train", range(20, 26)) | texts("test", [0, 1, 30]))
    rows = [f"{name},by {name},{n % 3}" for n, name in enumerate(files)]
    (root / "about.csv").write_text("\n".join(["id,author,stars", *rows]))
    metadata = {"file": "about.csv", "fields": ["author", "stars"]}
    weights = {"method": "column", "column": "stars"}
    build(root, "a", **TEXT | {"source": "a"}, max_length=32, metadata=metadata, weights=weights)
    return build(root, "b", **TEXT | {"source": "b"}, max_length=32)


def test_batches_carry_the_users_columns_and_follow_the_built_weights(root):
    for batch in bw.create_loader(bw.open_dataset("a", workspace=root), 4):
        assert batch["author"] == [f"by {one.partition('#')[0]}" for one in batch.ids]
        assert set(batch["stars"]) <= {1, 2}


def test_mix_warns_of_training_data_that_another_part_holds_out(root):
    a, b = (bw.open_dataset(name, workspace=root) for name in "ab")
    with pytest.warns(UserWarning, match="test split of b holds 2 training samples of a") as told:
        mixture = bw.mix({a: 1, b: 1})
    assert len(told) == 1
    assert (mixture.vocab_size, mixture.pad_id) == (a.vocab_size, a.pad_id)
    batch = next(iter(bw.create_loader(mixture, 16)))
    assert [one.startswith("b:") for one in batch.ids] == [n is None for n in batch["author"]]
    assert {one[:2] for one in batch.ids} == {"a:", "b:"}


def test_mix_is_silent_when_nothing_leaks(root):
    with warnings.catch_warnings(action="error"):
        bw.mix({bw.open_dataset("a", "valid", root): 1, bw.open_dataset("b", "train", root): 1})


def test_an_open_dataset_keeps_its_version_or_fails_clearly(root, tmp_path):
    root = shutil.copytree(root, tmp_path / "copy")
    used, unread = (bw.open_dataset("b", workspace=root) for _ in range(2))
    before, states = run(used, 3)
    pickled = pickle.dumps(used)
    assert len(pickled) < 1000
    shutil.rmtree(root / "b")
    write_texts(root / "b", texts("train", range(40, 50)) | texts("valid", [60]))
    build(root, "b")
    assert run(used, 3)[0] == before
    with pytest.raises(BatchwrightError, match="was rebuilt"):
        run(unread, 3)
    with pytest.raises(BatchwrightError, match="was rebuilt"):
        pickle.loads(pickled)
    with pytest.raises(UsageError, match="the state's fingerprint"):
        run(bw.open_dataset("b", workspace=root), 1, state=states[1])


@pytest.mark.parametrize("options", [{}, {"batching": "packed", "pack_length": 64}])
def test_trace_lists_the_batch_of_any_step(options, root, monkeypatch, capsys):
    monkeypatch.chdir(root)
    dataset = bw.open_dataset("a")
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    for step, (ids, rows) in enumerate(run(dataset, 12, ranks=2, seed=5, **options)[0]):
        command = ["trace", "a", f"--step={step}", "--seed=5", "--global-batch-size=4", "--json"]
        assert main([*command, *flags]) == 0
        found = json.loads(capsys.readouterr().out)
        assert [entry["item"] for entry in found["batch"]] == ids
        assert [entry["source"] for entry in found["batch"]] == [i.partition("#")[0] for i in ids]
        assert found["batch"][-1]["row"] == len(rows) - 1
        assert found["epoch"] * found["steps"] + found["step"] == step


def test_trace_takes_an_epoch_and_explains_wrong_options(root, monkeypatch, capsys):
    monkeypatch.chdir(root)
    loader = bw.create_loader(bw.open_dataset("b"))
    loader.set_epoch(2)
    assert main(["trace", "b", "--step", "0", "--epoch", "2"]) == 0
    heading, table = capsys.readouterr().out.split("\n\n")
    assert heading.startswith("b: epoch 2, step 0 of")
    assert loader.dataset.fingerprint in heading
    assert [line.split()[1] for line in table.splitlines()[1:]] == ids_of(loader)[:8]
    assert main(["trace", "b", "--step=-1"]) == 2
    assert "--step must be a whole number from 0" in capsys.readouterr().err


def test_reading_a_batch_whole_gives_what_collating_its_items_does(midi_demo):
    dataset = bw.open_dataset("midi", workspace=midi_demo)
    whole, collated = (
        bw.create_loader(dataset),
        bw.create_loader(dataset, collate_fn=dataset.collate),
    )
    for quick, plain in zip(whole, collated, strict=True):
        torch.testing.assert_close(quick, plain)
        assert quick.ids == plain.ids


@pytest.mark.parametrize("options", [{}, {"batching": "packed", "pack_length": 1024}])
def test_conversations_keep_their_pixels_across_ranks_and_in_filler(options, conversations_demo):
    dataset = bw.open_dataset("conversations", workspace=conversations_demo)
    [whole] = bw.create_loader(dataset, 128, **options)
    shares = [
        next(iter(bw.create_loader(dataset, 1, rank=rank, world_size=128, **options)))
        for rank in range(128)
    ]
    pixels = [batch["pixel_values"] for batch in shares if not batch.filler]
    assert torch.equal(torch.cat([p for p in pixels if p is not None]), whole["pixel_values"])
    assert ids_of(shares) == whole.ids
    assert shares[-1].filler and (shares[-1]["labels"] == -100).all()


def test_a_million_items_make_no_objects_for_workers_to_copy(midi_demo, tmp_path):
    root = shutil.copytree(midi_demo, tmp_path / "copy")
    enlarge(root / "data" / "built" / "midi")
    next(iter(bw.create_loader(bw.open_dataset("midi", workspace=midi_demo))))  # Imports.
    before = sys.getallocatedblocks()
    dataset = bw.open_dataset("midi", workspace=root)
    loader = bw.create_loader(dataset, batching="grouped")
    assert len(ids_of(islice(loader, 1000))) == 8000
    assert sys.getallocatedblocks() - before < 5000
    assert len(dataset) == 1_000_000
    assert len(pickle.dumps((loader.dataset, loader.collate_fn))) < 1000


def test_training_imports_no_pipeline_tool(midi_demo):
    script = (
        "import sys, batchwright as bw\n"
        "next(iter(bw.create_loader(bw.open_dataset('midi'))))\n"
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], cwd=midi_demo, text=True)
    heavy = {"prefect", "dvc", "great_expectations", "pydantic", "pandas", "pyarrow", "numba"}
    assert (heavy | {"torch"}) & set(modules.split()) == {"torch"}


def test_grouping_and_packing_waste_under_3_percent_of_real_midi(tmp_path):
    build(tmp_path, "songs", kind="midi", source=real_data("midi/corpus"))
    songs = bw.open_dataset("songs", workspace=tmp_path)
    assert padding(songs, 32) > 10
    assert padding(songs, 32, batching="grouped") <= 3
    assert padding(songs, 8, batching="packed", pack_length=4096) <= 3
