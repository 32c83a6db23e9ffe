import io
import json
import os
import pickle
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pretty_midi
import pytest
import torch
from PIL import Image

import batchwright as bw
from batchwright.bpe import default_no_merge_ids, load, train_bpe
from batchwright.errors import UsageError
from batchwright.findings import evaluate
from batchwright.kinds.midi import KIND, VOCAB_SIZE, Tokenizer, checks, encode, measure
from batchwright.store.table import finding_table
from batchwright.testing import build
from batchwright.validation.judge import judge_frame
from batchwright.workspace.checking import checked_settings
from tests.midi import pieces
from tests.midi.smf import song, write_files
from tests.midi.test_sources import pack
from tests.support import real_data

pytestmark = pytest.mark.filterwarnings("ignore::batchwright.kinds.midi.MidiWarning")
SONGS = {f"{'ab'[seed < 3]}/{seed}.mid": song(seed, notes=40 + 20 * seed) for seed in range(12)}
SMALL = {"kind": "midi", "source": "songs", "max_length": 128, "bpe": {"n_merges": 60}}


@pytest.fixture(scope="module", autouse=True)
def one_worker():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BATCHWRIGHT_WORKERS", "1")
        yield


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A workspace with `plain` built. Tests add datasets, which share its measurements."""
    root = tmp_path_factory.mktemp("midi")
    write_files(root / "songs", SONGS)
    return build(root, "plain", **SMALL, split={"valid": 0.3})


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    root, source = tmp_path_factory.mktemp("corpus"), real_data("midi/corpus")
    names = [path.relative_to(source).as_posix() for path in sorted(source.rglob("*.mid"))]
    rows = [f"{name},artist {k // 7},{name.split('/')[0]}\n" for k, name in enumerate(names)]
    (root / "about.csv").write_text("".join(["id,artist,genre\n", *rows]))
    return build(root, "corpus", kind="midi", source=source)


def windows_of(dataset):
    for name, item in zip(dataset.ids, dataset, strict=True):
        yield name.rpartition("#")[0], item["input_ids"].numpy()


def test_the_corpus_builds_with_every_note_in_one_epoch(corpus):
    table = bw.sample_table("corpus", corpus)
    assert (len(table), table["notes"].sum()) == (1036, 2_014_450)
    assert set(table["status"]) == {"accepted"}
    notes = 0
    for split in ("train", "valid"):
        dataset = bw.open_dataset("corpus", split, corpus)
        layout, seen = dataset.tokenizer.vocabulary.layout, []
        for batch in bw.create_loader(dataset, batch_size=64, num_workers=2):
            assert batch["input_ids"].shape[1] <= 1024
            base = dataset.tokenizer.table.unapply(batch["input_ids"].flatten().numpy())
            notes += ((base >= layout.pitch) & (base < layout.velocity)).sum()
            seen += batch.ids
        assert sorted(seen) == sorted(dataset.ids)
    assert notes == 2_014_450


def test_the_corpus_has_two_groups_of_several_files(corpus):
    groups = bw.sample_table("corpus", corpus).groupby("group")["id"].agg(list)
    assert [ids for ids in groups if len(ids) > 1] == [
        ["freedoom/d_intro.mid", "freedoom/d_introa.mid"],
        ["pop909/017.mid", "pop909/018.mid"],
    ]


def test_no_artist_spans_splits_and_each_window_starts_with_its_genre(corpus):
    build(
        corpus,
        "styled",
        kind="midi",
        source=real_data("midi/corpus"),
        metadata={"file": "about.csv"},
        split={"group_by": "artist"},
        conditioning={"columns": ["genre"]},
        bpe={"n_merges": 100},
    )
    table = bw.sample_table("styled", corpus)
    assert table.groupby("artist")["split"].nunique().max() == 1
    for split in ("train", "valid"):
        dataset = bw.open_dataset("styled", split, corpus)
        assert len(dataset)
        for file, ids in windows_of(dataset):
            assert ids[0] == dataset.tokenizer.token_id(f"genre={file.split('/')[0]}")
            assert len(ids) <= 1024


def test_transposed_and_resampled_copies_join_their_real_originals(tmp_path):
    import symusic

    source = real_data("midi/corpus")
    for k, name in enumerate(["pop909/001.mid", "freedoom/d_e1m1.mid", "cc0/3 off.mid"]):
        write_files(tmp_path / "in", {f"{k}.mid": (source / name).read_bytes()})
        score = symusic.Score(source / name)
        score.shift_pitch(3).dump_midi(tmp_path / f"in/{k}-higher.mid")
        score.resample(100, min_dur=1).dump_midi(tmp_path / f"in/{k}-coarser.mid")
    keep_one = {"severity": {"duplicate": "reject"}, "max_rejected": 1}
    build(tmp_path, "all", "validate", kind="midi", source="in")
    build(tmp_path, "one", "validate", kind="midi", source="in", validate=keep_one)
    table = bw.sample_table("all", tmp_path)
    assert table["group"].tolist() == [f"{name[0]}-coarser.mid" for name in table["id"]]
    kept = bw.sample_table("one", tmp_path).query("status == 'accepted'")
    assert [name[0] for name in kept["id"]] == ["0", "1", "2"]


def test_the_format_files_are_all_accounted_for(tmp_path):
    source = real_data("midi/formats")
    build(tmp_path, "formats", kind="midi", source=source, validate={"max_rejected": 1})
    table = bw.sample_table("formats", tmp_path).set_index("id")
    assert len(table) == 102
    assert table["code"].value_counts().to_dict() == {"no_notes": 12, "unreadable": 7}
    expected = json.loads((source / "expected.json").read_text())["files"]
    for name, notes in table["notes"].dropna().items():
        assert notes == expected[name]["expect"]
    assert table["duration"]["music21/test04.mid"] == pytest.approx(592.7, abs=0.05)
    assert table["tracks"]["jazz-soft/test-2-tracks-type-1.mid"] == 2
    thumbnails = list((tmp_path / "data/built/formats/validate/thumbnails").glob("*.png"))
    assert Image.open(thumbnails[0]).size == (256, 96)


def test_merges_are_learnt_on_the_training_split_only(root):
    table = bw.sample_table("plain", root)
    training = [encode(SONGS[name]) for name in table["id"][table["split"] == "train"]]
    assert 0 < len(training) < len(SONGS)
    merges = load(root / "data/built/plain/bpe/merges.json")
    assert merges == train_bpe(training, 60, VOCAB_SIZE, default_no_merge_ids())
    dataset = bw.open_dataset("plain", "train", root)
    assert (dataset.tokenizer.merges, dataset.vocab_size, dataset.pad_id) == (merges, 1077, 0)


def test_a_files_windows_hold_its_notes(root):
    dataset, heard = bw.open_dataset("plain", "train", root), {}
    for file, ids in windows_of(dataset):
        heard[file] = heard.get(file, Counter()) + pieces.sounds(dataset.tokenizer, ids)
    assert len(dataset) > 2 * len(heard)
    assert heard == {file: pieces.sounds(Tokenizer(), encode(SONGS[file])) for file in heard}
    assert dataset.lengths.tolist() == [len(ids) for _, ids in windows_of(dataset)]


def test_windows_pack(root):
    dataset = bw.open_dataset("plain", "train", root)
    batches = list(bw.create_loader(dataset, batch_size=2, batching="packed", pack_length=256))
    assert sum(int((batch["input_ids"] != 0).sum()) for batch in batches) == dataset.lengths.sum()


def test_opening_and_reading_import_nothing_heavy(root):
    script = (
        "import sys, batchwright as bw; d = bw.open_dataset('plain'); d.collate([d[0]]); "
        "d.tokenizer; print([m for m in ('numba', 'pandas', 'pydantic') if m in sys.modules])"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=root,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
    )
    assert done.stdout.strip() == "[]", done.stderr


def test_augmenting_follows_the_position_fits_and_spares_other_splits(root):
    augment = {"transpose": 5, "velocity": 8, "dropout": 0.2}
    build(root, "varied", **SMALL, split={"valid": 0.3}, augment=augment)
    train = bw.open_dataset("varied", "train", root)
    stored = bw.open_dataset("varied", "train", root, augment=False)
    assert stored.lengths.max() <= 96 < train.lengths.max() <= 128
    for index in range(len(train)):
        draws = [train.draw(index, (0, epoch, 7))["input_ids"].tolist() for epoch in (0, 0, 1)]
        assert draws[0] == draws[1] != draws[2]
        assert max(map(len, draws)) <= train.lengths[index]
    assert torch.equal(pickle.loads(pickle.dumps(stored))[0]["labels"], stored[0]["labels"])
    valid, plain = (windows_of(bw.open_dataset(n, "valid", root)) for n in ("varied", "plain"))
    assert [ids.tolist() for _, ids in valid] == [ids.tolist() for _, ids in plain]


def test_weights_by_length_and_by_folder(root):
    for method in ("length", "folder"):
        build(root, "weighed", **SMALL, split={"valid": 0}, weights={"method": method})
        dataset = bw.open_dataset("weighed", "train", root)
        if method == "length":
            assert dataset.weights == pytest.approx(dataset.lengths / dataset.lengths.sum())
        else:
            in_b = np.array([name.startswith("b/") for name in dataset.ids])
            assert in_b.mean() < 0.3
            assert dataset.weights[in_b].sum() == pytest.approx(0.5)


def test_conditioning_is_never_merged_or_trained_on_and_survives_freezing(root):
    (root / "g.csv").write_text("id,genre\n0,jazz\n1,rock\n")
    settings = {
        **SMALL,
        "split": {"valid": 0},
        "metadata": {"file": "g.csv"},
        "tokens": {"extra": ["BOS", "MASK"]},
        "conditioning": {"tokens": "BOS", "columns": "genre"},
    }

    def starts(name):
        dataset = bw.open_dataset(name, "train", root)
        assert dataset[0]["labels"][:3].tolist() == [-100, -100, 2]
        assert dataset.lengths.max() <= 128
        found = {
            file: pieces.words(dataset.tokenizer, ids[:2]) for file, ids in windows_of(dataset)
        }
        return [found[f"b/{k}.mid"] for k in range(3)]

    build(root, "genres", **settings)
    assert starts("genres") == ["BOS genre=jazz", "BOS genre=rock", "BOS genre=?"]
    (root / "h.csv").write_text("id,genre\n0,polka\n1,rock\n")
    build(root, "later", **settings | {"metadata": {"file": "h.csv"}, "bpe": {"merges": "genres"}})
    assert starts("later") == ["BOS genre=?", "BOS genre=rock", "BOS genre=?"]
    assert "genre=polka" in (root / "data/built/later/bpe/summary.json").read_text()


def test_a_frozen_table_keeps_every_token_when_files_are_added(root):
    pack(root / "more.tar.gz", {"new.mid": song(99), **SONGS})
    plain = bw.open_dataset("plain", "train", root)
    for table in ("data/built/plain/bpe/merges.json", "data/built/plain/bpe/tokenizer.json"):
        frozen = {**SMALL, "source": "more.tar.gz", "bpe": {"merges": table}}
        more = bw.open_dataset("more", "train", build(root, "more", **frozen, split={"valid": 0}))
        assert more.vocabulary == plain.vocabulary
        by_id = dict(zip(more.ids, more, strict=True))
        for name, item in zip(plain.ids, plain, strict=True):
            assert torch.equal(by_id[name]["input_ids"], item["input_ids"])


@pytest.mark.parametrize(
    ("table", "tokens", "fault"),
    [
        ("plian", {}, "Did you mean 'plain'"),
        ("marks.json", {}, "joins BAR_START"),
        ("songs/b/0.mid", {}, "not valid JSON"),
        ("data/built/plain/bpe/merges.json", {"bends": True}, "over 1,017 base ids"),
        ("data/built/plain/bpe/tokenizer.json", {"steps_per_quarter": 12}, "per_quarter 24"),
        ("data/built/plain/bpe/tokenizer.json", {"extra": ["BOS"]}, "lacks the extra token"),
    ],
)
def test_a_table_that_does_not_fit_is_refused_before_any_work(root, table, tokens, fault):
    (root / "marks.json").write_text("[[4, 6, 1017]]")
    with pytest.raises(UsageError, match=fault):
        build(root, "wrong", "manifest", **SMALL | {"bpe": {"merges": table}, "tokens": tokens})


def test_sampling_for_bpe_is_stated(root):
    build(root, "sampled", "bpe", **SMALL | {"bpe": {"n_merges": 9, "max_tokens": 3000}})
    summary = json.loads((root / "data/built/sampled/bpe/summary.json").read_text())
    assert 0 < summary["metrics"]["base_tokens"] <= 3000
    assert f"a sample of {summary['metrics']['pieces']} of" in summary["warnings"][0]


def test_a_listing_decides_the_splits_and_its_leaks_are_reported(tmp_path):
    files = {"a.mid": song(0), "b.mid": song(0, transpose=2), "long.mid": song(1, notes=400)}
    write_files(tmp_path / "songs", files)
    (tmp_path / "l.csv").write_text("file,split\na.mid,train\nb.mid,test\nlong.mid,train\n")
    build(tmp_path, "listed", "validate", **SMALL, listing="l.csv", limits={"tokens": 1000})
    assert bw.sample_table("listed", tmp_path)["split"][:2].tolist() == ["train", "test"]
    found = finding_table("listed", tmp_path).set_index("code")
    assert "the same melodies as b.mid in test" in found["message"]["split_leak"]
    assert found["id"]["too_many_tokens"] == "long.mid"


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"max_length": 18, "augment": {"dropout": 0.1}}, "leaves 13 tokens"),
        ({"conditioning": {"tokens": ["BOS"]}}, "add it to tokens.extra"),
        ({"conditioning": {"columns": ["genre", "genre"]}}, "'genre' twice"),
        ({"augment": {"velocity": 5}}, "multiple of 4"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, fault):
    with pytest.raises(UsageError, match=fault):
        checked_settings("x", {"x": SMALL | settings})


def test_great_expectations_fails_each_corruption_of_the_tokens():
    vocabulary, ids = Tokenizer().vocabulary, np.array(encode(song(0)))
    corrupted = {
        None: ids,
        "token_out_of_range": np.append(ids, VOCAB_SIZE),
        "pad_in_tokens": np.append(ids, 0),
        "unbalanced_bars": np.delete(ids, 1),
        "unbalanced_phrases": np.delete(ids, 0),
        "notes_lost": np.delete(ids, 7),
    }
    sound = {"drift_seconds": 0, "shared_controls": 0, "clamped_bends": 0, "longest_gap": 0}
    rows = [
        {"notes": 180, **sound, **measure.measure_tokens(v, vocabulary)} for v in corrupted.values()
    ]
    table = pd.DataFrame(rows).assign(id=list(map(str, corrupted)))
    constraints = checks.piece_constraints(vocabulary, 10**6)
    found = judge_frame(table, constraints, KIND.all_codes())
    assert found["code"].tolist() == found["id"].tolist() == list(corrupted)[1:]


def test_each_batch_check_fails_on_a_corrupted_batch(root):
    dataset = bw.open_dataset("plain", "train", root)
    ids = dataset[0]["input_ids"].tolist()

    def codes(ids, labels=None):
        item = {"input_ids": ids, "labels": labels or ids, "attention_mask": [1] * len(ids)}
        measured = dataset.measure_batch(dataset.collate([item]))
        return [code for code, _ in evaluate(KIND.batch_constraints(dataset.built), measured)]

    assert codes(ids) == []
    assert codes(ids * 9) == ["too_many_tokens"]
    assert codes([2, 1077, 3]) == codes([2, -1, 3]) == ["token_out_of_range"]
    assert codes([2, 0, 3]) == ["pad_in_tokens"]
    assert codes([2, 3], [-100, -100]) == ["no_notes"]
    assert codes([2, 4, 3]) == ["unbalanced_bars"]
    assert codes([2, 4, 5]) == ["unbalanced_phrases"]


def test_a_preview_shows_and_plays_the_window(root):
    dataset = bw.open_dataset("plain", "train", root)
    picture, attachment, passage = dataset.preview(0)
    notes = pieces.sounds(dataset.tokenizer, dataset[0]["input_ids"]).total()
    assert picture.caption.startswith(f"{notes} notes")
    assert (0, 0x72, 0xB2) in {
        rgb for _, rgb in Image.open(io.BytesIO(picture.png)).getcolors(9999)
    }
    played = pretty_midi.PrettyMIDI(io.BytesIO(attachment.content))
    assert sum(len(part.notes) for part in played.instruments) == notes
    assert passage.spans[0] == ("[PHRASE_START] ", True)


def test_the_report_tables_count_real_merges(root):
    dataset = bw.open_dataset("plain", "train", root)
    summary, merges = KIND.report_tables(dataset.built)
    files = {file for file, _ in windows_of(dataset)}
    uses = Counter(token for file in files for token in dataset.tokenizer.encode(SONGS[file]))
    assert dict(summary.rows)["Their merged tokens"] == uses.total()
    token, name, count = merges.rows[0]
    assert count == uses[token] == max(n for other, n in uses.items() if other >= VOCAB_SIZE)
    assert name == dataset.tokenizer.token_name(token)


def test_the_demo_is_small_repeatable_and_passes_with_its_bad_files(tmp_path):
    def written(folder):
        settings = KIND.write_demo(folder)
        return settings, {p.name: p.read_bytes() for p in folder.rglob("*.mid")}

    settings, files = written(tmp_path / "demo")
    assert (settings, files) == written(tmp_path / "again")
    assert sum(map(len, files.values())) < 300_000
    table = bw.sample_table("d", build(tmp_path, "d", kind="midi", **settings | {"source": "demo"}))
    assert sorted(table["code"].dropna()) == ["no_notes", "unreadable"]
    assert set(table["split"].dropna()) == {"train", "valid"}
