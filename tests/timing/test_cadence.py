"""Properties of the frame times that soft telecine gives."""

from fractions import Fraction
from itertools import accumulate, cycle, islice, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vsrnvfi.timing.cadence import Cadence, Section, compute_frame_times

FIELD_DURATION = Fraction(1001, 60000)


def compute_film_times(field_counts):
    """Return the coded frames' boundaries, rounded to milliseconds, and the film frames' times."""
    boundaries = [round(count * FIELD_DURATION, 3) for count in accumulate(field_counts, initial=0)]
    return boundaries, compute_frame_times(Section(Cadence.SOFT_TELECINE, range(len(field_counts))), boundaries, 0)


@pytest.mark.parametrize(
    ("field_counts", "rate"),
    [
        ([3, 2] * 100 + [2, 3] * 100, "24000/1001"),
        ([3, 2] * 100 + [2] + [3, 2] * 100, "24000/1001"),
        ([2, 3, 2], "24000/1001"),
        (list(islice(cycle([3, 2, 3, 2, 2]), 50)), "25"),
    ],
)
def test_film_frames_are_evenly_spaced_across_cadence_breaks(field_counts, rate):
    assert compute_film_times(field_counts)[1] == [index / Fraction(rate) for index in range(len(field_counts))]


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([[3, 2] * 20, [2, 3], [2], [3], [1], [8], [60]]), min_size=1, max_size=12))
def test_film_frames_stay_in_order_and_in_sync(parts):
    boundaries, times = compute_film_times([count for part in parts for count in part])
    assert all(earlier < later for earlier, later in pairwise([*times, boundaries[-1]]))
    assert all(abs(time - boundary) < 0.03 for time, boundary in zip(times, boundaries[:-1], strict=True))
