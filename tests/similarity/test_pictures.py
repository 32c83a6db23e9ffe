import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from batchwright.similarity.pictures import find_pictures
from batchwright.similarity.thumbnails import THUMBNAIL, is_signed, sign_picture, with_content
from batchwright.similarity.tiles import find_overlaps, sign_tile
from tests.similarity.support import as_jpeg, landscape, links_among

DISGUISES = {
    "halved": lambda image: image.resize((160, 120)),
    "squared": lambda image: image.resize((224, 224)),
    "jpeg": lambda image: as_jpeg(image, 50),
    "grey": lambda image: image.convert("L").convert("RGB"),
    "framed": lambda image: ImageOps.expand(image, 20, "white"),
    "letterboxed": lambda image: as_jpeg(ImageOps.expand(image, (0, 37), "black"), 85),
    **{turn.name: lambda image, turn=turn: image.transpose(turn) for turn in Image.Transpose},
}


def copies(images, sides=None, contents=None):
    contents = contents or range(len(images))
    signatures = [
        with_content(sign_picture(image), content.to_bytes(16))
        for image, content in zip(images, contents, strict=True)
    ]
    return links_among(find_pictures, signatures, sides)


@pytest.mark.parametrize("name", DISGUISES)
def test_a_disguised_picture_is_linked_to_its_original_alone(name):
    images = [landscape(seed) for seed in range(4)]
    found = copies([*images, DISGUISES[name](images[2])])
    assert list(found) == [(2, 4)]
    assert 0.88 <= found[2, 4].closeness <= 1
    is_mirrored = name.startswith(("FLIP", "TRANS"))
    assert ("mirrored" in found[2, 4].reason) == is_mirrored
    assert ("turned" in found[2, 4].reason) == name.startswith("ROTATE")


def test_flat_shaded_and_tiny_pictures_have_no_signature():
    ramp = Image.linear_gradient("L").convert("RGB")
    for image in (Image.new("RGB", (99, 99), "grey"), as_jpeg(ramp, 90), landscape(0, 8, 8)):
        assert sign_picture(image) == b""


def chart(heights=(200, 90, 150), colour="steelblue", label="Sales in 2021"):
    draw = ImageDraw.Draw(image := Image.new("RGB", (400, 300), "white"))
    draw.rectangle((40, 40, 380, 270), outline="black")
    draw.text((150, 12), label, "black", font_size=18)
    for place, height in enumerate(heights):
        draw.rectangle((70 + 100 * place, 270 - height, 140 + 100 * place, 270), colour)
    return image


def test_charts_on_one_template_are_not_copies_but_a_saved_one_is():
    others = [chart((200, 96, 150)), chart(label="Costs by town"), chart(colour=(190, 95, 60))]
    assert list(copies([chart(), *others, as_jpeg(chart().resize((300, 225)))])) == [(0, 4)]


def test_one_drawing_in_two_places_of_a_canvas_is_not_a_framed_copy():
    canvases = [Image.new("RGB", (400, 300), "white") for _ in range(2)]
    for canvas, corner in zip(canvases, [(5, 5), (70, 50)], strict=True):
        canvas.paste(landscape(0), corner)
    assert not copies(canvases)


def test_exact_copies_are_left_out_and_each_user_of_a_leaking_picture_is_linked():
    image = landscape(0)
    found = copies([image, image, image, as_jpeg(image)], [0, 0, 0, 2], contents=[7, 7, 7, 8])
    assert set(found) == {(0, 3), (1, 3), (2, 3)}
    assert not copies([image, image], [0, 2], contents=[7, 7])


def test_a_long_video_signs_a_few_frames_from_first_to_last():
    assert [frame for frame in range(100) if is_signed(frame, 100, 4)] == [0, 33, 66, 99]


def overlaps(images):
    greys = [image.convert("L") for image in images]
    thumbnails = [np.frombuffer(sign_picture(grey), THUMBNAIL)[0]["grey"] for grey in greys]
    return links_among(find_overlaps, list(map(sign_tile, map(np.asarray, greys), thumbnails)))


@pytest.mark.parametrize("save", [lambda image: image, lambda image: as_jpeg(image, 90)])
@pytest.mark.parametrize(
    ("x", "y", "share"), [(31, 0, 0.88), (128, 128, 0.25), (0, -189, 0.26), (220, 0, None)]
)
def test_tiles_that_overlap_by_a_quarter_are_linked_with_their_share(save, x, y, share):
    site = landscape(1, 700, 700)
    corners = [(200, 200), (200 + x, 200 + y)]
    tiles = [save(site.crop((left, top, left + 256, top + 256))) for left, top in corners]
    found = overlaps([*tiles, landscape(2, 256, 256)])
    shares = {pair: round(link.closeness, 2) for pair, link in found.items()}
    assert shares == ({(0, 1): share} if share else {})


def test_tiles_that_share_only_a_stamp_are_not_linked():
    tiles = [landscape(seed, 256, 256) for seed in range(2)]
    for place, tile in enumerate(tiles):
        tile.paste(landscape(9, 90, 90), (40 + 22 * place, 60))
    assert not overlaps(tiles)


def test_a_crowded_site_is_connected_by_few_links():
    site, rng = landscape(3, 160, 160), np.random.default_rng(0)
    corners = rng.permutation([(x, y) for x in range(0, 60, 3) for y in range(0, 60, 4)]).tolist()
    found = overlaps([site.crop((x, y, x + 96, y + 96)) for x, y in corners])
    assert len({row for pair in found for row in pair}) == 300
    assert len(found) < 600


def haze(seed, side=64):
    """A few levels above black, as a cloud is in NDVI."""
    return landscape(seed, side, side).convert("L").point(lambda level: level // 12).convert("RGB")


@pytest.mark.parametrize(
    "disguise",
    [
        lambda image: image.resize((32, 32)),
        lambda image: as_jpeg(image, 50),
        lambda image: as_jpeg(ImageOps.expand(image, (0, 9), "black"), 85),
    ],
    ids=["halved", "jpeg", "letterboxed"],
)
def test_a_faint_picture_is_known_by_its_shading(disguise):
    images = [haze(seed) for seed in range(6)]
    assert set(copies([*images, *map(disguise, images)])) == {(n, n + 6) for n in range(6)}


def test_faint_pictures_on_one_ramp_or_horizon_are_not_copies():
    rows = np.arange(64)[:, None, None]
    for shading in (rows, 40 * (rows > 20)):
        images = [
            Image.fromarray((np.asarray(haze(n)) // 2 + shading).astype("u1")) for n in range(20)
        ]
        assert not copies([*images[:10], *map(as_jpeg, images[10:])])
