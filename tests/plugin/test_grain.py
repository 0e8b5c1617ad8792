"""New frames have the grain of the source frames."""

import numpy as np
import pytest
import vapoursynth as vs
from scipy import ndimage

import vsrnvfi as rnvfi
from tests.clips import HEIGHT, WIDTH, are_frames_equal, crop_borders, make_clip, read_luma, read_planes, render_texture


def render_scene(x):
    return render_texture(0, x, slope=1.7)


def make_grain(seed, sigma=6, size=0):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(HEIGHT, WIDTH)), size)
    return noise * (sigma / 255 / noise.std())


def make_grainy_clip(speed, **options):
    return make_clip([render_scene(speed * n) + make_grain(n, **options) for n in range(5)])


@pytest.mark.parametrize("speed", [0, 5])
@pytest.mark.parametrize(("sigma", "size"), [(6, 0), (4, 0.7)])
@pytest.mark.parametrize(("factor", "indices"), [(4, (5, 6, 7)), (2.5, (3, 4, 6, 7))])
def test_new_frames_have_the_strength_and_size_of_the_grain(speed, sigma, size, factor, indices):
    output, expected = (
        rnvfi.Interpolate(make_grainy_clip(speed, sigma=sigma, size=size), factor),
        make_grain(0, sigma, size),
    )
    for n in indices:
        actual = crop_borders(read_luma(output, n) - render_scene(speed * n / factor))
        assert 0.85 < actual.std() / expected.std() < 1.1
        assert 0.85 < np.diff(actual).std() / np.diff(expected).std() < 1.1


@pytest.mark.parametrize("slope", [0.3, 1.3])
@pytest.mark.parametrize("gain_step", [0, 0.15])
def test_a_clean_clip_gains_no_grain(slope, gain_step):
    clip = make_clip([render_texture(0, 4.3 * n, slope=slope) * (1 - gain_step * n) for n in range(4)])
    assert are_frames_equal(rnvfi.Interpolate(clip), 3, rnvfi.Interpolate(clip, grain=0), 3)


def test_grain_scales_what_is_added():
    clip = make_grainy_clip(5)
    none, half, full = (read_luma(rnvfi.Interpolate(clip, grain=grain), 3) for grain in (0, 0.5, 1))
    assert (full - none).std() * 255 > 3
    assert np.abs(half - (none + full) / 2).max() * 255 < 1.6


def test_grain_depends_only_on_the_source_and_the_position():
    clip = make_grainy_clip(0)
    output, plain = rnvfi.Interpolate(clip, 4), rnvfi.Interpolate(clip, 4, grain=0)
    assert are_frames_equal(output, 6, rnvfi.Retime(clip, [3.5, 1.5]), 1)
    added = [(read_luma(output, n) - read_luma(plain, n)).ravel() for n in (5, 6, 10)]
    assert np.abs(np.corrcoef(added) - np.eye(3)).max() < 0.05


def test_clean_static_regions_of_a_grainy_clip_stay_exact():
    images = [render_scene(5 * n) + make_grain(n) for n in range(4)]
    for image in images:
        image[:16] = 16 / 255
    assert (np.rint(read_luma(rnvfi.Interpolate(make_clip(images)), 3)[:16] * 255) == 16).all()


def test_monochrome_grain_stays_monochrome_in_rgb():
    clip = make_clip([[render_scene(5 * n) + make_grain(n)] * 3 for n in range(4)], vs.RGBS)
    added = np.subtract(*(read_planes(rnvfi.Interpolate(clip, grain=grain), 3) for grain in (1, 0)))
    assert added.std() * 255 > 3 and added.std(0).max() * 255 < 0.5


@pytest.mark.parametrize("grain", [-0.1, 1.5, float("nan"), "1"])
def test_a_bad_grain_is_named(grain):
    with pytest.raises(vs.Error, match=f"grain.*{grain!r}"):
        rnvfi.Interpolate(make_grainy_clip(0), grain=grain)
