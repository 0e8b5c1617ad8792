"""Scene changes, illumination changes and duplicate frames."""

import numpy as np
import pytest
from scipy.ndimage import uniform_filter1d

import vsrnvfi as rnvfi
from tests.clips import (
    HEIGHT,
    WIDTH,
    are_frames_equal,
    compress_images,
    compute_mean_error,
    crop_borders,
    make_clip,
    make_pan_clip,
    measure_shift,
    read_luma,
    render_disc,
    render_text_masks,
    render_texture,
)


def render_shot(seed, frame_count=3, speed=4):
    return [render_texture(seed, speed * n) for n in range(frame_count)]


def is_held(output, n):
    return are_frames_equal(output, n, output, n - 1)


@pytest.mark.parametrize("gain", [1, 0.08])
def test_no_frame_mixes_two_shots(gain):
    output = rnvfi.Interpolate(make_clip([image * gain for image in render_shot(0) + render_shot(1)]), 4)
    assert [n for n in range(1, 21) if is_held(output, n)] == [9, 10, 11]


def test_two_shots_of_one_room_are_a_cut():
    room = render_texture(size=(2 * HEIGHT, 2 * WIDTH))
    wide = [room[::2, 2 * n :][:, : 2 * WIDTH - 8 : 2][:, :180] for n in range(3)]
    close = [room[100:, 150 + n :][:HEIGHT, :180] for n in range(3)]
    assert is_held(rnvfi.Interpolate(make_clip(wide + close)), 5)


def test_a_jump_cut_in_front_of_one_background_is_a_cut_and_continuous_change_is_not():
    def render_scene(subject, n):
        return np.where(render_disc(96, 64, 62) > 0, render_texture(subject, 2 * n), render_texture(0))

    jump = rnvfi.Interpolate(make_clip([render_scene(1 + n // 4, n) for n in range(8)]))
    busy = rnvfi.Interpolate(make_clip([render_scene(1 + n, n) for n in range(8)]))
    assert [n for n in range(1, 14, 2) if is_held(jump, n)] == [7]
    assert not is_held(busy, 7)


def test_a_cut_between_flat_colours_is_held_and_a_fade_is_not():
    output = rnvfi.Interpolate(make_clip([np.full((32, 32), level / 255) for level in (20, 200, 206)]))
    assert [round(read_luma(output, n).mean() * 255) for n in (1, 3)] == [20, 203]


def test_a_cut_is_found_inside_bars_and_under_a_subtitle():
    letters, outline = render_text_masks()
    images = [
        np.where(outline, letters, np.pad(image[16:-16], ((16, 16), (0, 0))))
        for image in render_shot(0) + render_shot(1)
    ]
    assert is_held(rnvfi.Interpolate(make_clip(images)), 5)


def test_nothing_leaks_across_a_cut():
    output, other_end, other_start = (
        rnvfi.Interpolate(make_clip(render_shot(a) + render_shot(b)), 3) for a, b in ((0, 1), (0, 2), (3, 1))
    )
    assert all(are_frames_equal(output, n, other_end, n) for n in range(9))
    assert all(are_frames_equal(output, n, other_start, n) for n in range(9, 18))


def test_a_cut_can_be_blended_or_ignored():
    clip = make_clip(render_shot(0) + render_shot(1))
    mix = read_luma(clip, 2) * 0.75 + read_luma(clip, 3) * 0.25
    assert np.abs(read_luma(rnvfi.Interpolate(clip, 4, cuts="blend"), 9) - mix).max() * 255 < 0.51
    ignored = read_luma(rnvfi.Interpolate(clip, 4, cuts="ignore"), 9)
    assert min(compute_mean_error(ignored, mix), compute_mean_error(ignored, read_luma(clip, 2))) > 1


def test_a_whip_pan_is_not_a_cut():
    def render_blurred(x):
        return uniform_filter1d(render_texture(0, x), 20, axis=1)

    output = rnvfi.Interpolate(make_clip([render_blurred(40 * n) for n in range(4)]))
    assert compute_mean_error(crop_borders(read_luma(output, 3)), crop_borders(render_blurred(60))) < 4


@pytest.mark.parametrize("speed", [0, 6])
@pytest.mark.parametrize(
    "exposures",
    [
        [(1, 0), (1, 0), (1.3, 0.15), (1, 0)],
        [(0.5, 0), (0.5, 0), (1, 0.2), (1, 0.2)],
        [(1, 0), (0.7, 0), (0.4, 0), (0.1, 0)],
    ],
)
def test_a_flash_or_a_fade_is_not_a_cut_and_causes_no_false_motion(exposures, speed):
    images = [(render_texture(0, speed * n) * 0.7) * gain + offset for n, (gain, offset) in enumerate(exposures)]
    gain, offset = np.mean(exposures[1:3], 0)
    actual, expected = (
        crop_borders(read_luma(rnvfi.Interpolate(make_clip(images)), 3)),
        crop_borders(render_texture(0, speed * 1.5) * 0.7 * gain + offset),
    )
    assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.98
    assert compute_mean_error(actual, expected) < 0.2 * compute_mean_error(*images[1:3]) + 1


def test_a_dissolve_is_not_a_cut():
    def render_dissolve(n):
        return render_texture(0) * (1 - n / 6) + render_texture(1) * n / 6

    output = rnvfi.Interpolate(make_clip([render_dissolve(n) for n in range(7)]))
    assert all(compute_mean_error(read_luma(output, n), render_dissolve(n / 2)) < 1.5 for n in range(1, 12, 2))


@pytest.mark.parametrize(
    "scene_change_props",
    [{2: "_SceneChangeNext"}, {3: "_SceneChangePrev"}, {2: "_SceneChangeNext", 3: "_SceneChangePrev"}],
)
def test_marked_cuts_are_respected_and_marked_where_the_picture_changes(scene_change_props):
    output = rnvfi.Interpolate(
        make_clip(
            render_shot(0, 6), props=[{scene_change_props[n]: 1} if n in scene_change_props else {} for n in range(6)]
        ),
        3,
    )
    assert [n for n in range(1, 16) if is_held(output, n)] == [7, 8]
    assert [n for n, frame in enumerate(output.frames()) if frame.props.get("_SceneChangeNext")] == [8]
    if 3 in scene_change_props:
        assert [n for n, frame in enumerate(output.frames()) if frame.props.get("_SceneChangePrev")] == [9]


def test_motion_is_uniform_at_the_ends_of_a_shot():
    output = rnvfi.Interpolate(make_clip(render_shot(0, 3, 8) + render_shot(1, 3, 8)))
    for n, seed, expected in ((1, 0, 4), (3, 0, 12), (7, 1, 4), (9, 1, 12)):
        assert measure_shift(read_luma(output, n), expected, seed) == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize("frame_count", [1, 2, 3])
@pytest.mark.parametrize("dedup", [False, True])
def test_short_clips_and_shots_work(frame_count, dedup):
    alone = rnvfi.Interpolate(make_clip(render_shot(0, frame_count)), dedup=dedup)
    between = rnvfi.Interpolate(make_clip(render_shot(1) + render_shot(0, frame_count) + render_shot(2)), dedup=dedup)
    assert alone.num_frames == 2 * frame_count
    for n in range(2 * frame_count):
        expected = min(2 * n, 4 * (frame_count - 1))
        assert measure_shift(read_luma(alone, n), expected) == pytest.approx(expected, abs=0.3)
        assert are_frames_equal(alone, n, between, 6 + n)


def make_noisy_pan(shifts, noise):
    random = np.random.default_rng(0)
    return make_clip([render_texture(0, x) + random.normal(0, noise / 255, (HEIGHT, WIDTH)) for x in shifts])


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("shifts", [[0, 0, 8, 8, 16, 16], [0, 0, 0, 9, 9, 9], [0, 6, 12, 12, 24, 30]])
def test_duplicates_are_held_with_no_overshoot(shifts, noise):
    output = rnvfi.Interpolate(make_noisy_pan(shifts, noise), 4)
    measured_shifts = np.array(
        [measure_shift(read_luma(output, n), np.interp(n / 4, range(6), shifts), search_radius=3) for n in range(21)]
    )
    assert np.diff(measured_shifts).min() > -0.1
    for frame in range(5):
        if shifts[frame] == shifts[frame + 1]:
            assert np.abs(measured_shifts[4 * frame : 4 * frame + 5] - shifts[frame]).max() < 0.1


@pytest.mark.parametrize("noise", [0, 1])
@pytest.mark.parametrize("factor", [1, 2])
@pytest.mark.parametrize("times", [[0, 0, 2, 2, 4, 4, 6], [0, 0, 0, 3, 3, 5, 5, 5, 5, 9], [0, 1, 2, 2, 4, 5]])
def test_dedup_spreads_the_motion_evenly(times, factor, noise):
    clip = make_noisy_pan([3 * time for time in times], noise)
    output = rnvfi.Interpolate(clip, factor, dedup=True)
    assert output.num_frames == factor * len(times)
    assert all(are_frames_equal(output, factor * time, clip, time) for time in times)
    for n in range(factor * times[-1]):
        assert measure_shift(read_luma(output, n), 3 * n / factor, search_radius=3) == pytest.approx(
            3 * n / factor, abs=0.4
        )


def test_dedup_detects_duplicates_after_lossy_compression():
    clip = make_clip(compress_images([render_texture(0, 6 * (n // 2)) for n in range(12)]))
    assert [frame.props["RNVFINew"] for frame in rnvfi.Interpolate(clip, 1, dedup=True).frames()] == [0, 1] * 5 + [0, 0]


def test_dedup_keeps_a_long_hold():
    clip = make_pan_clip([0, 4, 4, 4, 4, 4, 8])
    output = rnvfi.Interpolate(clip, 2, dedup=True)
    assert all(are_frames_equal(output, n, clip, 1) for n in range(2, 11))
    assert measure_shift(read_luma(output, 11), 6) == pytest.approx(6, abs=0.3)


def test_dedup_does_not_interpolate_across_a_cut():
    clip = make_clip([render_texture(0), render_texture(0), render_texture(1), render_texture(1), render_texture(1, 8)])
    output = rnvfi.Interpolate(clip, 2, dedup=True)
    assert all(are_frames_equal(output, n, clip, 0) for n in range(4))
    assert measure_shift(read_luma(output, 6), 4, seed=1) == pytest.approx(4, abs=0.3)
