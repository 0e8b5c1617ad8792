"""Properties of the mapping from a file's timestamps to the output's times."""

import math
from fractions import Fraction
from itertools import accumulate, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vsrnvfi.timing.rate_detection import round_to_standard_rate, snap_to_frame_grid
from vsrnvfi.timing.time_map import TimeMap, convert_timecode, format_time, parse_time
from vsrnvfi.timing.timestamps import Run, build_source_clock, close_edit_gaps, fill_missing_timestamps, split_into_runs

quick = settings(derandomize=True, max_examples=100, deadline=None, database=None)
factors = st.fractions(Fraction(1, 20), 50, max_denominator=1001)
FRAME_DURATION = Fraction(1, 25)
audio_offsets = st.fractions(Fraction(-1, 2), Fraction(1, 2), max_denominator=100)
jumps = st.integers(-4000, -1) | st.integers(11, 4000)


def build_video_clock(timestamps, allows_jumps=True, audio_runs=()):
    return build_source_clock(timestamps, range(len(timestamps)), {1: audio_runs}, {}, allows_jumps)


@quick
@given(st.lists(st.tuples(jumps, st.integers(30, 60), audio_offsets, audio_offsets), min_size=1, max_size=5))
def test_spliced_recordings_become_one_clip_in_sync(recordings):
    timestamps, audio_runs, subtitle_runs, first_indices = [], [], [], []
    for jump, frame_count, audio_head, audio_tail in recordings:
        start, first = (timestamps[-1] if timestamps else 0) + jump, len(timestamps)
        timestamps += [start + index * FRAME_DURATION for index in range(frame_count)]
        end = timestamps[-1] + FRAME_DURATION
        audio_runs.append(Run(first, start + audio_head, end + audio_tail, first - 1, len(timestamps) - 2))
        subtitle_runs.append(
            Run(len(subtitle_runs), timestamps[first + 9], timestamps[first + 9], first + 5, first + 5)
        )
        first_indices.append(first)
    clock = build_source_clock(timestamps, range(len(timestamps)), {1: audio_runs}, {2: subtitle_runs}, True)

    assert clock.frame_times[0] == 0
    assert all(FRAME_DURATION <= later - earlier < Fraction(11, 10) for earlier, later in pairwise(clock.frame_times))
    for first, run, time in zip(first_indices, audio_runs, clock.run_times[1], strict=True):
        assert time - clock.frame_times[first] == run.start - timestamps[first]
    assert clock.run_times[2] == [clock.frame_times[first + 9] for first in first_indices]
    for (earlier, run), (later, _) in pairwise(zip(clock.run_times[1], audio_runs, strict=True)):
        assert earlier + run.end - run.start - later <= Fraction(1, 10)


@quick
@given(st.lists(st.fractions(-50, 50, max_denominator=100), min_size=1, max_size=30), st.booleans())
def test_any_timestamps_give_every_frame_an_increasing_time(timestamps, allows_jumps):
    times = build_video_clock(timestamps, allows_jumps).frame_times
    assert len(times) == len(timestamps) and times[0] == 0
    assert all(earlier < later for earlier, later in pairwise(times))


@quick
@given(st.fractions(-99, 99), st.lists(st.fractions(Fraction(1, 240), 3600, max_denominator=240), max_size=20))
def test_increasing_timestamps_are_only_shifted_in_a_format_without_jumps(start, steps):
    timestamps = list(accumulate(steps, initial=start))
    clock = build_video_clock(timestamps, allows_jumps=False)
    assert clock.frame_times == [timestamp - start for timestamp in timestamps] == list(map(clock.get_time, timestamps))


@quick
@given(st.integers(1, 18), st.integers(-5000, 5000))
def test_one_corrupt_timestamp_moves_no_other_frame(index, error):
    expected = [number * FRAME_DURATION for number in range(20)]
    timestamps = [*expected[:index], expected[index] + error, *expected[index + 1 :]]
    assert build_video_clock(timestamps).frame_times == expected


def test_a_gap_in_the_video_is_kept_if_the_audio_continues():
    timestamps = [index * FRAME_DURATION for index in (0, 1, 2, 1000, 1001)]
    assert build_video_clock(timestamps, audio_runs=[Run(0, Fraction(0), Fraction(41), 0, 4)]).frame_times == timestamps
    assert build_video_clock(timestamps).frame_times[-1] == 4 * FRAME_DURATION


def test_audio_whose_clock_jumps_alone_stays_continuous():
    runs = [Run(0, Fraction(0), Fraction(2), 0, 50), Run(90, Fraction(3602), Fraction(3604), 51, 99)]
    assert build_video_clock([index * FRAME_DURATION for index in range(100)], True, runs).run_times[1] == [0, 2]


@quick
@given(st.lists(st.booleans(), min_size=1, max_size=20), st.integers(-99, 99))
def test_missing_timestamps_are_extrapolated(is_known, start):
    expected = [start * any(is_known) + 3 * index for index in range(len(is_known))]
    timestamps = [value if known else None for value, known in zip(expected, is_known, strict=True)]
    assert fill_missing_timestamps(timestamps, [3] * len(expected)) == expected


@pytest.mark.parametrize(
    ("errors", "first_indices"),
    [
        ([0, 0.03, -0.03, 0.02, math.nan] * 6, [0]),
        ([0] * 12 + [0.02] * 18, [0, 12]),
        ([0] * 12 + [-5] * 18, [0, 12]),
    ],
)
def test_audio_is_split_at_a_gap_but_not_at_jitter(errors, first_indices):
    timestamps = [index * 0.02 + error for index, error in enumerate(errors)]
    assert [run.first_index for run in split_into_runs(timestamps, [0.02] * 30, range(30))] == first_indices


@quick
@given(st.sets(st.fractions(0, 10), max_size=5), factors, factors, st.fractions(0, 2), st.fractions(0, 12))
def test_adjacent_ranges_partition_frames_and_intervals(limits, rate, slow, video_delay, time):
    total = math.ceil(10 * rate * slow)
    whole = TimeMap(rate, range(total), total, slow, video_delay)
    ranges = [whole.select_frames(start, end) for start, end in pairwise(sorted({0, 10, *limits}))]
    assert [(r.start, r.stop) for r in ranges] == list(pairwise([0, *(r.stop for r in ranges[:-1]), total]))
    maps = [TimeMap(rate, frames, total, slow, video_delay) for frames in ranges if frames]
    assert sum(time_map.get_output_interval(time, time) is not None for time_map in maps) == 1
    intervals = filter(None, (time_map.get_output_interval(time, time + 3) for time_map in maps))
    assert sum(end - start for start, end in intervals) == 3 * slow
    for time_map in maps:
        assert time_map.get_output_time(time_map.frames.start / rate / slow) == time_map.first_frame_time


@given(st.integers(0, 10**8))
def test_a_reported_time_is_accepted_as_a_range_limit(milliseconds):
    time = Fraction(milliseconds, 1000)
    assert parse_time(format_time(time), [Fraction(10**6)], "--start") == time


@pytest.mark.parametrize("rate", [Fraction(24000, 1001), Fraction(25), Fraction(60000, 1001), Fraction(60)])
def test_a_constant_rate_is_recognised_through_rounding_and_gaps(rate):
    expected = [index / rate for index in range(2000) if index != 900]
    assert snap_to_frame_grid([round(time, 3) for time in expected], Fraction(1, 1000), Fraction(1000)) == (
        rate,
        expected,
    )


@pytest.mark.parametrize("stated_rate", [30, 1000])
def test_long_pauses_do_not_lower_the_nominal_rate(stated_rate):
    times = [Fraction(milliseconds, 1000) for milliseconds in (0, 33, 66, 2000, 3000, 3033, 5000, 9000)]
    assert snap_to_frame_grid(times, Fraction(1, 1000), Fraction(stated_rate))[0] == 30


@quick
@given(st.lists(st.tuples(st.integers(1, 5), st.integers(-3, 3)), max_size=4))
def test_edits_are_joined_whatever_error_reordering_gives_them(edits):
    timestamps, edit_indices = [0], []
    for frame_count, error in edits:
        edit_indices.append(len(timestamps))
        timestamps += [40 * (index + error) for index in range(len(timestamps), len(timestamps) + frame_count)]
    assert close_edit_gaps(timestamps, [40] * len(timestamps), edit_indices) == list(range(0, 40 * len(timestamps), 40))


def test_uneven_times_are_not_snapped():
    times = [Fraction(milliseconds, 1000) for milliseconds in (0, 33, 75, 108, 141, 190)]
    assert snap_to_frame_grid(times, Fraction(1, 1000), Fraction(30)) == (30, times)


@pytest.mark.parametrize(
    ("rate", "expected"), [("1000000/33333", "30"), ("2997/100", "30000/1001"), ("2999/100", "2999/100"), ("18", "18")]
)
def test_only_a_rounded_rate_becomes_a_standard_one(rate, expected):
    assert round_to_standard_rate(Fraction(rate)) == Fraction(expected)


@pytest.mark.parametrize(
    ("timecode", "source_rate", "rate", "first_index", "expected"),
    [
        ("01:00:00:12", 24, 60, 0, "01:00:00:30"),
        ("23:59:59:24", 25, 50, 3, "00:00:00:01"),
        ("00:00:59;29", 30, Fraction(60000, 1001), 2, "00:01:00;04"),
        ("00:09:59;29", 30, Fraction(60000, 1001), 2, "00:10:00;00"),
        ("10:11:00;02", 30, Fraction(60000, 1001), 0, "10:11:00;04"),
    ],
)
def test_a_timecode_is_converted_to_the_new_rate(timecode, source_rate, rate, first_index, expected):
    time_map = TimeMap(Fraction(rate), range(first_index, 99), 99)
    assert convert_timecode(timecode, Fraction(source_rate), time_map) == expected
