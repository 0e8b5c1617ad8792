"""Properties of the time arithmetic."""

from fractions import Fraction
from itertools import accumulate

from hypothesis import given, settings
from hypothesis import strategies as st

from vsrnvfi.timing import timeline

property_settings = settings(derandomize=True, max_examples=60, deadline=None, database=None)
factors = st.fractions(Fraction(1, 20), 50, max_denominator=1001)
durations = st.lists(st.fractions(Fraction(1, 120), Fraction(1, 5), max_denominator=600), min_size=1, max_size=12)


@property_settings
@given(st.integers(1, 10**6), factors)
def test_a_factor_keeps_the_duration_to_within_one_output_frame(source_frame_count, factor):
    output = timeline.build_factor_timeline(source_frame_count, factor)
    assert output.get_position(output.frame_count - 1) < source_frame_count <= output.get_position(output.frame_count)


@property_settings
@given(durations, st.integers(5, 120))
def test_each_output_frame_shows_its_own_instant(frame_durations, fps):
    boundaries = list(accumulate(frame_durations, initial=Fraction(7)))
    output = timeline.build_constant_rate_timeline(boundaries, Fraction(fps))
    assert abs(output.frame_count - sum(frame_durations) * fps) < 1
    for index in range(output.frame_count):
        time = timeline.compute_elapsed_time(Fraction(0), output.get_position(index), frame_durations.__getitem__)
        assert abs(time - Fraction(index, fps)) <= 1e-6


@property_settings
@given(st.integers(1, 40), factors, factors)
def test_evenly_spaced_timestamps_agree_with_a_factor(source_frame_count, rate, factor):
    actual = timeline.build_constant_rate_timeline([n / rate for n in range(source_frame_count + 1)], rate * factor)
    expected = timeline.build_factor_timeline(source_frame_count, factor)
    assert actual.frame_count == expected.frame_count
    assert all(abs(actual.get_position(n) - expected.get_position(n)) < 1e-4 for n in range(0, actual.frame_count, 7))
