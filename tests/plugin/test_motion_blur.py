"""`shutter_angle`."""

import numpy as np
import pytest
import vapoursynth as vs

import vsrnvfi as rnvfi
from tests.clips import (
    are_frames_equal,
    crop_borders,
    make_clip,
    make_pan_clip,
    read_luma,
    read_planes,
    render_colour_planes,
    render_disc,
    render_text_masks,
    render_texture,
)

SIZE = 64, 96


def expose_scene(render, centre, duration):
    return np.mean([render(centre + duration * (step / 32 - 31 / 64)) for step in range(32)], 0)


def compute_psnr(actual, expected):
    return -10 * np.log10(np.mean((actual - expected) ** 2))


def render_pan(time):
    return render_texture(0, 12 * time, 3 * time)


def render_orbit(time):
    return render_texture(0, 14 * np.cos(time * 0.7), 14 * np.sin(time * 0.7))


@pytest.mark.parametrize(
    ("render", "fps", "angle", "indices"),
    [(render_pan, 24, 180, (0, 1, 2, 3)), (render_pan, 120, 360, (6, 7)), (render_orbit, 24, 360, (1, 2))],
)
def test_a_pan_is_close_to_a_true_exposure(render, fps, angle, indices):
    output = rnvfi.Interpolate(make_clip(list(map(render, range(9))), fps=60), fps=fps, shutter_angle=angle)
    for n in indices:
        expected = crop_borders(expose_scene(render, n * 60 / fps, angle / 360 * 60 / fps))
        sharp_psnr = compute_psnr(crop_borders(render(n * 60 / fps)), expected)
        assert compute_psnr(crop_borders(read_luma(output, n)), expected) > max(38, sharp_psnr + 8)


def test_chroma_is_blurred_with_luma():
    clip = make_clip([render_colour_planes(12 * n, vs.YUV420P10) for n in range(5)], vs.YUV420P10)
    for index, plane in enumerate(read_planes(rnvfi.Interpolate(clip, 1, shutter_angle=360), 2)):
        expected = expose_scene(lambda time, index=index: render_colour_planes(12 * time, vs.YUV420P10)[index], 2, 1)
        assert compute_psnr(crop_borders(plane), crop_borders(expected)) > 38


@pytest.mark.parametrize("radius", [7, 20])
def test_an_object_leaves_a_smooth_streak_on_an_unchanged_background(radius):
    def render(time):
        return render_texture() * 0.4 + (0.9 - render_texture() * 0.4) * render_disc(36 + 24 * time, 64, radius)

    clip = make_clip(list(map(render, range(6))))
    actual, expected = read_luma(rnvfi.Interpolate(clip, 2 / 5, shutter_angle=180), 1), expose_scene(render, 2.5, 1.25)
    assert np.abs(actual - expected)[60:69].mean() < 0.025
    assert np.abs(np.diff((actual - expected)[62:67].mean(0))).max() < 0.05
    assert np.array_equal(actual[:30], read_luma(clip, 0)[:30])


def test_static_text_and_bars_get_no_blur_and_cast_no_streak():
    glyphs, outline = render_text_masks()
    is_static = outline | (np.indices(outline.shape)[0] < 16)
    clip = make_clip([np.where(is_static, glyphs, render_pan(n)) for n in range(6)])
    protect = make_clip([is_static * 1.0])
    actual = read_luma(rnvfi.Interpolate(clip, 2 / 5, shutter_angle=180, protect=protect), 1)
    assert np.array_equal(actual[is_static], glyphs[is_static])
    assert abs((actual - expose_scene(render_pan, 2.5, 1.25))[16:20, 32:-32].mean()) < 0.02


@pytest.mark.parametrize("format_id", [vs.GRAY8, vs.GRAYS])
@pytest.mark.parametrize("frame_count", [1, 5])
def test_a_still_is_exact(format_id, frame_count):
    clip = make_pan_clip([0] * frame_count, size=SIZE, format_id=format_id)
    output = rnvfi.Interpolate(clip, 1.5, shutter_angle=360)
    assert all(np.array_equal(read_luma(output, n), read_luma(clip, 0)) for n in range(output.num_frames))


@pytest.mark.parametrize("factor", [0.5, 2])
def test_no_exposure_crosses_a_cut(factor):
    def blur_shots(*seeds):
        clip = make_clip([render_texture(seed, 4 * n, size=SIZE) for seed in seeds for n in range(4)])
        return rnvfi.Interpolate(clip, factor, shutter_angle=360)

    output, cut = blur_shots(0, 1), int(4 * factor)
    assert are_frames_equal(output, cut - 1, blur_shots(0, 2), cut - 1)
    assert are_frames_equal(output, cut, blur_shots(3, 1), cut)


def test_retime_blurs_by_its_speed_and_not_by_its_jumps():
    clip = make_pan_clip(range(0, 48, 4), size=SIZE)
    output = rnvfi.Retime(clip, [11, 10, 9, 2, 2, 2], shutter_angle=180)
    expected = rnvfi.Interpolate(clip, 1, shutter_angle=180)
    assert are_frames_equal(output, 1, expected, 10) and are_frames_equal(output, 2, expected, 9)
    assert are_frames_equal(output, 4, clip, 2) and not are_frames_equal(output, 2, clip, 9)


def test_interpolator_blurs_as_the_filter_does():
    clip = make_clip([render_colour_planes(4 * n, vs.RGB24, SIZE) for n in range(7)], vs.RGB24)
    frames = np.array([list(frame) for frame in clip.frames()])
    actual = rnvfi.Interpolator(device="cpu", shutter_angle=270).interpolate(frames, 0.4)
    expected = rnvfi.Interpolate(clip, 0.4, shutter_angle=270, device="cpu")
    assert np.array_equal(actual, [list(frame) for frame in expected.frames()])


def test_transparent_pixels_leave_no_dark_fringe():
    masks = [render_disc(30 + 10 * n, 32, 14, SIZE) for n in range(5)]
    clip = make_clip([(mask > 0) * 0.8 for mask in masks]).std.ClipToProp(make_clip(masks))
    output = rnvfi.Interpolate(clip, 1, shutter_angle=360)
    alpha = read_luma(output.std.PropToClip(), 2)
    assert np.abs(alpha - expose_scene(lambda time: render_disc(30 + 10 * time, 32, 14, SIZE), 2, 1)).mean() < 0.01
    assert read_luma(output, 2)[alpha > 0.2].min() > 0.7


@pytest.mark.parametrize("angle", [-1, 361, float("nan"), "wide"])
def test_a_bad_angle_is_named(angle):
    with pytest.raises(vs.Error, match=f"shutter_angle .*{angle}"):
        rnvfi.Interpolate(make_pan_clip([0, 1], size=SIZE), shutter_angle=angle)
