"""A hand-held camera, whose shake is too fast for a curve through four frames."""

import numpy as np
import pytest
from scipy import ndimage

import vsrnvfi as rnvfi
from tests.clips import compute_mean_error, crop_borders, make_clip, read_luma, render_text_masks, render_texture

SIZE = 192, 256
FRAME_TIMES = range(-2, 4)


def compute_shake(time):
    """Return the camera's offset in y and x, in pixels."""
    return np.array([2.5 * np.sin(2.5 * time + 0.6) + 2 * np.sin(time), 2.5 * np.cos(2.3 * time - 0.9) + 3 * time])


def fit_cubic(time):
    sample_times = np.arange(-1, 3)
    return np.polynomial.polynomial.polyval(
        time, np.polynomial.polynomial.polyfit(sample_times, compute_shake(sample_times).T, 3)
    )


def render_frame(time, readout, trajectory=compute_shake):
    """Render with a rolling shutter, which reads the rows in `readout` of an interval."""
    pixels = np.indices(SIZE)
    offsets = trajectory(time + readout * (pixels[0] / SIZE[0] - 0.5))
    return ndimage.map_coordinates(render_texture(size=(SIZE[0] + 64, SIZE[1] + 64)), pixels + 32 - offsets)


def measure_errors(readout, transform=np.asarray, factor=2):
    """Return the errors of the middle interval's first new frame, and of the frame on the cubic trajectory."""
    output = rnvfi.Interpolate(make_clip([transform(render_frame(n, readout)) for n in FRAME_TIMES]), factor)
    expected, cubic_frame = (
        crop_borders(transform(render_frame(1 / factor, readout, trajectory)))
        for trajectory in (compute_shake, fit_cubic)
    )
    return compute_mean_error(crop_borders(read_luma(output, 2 * factor + 1)), expected), compute_mean_error(
        cubic_frame, expected
    )


@pytest.mark.parametrize(
    ("readout", "transform", "factor"),
    [(0.3, np.asarray, 2), (0.8, np.asarray, 2), (0.5, np.flipud, 3), (0.5, np.rot90, 4)],
)
def test_a_rolling_shutter_reveals_the_cameras_trajectory(readout, transform, factor):
    model_error, cubic_error = measure_errors(readout, transform, factor)
    assert model_error < cubic_error / 2


def test_a_global_shutter_is_no_worse_than_the_cubic():
    model_error, cubic_error = measure_errors(0)
    assert model_error < cubic_error


def test_an_object_fixed_to_the_camera_does_not_shake():
    """A dashboard, with grain of its own in each frame, so that it is not detected as an overlay."""
    dashboard, random = render_texture(3, size=SIZE)[150:], np.random.default_rng(0)
    images = [
        np.vstack([render_frame(n, 0.5)[:150], dashboard + random.normal(0, 0.015, dashboard.shape)])
        for n in FRAME_TIMES
    ]
    actual = read_luma(rnvfi.Interpolate(make_clip(images)), 5)
    assert compute_mean_error(actual[165:], dashboard[15:]) < compute_mean_error(images[2][165:], dashboard[15:])


def test_subtitles_stay_static():
    letters, outline = render_text_masks(SIZE)
    images = [np.where(outline, letters * 0.8 + 0.1, render_frame(n, 0.5)) for n in FRAME_TIMES]
    actual = read_luma(rnvfi.Interpolate(make_clip(images)), 5)
    assert np.abs(actual - images[2])[outline].max() * 255 <= 2


def test_a_dropped_frame_is_not_detected_as_shake():
    """A uniform pan over ground that is nearer at the bottom, where the gaps are 2, 3, 2, 3 and 2 frames."""

    def render_ground(time):
        rows, columns = np.indices(SIZE)
        return ndimage.map_coordinates(
            render_texture(size=(SIZE[0], 400)), [rows, columns + 60 + time * (2 + rows / 64)]
        )

    actual = read_luma(rnvfi.Interpolate(make_clip([render_ground(time) for time in (-5, -3, 0, 2, 5, 7)])), 5)
    assert compute_mean_error(crop_borders(actual), crop_borders(render_ground(1))) < compute_mean_error(
        crop_borders(render_ground(1.15)), crop_borders(render_ground(1))
    )
