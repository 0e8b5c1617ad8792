"""Durations as mpv and BestSource give and read them, and the long frames of screen captures."""

from fractions import Fraction

import pytest

import vsrnvfi as rnvfi
from tests.clips import are_frames_equal, core, make_pan_clip, measure_shift, read_luma

SIZE = 64, 96


def read_duration_terms(frame):
    return frame.props["_DurationNum"], frame.props["_DurationDen"]


@pytest.mark.parametrize("factor", [143.998001 / 23.976025, 59.95100021362305 / 29.97002983093262])
def test_durations_fit_in_32_bits_with_mpvs_float_factor(factor):
    clip = core.std.BlankClip(width=16, height=16, length=4, fpsnum=0)
    output = rnvfi.Interpolate(clip.std.SetFrameProps(_DurationNum=41_708_333, _DurationDen=10**9), factor)
    for numerator, denominator in map(read_duration_terms, output.frames()):
        assert 0 < numerator < 2**31 and 0 < denominator < 2**31
        assert numerator / denominator == pytest.approx(0.041708333 / factor, rel=1e-6)


def test_spliced_clips_whose_last_frames_have_no_duration_convert_to_a_constant_rate():
    def make_source(shifts, rate):
        clip = make_pan_clip(shifts, size=SIZE, fps=rate)
        return clip[:-1] + clip[-1].std.RemoveFrameProps(["_DurationNum", "_DurationDen"])

    output = rnvfi.Interpolate(make_source([0, 4, 8], 25) + make_source([12, 14, 16], 50), fps=100)
    assert (output.fps, output.num_frames) == (100, 18)
    assert [measure_shift(read_luma(output, n), n) for n in (10, 13)] == pytest.approx([10, 13], abs=0.3)


def test_a_long_frame_is_held_and_moves_just_before_the_next_is_due():
    clip = make_pan_clip([0, 4, 8, 16, 20, 24], size=SIZE, fps=30)
    output = rnvfi.Interpolate(clip, fps=60, timecodes=[Fraction(n, 30) for n in (0, 1, 2, 62, 63, 64)])
    assert all(are_frames_equal(output, n, clip, 2) for n in (5, 30, 64, 121, 122))
    assert 10 < measure_shift(read_luma(output, 123), 12) < 14
    assert are_frames_equal(output, 124, clip, 3)


@pytest.mark.parametrize(
    ("ticks", "rate"),
    [
        pytest.param([0, 1, 2, 6, 7, 8], 15, id="three dropped frames, 0.27 s"),
        pytest.param([0, 1, 2, 10, 11, 12], 60, id="seven dropped frames, 0.13 s"),
        pytest.param([0, 1, 2, 3, 4, 5], 1, id="constant 1 fps"),
    ],
)
def test_dropped_frames_and_low_rates_are_not_held(ticks, rate):
    speed = 8 / (ticks[3] - ticks[2])
    clip = make_pan_clip([speed * tick for tick in ticks], size=SIZE, fps=rate)
    output = rnvfi.Interpolate(clip, 2, timecodes=[Fraction(tick, rate) for tick in ticks])
    expected = speed * ticks[2] + 4
    assert measure_shift(read_luma(output, 5), expected) == pytest.approx(expected, abs=0.4)
