"""Encoding a record hands over its rendered visuals, so that a build decodes each file once."""

import numpy as np
import pytest

from batchwright.kinds.conversations.media import images, visuals
from batchwright.kinds.conversations.media.visuals import opener_at, pictures
from batchwright.kinds.conversations.profiles import make_encoder
from batchwright.kinds.conversations.settings import ConversationSettings
from tests.conversations.helpers import SMALL, noise
from tests.conversations.videos import write_video

RECORD = {
    "turns": [["human", "<image><video><video>Hello."], ["gpt", "Hi."]],
    "images": ["0.jpg"],
    "videos": ["a.mp4", ["1.jpg", "2.jpg"]],
}


@pytest.fixture
def encode(tmp_path, tokenizer):
    for number in range(3):
        noise(number, 200, 150).save(tmp_path / f"{number}.jpg")
    write_video(tmp_path / "a.mp4", 5, "libx264")
    settings = ConversationSettings(
        kind="conversations", source=".", profile={"name": "qwen2.5-vl", **SMALL}
    )
    encoder = make_encoder(settings, tokenizer.read_bytes())
    digests = {path.name: f"{number:064}" for number, path in enumerate(tmp_path.iterdir())}

    def kept():
        found = []
        encoded = encoder.encode(RECORD, tmp_path, digests, lambda *given: found.append(given))
        assert all(given is encoded for _, given, _ in found)
        return encoder, encoded, [(visual, array) for visual, _, array in found]

    return kept


def test_kept_arrays_equal_those_of_a_second_decoding(tmp_path, encode, monkeypatch):
    decoded, decode = [], images.decode_image
    monkeypatch.setattr(images, "decode_image", lambda *a: decoded.append(a[1]) or decode(*a))
    encoder, encoded, kept = encode()
    assert decoded == ["0.jpg", "1.jpg", "2.jpg"]
    assert [visual for visual, _ in kept] == encoded.visuals and len(kept) == 3
    for visual, array in kept:
        again = pictures(visual, opener_at(tmp_path, encoder.rules), encoder.rules)
        assert np.array_equal(array, encoder.render(visual, again))


def test_a_visual_that_is_not_wholly_in_memory_is_left_for_later(encode, monkeypatch):
    monkeypatch.setattr(visuals, "_MOST_PIXELS_HELD", 200 * 150)
    _, encoded, kept = encode()
    assert len(encoded.visuals) == 3 and [visual.sources for visual, _ in kept] == [["0.jpg"]]
