"""Generates the demo's scene: bouncing balls over a landscape with parallax, under an oscillating pan."""

import numpy as np
import vapoursynth as vs
from numpy.typing import NDArray

WIDTH, HEIGHT = 480, 272
_BALLS = (110, 30, 0.0, (0.9, 0.25, 0.2)), (250, 22, 0.35, (1.0, 0.8, 0.15)), (380, 26, 0.7, (0.25, 0.4, 0.95))
"""Each ball's mean x and radius in pixels, its phase and its RGB colour."""
_BOUNCE_PERIOD = 11
"""The duration of one bounce, in frames."""

FloatArray = NDArray[np.floating]


def _sample_texture(x: FloatArray, y: FloatArray, seed: int, max_wavelength: float) -> FloatArray:
    """Return the mean of random plane waves with wavelengths from `max_wavelength` pixels down to a tenth of it."""
    random = np.random.default_rng(seed)
    angles, phases, wavelengths = *random.uniform(0, 2 * np.pi, (2, 14)), max_wavelength * 0.1 ** random.random(14)
    waves = zip(angles, phases, 2 * np.pi / wavelengths, strict=True)
    return np.mean([np.sin((x * np.cos(angle) + y * np.sin(angle)) * k + phase) for angle, phase, k in waves], 0)


def render_scene(time: float) -> FloatArray:
    """Return the RGB image of shape (3, HEIGHT, WIDTH), from 0 to 1, at `time`, which is measured in frames."""
    y, x = np.indices((HEIGHT, WIDTH), np.float32)
    pan = 70 * np.sin(time / 5)
    image = np.array([0.5, 0.7, 0.95])[:, None, None] + y / 900 + _sample_texture(x + pan / 4, y * 3, 0, 500) * 0.25

    def composite_layer(signed_distance: FloatArray, colour: tuple[float, float, float], shading: FloatArray) -> None:
        image[:] += np.clip(signed_distance + 0.5, 0, 1) * (np.array(colour)[:, None, None] * shading - image)

    far_x, near_x = x + pan / 2, x + pan
    hill_distance = y - 140 - _sample_texture(far_x, 0 * y, 1, 700) * 90
    composite_layer(hill_distance, (0.35, 0.45, 0.5), 1 + _sample_texture(far_x, y, 2, 80) * 0.7)
    ground_distance = y - 205 - _sample_texture(near_x, 0 * y, 3, 900) * 30
    composite_layer(ground_distance, (0.3, 0.55, 0.2), 1 + _sample_texture(near_x, y * 2, 4, 70))
    for mean_x, radius, phase, colour in _BALLS:
        progress = (time / _BOUNCE_PERIOD + phase) % 1
        dx, dy = x - mean_x - 45 * np.sin(time / 4 + phase * 9), y - (235 - radius - 600 * progress * (1 - progress))
        angle = time * 0.2 + phase * 5
        stripes = np.clip(np.sin((dx * np.cos(angle) + dy * np.sin(angle)) * 5 / radius) * 4, -1, 1)
        composite_layer(radius - np.hypot(dx, dy), colour, 0.85 + 0.2 * stripes - (dx + dy) / radius * 0.12)
    return image.clip(0, 1)


def build_scene_clip(frame_count: int, frame_rate: int) -> vs.VideoNode:
    """Return the first `frame_count` frames of the scene as a BT.709 YUV420P8 clip."""
    blank = vs.core.std.BlankClip(width=WIDTH, height=HEIGHT, format=vs.RGBS, length=frame_count, fpsnum=frame_rate)

    def fill_frame(n: int, f: vs.VideoFrame) -> vs.VideoFrame:
        frame = f.copy()
        for index, plane in enumerate(render_scene(n)):
            np.asarray(frame[index])[:] = plane
        return frame

    return blank.std.ModifyFrame(blank, fill_frame).resize.Bicubic(format=vs.YUV420P8, matrix_s="709")
