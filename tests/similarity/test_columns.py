import random

import numpy as np
import pyarrow as pa
import pytest

from batchwright.kinds.conversations.duplicates import links, links_of_columns
from batchwright.similarity.comparing import SignatureFile, Signed


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary()])
def test_a_column_of_signatures_is_read_back_by_row(kind):
    large = bytes(range(256)) * 4096
    with SignatureFile() as file:
        file.add(1, {"it": b"one", "other": b"x"})
        file.extend(3, "it", pa.array([b"cut", b"a", None, b"", large], kind).slice(1))
        file.extend(7, "it", pa.nulls(2))
        file.extend(9, "it", pa.chunked_array([[b"left out"], [], [None, b"z"]], kind))
        sides = np.zeros(14, np.int8)
        sides[9] = -1
        signed = Signed.of(file, "it", sides)
        assert signed.rows.tolist() == [1, 3, 6, 11]
        assert list(signed) == [signed[item] for item in range(4)] == [b"one", b"a", large, b"z"]
        assert not Signed.of(file, "absent", sides)
        with pytest.raises(ValueError, match="in the order of their rows"):
            file.add(2, {"it": b"late"})


@pytest.mark.parametrize("variety", [3, 300, 3000, 10**9])
def test_sketches_in_columns_give_the_same_links_and_warnings(variety):
    rng = random.Random(variety)

    def digest():
        number = rng.randrange(variety)
        return (number // 2).to_bytes(8) + number.to_bytes(8)  # Some agree only in one half.

    def sketch():
        pictures = sorted({digest() for _ in range(rng.randrange(3))})
        return digest() + b"".join(pictures) + rng.choice([b"", digest() + b"?"])

    sketches, expected, warned = [sketch() for _ in range(400)], [], []
    columns = [pa.array(sketches).slice(start, 64) for start in range(0, 500, 64)]
    found = list(links_of_columns(lambda: iter(columns), warned.append))
    assert found == list(links(sketches, expected.append))
    assert warned == expected
    assert bool(found) == (variety < 10**9)
