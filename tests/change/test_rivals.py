"""`add` does not choose between folders of masks, whatever their names."""

import pytest

from batchwright.errors import SourceError
from batchwright.kinds.change import KIND
from tests.change.scenes import QUIET, corner_mask, load, noise, pair, write

pytestmark = QUIET


@pytest.mark.parametrize("folder", ["buildings", "label_v2", "extra/fixed"])
def test_a_second_folder_of_masks_stops_add(tmp_path, folder):
    pair(tmp_path, "x.png")
    write(tmp_path / folder / "x.tif", 255 - corner_mask())
    with pytest.raises(SourceError, match=rf"label/x.png or such as {folder}/x.tif.*folders.label"):
        KIND.detect(tmp_path, {})
    assert "Passed over 1 .tif" in KIND.detect(tmp_path, {"folders": {"label": "label"}}).notes[0]
    if "/" not in folder:
        assert KIND.detect(tmp_path, {"folders": {"label": folder}}).settings["mask.changed"]
        assert load(tmp_path, folders={"label": folder})[0]["total_bin_change"].sum() == 56


def test_so_it_does_beside_patterns(tmp_path):
    for n in range(3):
        write(tmp_path / f"images/{n}_pre.png", noise(n))
        write(tmp_path / f"images/{n}_post.png", noise(n + 3))
        for folder in ("masks", "redrawn"):
            write(tmp_path / f"{folder}/{n}.png", corner_mask())
    with pytest.raises(SourceError, match=r"redrawn/0.png.*patterns.label"):
        KIND.detect(tmp_path, {})
    assert KIND.detect(tmp_path, {"patterns": {"label": "redrawn/{id}.png"}}).settings[
        "mask.changed"
    ]


def test_pictures_and_clouds_are_only_counted(tmp_path):
    pair(tmp_path, "x.png")
    write(tmp_path / "overlay/x.png", noise(5))
    write(tmp_path / "clouds/x.png", corner_mask())
    assert "Passed over 2 .png files" in KIND.detect(tmp_path, {}).notes[0]


def test_the_only_masks_are_named_if_their_folder_is_unknown(tmp_path):
    pair(tmp_path, "x.png", folders=("A", "B", "buildings"))
    assert any("buildings/x.png look like masks" in n for n in KIND.detect(tmp_path, {}).notes)


def test_a_pattern_for_the_labels_is_read_or_named(tmp_path):
    given = {"patterns": {"label": "masks/{id}_mask.png"}}
    for home, dates in {"dated": ("T1", "T2"), "lettered": ("A", "B")}.items():
        for n in range(3):
            for seed, folder in enumerate(dates):
                write(tmp_path / f"{home}/{folder}/{n}.png", noise(2 * n + seed))
            write(tmp_path / f"{home}/masks/{n}_mask.png", corner_mask())
    assert KIND.detect(tmp_path / "dated", given).settings["mask.changed"] == [255]
    assert "patterns.label has no effect" in KIND.detect(tmp_path / "lettered", given).notes[0]
    given["patterns"] |= {"before": "A/{id}.png", "after": "B/{id}.png"}
    assert KIND.detect(tmp_path / "lettered", given).settings["mask.changed"] == [255]


def test_rasters_that_no_layout_pairs_are_named(tmp_path):
    for seed, folder in enumerate(("old", "new")):
        write(tmp_path / f"{folder}/x.tif", noise(seed))
    with pytest.raises(SourceError, match=r"2 .tif files.*CSV file.*patterns.before"):
        KIND.detect(tmp_path, {})
    found = KIND.detect(tmp_path, {"patterns": {"before": "old/{id}.tif", "after": "new/{id}.tif"}})
    assert found.summary.startswith("1 pair")


def test_add_says_when_the_default_crop_is_larger_than_every_scene(tmp_path):
    pair(tmp_path, "x.png", size=(8, 12))
    (note,) = KIND.detect(tmp_path, {}).notes
    assert "Set video_slice.height to 12 or less" in note
    assert not KIND.detect(tmp_path, {"video_slice": {"height": 12}}).notes
