"""Speed keyframes."""

from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vsrnvfi.timing.ramp import parse_ramp

KEYFRAMES = st.dictionaries(
    st.integers(0, 1000), st.fractions(Fraction(1, 100), 100, max_denominator=100), min_size=1, max_size=6
).map(lambda speeds: [(Fraction(tenths, 10), speed) for tenths, speed in sorted(speeds.items())])
TIMES = st.fractions(-5, 120, max_denominator=1000)
seeded = settings(derandomize=True, deadline=None, max_examples=60)


def build_ramp(keyframes):
    return parse_ramp(",".join(f"{float(time)}s={speed}" for time, speed in keyframes))


@seeded
@given(KEYFRAMES, TIMES, TIMES)
def test_the_two_mappings_increase_and_invert_each_other(keyframes, first, second):
    ramp = build_ramp(keyframes)
    assert ramp.get_output_time(Fraction(0)) == 0
    assert (ramp.get_output_time(first) < ramp.get_output_time(second)) == (first < second)
    assert (ramp.get_source_time(first) < ramp.get_source_time(second)) == (first < second)
    assert abs(ramp.get_source_time(ramp.get_output_time(first)) - first) < 1e-9
    assert all(ramp.get_source_time(ramp.get_output_time(time)) == time for time, _ in keyframes)


@seeded
@given(KEYFRAMES, TIMES)
def test_the_speed_is_the_slope_and_is_eased_through_the_keyframes(keyframes, time):
    ramp, step = build_ramp(keyframes), Fraction(1, 10**9)
    slope = step / (ramp.get_output_time(time + step) - ramp.get_output_time(time))
    assert float(slope) == pytest.approx(float(ramp.get_speed(time)), rel=1e-4)
    assert min(speed for _, speed in keyframes) <= ramp.get_speed(time) <= max(speed for _, speed in keyframes)
    for keyframe_time, speed in keyframes:
        assert ramp.get_speed(keyframe_time) == speed
        assert all(abs(ramp.get_speed(keyframe_time + offset) - speed) < step for offset in (-step, step))


def test_the_speed_is_constant_outside_the_keyframes():
    ramp = parse_ramp(" 2s = 1/2, 1:00=2 ")
    assert ramp.get_output_time(Fraction(2)) == 4
    assert ramp.get_output_time(Fraction(70)) - ramp.get_output_time(Fraction(60)) == 5


@pytest.mark.parametrize(
    "item",
    ["3s", "3=1", "x=1", "-3s=1", "3s=0", "3s=-1", "3s=nan", "3s=fast", "3s=1e9", "3s=1/0", "1s=2", "0.5s=2", ""],
)
def test_a_bad_keyframe_is_named_in_one_line(item):
    with pytest.raises(ValueError, match="--ramp") as error:
        parse_ramp(f"1s=1,{item}", "--ramp")
    assert repr(item) in str(error.value) and "\n" not in str(error.value)
