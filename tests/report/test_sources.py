"""Each kind shows its samples as they are in the source, with their faults marked."""

import base64
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import batchwright as bw
from batchwright.kinds.midi.scores.locating import defect_places
from batchwright.kinds.midi.scores.reader import Layout, read_score
from batchwright.kinds.midi.scores.score import Limits
from batchwright.report.links import sample_url, samples_url
from batchwright.store import manifest
from batchwright.testing import build
from batchwright.workspace.params import dataset_entries
from tests.midi import smf
from tests.report.support import ODD_NAMES, assert_shown_as_text, follow, said, shown_ids

ALL_LOADED = "Promise.all([...document.images].map(i => i.decode())).then(all => all.length)"


def pixels_of(image):
    content = base64.b64decode(image.get_attribute("src").partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))


@pytest.mark.parametrize("name", ["midi", "change", "conversations"])
def test_a_thumbnail_leads_to_the_source_and_the_items_even_without_the_source(
    serve, demo, server, name
):
    page = serve(demo, viewport={"width": 800, "height": 700})
    pictured = [("images", "==", 1)] * (name == "conversations")
    first = bw.sample_table(name, demo.root).query("status == 'accepted'")
    first = first[first["images"] == 1] if pictured else first
    page.goto(samples_url(name, ("id", "==", first["id"].iloc[0]), layout="grid"))
    thumbnail = page.request.get(page.locator(".thumbnail").evaluate("image => image.src"))
    assert np.asarray(Image.open(io.BytesIO(thumbnail.body()))).std() > 5
    follow(page.locator(".tile > a"))
    assert page.locator("#source img").count() and page.evaluate(ALL_LOADED)
    items = page.locator("#items img").count()
    assert items and page.evaluate("document.documentElement.scrollWidth") == 800

    shutil.rmtree(server.root / "data/demo")
    page.reload()
    assert "is absent. This is what the artifacts hold" in said(page, "#source")
    assert page.locator("#items img").count() == items


def test_midi_shows_the_whole_piece_or_the_bytes_of_what_is_not_one(serve, demo):
    (page := serve(demo)).goto(sample_url("midi", "rock/failed-download.mid"))
    content = (demo.root / "data/demo/midi/rock/failed-download.mid").read_text()
    assert content[:20] in page.text_content("#source .faulty .passage")
    page.goto(sample_url("midi", "rock/rock-01.mid"))
    notes = bw.sample_table("midi", demo.root).set_index("id")["notes"]["rock/rock-01.mid"]
    assert f"The whole piece, {notes} notes" in said(page, "#source")
    with page.expect_download() as download:
        page.locator("#source").get_by_role("link", name="Download").click()
    assert (
        download.value.path().read_bytes()
        == (demo.root / "data/demo/midi/rock/rock-01.mid").read_bytes()
    )


@pytest.mark.parametrize("before", [b"", b"junk"])
@pytest.mark.parametrize(
    ("code", "event"),
    [
        ("data_out_of_range", b"\xb0\x07\xc8"),
        ("system_message", b"\xf8"),
        ("bad_tempo", b"\xff\x51\3\0\0\0"),
        ("bad_key_signature", b"\xff\x59\2\x20\0"),
        ("tempo_outside_first_track", b"\xff\x51\3\7\xa1\x20"),
        ("events_after_track_end", smf.END),
    ],
)
def test_a_fault_in_a_midi_track_is_found_at_its_bytes_and_its_time(code, event, before):
    notes = [smf.note(480 * n, 400, 60 + n) for n in range(12)]
    faulty = smf.track(*notes, (1000, event), (4000, event))
    content = before + smf.smf(smf.track(*notes), faulty) + b"end"
    read_score(content, Limits(), layout := Layout())
    found = [(p.code, content[p.start : p.stop], p.track, p.tick) for p in defect_places(layout, 3)]
    last = ("trailing_bytes", b"end", None, None)
    assert found == [(code, event, 1, 1000), (code, event, 1, 4000), last]
    assert len(defect_places(layout, 1)) == 2


def test_faults_in_a_midi_track_are_marked_on_its_piano_roll_and_in_its_bytes(serve, demo, server):
    notes = [smf.note(480 * n, 480, 60 + n % 12) for n in range(40)]
    body = smf.track(*notes, (4800, b"\xb0\x07\xc8"), smf.on(14_400, 50))
    cut = smf.chunk(smf.track(*notes)[8:-4] + b"\0\xff\x01\x7fCut")
    page = serve(demo)
    smf.write_files(server.root / "own", {"a.mid": smf.smf(body), "cut.mid": smf.smf(cut)})
    build(server.root, "own", "validate", kind="midi", source="own")
    page.goto(sample_url("own", "a.mid"))
    assert page.locator("#source .fault").all_text_contents() == ["b0 07 c8"]
    assert "in track 0 at 5.0 s data_out_of_range" in said(page, "#source")
    is_red = (pixels_of(page.locator("#source .faulty img")) == (255, 0, 0)).all(axis=2)
    across = (np.flatnonzero(is_red.any(axis=0)) - 30) / 1089 * 20.5  # With a quarter to spare.
    assert across[:3].mean() == pytest.approx(5, abs=0.05)
    assert across[3:].mean() == pytest.approx(15, abs=0.05)
    page.goto(sample_url("own", "cut.mid"))
    marked = page.locator("#source .fault[title=damaged_track]").all_text_contents()
    assert " ".join(marked) == b"\xff\x01\x7fCut".hex(" ")


def test_a_scene_of_unnamed_bands_has_the_same_colours_as_a_source_and_as_a_crop(tmp_path):
    import rasterio

    from batchwright.context import Context
    from batchwright.kinds.base import kind_of

    ground = np.random.default_rng(0).uniform(0.2, 1, (64, 64))
    bands = (np.reshape([250, 90, 120, 60], (4, 1, 1)) * ground).astype(np.uint8)
    for folder, pixels in {"A": bands, "B": bands[:, ::-1], "label": bands[:1] // 200}.items():
        (tmp_path / "raw" / folder).mkdir(parents=True)
        shape = {"count": len(pixels), "width": 64, "height": 64, "dtype": "uint8"}
        place = {"transform": rasterio.Affine(30, 0, 0, 0, -30, 0), "photometric": "minisblack"}
        with rasterio.open(tmp_path / f"raw/{folder}/a.tif", "w", **shape, **place) as file:
            file.write(pixels)
    build(
        tmp_path,
        "c",
        kind="change",
        source="raw",
        video_slice={"height": 64, "width": 64},
        split={"valid": 0},
    )
    context = Context.load(
        (dataset := bw.open_dataset("c", "train", tmp_path)).built.workspace, "c"
    )
    source = next(iter(kind_of(context).show_source(next(context.samples()), (), context)))
    for picture in (source, dataset.preview(0)[0]):
        colour = np.asarray(Image.open(io.BytesIO(picture.png))).mean(axis=(0, 1))
        assert np.ptp(colour) < 5


def test_the_cut_in_a_long_record_is_marked_in_its_item_and_its_source(serve, demo, server):
    answer = " ".join(f"word{n}" for n in range(200))
    turns = [{"from": "human", "value": "Count"}, {"from": "gpt", "value": answer}]
    page = serve(demo)
    (server.root / "long.jsonl").write_text(json.dumps({"id": "a", "conversations": turns}))
    settings = {"source": "long.jsonl", "profile": {"text_max_length": 64}, "split": {"valid": 0}}
    build(server.root, "long", **{**dataset_entries(demo)["conversations"], **settings})
    page.goto(sample_url("long", "a"))
    kept = page.locator("#items .passage mark").last.text_content()
    assert 0 < len(kept) < 300 and kept + page.text_content("#source .fault") == answer
    (lost,) = bw.sample_table("long", server.root)["cut_tokens"]
    assert f"It is cut here. The model never sees the {lost:,} tokens" in said(page, "#items")


def test_records_are_found_shown_and_compared_across_partitions(serve, demo, server, monkeypatch):
    def build_from(numbers):
        def record(n):
            turns = [{"from": "human", "value": f"Ask é{n}x"}, {"from": "gpt", "value": "Yes"}]
            return json.dumps({"id": f"r{n}", "conversations": turns})

        (server.root / "many.jsonl").write_text("\n".join(map(record, numbers)))
        entry = {**dataset_entries(demo)["conversations"], "source": "many.jsonl"}
        build(server.root, "many", "validate", **entry)

    monkeypatch.setattr(manifest, "PARTITION_ROWS", 8)
    page = serve(demo)
    build_from(range(60))
    build_from([*range(1, 50), 99, *range(50, 60)])
    assert (
        len(manifest.partition_rows(server.root / "data/built/many/manifest/samples.parquet")) > 2
    )
    page.goto(samples_url("many", q="É57X"))
    assert shown_ids(page) == ["r57"]
    follow(page.locator(".name a"))
    assert "many.jsonl, line 58" in said(page, "#source") and "Ask é57x" in said(page, "#source")
    page.goto("many.html")
    assert "Added 1 sample Removed 1 sample" in said(page, "#since-previous")
    page.goto(samples_url("many", change="added", since="previous"))
    assert shown_ids(page) == ["r99"]


def test_change_marks_the_undeclared_pixels_of_a_mask(serve, demo):
    table = bw.sample_table("change", demo.root)
    (bad,) = table[table["code"] == "mask_values"].itertuples()
    (page := serve(demo)).goto(sample_url("change", bad.id))
    captions = page.locator("#source .picture figcaption").all_text_contents()
    assert [caption.split(":")[0] for caption in captions] == [
        "Before",
        "After",
        "Labels",
        "Labels as read",
    ]
    drawn = pixels_of(page.locator("#source .faulty img").last)
    assert (drawn[..., 0] > drawn[..., 1]).mean() == pytest.approx(bad.undeclared / bad.pixels)
    assert said(page, "#measurements .faulty") == f"undeclared {bad.undeclared} expected: none"


def test_a_record_is_shown_with_its_file_its_line_and_its_fault(serve, demo, server):
    def record(name, question, **more):
        turns = [{"from": "human", "value": question}, {"from": "gpt", "value": "Zürich"}]
        return json.dumps({"id": name, "conversations": turns, **more})

    page, hostile = serve(demo), " ".join(ODD_NAMES)
    lines = [
        record(ODD_NAMES[0], hostile, **{ODD_NAMES[1]: ODD_NAMES[2]}),
        "",
        record("twice", "<image> and <image>", image="images/one.png"),
        '{"id": "cut" "conversations": []}',
        record("outside", "<image>", image="../../../outside.png"),
    ]
    folder = server.root / "data/demo/conversations"
    (folder / "odd.jsonl").write_text("\n".join(lines))
    shutil.copy(folder / "images/one.png", server.root / "outside.png")
    entry = {**dataset_entries(demo)["conversations"], "source": str(folder / "odd.jsonl")}
    build(server.root, "odd", "validate", **entry)

    page.goto(samples_url("odd", q="zürich onerror", all_columns=1))
    assert_shown_as_text(page, ODD_NAMES[:3])
    follow(page.locator(".name a"))
    assert "odd.jsonl, line 1" in said(page, "#source") and "Validation failed" in said(page)
    assert_shown_as_text(page)
    page.goto(sample_url("odd", "twice"))
    assert "odd.jsonl, line 3" in said(page, "#source") and page.locator("#source img").count() == 1
    assert page.locator(".excerpt").last.locator(".fault").all_text_contents() == ["<image>"] * 2
    page.goto("odd.sample?row=2")
    fault = page.locator(".excerpt .fault")
    assert fault.evaluate("mark => mark.previousSibling.textContent") == '{"id": "cut" '
    page.goto(sample_url("odd", "outside"))
    assert "outside_media_root" in said(page) and not page.locator("#source img").count()
