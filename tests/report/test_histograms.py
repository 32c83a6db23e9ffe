import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from batchwright.report.expectations import Limit, limits_of
from batchwright.report.histograms import histogram
from batchwright.report.rendering import number, percent

NUMBERS = st.integers(-(2**62), 2**62) | st.integers(0, 50) | st.floats(width=32)


def drawn(values, *limits):
    values = np.array(values, float)
    return histogram("x", values, values >= 10, [Limit("x", *limit) for limit in limits])


@settings(max_examples=300)
@given(st.lists(NUMBERS, max_size=30), NUMBERS.filter(np.isfinite))
def test_every_finite_value_is_in_one_bar_within_the_frame(values, limit):
    finite = [value for value in values if np.isfinite(value)]
    if (chart := drawn(values, ("max", limit))) is None:
        assert not finite
        return
    assert sum(bar.accepted for bar in chart.bars) == sum(value >= 10 for value in finite)
    assert sum(bar.rejected for bar in chart.bars) == sum(value < 10 for value in finite)
    places = [end for bar in chart.bars for end in (bar.start, bar.start + bar.width)]
    assert all(-1e-6 <= place <= 1 + 1e-6 for place in [*places, *(at for at, _ in chart.ticks)])
    assert len(chart.bars) <= 40 and len(chart.ticks) <= 7 and len(chart.limits) == 1


def test_a_limit_runs_between_the_last_value_outside_and_the_first_inside():
    chart = drawn([9, 10, 10, 12], ("min", 10))
    outside, inside, _ = chart.bars
    assert (outside.label, outside.rejected, inside.label, inside.accepted) == ("9", 1, "10", 2)
    assert chart.lines[0][0] == pytest.approx(inside.start)


def test_an_outlier_or_a_distant_limit_does_not_squeeze_the_data_into_one_bar():
    assert len(drawn([*range(10, 1000), 10**8]).bars) > 8
    chart = drawn(range(100), ("max", 10**7))
    assert len(chart.bars) > 30 and not chart.lines and chart.distant


def test_limits_that_differ_between_samples_say_whom_they_bind():
    results = [
        {
            "type": "expect_column_values_to_be_between",
            "kwargs": {"column": "x", "min_value": 1, "max_value": most},
            "when": ["modality", modality],
        }
        for modality, most in (("image", 9), ("frames", 4), ("video", 4))
    ]
    expected = [("min", 1, ""), ("max", 9, "image"), ("max", 4, "frames, video")]
    assert [limit[1:] for limit in limits_of(results)] == expected


def test_rounding_hides_no_sample():
    assert list(map(percent, (0, 1e-6, 0.5, 1 - 1e-6, 1))) == [
        "0%",
        "<0.1%",
        "50%",
        ">99.9%",
        "100%",
    ]
    assert list(map(number, (1234567, 1234567.0, 0.00012345, 999.99))) == [
        *("1,234,567", "1,234,567", "0.0001234", "1,000")
    ]
