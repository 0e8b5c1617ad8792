"""Rates, lengths, durations and the other frame properties."""

from fractions import Fraction

import numpy as np
import pytest
import vapoursynth as vs

import vsrnvfi as rnvfi
from tests.clips import (
    HEIGHT,
    WIDTH,
    core,
    make_clip,
    make_pan_clip,
    measure_shift,
    read_luma,
    read_planes,
    render_disc,
    render_texture,
)

FILM_RATE = Fraction(24000, 1001)
START_TIMES = [Fraction(ms, 1000) for ms in (0, 30, 90, 120, 180, 200)]
DURATIONS = [Fraction(ms, 1000) for ms in (30, 60, 30, 60, 20, 20)]


def make_blank_clip(length, fps=FILM_RATE):
    return core.std.BlankClip(width=16, height=16, length=length, fpsnum=fps.numerator, fpsden=fps.denominator)


def read_duration(frame):
    return Fraction(frame.props["_DurationNum"], frame.props["_DurationDen"])


def make_variable_rate_clip(fps=0, compute_position=lambda time: 150 * time):
    props = [{"_DurationNum": d.numerator, "_DurationDen": d.denominator} for d in DURATIONS]
    return make_pan_clip([compute_position(float(start)) for start in START_TIMES], fps=fps, props=props)


def test_a_two_hour_film_keeps_its_duration():
    output = rnvfi.Interpolate(make_blank_clip(172_627), fps=60)
    assert (output.num_frames, output.fps) == (432_000, 60)
    assert abs(output.num_frames / output.fps - 172_627 / FILM_RATE) < 1 / output.fps
    assert read_duration(output.get_frame(431_999)) == Fraction(1, 60)


@pytest.mark.parametrize(
    ("options", "rate"),
    [
        ({}, FILM_RATE * 2),
        ({"factor": 2.5}, FILM_RATE * 5 / 2),
        ({"factor": Fraction(5, 2)}, FILM_RATE * 5 / 2),
        ({"factor": "5/2"}, FILM_RATE * 5 / 2),
        ({"factor": np.int64(3)}, FILM_RATE * 3),
        ({"factor": 1 / 3}, FILM_RATE / 3),
        ({"factor": 1}, FILM_RATE),
        ({"factor": 1000}, FILM_RATE * 1000),
        ({"fps": 60}, 60),
        ({"fps": 12.5}, Fraction(25, 2)),
        ({"fps": 59.94}, Fraction(60000, 1001)),
        ({"fps": "59.94"}, Fraction(60000, 1001)),
        ({"fps": 60000 / 1001}, Fraction(60000, 1001)),
        ({"fps": "60000/1001"}, Fraction(60000, 1001)),
        ({"fps": 29.97}, Fraction(30000, 1001)),
        ({"fps": 23.976}, FILM_RATE),
        ({"fps": 119.88}, Fraction(120000, 1001)),
    ],
)
def test_rates_are_exact(options, rate):
    output = rnvfi.Interpolate(make_blank_clip(100), **options)
    assert (output.fps, output.num_frames) == (rate, -(-100 * rate // FILM_RATE))
    assert (
        read_duration(output.get_frame(1))
        == read_duration(output.get_frame(output.num_frames - 1))
        == 1 / Fraction(rate)
    )


def test_a_lower_rate_shows_each_frames_own_instant():
    output = rnvfi.Interpolate(make_pan_clip(range(0, 40, 4), fps=60), fps=24)
    assert [measure_shift(read_luma(output, n), 10 * n) for n in range(4)] == pytest.approx([0, 10, 20, 30], abs=0.3)


@pytest.mark.parametrize("time_source", ["list", "floats", "file", "durations"])
def test_uneven_frames_convert_to_a_constant_rate(time_source, tmp_path):
    def compute_position(time):
        return 100 * time + 900 * time**2

    file = tmp_path / "times.txt"
    file.write_text("\ufeff# timecode format v2\r\n\r\n" + "".join(f" {float(s * 1000):.3f}\r\n" for s in START_TIMES))
    timecodes = {"list": START_TIMES, "floats": np.array(START_TIMES, float) + 10, "file": file, "durations": None}[
        time_source
    ]
    output = rnvfi.Interpolate(
        make_variable_rate_clip(0 if time_source == "durations" else 30, compute_position), fps=100, timecodes=timecodes
    )
    assert (output.fps, output.num_frames) == (100, 22)
    for n in range(3, 19):
        assert measure_shift(read_luma(output, n), compute_position(n / 100), search_radius=2) == pytest.approx(
            compute_position(n / 100), abs=0.5
        )


@pytest.mark.parametrize("factor", [2, Fraction(5, 2), Fraction(1, 6), Fraction(2, 3)])
def test_uneven_durations_are_subdivided(factor):
    output = rnvfi.Interpolate(make_variable_rate_clip(), factor)
    assert output.fps == 0
    assert sum(map(read_duration, output.frames())) == sum(DURATIONS)


def test_new_frames_have_correct_properties():
    props = [{"_AbsoluteTime": n / 24, "_PictType": "I", "Name": n} for n in range(3)]
    frames = [dict(frame.props) for frame in rnvfi.Interpolate(make_pan_clip([0, 3, 6], props=props), 3).frames()]
    assert [frame["Name"] for frame in frames] == [0, 0, 1, 1, 1, 2, 2, 2, 2]
    assert [frame["RNVFINew"] for frame in frames] == [0, 1, 1] * 3
    assert [frame["RNVFIPosition"] for frame in frames] == [n / 3 for n in range(9)]
    for frame in frames:
        assert ("_AbsoluteTime" in frame) == ("_PictType" in frame) == (not frame["RNVFINew"])


def test_a_held_frame_has_the_properties_of_its_own_shot():
    clip = make_clip([render_texture(0), render_texture(1)], props=[{"Name": 0}, {"Name": 1}])
    assert [frame.props["Name"] for frame in rnvfi.Interpolate(clip, 4).frames()] == [0] * 4 + [1] * 4


@pytest.mark.parametrize("n", [0, 1])
def test_interlaced_frames_are_rejected(n):
    with pytest.raises(vs.Error, match=r"Deinterlace first.*SetFieldBased\(0\)"):
        rnvfi.Interpolate(make_pan_clip([0, 2]).std.SetFieldBased(2)).get_frame(n)


def test_retime_shows_the_positions_at_the_clips_rate():
    positions = [0, 0.25, 1.5, 3, 2.75, Fraction(1, 3)]
    output = rnvfi.Retime(make_pan_clip([0, 8, 16, 24], props=[{"_AbsoluteTime": 1.0}] * 4), iter(positions))
    assert (output.fps, output.num_frames) == (24, 6)
    for n, position in enumerate(positions):
        frame = output.get_frame(n)
        assert measure_shift(read_luma(output, n), 8.0 * position) == pytest.approx(8.0 * position, abs=0.3)
        assert read_duration(frame) == Fraction(1, 24) and "_AbsoluteTime" not in frame.props


@pytest.mark.parametrize("view", ["flow", "confidence", "range", "null", "blend"])
def test_inspect_gives_a_clip_for_each_view(view):
    balls = [np.maximum(render_texture() * 0.6, render_disc(50 + 20 * n, 64, 20)) for n in range(4)]
    output = rnvfi.Inspect(make_clip(balls), 2, view=view)
    assert (output.format.id, output.width, output.height, output.num_frames, output.fps) == (
        vs.RGB24,
        WIDTH,
        HEIGHT,
        8,
        48,
    )
    assert np.array(read_planes(output, 3)).std((1, 2)).max() > 0
    assert np.array(read_planes(output, 7)).std() == 0
    assert output.get_frame(3).props["RNVFIPosition"] == 1.5


def test_inspect_shows_direction_and_missing_neighbours():
    right, left = (read_planes(rnvfi.Inspect(make_pan_clip([0, speed]), 2, view="flow"), 1) for speed in (6, -6))
    assert right[0].mean() > 0.7 > 0.3 > left[0].mean()
    to_previous, to_next, to_second_next = read_planes(
        rnvfi.Inspect(make_pan_clip([0, 6, 12]), 2, view="confidence"), 1
    )
    assert to_previous.max() == 0 and np.abs(to_next + to_second_next - 1).max() < 0.01
