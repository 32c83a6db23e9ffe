"""Our compiled resizing gives the values of the installed Pillow."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from batchwright.kinds.conversations.families import FAMILIES
from batchwright.kinds.conversations.media import rendering, resizing
from batchwright.kinds.conversations.media.visuals import Visual

SIDES = st.integers(1, 150)


def picture_of(height, width, levels):
    """With two levels, its edges make a bicubic filter overshoot."""
    values = np.random.default_rng(height).integers(levels, size=(height, width, 3))
    return Image.fromarray((values * (255 // (levels - 1))).astype(np.uint8))


@settings(max_examples=500)
@given(
    st.tuples(SIDES, SIDES, st.sampled_from([2, 256])),
    st.tuples(SIDES, SIDES),
    st.sampled_from(["bilinear", "bicubic", "lanczos"]),
    st.sampled_from(["ovis2.5", "qwen2.5-vl"]),
)
@example((106, 76, 256), (76, 61), "bicubic", "qwen2.5-vl")  # The last that goes width first.
@example((106, 76, 256), (75, 61), "bicubic", "qwen2.5-vl")
def test_any_picture_is_rendered_as_pillow_would(source, size, resample, family):
    picture, visual = picture_of(*source), Visual("image", ["a"], [""], [], *size)
    render = rendering.Renderer(1, 1, resample, FAMILIES[family])
    by_pillow = render(visual, [picture])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rendering, "_COMPILED_PIXELS", range(1 << 25))
        assert np.array_equal(render(visual, [picture]), by_pillow)


def test_a_photograph_takes_the_compiled_loops():
    picture, visual = picture_of(768, 1024, 256), Visual("image", ["a"], [""], [], 420, 588)
    resizing._taps.cache_clear()
    rendered = rendering.Renderer(1, 1, "bicubic", FAMILIES["qwen2.5-vl"])(visual, [picture])
    assert resizing._taps.cache_info().currsize == 2
    expected = picture.resize((588, 420), Image.Resampling.BICUBIC)
    assert rendered.tobytes() == expected.tobytes()
