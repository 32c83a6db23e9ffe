"""Change-detection sources at and beyond each limit."""

import json
import warnings

import rasterio

from tests.change.scenes import noise, write
from tests.limits.bombs import GB, Bomb, deflated_zeros, png, sparse, zip_of
from tests.limits.capped import OUT_OF_MEMORY, OUT_OF_TIME

MANIFEST = "data.kwcoco.json"


def add_video(folder, name, file, size=8, frames=2, **image):
    path = folder / MANIFEST
    manifest = json.loads(path.read_text()) if path.exists() else {"videos": [], "images": []}
    manifest["videos"].append({"id": name, "height": size, "width": size})
    manifest["images"] += [
        {"id": f"{name}{n}", "video_id": name, "frame_index": n, "file_name": file, **image}
        for n in range(frames)
    ]
    path.write_text(json.dumps(manifest))


def write_sound(folder):
    write(folder / "sound.tif", noise(0))
    add_video(folder, "sound", "sound.tif", frames=3)
    add_video(folder, "resampled", "sound.tif", size=4, warp_img_to_vid={"scale": 0.5})
    return {}


def least_limits(folder):
    sizes = {"pixels": 64, "frames": 3, "bands": 3, "block_bytes": 192}
    return sizes | {"json_bytes": (folder / MANIFEST).stat().st_size}


def empty_tiff(path, side, bands=1, dtype="uint8", **options):
    """A header, and no block."""
    with warnings.catch_warnings(action="ignore"):
        options |= {"sparse_ok": True, "bigtiff": "yes", "compress": "deflate"}
        rasterio.open(path, "w", "GTiff", side, side, bands, dtype=dtype, **options).close()


def tiles(side):
    return {"tiled": True, "blockxsize": side, "blockysize": side}


def tiff(side, **options):
    def add(folder):
        empty_tiff(folder / "bomb.tif", side, **options)
        add_video(folder, "bomb", "bomb.tif", side)

    return add


def huge_png(folder):
    (folder / "bomb.png").write_bytes(png(10**6, 10**6))
    add_video(folder, "bomb", "bomb.png")


def zipped_manifest(folder):
    (folder / MANIFEST).unlink()
    zip_of(folder / "bomb.kwcoco.zip", [MANIFEST], deflated_zeros(8 * GB), 8 * GB)


def huge_geojson(folder):
    (folder / MANIFEST).unlink()
    for place in ("sound", "bomb"):
        for month in (1, 2):
            name = f"global_monthly_2020_0{month}_mosaic_{place}"
            write(folder / place / "images" / f"{name}.tif", noise(month))
            labels = folder / place / "labels" / f"{name}_Buildings.geojson"
            sparse(labels, 20 * GB * (place == "bomb"), b'{"features": []}')


def video(**entry):
    return lambda folder: add_video(folder, "bomb", "sound.tif", **entry)


BOMBS = {
    "a GeoTIFF of 10^12 pixels": Bomb(
        "pixels", tiff(10**6, **tiles(4096)), lifted=(10**12, OUT_OF_TIME)
    ),
    "a PNG of 10^12 pixels": Bomb("pixels", huge_png),
    "a video that declares 10^18 pixels": Bomb("pixels", video(size=10**9)),
    "1,000 frames": Bomb("frames", video(frames=1000), lowered=10),
    "a GeoTIFF of 4,000 bands": Bomb("bands", tiff(4096, bands=4000, **tiles(256))),
    "an entry that declares 10^8 bands": Bomb("bands", video(channels="x:9999|" * 10**4 + "y")),
    "one strip of 14 GB": Bomb("block_bytes", tiff(60_000, dtype="float32", blockysize=60_000)),
    "one tile of 1.6 GB": Bomb(
        "block_bytes", tiff(8, **tiles(40_000)), lifted=(2 * GB, OUT_OF_MEMORY)
    ),
    "a manifest of 20 GB": Bomb(
        "json_bytes", lambda folder: sparse(folder / MANIFEST, 20 * GB), stops_the_scan=True
    ),
    "a manifest that unzips to 8 GB": Bomb("json_bytes", zipped_manifest, stops_the_scan=True),
    "a GeoJSON file of 20 GB": Bomb("json_bytes", huge_geojson),
}
