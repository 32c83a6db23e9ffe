import pytest
from PIL import Image

from batchwright.errors import Rejected, decoding


@pytest.mark.parametrize("content", [b"not a picture", None])
def test_a_rejection_reads_the_same_in_every_folder(tmp_path, content):
    if content:
        (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(Rejected) as caught, decoding("unreadable", "a.png", "Mend it."):
        Image.open(tmp_path / "a.png")
    assert caught.value.message.startswith("Cannot read a.png: ")
    assert tmp_path.name not in caught.value.message
