"""Pictures that played no part in choosing any rule or threshold, for `benchmarks.leaks`.

Keep them so: whoever changes a rule because of these must find other pictures to measure. With
`tuning`, each function gives pictures of the same sort that were studied, and may be again.
"""

from collections.abc import Iterable
from pathlib import Path
from warnings import catch_warnings

import numpy as np
from PIL import Image

from benchmarks.lookalikes import CHANGE, CONVERSATIONS, Picture

_SENTINEL = CHANGE / "s2_slovenia"


def photographs(tuning: bool) -> list[Picture]:
    """The ninths of each photograph, or else its sixteenths. Some are only sky."""
    paths = CONVERSATIONS.glob("real/photos/*")
    return crops(paths, 3, 1536) if tuning else crops(paths, 4, 1800)


def crops(paths: Iterable[Path], count: int, longest_side: int) -> list[Picture]:
    pieces = []
    for path in sorted(paths):
        (image := Image.open(path).convert("RGB")).thumbnail((longest_side, longest_side))
        x, y = image.width // count, image.height // count
        corners = [(across * x, down * y) for across in range(count) for down in range(count)]
        pieces += [image.crop((a, b, a + x, b + y)) for a, b in corners]
    return pieces


def landsat_sites(tuning: bool) -> list[Picture]:
    """The measured ground, in other bands and with another origin for its tiles."""
    import rasterio

    scenes, origin = [], 15 if tuning else 7
    chosen = ([6, 4, 2], [3, 2, 1]) if tuning else ([5, 3, 1], [6, 5, 4])
    for date, bands in zip("AB", chosen, strict=True):
        with rasterio.open(CHANGE / f"landsat_taizhou/geotiff/{date}/taizhou.tif") as file:
            scenes.append(Image.fromarray(file.read(bands)[:, origin:, origin:].transpose(1, 2, 0)))
    return scenes


def sentinel_sites(tuning: bool) -> list[Picture]:
    """A site of 100 pixels: two dates in two sets of bands, and every fourth date's NDVI."""
    import rasterio

    scenes = []
    chosen = ("B04 B03 B02", "B08 B04 B03") if tuning else ("B11 B08 B02", "B12 B8A B04")
    for folder in sorted(_SENTINEL.glob("oscd_layout/*Images/slovenia/imgs_*_rect")):
        for bands in chosen:
            planes = []
            for band in bands.split():
                # As in OSCD, these have no georeference, of which rasterio warns.
                with catch_warnings(action="ignore"), rasterio.open(folder / f"{band}.tif") as file:
                    planes.append(file.read(1))
            scenes.append(np.dstack(planes) / 4000)  # A reflectance of 0.4 is white.
    with rasterio.open(_SENTINEL / "series/ndvi_68_dates.tif") as file:
        scenes += [np.dstack([ndvi] * 3) for ndvi in file.read()[0 if tuning else 2 :: 4]]
    levels = (np.rint(255 * scene[:100, :100].clip(0, 1)).astype(np.uint8) for scene in scenes)
    return list(map(Image.fromarray, levels))
