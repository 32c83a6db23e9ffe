"""Less direct ways in which a source could have GDAL or OGR read a file outside it."""

import sqlite3
import struct
import sys
import zipfile
import zlib
from contextlib import closing

import pyogrio.raw
import pytest
import shapely

from batchwright.errors import BatchwrightError, Rejected
from batchwright.kinds.change.layouts.listing import SceneFiles
from batchwright.kinds.change.reading.files import Files
from batchwright.kinds.change.reading.polygons import read_polygons
from batchwright.kinds.change.reading.rasters import gdal
from batchwright.kinds.change.scan import scan
from batchwright.kinds.change.scenes.scene import Window
from batchwright.kinds.change.settings import ChangeLimits, ChangeSettings
from tests.change.scenes import QUIET, load, noise, pair, write

pytestmark = QUIET
VRT = '<VRTDataset rasterXSize="8" rasterYSize="8"><VRTRasterBand band="1"/></VRTDataset>'
PAM = (
    '<PAMDataset><Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">../../o.tif</MDI>'
    "</Metadata></PAMDataset>"
)


@pytest.mark.parametrize(
    ("name", "text"), [("ovr.ovr", VRT), ("ovr.aux.xml", PAM), ("msk/.zarray", "{}")]
)
def test_sidecars_of_sidecars_are_checked_and_tracked(tmp_path, name, text):
    pair(tmp_path, "x.tif")
    write(tmp_path / "A/small.tif", noise(0, 4, 4)).rename(tmp_path / "A/x.tif.ovr")
    assert len(load(tmp_path)) == 1
    (path := tmp_path / f"A/x.tif.{name}").parent.mkdir(exist_ok=True)
    path.write_text(text)
    with pytest.raises(BatchwrightError, match="sidecar_unsafe"):
        load(tmp_path)
    listing = SceneFiles(tmp_path, ChangeSettings(kind="change", source="."), print)
    assert f"A/x.tif.{name.split('/')[0]}" in next(scan(listing, "levir_cd")).files


def test_a_sidecar_cannot_hide_under_a_members_second_name(tmp_path):
    pair(tmp_path / "s", "x.tif")
    hidden = zipfile.ZipInfo("notes.md")
    field = b"\1" + struct.pack("<I", zlib.crc32(b"notes.md")) + b"A/x.tif.msk"
    hidden.extra = struct.pack("<HH", 0x7075, len(field)) + field  # Info-ZIP's Unicode path
    with zipfile.ZipFile(tmp_path / "s.zip", "w") as archive:
        for folder in ("A", "B", "label"):
            archive.write(tmp_path / f"s/{folder}/x.tif", f"{folder}/x.tif")
        archive.writestr(hidden, VRT)
    with gdal():
        files = Files(tmp_path, ChangeLimits())
        if sys.version_info >= (3, 12):  # Its zipfile goes by the second name too.
            with pytest.raises(Rejected, match="sidecar_unsafe"):
                files["s.zip/A/x.tif"]
        else:
            raster = files["s.zip/A/x.tif"]
            assert raster.masked(Window(0, 0, 2, 2)) is None and len(raster.file.files) == 1


@pytest.mark.parametrize("driver", ["GPKG", "SQLite"])
def test_a_virtual_table_does_not_bring_in_another_file(tmp_path, driver):
    (source := tmp_path / "s").mkdir()
    for path, side, own in [(tmp_path / "far.shp", 1, None), (source / "x.gpkg", 2, driver)]:
        options = {"SPATIALITE": "YES", "INIT_WITH_EPSG": "NO"} if own == "SQLite" else {}
        shapes = shapely.to_wkb([shapely.box(0, 0, side, side)])
        form = {"geometry_type": "Polygon", "crs": "EPSG:4326", "dataset_options": options}
        pyogrio.raw.write(str(path), shapes, [], [], driver=own, **form)
    sql = f"CREATE VIRTUAL TABLE far USING VirtualShape('{tmp_path}/far', 'UTF-8', 4326)"
    with closing(sqlite3.connect(source / "x.gpkg", isolation_level=None)) as database:
        database.execute("PRAGMA writable_schema = ON")
        database.execute("INSERT INTO sqlite_master VALUES ('table', 'far', 'far', 0, ?)", [sql])
    read = read_polygons(Files(source, ChangeLimits()), "x.gpkg", "far")
    assert [one.area for one in read.tree.geometries] == [4]
