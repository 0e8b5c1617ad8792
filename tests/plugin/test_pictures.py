"""The pixels of new frames."""

import numpy as np
import pytest
import vapoursynth as vs
from scipy import ndimage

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
    read_planes,
    render_colour_planes,
    render_disc,
    render_text_masks,
    render_texture,
)

FORMATS = [
    *(vs.GRAY8, vs.GRAY16, vs.GRAYS, vs.RGB24, vs.RGB30, vs.RGBH, vs.RGBS, vs.YUV444P16, vs.YUV444PS, vs.YUV444PH),
    *(vs.YUV422P10, vs.YUV420P8, vs.YUV420P10, vs.YUV420P12, vs.YUV440P8, vs.YUV411P8, vs.YUV410P8),
]


def interpolate_midpoint(images, format_id=vs.GRAY8, **options):
    """Return the planes halfway between the second and the third image."""
    return read_planes(rnvfi.Interpolate(make_clip(images, format_id), 2, **options), 3)


@pytest.mark.parametrize("format_id", [vs.YUV420P8, vs.RGBS])
def test_source_frames_pass_through_bit_exact(format_id):
    clip = make_clip([render_colour_planes(3 * n, format_id) for n in range(5)], format_id)
    output = rnvfi.Interpolate(clip, "5/2")
    assert all(are_frames_equal(output, 5 * n, clip, 2 * n) for n in range(3))


@pytest.mark.parametrize("format_id", [vs.YUV444P8, vs.YUV444P16, vs.RGBS])
@pytest.mark.parametrize(
    "image", [render_texture(), np.tile(np.linspace(0, 1, WIDTH), (HEIGHT, 1)), *np.ones((2, 8, 8)) * [[[0]], [[1]]]]
)
def test_a_static_image_is_repeated_exactly(image, format_id):
    clip = make_clip([[image] * 3] * 4, format_id)
    output = rnvfi.Interpolate(clip, 3)
    assert all(are_frames_equal(output, n, clip, 0) for n in range(output.num_frames))


@pytest.mark.parametrize("slope", [0.3, 1.3])
def test_a_slow_pan_over_fine_texture_keeps_its_brightness_and_sharpness(slope):
    images = [render_texture(0, n, slope=slope) for n in range(4)]
    actual, expected = crop_borders(interpolate_midpoint(images)[0]), crop_borders(render_texture(0, 1.5, slope=slope))
    assert abs(actual.mean() - expected.mean()) * 255 < 0.25
    assert np.abs(np.diff(actual)).mean() == pytest.approx(np.abs(np.diff(crop_borders(images[1]))).mean(), rel=0.1)


@pytest.mark.parametrize("seed", [0, 9])
def test_motion_that_cannot_be_followed_is_not_speckled(seed):
    textures = (render_texture(seed + n, size=(144, 320), slope=2) for n in range(4))
    images = [ndimage.gaussian_filter((texture > 0.5) * 0.7 + 0.1, 3) for texture in textures]
    actual = interpolate_midpoint(images, cuts="ignore")[0]
    assert (np.abs(actual - ndimage.median_filter(actual, 5)) * 255 > 16).mean() < 0.004


def test_a_pan_that_reverses_on_a_source_frame_is_followed_at_4x():
    def compute_position(time):
        return 8 * (time - 2) ** 2  # a straight line would be 2 pixels off

    output = rnvfi.Interpolate(make_pan_clip([compute_position(n) for n in range(5)]), 4)
    for n in range(4, 13):
        assert measure_shift(read_luma(output, n), compute_position(n / 4)) == pytest.approx(
            compute_position(n / 4), abs=1
        )


@pytest.mark.parametrize("shifts", [(0, 8, 16, 32), (0, 16, 24, 32), (0, 8, 24, 32), (0, 12, 20, 32)])
def test_a_uniform_pan_stays_uniform_beside_a_dropped_frame(shifts):
    """As in 30 fps footage that was decimated to 24. Curves through all four frames miss the first two by a pixel."""
    output = rnvfi.Interpolate(make_pan_clip([2 * x for x in shifts]), 4)
    for n in (5, 6, 7):
        expected = 2 * np.interp(n / 4, range(4), shifts)
        assert measure_shift(read_luma(output, n), expected) == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize("preset", ["fast", "best"])
def test_every_preset_follows_a_diagonal_pan(preset):
    actual = interpolate_midpoint([render_texture(0, 10 * n, -6 * n, slope=1.8) for n in range(4)], preset=preset)[0]
    assert compute_mean_error(crop_borders(actual), crop_borders(render_texture(0, 15, -9, slope=1.8))) < 1


def test_colour_tags_change_nothing_and_are_kept():
    clip = make_clip([render_colour_planes(4 * n, vs.YUV420P8) for n in range(4)], vs.YUV420P8)
    untagged = rnvfi.Interpolate(clip)
    assert "_Matrix" not in untagged.get_frame(3).props
    for matrix in (1, 6, 9):
        output = rnvfi.Interpolate(
            clip.std.SetFrameProps(_Matrix=matrix, _Transfer=16, MasteringDisplayMaxLuminance=1e3)
        )
        props = output.get_frame(3).props
        assert are_frames_equal(output, 3, untagged, 3)
        assert (props["_Matrix"], props["_Transfer"], props["MasteringDisplayMaxLuminance"]) == (matrix, 16, 1e3)


@pytest.mark.parametrize(("format_id", "step"), [(vs.GRAY10, 1 / 1020), (vs.GRAY16, 1 / 65280)])
def test_a_shallow_ramp_has_no_banding(format_id, step):
    def render_ramp(x):
        return np.tile(0.8 + (np.arange(WIDTH) - x) * step, (HEIGHT, 1))

    actual = interpolate_midpoint([render_ramp(4 * n) for n in range(4)], format_id)[0]
    assert np.abs(crop_borders(actual - render_ramp(6))).max() <= 1.01 * step
    assert np.diff(crop_borders(actual)).max() <= 2.01 * step


def test_float_rgb_keeps_its_range():
    def render_hdr(x):
        return [np.clip((plane - 0.3) * 16, -0.1, 8) for plane in render_colour_planes(x, vs.RGBS)]

    actual = interpolate_midpoint([render_hdr(4 * n) for n in range(4)], vs.RGBS)
    for plane, expected in zip(actual, render_hdr(6), strict=True):
        assert plane.max() > 7.8 and plane.min() < -0.05
        assert compute_mean_error(crop_borders(plane), crop_borders(expected)) < 8 * 2


@pytest.mark.parametrize("invalid_value", [np.nan, np.inf, -np.inf, 1e30])
def test_one_invalid_pixel_affects_only_its_neighbourhood(invalid_value):
    images = [render_colour_planes(4 * n, vs.RGBS) for n in range(4)]
    clean = np.array(interpolate_midpoint(images, vs.RGBS))
    images[1][0][64, 96] = invalid_value
    actual = np.array(interpolate_midpoint(images, vs.RGBS))
    assert np.isfinite(actual).all()
    assert np.abs(actual - clean)[:, render_disc(96, 64, 32) == 0].mean() * 255 < 0.25


def test_a_non_finite_pixel_is_not_copied_into_a_held_frame():
    image = render_texture()
    image[5, 5] = np.nan
    output = rnvfi.Interpolate(make_clip([image, image], vs.GRAYS))
    assert [np.isfinite(read_luma(output, n)).all() for n in range(4)] == [False, True, False, True]


@pytest.mark.parametrize("is_pillarbox", [False, True])
def test_the_edge_of_a_bar_is_exact_where_the_picture_is_as_dark(is_pillarbox):
    def render_image(n):
        image = (render_texture(3, 9 * n, 5 * n) * 3 - 0.9).clip(16 / 255, 1)
        image[:17] = image[-23:] = 16 / 255
        return image.T if is_pillarbox else image

    actual = interpolate_midpoint([render_image(n) for n in range(4)])[0]
    actual = actual.T if is_pillarbox else actual
    assert (np.concatenate([actual[:17], actual[-23:]]) == 16 / 255).all()


def test_a_ball_that_turns_over_a_flat_background_is_not_cut_by_a_bar():
    actual = interpolate_midpoint([render_disc(80 + 8 * n, 40 + 12 * (n - 1.5) ** 2, 10) for n in range(4)])[0]
    assert actual[32, 92] > 0.5


def test_a_flat_background_is_not_detected_as_bars():
    actual = interpolate_midpoint([0.3 + 0.6 * render_disc(30 + 44 * n, 63.5, 20) for n in range(4)])[0]
    assert actual[render_disc(96, 63.5, 18) == 1].min() > 0.7


def test_super_whites_and_sub_blacks_survive():
    def render_high_contrast(x):
        return np.clip((render_texture(0, x, slope=2) - 0.5) * 4 + 0.5, 4 / 255, 250 / 255)

    clip = make_clip([render_high_contrast(4 * n) for n in range(4)]).std.SetFrameProps(_Range=0)
    actual, expected = (
        crop_borders(read_luma(rnvfi.Interpolate(clip), 3)) * 255,
        crop_borders(render_high_contrast(6)) * 255,
    )
    assert np.median(actual[expected > 249]) == 250 and np.median(actual[expected < 5]) == 4


@pytest.mark.parametrize("format_id", FORMATS)
def test_every_format_is_preserved_and_all_planes_move(format_id):
    output = rnvfi.Interpolate(
        make_clip([render_colour_planes(8 * n, format_id, y=4 * n) for n in range(4)], format_id)
    )
    assert output.format.id == format_id
    for plane, expected in zip(read_planes(output, 3), render_colour_planes(12, format_id, y=6), strict=True):
        assert compute_mean_error(crop_borders(plane), crop_borders(expected)) < 2


@pytest.mark.parametrize("location", range(6))
def test_chroma_stays_at_its_siting(location):
    clip = make_clip([render_colour_planes(6 * n, vs.YUV420P8) for n in range(4)], vs.YUV420P8)
    output = rnvfi.Interpolate(clip.std.SetFrameProps(_ChromaLocation=location))
    assert output.get_frame(3).props["_ChromaLocation"] == location
    assert (
        compute_mean_error(
            crop_borders(read_planes(output, 3)[1]), crop_borders(render_colour_planes(9, vs.YUV420P8)[1])
        )
        < 1.5
    )


def test_colour_moves_over_flat_luma():
    def render_image(x):
        return [np.full((HEIGHT, WIDTH), 0.5), *render_colour_planes(x, vs.YUV420P8)[1:]]

    assert (
        compute_mean_error(
            crop_borders(interpolate_midpoint([render_image(8 * n) for n in range(4)], vs.YUV420P8)[1]),
            crop_borders(render_image(12)[1]),
        )
        < 2
    )


@pytest.mark.parametrize("size", [(1078, 1918), (405, 721), (1920, 1080), (16, 16), (2, 2), (1, 1), (3, 500)])
def test_any_size_works_up_to_its_edges(size):
    scene = render_texture(size=(size[0] + 8, size[1] + 8), slope=1.8)
    images = [scene[: size[0], 6 - n : 6 - n + size[1]] for n in range(7)]
    error = np.abs(interpolate_midpoint(images[::2])[0] - images[3]) * 255
    one_pixel_shift_error = compute_mean_error(images[2], images[3])
    assert (
        max(error[0].mean(), error[-1].mean(), error[:, 0].mean(), error[:, -1].mean())
        < 1.5 * one_pixel_shift_error + 1
    )


def test_8k_works():
    small = make_pan_clip([0, 2], size=(135, 256))
    output = rnvfi.Interpolate(small.resize.Bicubic(8192, 4320))
    assert measure_shift(read_luma(output.resize.Bicubic(256, 135), 1), 1) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("active_area", [np.s_[21:-21, :], np.s_[:, 27:-27]])
def test_bars_around_a_fast_pan_stay_exactly(active_area):
    def render_letterboxed(n):
        image = np.full((HEIGHT, WIDTH), 16 / 255)
        image[active_area] = render_texture(0, 18 * n, 8 * n)[active_area] * 0.6 + 0.3
        return image

    actual, bar_mask = (
        interpolate_midpoint([render_letterboxed(n) for n in range(4)])[0],
        np.ones((HEIGHT, WIDTH), bool),
    )
    bar_mask[active_area] = False
    assert (np.rint(actual[bar_mask] * 255) == 16).all()
    assert compute_mean_error(actual[active_area], render_letterboxed(1.5)[active_area]) < 4
    assert actual[active_area].min() > 48 / 255  # no black is warped into the active area


@pytest.mark.parametrize("lossy", [False, True])
@pytest.mark.parametrize(("size", "speed"), [((180, 320), (14, 6)), ((360, 640), (24, 0))])
def test_a_subtitle_stays_static_while_the_scene_moves(lossy, size, speed):
    letters, outline = render_text_masks(size)

    def render_image(n):
        return np.where(outline, letters * 0.85 + 0.07, render_texture(0, speed[0] * n, speed[1] * n, size))

    images = [render_image(n) for n in range(4)]
    images = compress_images(images) if lossy else images
    actual = interpolate_midpoint(images)[0]
    assert compute_mean_error(actual[outline], (images[1] + images[2])[outline] / 2) < 2
    rows = outline.any(1)
    assert compute_mean_error(actual[rows], render_image(1.5)[rows]) < 0.5 * compute_mean_error(
        (images[1] + images[2])[rows] / 2, render_image(1.5)[rows]
    )


def test_a_horizon_that_slides_along_itself_does_not_cut_a_ball():
    def render_image(n):
        below = np.arange(HEIGHT)[:, None] - 63.5
        scene = (
            0.35 + 0.12 * np.sign(below) + (render_texture(0, 10 * n) - 0.5) * np.clip(np.abs(below) / 20 - 0.3, 0, 1)
        )
        return np.maximum(scene, render_disc(96, 64 + 26 * (n - 1.5), 12) * 0.95)

    assert (
        np.quantile(interpolate_midpoint([render_image(n) for n in range(4)])[0][render_disc(96, 64, 10) == 1], 0.1)
        > 0.7
    )


def test_protect_keeps_white_regions_static():
    mask = np.zeros((HEIGHT, WIDTH))
    mask[:40] = 1
    images = [render_texture(0, 8 * n).clip(0, 1) for n in range(4)]
    for protect in (make_clip([mask]), make_clip([mask] * 4, vs.GRAY16), make_clip([mask], vs.GRAYS)):
        actual = interpolate_midpoint(images, protect=protect)[0]
        assert np.abs(actual - (images[1] + images[2]) / 2)[:40].max() * 255 < 1.1
        assert compute_mean_error(crop_borders(actual[48:]), crop_borders(render_texture(0, 12)[48:])) < 1.5


@pytest.mark.parametrize(("period", "speed"), [(8, 2), (12, 4), (16, 7), (24, -10), (40, 16)])
@pytest.mark.parametrize("size", [(128, 192), (360, 640)])
def test_stripes_move_and_do_not_jump_a_period(period, speed, size):
    def render_stripes(x):
        return np.tile(
            0.5 + np.clip(np.sin((np.arange(size[1]) - x) * 2 * np.pi / period), -0.6, 0.6) / 2, (size[0], 1)
        )

    assert (
        compute_mean_error(
            crop_borders(interpolate_midpoint([render_stripes(speed * n) for n in range(4)])[0]),
            crop_borders(render_stripes(1.5 * speed)),
        )
        < 6
    )


@pytest.mark.parametrize("size", [(128, 192), (360, 640), (1080, 1920), (640, 360)])
def test_a_pan_of_a_quarter_of_the_width_is_followed(size):
    speed = size[1] // 8 * 2
    scene = render_texture(size=(size[0], 2 * size[1]))
    images = [scene[:, n * speed // 2 :][:, : size[1]] for n in range(7)]
    assert compute_mean_error(crop_borders(interpolate_midpoint(images[::2])[0]), crop_borders(images[3])) < 3


def make_alpha_clip(colours, alphas):
    return make_clip(colours, vs.RGB24).std.ClipToProp(make_clip(alphas))


def test_alpha_moves_with_the_colour_and_leaves_no_dark_fringe():
    alphas = [render_disc(60 + 9 * n, 64, 24) for n in range(4)]
    output = rnvfi.Interpolate(make_alpha_clip([[(alpha > 0) * 0.9] * 3 for alpha in alphas], alphas))
    alpha = read_luma(output.std.PropToClip(), 3)
    assert compute_mean_error(alpha, render_disc(73.5, 64, 24)) < 1
    assert read_luma(output, 3)[alpha > 0.1].min() > 0.85


def test_a_shape_that_is_only_in_the_alpha_moves():
    alphas = [render_disc(60 + 10 * n, 64, 24) for n in range(4)]
    output = rnvfi.Interpolate(make_alpha_clip([[np.ones((HEIGHT, WIDTH))] * 3] * 4, alphas))
    assert compute_mean_error(read_luma(output.std.PropToClip(), 3), render_disc(75, 64, 24)) < 2


@pytest.mark.parametrize(("radius", "size"), [(5, (128, 192)), (8, (270, 480)), (14, (270, 480))])
@pytest.mark.parametrize("contrast", [0, 0.6])
def test_a_fast_small_ball_appears_on_its_trajectory(radius, size, contrast):
    def render_image(n):
        ball = render_disc(20 + 6 * radius * n, size[0] / 2, radius, size)
        return (0.35 + (render_texture(size=size) - 0.5) * contrast) * (1 - ball) + ball * 0.95

    actual = interpolate_midpoint([render_image(n) for n in range(4)])[0]
    assert actual[render_disc(20 + 9 * radius, size[0] / 2, radius - 1, size) == 1].mean() > 0.75
