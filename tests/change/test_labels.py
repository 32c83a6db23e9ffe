"""Polygons, classes, thresholds, clouds and the area of interest."""

import json
import sqlite3
from contextlib import closing
from io import BytesIO

import numpy as np
import pyogrio.raw
import pytest
import rasterio
import shapely
import shapely.geometry
from PIL import Image
from rasterio.warp import transform_geom

import batchwright as bw
from batchwright.display import Picture
from batchwright.errors import BatchwrightError, SourceError, UsageError
from batchwright.kinds.change import KIND, compute_dataset_example_weights
from batchwright.testing import build
from tests.change.scenes import (
    QUIET,
    SMALL_CROPS,
    UTM,
    added,
    at,
    codes,
    corner_mask,
    load,
    noise,
    pair,
    write,
)

pytestmark = QUIET
CORNER = corner_mask() // 255


def polygons(path, boxes, crs="EPSG:4326", layer=None, **attributes):
    """`boxes` are left, top, right and bottom, in the pixels of `at()`."""
    grid = at()["transform"]
    drawn = [shapely.box(*(grid @ own[:2]), *(grid @ own[2:])) for own in boxes]
    moved = [shapely.geometry.shape(transform_geom(UTM, crs, shape)) for shape in drawn]
    columns = [
        np.array(own, object if isinstance(own[0], str) else None) for own in attributes.values()
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"crs": crs, "geometry_type": "Polygon", "layer": layer}
    pyogrio.raw.write(str(path), shapely.to_wkb(moved), columns, list(attributes), **options)
    return path


def target(root, task="total_bin_change", **settings):
    return load(root, task, **settings)[0][task].numpy()


@pytest.fixture
def dates(tmp_path):
    pair(tmp_path, "x.tif", folders="AB", **at())
    return tmp_path


@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3857", UTM])
@pytest.mark.parametrize("suffix", ["geojson", "gpkg", "shp"])
def test_polygons_in_any_format_and_crs(dates, suffix, crs):
    polygons(dates / f"label/x.{suffix}", [(-9, -9, 2, 4)], crs)
    assert KIND.detect(dates, SMALL_CROPS).notes == ["Every polygon is read as change."]
    assert np.array_equal(target(dates), CORNER)


def test_one_file_of_named_classes_for_all_scenes(dates):
    pair(dates, "y.tif", 1, folders="AB", **at(8))
    pair(dates, "z.tif", 2, folders="AB", **at(99))
    boxes, kinds = [(7, 0, 8, 1), (6, 0, 10, 1), (9, 0, 12, 1)], ["unsure", "road", "Pond"]
    polygons(dates / "all.gpkg", boxes, kind=kinds)
    with closing(sqlite3.connect(dates / "all.gpkg")) as database:  # As QGIS leaves it.
        database.execute("pragma journal_mode=wal")
    given = {"polygons": {"file": "all.gpkg"}}
    assert "one of kind holds classes" in KIND.detect(dates, given).notes[0]
    given["polygons"]["attribute"] = "kind"
    classes = KIND.detect(dates, given).settings["mask.classes"]
    assert classes == {0: "background", 1: "Pond", 2: "road", 3: "unsure"}
    dataset = load(dates, "total_sem_change", mask={"classes": classes, "ignored": 3}, **given)
    x, y, z = (item["total_sem_change"][0].tolist() for item in dataset)
    assert (x[5:], y[:5], z) == ([0, 2, -1], [2, 1, 1, 1, 0], [0] * 8)
    with pytest.raises(BatchwrightError, match=r"'unsure'.*mask\.classes"):
        load(dates, **given, validate={"max_rejected": 0})


def test_polygons_that_cannot_be_placed_name_a_remedy_that_works(dates):
    (polygons(dates / "label/x.shp", [(0, 0, 2, 4)], UTM).with_suffix(".prj")).unlink()
    with pytest.raises(BatchwrightError, match=r"names no CRS\. Set polygons\.crs"):
        load(dates)
    with pytest.raises(BatchwrightError, match="not longitude and latitude"):
        load(dates, polygons_crs="EPSG:4326")
    with pytest.raises(BatchwrightError, match="no_overlap"):
        load(dates, polygons_crs="EPSG:32634")
    assert np.array_equal(target(dates, polygons_crs=UTM), CORNER)
    (dates / "label/x.shp").unlink()
    polygons(dates / "label/x.gpkg", [(0, 0, 8, 8)], layer="old")
    polygons(dates / "label/x.gpkg", [(0, 0, 2, 4)], layer="new")
    with pytest.raises(BatchwrightError, match=r"old, new\. Choose one with polygons\.layer"):
        load(dates)
    assert np.array_equal(target(dates, polygons_layer="new"), CORNER)


def test_polygons_in_pixels_holes_and_lines(tmp_path):
    pair(tmp_path, "x.png", folders="AB")
    (tmp_path / "label").mkdir()

    def save(shape):
        feature = {"geometry": shapely.geometry.mapping(shape)}
        document = {"type": "FeatureCollection", "features": [feature, {"geometry": None}]}
        (tmp_path / "label/x.json").write_text(json.dumps(document))

    save(shapely.box(0, 0, 3, 3) - shapely.box(1, 1, 2, 2))
    with pytest.raises(BatchwrightError, match=r"set polygons\.crs to pixels"):
        load(tmp_path)
    assert target(tmp_path, polygons_crs="pixels")[1, :4].tolist() == [1, 0, 1, 0]
    save(shapely.LineString([(0, 0), (3, 3)]))
    with pytest.raises(BatchwrightError, match="holds a LineString"):
        load(tmp_path, polygons_crs="pixels")


def test_grades_of_damage_with_weights_and_a_report_that_follow_them(tmp_path):
    grades = np.zeros((16, 32), np.uint8)
    grades[:8, :8], grades[8:, :16], grades[0, 31], grades[1, 31] = 1, 2, 3, 255
    pair(tmp_path / "s", "x.png", mask=grades)
    with pytest.raises(BatchwrightError, match=r"mask\.classes"):
        load(tmp_path / "s")
    mask = {"classes": ["ground", "intact", "damaged", "gone"], "unchanged": [0, 1], "ignored": 255}
    assert np.array_equal(
        target(tmp_path / "s", size=32, mask=mask)[:16] == 1, np.isin(grades, (2, 3))
    )
    settings = {"mask": mask, "video_slice": {"height": 8}, "task_mode": "total_sem_change"}
    root = build(tmp_path / "w", "d", **added(tmp_path / "s", **settings, split={"valid": 0}))
    dataset = bw.open_dataset("d", "train", root)
    assert dataset.classes == {0: "ground", 1: "intact", 2: "damaged", 3: "gone"}
    assert np.array_equal(dataset[3]["total_sem_change"], grades[:8, 24:].view(np.int8))
    ground = 64 / 318
    shares = np.array([1, ground, ground, 1 + 62 / 318, 0.5, 0.5, ground, ground]) / 4
    np.testing.assert_allclose(dataset.weights, shares)
    np.testing.assert_allclose(compute_dataset_example_weights(dataset, "class_balance"), shares)
    assert KIND.report_tables(dataset.built)[1].rows[2][:3] == ["2 damaged", 128, "25.0%"]
    assert ["Pixels of gone", 1] in dataset.preview(3)[-1].rows
    with pytest.raises(UsageError, match="Choose total_sem_change"):
        load(tmp_path / "s", "sem_seg", mask=mask)


def test_land_cover_is_not_taken_for_seconds_maps(dates):
    before = np.tile(np.arange(8, dtype=np.uint8) % 6, (8, 1))
    write(dates / "label1/x.tif", before)
    write(dates / "label2/x.tif", np.where(CORNER, 5, before).astype(np.uint8))
    with pytest.raises(SourceError, match=r"mask\.rule"):
        KIND.detect(dates, {})
    with pytest.raises(BatchwrightError, match=r"mask\.rule"):
        load(dates)
    assert np.array_equal(target(dates, mask_rule="difference"), CORNER)
    after = write(dates / "label2/x.tif", np.where(CORNER, 200, before).astype(np.uint8))
    with pytest.raises(BatchwrightError, match=r"200 \(8 px\).*mask\.classes"):
        load(dates, mask_rule="difference")
    mask = {"rule": "difference", "classes": {n: f"c{n}" for n in (*range(6), 200)}}
    assert target(dates, "sem_seg", mask=mask)[1, 0, :3].tolist() == [200, 200, 2]
    with rasterio.open(after, "r+") as file:
        file.nodata = 200
    assert np.array_equal(target(dates, mask_rule="difference"), -CORNER.view(np.int8))


def test_s2looking_is_read_from_its_binary_label(tmp_path):
    pair(tmp_path, "0.png", folders=("Image1", "Image2", "label"))
    for folder, colour in (("label1", [0, 0, 1]), ("label2", [1, 0, 0])):
        write(tmp_path / folder / "0.png", corner_mask() * np.uint8(colour)[:, None, None])
    assert KIND.detect(tmp_path, {}).settings["layout"] == "levir_cd"
    assert np.array_equal(target(tmp_path), CORNER)


def test_grey_and_coloured_masks(dates):
    write(dates / "label/x.png", grey := noise(0, bands=1))
    assert "mask.threshold" in KIND.detect(dates, {}).notes[0]
    assert np.array_equal(target(dates, mask_threshold=128), grey[0] >= 128)
    write(dates / "label/x.png", corner_mask() * np.uint8([1, 0, 0])[:, None, None])
    with pytest.raises(BatchwrightError, match=r"mask\.colours"):
        load(dates)
    assert np.array_equal(target(dates, mask_colours=["#000000", "#FF0000"]), CORNER)
    with pytest.raises(BatchwrightError, match=r"#ff0000 \(8 px\)"):
        load(dates, mask_colours=["#000000", "#00ff00"])


def test_a_masks_nodata_tag_outranks_what_is_merely_assumed(dates):
    write(dates / "label/x.tif", corner_mask(), nodata=255)
    assert KIND.detect(dates, {}).settings["mask.changed"] == [1]
    assert np.array_equal(target(dates), -CORNER.view(np.int8))
    with pytest.warns(UserWarning, match="nodata_overruled"):
        assert np.array_equal(target(dates, mask_changed=255), CORNER)


def test_clouds_and_the_area_of_interest_are_ignored_and_keep_their_pixels(dates):
    write(dates / "label/x.tif", corner_mask())
    write(dates / "scl/x.png", np.uint8([[9, 4], [4, 8]]))
    polygons(dates / "area.geojson", [(-5, -5, 7, 20)])
    settings = {"folders": {"cloud_after": "scl"}, "aoi": "area.geojson"}
    with pytest.raises(BatchwrightError, match=r"holds 4, 8, 9.*clouds\.values"):
        load(dates, **settings)
    expected = CORNER.astype(int)
    expected[4:, 4:] = expected[:, 7] = -1
    entry = added(dates, **settings, clouds={"values": 8}, video_slice={"height": 8})
    root = build(dates / ".batchwright", "d", **entry)
    item = bw.open_dataset("d", "train", root)[0]
    assert np.array_equal(item["total_bin_change"], expected) and item["video"].min() > 0
    assert bw.sample_table("d", root)["ignored"].tolist() == [20]
    write(dates / "area.tif", np.ones((3, 3), np.uint8), **at(6, 6))
    assert (target(dates, aoi="area.tif") >= 0).sum() == 4
    assert codes(load(dates, aoi="area.tif")) == {}


def test_the_report_maps_a_scene_that_is_split_by_blocks(tmp_path):
    pair(tmp_path / "s", "x.png", size=(48, 44))
    entry = added(tmp_path / "s", video_slice={"height": 8}, split={"valid": 0.25})
    valid = bw.open_dataset("d", "valid", build(tmp_path / "w", "d", **entry))
    (picture,) = [block for block in KIND.report_tables(valid.built) if isinstance(block, Picture)]
    drawn = np.array(Image.open(BytesIO(picture.png)))[::8, ::8].astype(int)
    expected = np.zeros((48, 44), bool)
    for item in valid:
        y, x, height, width = item["crop_info"]["space_crop_slice"]
        expected[y : y + height, x : x + width] = True
    assert np.array_equal(drawn[..., 0] > drawn[..., 2], expected)
    assert sum(map(valid.filled_share, range(len(valid)))) * 64 == expected.sum()
