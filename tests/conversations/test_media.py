"""Decoding: exact frames, whole files, limits, and the fixes."""

import sys

import av
import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps
from torch.utils.data import DataLoader

import batchwright as bw
from batchwright.kinds.conversations import ConversationDataset
from batchwright.kinds.conversations.media.geometry import choose_frames
from batchwright.kinds.conversations.media.video import Video
from batchwright.kinds.conversations.media.visuals import unpatched
from tests.conversations.helpers import assert_same, noise, png, read, record
from tests.conversations.videos import number_in, write_video
from tests.support import real_data


def frames_of(item):
    ((count, rows, columns),) = item["grid_thws"].tolist()
    frames = item["pixel_values"].numpy().reshape(count, -1)
    return [unpatched(frame, rows * 16, columns * 16, 16, 2) for frame in frames]


@pytest.fixture
def chosen(dataset_of):
    def numbers(path, **settings):
        item = dataset_of(record("<video>", video=path.name), pixels="uint8", **settings)[0]
        return [number_in(frame) for frame in frames_of(item)]

    return numbers


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *((name, "libx264") for name in ("a.mp4", "a.mkv", "a.ts", "a.avi", "a.flv", "a.h264")),
        *(("a.avi", "mpeg4"), ("a.webm", "libvpx"), ("a.mpg", "mpeg2video")),
    ],
)
def test_every_frame_is_the_one_asked_for(tmp_path, chosen, name, codec):
    path = write_video(tmp_path / name, 96, codec).rename(tmp_path / "misnamed.gif")
    assert chosen(path, max_frames=200)[:90] == list(range(90))
    # The count comes from the duration, which some containers round or pad.
    assert chosen(path, min_frames=3, max_frames=3) in (
        choose_frames(n, 3, 3) for n in range(95, 99)
    )


@pytest.mark.skipif(sys.platform != "linux", reason="Workers are forked only on Linux.")
def test_a_forked_worker_decodes_after_its_parent_has(tmp_path, dataset_of):
    write_video(tmp_path / "a.mp4", 10)
    dataset = dataset_of(record("<video>", video="a.mp4"))
    with av.open(tmp_path / "a.mp4") as container:  # As the user's own script might.
        next(container.decode()).to_ndarray(format="rgb24", interpolation="BICUBIC")
    expected = dataset[0]
    (item,) = DataLoader(dataset, None, num_workers=1, timeout=30, multiprocessing_context="fork")
    assert_same(item, expected)


def test_a_long_video_is_not_decoded_whole(tmp_path, chosen, monkeypatch):
    decoded, numbered = set(), Video._numbered

    def counting(self):
        for pair in numbered(self):
            decoded.add(pair[0])
            yield pair

    monkeypatch.setattr(Video, "_numbered", counting)
    assert chosen(write_video(tmp_path / "a.mp4", 240), min_frames=2, max_frames=2) == [60, 180]
    assert len(decoded) <= 24


def test_audio_that_outlasts_the_picture(tmp_path, chosen):
    for name in ("a.mp4", "a.mkv"):
        assert chosen(write_video(tmp_path / name, 40, audio_seconds=9)) == choose_frames(40, 8, 8)


def test_a_variable_frame_rate(tmp_path, chosen):
    times = [*range(20), *range(20, 120, 5)]
    assert chosen(write_video(tmp_path / "a.mp4", 40, times=times)) == choose_frames(40, 8, 8)


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_a_rotated_video_is_upright(tmp_path, dataset_of, degrees):
    write_video(tmp_path / "plain.mp4", 8)
    write_video(tmp_path / "turned.mp4", 8, rotation=degrees)
    with av.open(str(tmp_path / "turned.mp4")) as container:
        counterclockwise = next(container.decode(video=0)).rotation // 90
    records = [record("<video>", video=name) for name in ("plain.mp4", "turned.mp4")]
    plain, turned = map(frames_of, dataset_of(*records, pixels="uint8"))
    assert counterclockwise and np.array_equal(np.rot90(plain[5], counterclockwise), turned[5])


def test_the_real_video_equals_a_decode_from_its_start(tokenizer):
    real = real_data("conversations/real")
    index, expected = next(
        p for p in enumerate(read(real / "media.expected.json")) if "frame_indices" in p[1]
    )
    item = ConversationDataset(real / "media.json", tokenizer=tokenizer, pixels="uint8")[index]
    with av.open(str(real / expected["id"])) as container:
        frames = enumerate(container.decode(video=0))
        wanted = [frame.to_image() for n, frame in frames if n in expected["frame_indices"]]
    for ours, image in zip(frames_of(item), wanted, strict=True):
        resized = image.resize((576, image.height), Image.BILINEAR).resize(
            (576, 320), Image.BILINEAR
        )
        assert np.array_equal(ours, resized)


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {})],
)
def test_a_truncated_video_is_refused(tmp_path, chosen, name, options):
    path = write_video(tmp_path / name, 200, **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(bw.Rejected, match="unreadable_media"):
        chosen(path)


def test_a_playlist_is_not_followed(tmp_path, chosen):
    write_video(tmp_path / "a.mp4", 8)
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    with pytest.raises(bw.Rejected, match="unreadable_media"):
        chosen(tmp_path / "list.mp4")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP"])
def test_content_decides_the_format_and_truncation_is_found(
    tmp_path, dataset_of, monkeypatch, kind
):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)  # As training scripts do.
    noise(0).save(tmp_path / "whole.txt", kind)
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.txt").read_bytes()[:-200])
    dataset = dataset_of(*(record("<image>", image=name) for name in ("whole.txt", "cut.jpg")))
    assert dataset[0]["grid_thws"].tolist() == [[1, 4, 4]]
    with pytest.raises(bw.Rejected, match=r"unreadable_media.*cut\.jpg"):
        dataset[1]
    assert ImageFile.LOAD_TRUNCATED_IMAGES


@pytest.mark.parametrize("content", [b"", b"<!DOCTYPE html>", b"%!PS-Adobe-3.0 EPSF-3.0"])
@pytest.mark.parametrize("kind", ["image", "video"])
def test_the_message_for_other_content_is_the_same_anywhere(tmp_path, dataset_of, kind, content):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(bw.Rejected, match=r"unreadable_media.*Cannot read a\.jpg") as refusal:
        dataset_of(record(f"<{kind}>", **{kind: "a.jpg"}))[0]
    assert tmp_path.name not in refusal.value.message


def test_a_video_under_five_pixels_is_refused(tmp_path, chosen):
    noise(0, 40, 4).save(tmp_path / "a.gif", append_images=[noise(1, 40, 4)])
    with pytest.raises(bw.Rejected, match=r"unreadable_media.*40x4 pixels"):
        chosen(tmp_path / "a.gif")


def test_too_many_pixels_are_refused_before_decoding(tmp_path, dataset_of):
    (tmp_path / "a.ppm").write_bytes(b"P6 60000 60000 255\n")
    with pytest.raises(bw.Rejected, match=r"too_large.*3,600,000,000 pixels"):
        dataset_of(record("<image>", image="a.ppm"))[0]


@pytest.mark.parametrize(
    ("media", "limit", "enough"),
    [
        ({"image": "a.png"}, "pixels", 64 * 64),
        ({"image": "a.png"}, "image_bytes", len(png(noise(0)))),
        ({"video": "a.mp4"}, "pixels", 128 * 64),
        ({"video": "a.mp4"}, "frames", 9),
        ({"video": "a.mp4"}, "video_bytes", None),
        ({"video_frames": ["a.png"] * 9}, "frames", 9),
    ],
)
def test_each_limit_holds_exactly(tmp_path, dataset_of, media, limit, enough):
    noise(0).save(tmp_path / "a.png")
    size = write_video(tmp_path / "a.mp4", 9).stat().st_size
    row = record("<image>" if "image" in media else "<video>", **media)
    assert dataset_of(row, limits={limit: enough or size})[0]["pixel_values"] is not None
    with pytest.raises(bw.Rejected, match=f"too_large.*limits.{limit}"):
        dataset_of(row, limits={limit: (enough or size) - 1})[0]


def test_unchosen_frames_need_not_exist(tmp_path, dataset_of):
    noise(0).save(tmp_path / "a.png")
    row = record("<video>", video_frames=["lost.png", "a.png", "lost.png"])
    assert dataset_of(row, min_frames=1, max_frames=1)[0]["grid_thws"].tolist() == [[1, 4, 4]]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_fix_for_orientation_agrees_with_pillow(tmp_path, dataset_of, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    noise(0, 96, 64).save(tmp_path / "a.png", exif=exif)
    fixes = {"exif_orientation": True}
    item = dataset_of(record("<image>", image="a.png"), pixels="uint8", fixes=fixes)[0]
    with Image.open(tmp_path / "a.png") as image:
        assert np.array_equal(frames_of(item)[0], ImageOps.exif_transpose(image))


@pytest.mark.parametrize(
    ("image", "fix", "before", "after"),
    [
        (Image.new("RGBA", (32, 32), (0, 0, 0, 0)), "alpha", 0, 255),
        (Image.new("I;16", (32, 32), 257 * 100), "sixteen_bit", 255, 100),
        (Image.new("F", (32, 32), 0.4), "sixteen_bit", 0, 102),
    ],
)
def test_the_fixes_for_alpha_and_depth(tmp_path, dataset_of, image, fix, before, after):
    image.save(tmp_path / "a.png", "TIFF" if image.mode == "F" else "PNG")
    for is_on, level in ((False, before), (True, after)):
        item = dataset_of(record("<image>", image="a.png"), pixels="uint8", fixes={fix: is_on})[0]
        assert item["pixel_values"].unique().tolist() == [level]


def test_the_fix_for_a_video_beside_an_image(tmp_path, dataset_of):
    noise(0).save(tmp_path / "a.png")
    write_video(tmp_path / "a.mp4", 8)
    rows = [record(text, image="a.png", video="a.mp4") for text in ("<video><image>", "<video>")]
    both, video = dataset_of(*rows, fixes={"video_beside_image": True})
    assert both["grid_thws"].tolist() == [[8, 4, 8], [1, 4, 4]]
    assert [n for n in both["input_ids"].tolist() if n < -300] == [-303, -304, -301, -302]
    assert_same(video, dataset_of(record("<video>", video="a.mp4"))[0])
