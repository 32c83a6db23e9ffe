"""Tables, patterns, zips and ENVI, and what `add` makes of names."""

import json
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
import rasterio
from PIL import Image

import batchwright as bw
from batchwright.errors import BatchwrightError, SourceError, UsageError
from batchwright.kinds.change import KIND
from batchwright.testing import build
from tests.change.scenes import (
    QUIET,
    SMALL_CROPS,
    added,
    at,
    codes,
    corner_mask,
    kwcoco,
    load,
    names,
    noise,
    pair,
    pixels_of,
    write,
)
from tests.support import real_data

pytestmark = QUIET


def files(root, *paths):
    """Each gets pixels of its own, or a mask if it is marked with "=" in front."""
    for seed, path in enumerate(paths):
        write(root / path.lstrip("="), corner_mask() if path[0] == "=" else noise(seed))
    return root


def test_a_table_gives_files_ids_splits_dates_and_metadata(tmp_path):
    root = files(tmp_path / "s", "x/1.png", "y/2.png", "=m.png", "x/3.png", "../far.png")
    (root / "pairs.csv").write_text(
        "ID;Before;after;label;split;city;date_before\n"
        "007;x\\1.png;y/2.png;m.png;Train;Oslo;2020-03-01\n"
        f";x/3.png;{tmp_path / 'far.png'};;val;Rome;\n"
        "lost;x/1.png;gone.png;m.png;;Bern;\n"
        "half;x/1.png;;m.png;;Bern;\n"
        "odd;x/1.png;x/3.png;m.png;fold 2;Bern;\n"
    )
    entry = added(root / "pairs.csv", validate={"max_rejected": 1}, metadata={"fields": ["city"]})
    assert entry["layout"] == "table"
    workspace = build(tmp_path / "w", "d", **entry, video_slice={"height": 8})
    table = bw.sample_table("d", workspace).set_index("id")
    assert table["split"].dropna().to_dict() == {"007": "train", "x/3": "valid"}
    assert table["code"].dropna().to_dict() == {
        "lost": "file_missing",
        "half": "manifest_invalid",
        "odd": "manifest_invalid",
    }
    item = bw.open_dataset("d", "train", workspace)[0]
    assert np.array_equal(pixels_of(item), [noise(0), noise(1)])
    assert (item["city"], item["datetimes"][0].month) == ("Oslo", 3)
    assert item["total_bin_change"].sum() == 8


@pytest.mark.parametrize(
    "cell", ["{0}_B4.tif; {0}_B8.tif", "{0}_*.tif", ["{0}_B4.tif", "{0}_B8.tif"]]
)
def test_a_date_may_be_several_band_files(tmp_path, cell):
    for seed, date in enumerate("ab"):
        write(tmp_path / f"{date}_B4.tif", noise(seed, bands=1), **at())
        coarse = {**at(), "transform": at()["transform"] @ rasterio.Affine.scale(2)}
        write(tmp_path / f"{date}_B8.tif", np.full((4, 4), 7 + seed, np.uint8), **coarse)
    before = json.loads(json.dumps(cell).replace("{0}", "a"))
    row = {"before": before, "after": "b_B8.tif|b_B4.tif"}
    (tmp_path / "pairs.json").write_text(json.dumps([row]))
    dataset = load(tmp_path / "pairs.json")
    video = pixels_of(dataset[0])
    assert dataset.bands == ["B4", "B8"] and video[:, 1, 0, 0].tolist() == [7, 8]
    assert np.array_equal(video[1, :1], noise(1, bands=1))
    assert load(tmp_path / "pairs.json", channels=["nir"]).bands == ["B8"]


def test_a_tables_mistakes_are_named(tmp_path):
    files(tmp_path, "1.png", "2.png", "=m.png")
    (table := tmp_path / "pairs.csv").write_text("before,after,mask\n1.png,2.png,m.png\n")
    assert "column mask names files" in KIND.detect(table, {}).notes[0]
    with pytest.raises(SourceError, match="Make that the source"):
        KIND.detect(tmp_path, {})
    table.write_text("before,after\n1.png,2.png\n1.png,2.png\n")
    with pytest.raises(SourceError, match="2 rows with the id 1\\+2"):
        load(table)
    table.write_text("before,after\nA rude reply,A kind reply\n")
    assert KIND.detect(table, {}) is None


NAMINGS = [
    (
        ["images/{}_pre.png", "images/{}_post.png", "=masks/{}.png"],
        ["images/{id}_pre.png", "images/{id}_post.png", "masks/{id}.png"],
    ),
    (
        ["Before-{}.png", "After-{}.tif", "=change-{}.png"],
        ["Before-{id}.png", "After-{id}.tif", "change-{id}.png"],
    ),
    (
        ["{}/before.png", "{}/after.png", "={}/label.png"],
        ["{id}/before.png", "{id}/after.png", "{id}/label.png"],
    ),
    (
        ["{}_2019-05-01.png", "{}_2021-06-02.png", "={}_2019_2021_gt.png"],
        ["{id}_{date}.png", "{id}_{date}.png", "{id}_{date}_*_gt.png"],
    ),
    (
        ["2012/{}.png", "2016/{}.png", "=change_label/{}.png"],
        ["{date}/{id}.png", "{date}/{id}.png", "change_label/{id}.png"],
    ),
    (
        ["pre/{}_pre_rgb.png", "post/{}_post_sar.png", "=target/{}_x.png"],
        ["pre/{id}_pre_rgb.png", "post/{id}_post_sar.png", "target/{id}_x.png"],
    ),
]


@pytest.mark.parametrize(("forms", "patterns"), NAMINGS)
def test_patterns_are_inferred_from_names(tmp_path, forms, patterns):
    files(tmp_path, *(form.format(name) for name in ("north_1", "south_22") for form in forms))
    found = KIND.detect(tmp_path, SMALL_CROPS)
    assert [found.settings[f"patterns.{r}"] for r in ("before", "after", "label")] == patterns
    assert not found.notes
    north, south = load(tmp_path)
    assert (north["region_name"], south["region_name"]) == ("north_1", "south_22")
    assert np.array_equal(pixels_of(south), [noise(3), noise(4)])
    assert south["total_bin_change"].sum() == 8


def test_patterns_take_bands_series_and_any_depth(tmp_path):
    for seed, date in enumerate(["20210301", "20200101", "20201231"]):
        for band, value in (("VV", 1), ("VH", 2)):
            plane = np.full((8, 8), 10 * seed + value, np.uint8)
            write(tmp_path / f"val/site_{date}_{band}.png", plane)
    pattern = "{id}_{date}_{band}.png"
    assert KIND.detect(tmp_path, {}).settings["patterns.before"].endswith(pattern)
    item = load(tmp_path, split="valid", patterns={"before": pattern, "after": pattern})[0]
    assert pixels_of(item)[:, :, 0, 0].tolist() == [[12, 11], [22, 21], [2, 1]]
    assert [date.month for date in item["datetimes"]] == [1, 12, 3]


def test_a_field_named_split_gives_the_split(tmp_path):
    files(tmp_path, "x-val-1.png", "x-val-2.png")
    patterns = {"before": "{id}-{split}-1.png", "after": "{id}-{split}-2.png"}
    assert names(tmp_path, "valid", patterns=patterns) == ["x/val"]


def test_faults_of_patterns(tmp_path):
    files(tmp_path, "a_1.png", "a_2.png", "=a.png", "b_1.png", "c_1.png", "c_2.png")
    patterns = {"before": "{id}_1.png", "after": "{id}_2.png", "label": "{id}.png"}
    assert codes(load(tmp_path, patterns=patterns)) == {"b": "no_partner", "c": "no_partner"}
    with pytest.raises(UsageError, match=r"has the field \{id\}"):
        load(tmp_path, patterns={**patterns, "after": "*_2.png"})
    with pytest.warns(UserWarning, match="No pair has a file that fits"):
        load(tmp_path, patterns={**patterns, "label": "{id}_gt.png"})


@pytest.mark.parametrize(
    ("paths", "setting", "value"),
    [
        (["A/x.png", "B/x.png", "=label/x.png", "mask/x.png"], "folders", "label"),
        (["x_pre.png", "x_post.png", "=x_gt.png", "x_mask.png"], "patterns", "{id}_gt.png"),
    ],
)
def test_add_does_not_guess_between_labels(tmp_path, paths, setting, value):
    files(tmp_path, *paths)
    with pytest.raises(SourceError, match=f"{setting}.label"):
        KIND.detect(tmp_path, {})
    found = KIND.detect(tmp_path, {setting: {"label": value}})
    assert found.settings["mask.changed"] == [255] and "Passed over 1 .png file" in found.notes[0]


def test_photographs_beside_a_manifest_are_not_taken_for_scenes(tmp_path):
    files(tmp_path, "cat_before.jpg", "cat_after.jpg")
    (tmp_path / "chats.jsonl").write_text("{}")
    with pytest.raises(SourceError, match="layout=pattern"):
        KIND.detect(tmp_path, {})
    assert KIND.detect(tmp_path, {"layout": "pattern"}).summary.startswith("1 pair")


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("x.vrt", "<VRTDataset/>", "a VRT"),
        ("x.h5", "", "HDF5"),
        ("catalog.json", '{"stac_version": "1.0.0"}', "STAC"),
    ],
)
def test_formats_that_stay_out_are_named(tmp_path, name, content, said):
    (tmp_path / name).write_text(content)
    for source in (tmp_path, tmp_path / name):
        with pytest.raises(SourceError, match=f"{name} is {said}"):
            KIND.detect(source, {})


def test_scenes_are_read_within_an_archive_with_their_sidecars(tmp_path):
    before, after, _ = pair(tmp_path / "s/top/train", "x.png")
    (tmp_path / "s/top/train/A/x.pgw").write_text("10\n0\n0\n-10\n5\n95\n")
    source = shutil.make_archive(tmp_path / "scenes", "zip", tmp_path / "s")
    entry = added(tmp_path / "scenes.zip", video_slice={"height": 8})
    item = bw.open_dataset("d", "train", build(tmp_path / "w", "d", **entry))[0]
    assert np.array_equal(pixels_of(item), [before, after]) and item["total_bin_change"].sum() == 8
    assert item["crop_info"]["transform"] == (10, 0, 0, 0, -10, 100)
    with zipfile.ZipFile(source, "a") as archive:
        archive.writestr("top/train/B/x.png.msk", "<VRTDataset/>")
    with pytest.raises(BatchwrightError, match="sidecar_unsafe"):
        load(source)
    with tarfile.open(tmp_path / "scenes.tar", "w") as archive:
        archive.add(tmp_path / "s", "s")
    assert np.array_equal(
        load(tmp_path / "scenes.tar")[0]["video"], load(tmp_path / "s")[0]["video"]
    )


def test_a_kwcoco_bundle_may_be_zipped_whole(tmp_path):
    manifest = kwcoco(tmp_path / "s/bundle", [[[], []]])
    zipped = shutil.make_archive(tmp_path / "bundle", "zip", tmp_path / "s")
    assert np.array_equal(load(zipped)[0]["video"], load(manifest)[0]["video"])


def test_the_landsat_pair_as_it_was_published_in_envi(tmp_path):
    root = real_data("change/real/landsat_taizhou")
    with pytest.raises(SourceError, match=r"change\.bmp or unchanged\.bmp"):
        KIND.detect(root / "original", {})
    envi = load(root / "original", size=400, patterns={"label": "change.bmp"})[0]
    assert np.array_equal(envi["video"], load(root / "geotiff", size=400)[0]["video"])
    assert envi["total_bin_change"].sum() == 4227
    assert rasterio.CRS.from_user_input(envi["crop_info"]["crs"]).to_epsg() == 32651
    for folder, year in zip("AB", (2000, 2003), strict=True):
        (tmp_path / folder).mkdir()
        shutil.copy(root / f"original/{year}TM.HDR", tmp_path / folder / "x.hdr")
        (tmp_path / folder / "x.dat").write_bytes((root / f"original/{year}TM").read_bytes()[:-9])
    with pytest.raises(BatchwrightError, match="has 959,991 bytes"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("name", "masks", "splits"),
    [
        ("xview2", "*/targets/*post*", {"train": 2, "test": 2}),
        ("bright", "*/target/*", {"train": 3, "valid": 2, "test": 1}),
    ],
)
def test_published_layouts_of_damage_grades(name, masks, splits):
    source = real_data(f"change/shipped/{name}")
    entry = added(source)
    entry["task"] = entry.pop("task_mode")
    del entry["kind"], entry["source"]
    totals = 0
    for split, count in splits.items():
        dataset = load(source, split=split, size=128, **entry)
        assert len(dataset) == count and not dataset.rejected
        labels = np.ravel([item["total_sem_change"] for item in dataset])
        assert [own.sum() for own in dataset.class_counts().values()] == [
            (labels == grade).sum() for grade in dataset.classes
        ]
        totals += np.bincount(labels[labels >= 0], minlength=len(dataset.classes))
    expected = sum(np.bincount(np.ravel(Image.open(path))) for path in source.glob(masks))
    assert totals.tolist() == expected.tolist()


def test_the_published_layout_of_grey_masks_in_a_zip():
    source = real_data("change/shipped/LEVIR-CD+.zip")
    found = KIND.detect(source, {})
    assert found.summary.startswith("4 pairs") and "mask.threshold" in found.notes[0]
    with zipfile.ZipFile(source) as archive:
        for split in ("train", "test"):
            masks = [Image.open(archive.open(f"LEVIR-CD+/{split}/label/0{n}.png")) for n in (0, 1)]
            changed = load(source, split=split, size=32, mask_threshold=128).pixel_counts()[0]
            assert changed.tolist() == [(np.array(mask) >= 128).sum() for mask in masks]


def test_lists_with_full_paths_or_bare_names_leave_the_test_folder_alone(tmp_path):
    for seed, path in enumerate(["train/0", "train/1", "test/0", "test/1", "test/2"]):
        pair(tmp_path / path[:-2], f"{path[-1]}.png", seed)
    (tmp_path / "list").mkdir()
    for form in ("train/A/{}.png", "{}"):
        (tmp_path / "list/train.txt").write_text(form.format(0) + "\ntrain/A/2.png")
        (tmp_path / "list/val.txt").write_text(form.format(1))
        assert (names(tmp_path), names(tmp_path, "valid")) == (["train/0"], ["train/1"])
        assert names(tmp_path, "test") == ["test/0", "test/1", "test/2"]


def test_rejecting_leaks_keeps_a_doubly_listed_pair_in_test(tmp_path):
    for number in range(3):
        pair(tmp_path, f"{number}.png", number)
    (tmp_path / "list").mkdir()
    (tmp_path / "list/train.txt").write_text("0\n1")
    (tmp_path / "list/test.txt").write_text("1\n2")
    strict = {"validate": {"severity": {"split_leak": "reject"}}}
    with pytest.warns(UserWarning, match="Several split lists name 1 sample"):
        assert names(tmp_path, "test", **strict) == ["1", "2"]
    assert names(tmp_path, **strict) == ["0"]
