"""Replaced frames, loops, speed ramps, and the scene-change properties of the output."""

from fractions import Fraction

import numpy as np
import pytest
import vapoursynth as vs

import vsrnvfi as rnvfi
from tests.clips import are_frames_equal, core, make_clip, make_pan_clip, measure_shift, read_luma, render_texture

SIZE = 64, 96


def make_shots(*frame_counts, **options):
    images = [render_texture(seed, 3 * n, size=SIZE) for seed, count in enumerate(frame_counts) for n in range(count)]
    return make_clip(images, **options)


def fail_on_frames(clip, indices):
    def check_frame(n, f):
        if n in indices:
            raise RuntimeError("bad sector")
        return f

    return clip.std.ModifyFrame(clip, check_frame)


def list_marked_frames(clip):
    props = [dict(frame.props) for frame in clip.frames()]
    return [[n for n, item in enumerate(props) if item.get(name)] for name in ("_SceneChangeNext", "_SceneChangePrev")]


def test_replaced_frames_are_rebuilt_at_their_times_without_being_requested():
    clip, damaged = make_pan_clip([3 * n for n in range(12)], size=SIZE), [7, 2, 5, 6, 9]
    output = rnvfi.ReplaceFrames(fail_on_frames(clip, damaged), np.array(damaged))
    assert (output.num_frames, output.fps) == (12, 24)
    for n in range(12):
        if n in damaged:
            assert measure_shift(read_luma(output, n), 3 * n) == pytest.approx(3 * n, abs=0.3)
            assert output.get_frame(n).props["RNVFINew"] == 1
        else:
            assert np.array_equal(read_luma(output, n), read_luma(clip, n))


def test_replaced_frames_follow_timecodes():
    times = [0, 2, 3, 6, 8]
    clip = make_pan_clip([2 * time for time in times], size=SIZE)
    output = rnvfi.ReplaceFrames(clip, [2], timecodes=[time / 50 for time in times])
    assert measure_shift(read_luma(output, 2), 6) == pytest.approx(6, abs=0.3)
    assert Fraction(*(output.get_frame(2).props[name] for name in ("_DurationNum", "_DurationDen"))) == Fraction(3, 50)


def test_replaced_frames_repeat_the_nearest_frame_at_cuts_and_ends():
    clip = make_shots(6, 6)
    output = rnvfi.ReplaceFrames(clip, [0, 1, 5, 6, 11])
    assert all(are_frames_equal(output, n, clip, nearest) for n, nearest in ((0, 2), (1, 2), (5, 4), (6, 7), (11, 10)))


@pytest.mark.parametrize(("marked", "name", "expected"), [(1, "_SceneChangeNext", 4), (4, "_SceneChangePrev", 1)])
def test_a_mark_decides_the_shot_of_replaced_frames(marked, name, expected):
    clip = make_shots(6, props=[{name: 1} if n == marked else {} for n in range(6)])
    assert all(are_frames_equal(rnvfi.ReplaceFrames(clip, [2, 3]), n, clip, expected) for n in (2, 3))


def test_replacement_works_on_an_endless_clip_with_a_long_run():
    clip = core.std.BlankClip(width=32, height=32, format=vs.GRAY8, length=2**27, color=77)
    output = rnvfi.ReplaceFrames(clip, [*range(5, 20_000), *range(10**6, 10**8, 10**4)])
    assert all(are_frames_equal(output, n, clip, 0) for n in (9000, 10**6, 2**27 - 1))
    assert are_frames_equal(rnvfi.ReplaceFrames(clip, []), 3, clip, 3)


@pytest.mark.parametrize(
    ("frames", "message"),
    [([1, 4, -1], "has 4, -1, but"), ([1.5, True], "has 1.5, True,"), (2, "not 2"), (range(4), "all 4 frames")],
)
def test_bad_frame_numbers_are_named(frames, message):
    with pytest.raises(vs.Error, match=f"^ReplaceFrames: frames .*{message}"):
        rnvfi.ReplaceFrames(make_shots(4), frames)


@pytest.mark.parametrize("options", [{"factor": 2}, {"fps": 48, "timecodes": [n / 24 for n in range(8)]}])
def test_a_loop_equals_the_middle_of_a_repeated_clip(options):
    shifts = 8 * np.cos(np.arange(8) * np.pi / 4 + 0.4)
    clip = make_pan_clip(shifts, size=SIZE, props=[{"_SceneChangePrev": int(n == 0)} for n in range(8)])
    output = rnvfi.Interpolate(clip, loop=True, **options)
    repeated = rnvfi.Interpolate(make_pan_clip(shifts, size=SIZE) * 3, 2)
    assert (output.num_frames, output.fps) == (16, 48)
    assert all(are_frames_equal(output, n, repeated, 16 + n) for n in (0, 1, 13, 14, 15))
    assert list_marked_frames(output) == [[], []]


@pytest.mark.parametrize("options", [{"factor": 2.5}, {"fps": 60}])
def test_a_loop_has_equal_steps_where_the_rate_does_not_divide_it(options):
    output = rnvfi.Interpolate(make_pan_clip([0, 2, 1], size=(16, 16)), loop=True, **options)
    assert output.fps == 60
    assert [frame.props["RNVFIPosition"] for frame in output.frames()] == [3 * n / 8 for n in range(8)]
    assert {(frame.props["_DurationNum"], frame.props["_DurationDen"]) for frame in output.frames()} == {(1, 60)}


def test_a_cut_at_the_wrap_of_a_loop_is_held_and_marked():
    clip = make_shots(3, 3)
    output = rnvfi.Interpolate(clip, 2, loop=True)
    assert are_frames_equal(output, 11, clip, 5)
    assert list_marked_frames(output) == [[5, 11], [0, 6]]
    assert are_frames_equal(rnvfi.Interpolate(clip[0], 2, loop=True), 1, clip, 0)


@pytest.mark.parametrize(
    ("options", "last_of_shot"),
    [({"factor": 2}, 9), ({"factor": 2.5}, 12), ({"factor": 1}, 4), ({"factor": 0.25}, 1), ({"dedup": True}, 9)],
)
def test_detected_cuts_are_marked_on_the_frames_beside_them(options, last_of_shot):
    assert list_marked_frames(rnvfi.Interpolate(make_shots(5, 5), **options)) == [[last_of_shot], [last_of_shot + 1]]


def test_cuts_are_marked_on_a_frame_requested_alone_and_in_reverse_but_not_when_ignored():
    clip = make_shots(3, 3)
    assert rnvfi.Interpolate(clip, 2).get_frame(6).props["_SceneChangePrev"] == 1
    assert list_marked_frames(rnvfi.Retime(clip, [4, 3.5, 3, 2, 1])) == [[2], [3]]
    assert list_marked_frames(rnvfi.Interpolate(clip, 2, cuts="ignore")) == [[], []]


def test_ramp_positions_follow_the_keyframes_and_cover_the_clip():
    clip = core.std.BlankClip(width=16, height=16, length=7 * 24, fpsnum=24)
    positions = rnvfi.compute_ramp_positions(clip, "0s=1,2s=0.25,5s=1")
    assert len(positions) == rnvfi.Retime(clip, positions).num_frames == 24 * (5 + 7.5 + 2)
    assert (positions[0], positions[5 * 24], positions[-1]) == (0, 48, clip.num_frames - 1)
    assert np.diff(np.array(positions, float))[[0, 120, 320]] == pytest.approx([1, 0.25, 1], abs=0.01)
    timecodes = [Fraction(n, 12) for n in range(clip.num_frames)]
    assert rnvfi.compute_ramp_positions(clip, "0s=2", fps=48, timecodes=timecodes)[:3] == [0, 0.5, 1]
    with pytest.raises(vs.Error, match="keyframes has '2s=0'"):
        rnvfi.compute_ramp_positions(clip, "0s=1,2s=0")
