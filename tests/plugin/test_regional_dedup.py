"""`dedup=True` on regions that repeat while the rest of the picture moves."""

import numpy as np
import pytest

import vsrnvfi as rnvfi
from tests.clips import (
    are_frames_equal,
    compress_images,
    make_clip,
    measure_shift,
    read_luma,
    render_disc,
    render_text_masks,
    render_texture,
)

SPEED, PAN_SPEED = 5, -4


def draw_character(image, x, y=40, is_flat=False):
    mask = render_disc(40 + x, y, 20)
    return image + mask * ((0.95 if is_flat else render_texture(1, x) * 1.3) - image)


def render_scene(time, character_times, is_flat=False):
    image = render_texture(0, PAN_SPEED * time) * 0.7
    for y, character_time in zip((30, 94), character_times, strict=False):
        image = draw_character(image, SPEED * character_time, y, is_flat)
    return image


def measure_character_error(plane, time, y, is_flat):
    """Return the distance in pixels from the true position to the best match."""
    background, offsets = render_scene(time, []), np.arange(-10, 10.1, 0.5)
    errors = [np.abs(plane - draw_character(background, SPEED * time + x, y, is_flat)).sum() for x in offsets]
    return abs(offsets[np.argmin(errors)])


@pytest.mark.parametrize(
    ("cadences", "factor", "is_flat"),
    [
        ([(2, 0)], 1, False),
        ([(2, 0)], 2, False),
        ([(2, 0)], 1, True),
        ([(3, 0)], 1, False),
        ([(2, 0), (2, 1)], 2, False),
    ],
)
def test_characters_and_background_move_evenly(cadences, factor, is_flat):
    images = [render_scene(n, [n - (n + phase) % length for length, phase in cadences], is_flat) for n in range(9)]
    output = rnvfi.Interpolate(make_clip(images), factor, dedup=True)
    for n in range(factor * (len(cadences) - 1), 6 * factor):
        plane, time = read_luma(output, n), n / factor
        assert all(measure_character_error(plane, time, y, is_flat) <= 1 for y in (30, 94)[: len(cadences)])
        assert np.abs(plane - render_scene(time, [time] * len(cadences), is_flat))[:, 16:-16].mean() < 0.012
        if len(cadences) == 1:
            assert measure_shift(plane / 0.7, PAN_SPEED * time) == pytest.approx(PAN_SPEED * time, abs=1)


def test_a_compressed_character_moves_and_distant_pixels_are_the_sources():
    clip = make_clip(compress_images([render_scene(n, [n - n % 2]) for n in range(7)]))
    plane = read_luma(rnvfi.Interpolate(clip, 1, dedup=True), 3)
    assert measure_character_error(plane, 3, 30, False) <= 1
    assert np.array_equal(plane[96:], read_luma(clip, 3)[96:])


def render_subtitle(n):
    glyphs, outline = render_text_masks(text=["One line", "Another", "The third"][n // 3])
    return np.where(outline, glyphs, render_scene(n, []))


ORDINARY_SCENES = {
    "static subject": lambda n: render_scene(n, [0]),
    "subject that starts to move": lambda n: render_scene(n, [max(0, n - 2)]),
    "subject that turns back": lambda n: render_scene(n, [-abs(n - 3.5)]),
    "changing subtitle": render_subtitle,
    "flat subject on ones": lambda n: render_scene(0, [2 * n], is_flat=True),
    "gap between two subjects": lambda n: draw_character(render_scene(0, [2 * n]), 10 * n + 66, 30),
}


@pytest.mark.parametrize("name", ORDINARY_SCENES)
def test_source_frames_of_an_ordinary_clip_are_copied(name):
    output = rnvfi.Interpolate(make_clip(list(map(ORDINARY_SCENES[name], range(8)))), 1, dedup=True)
    assert not any(frame.props["RNVFINew"] for frame in output.frames())


def test_a_held_region_is_not_moved_across_a_cut():
    images = [render_scene(n, [n - n % 2]) for n in range(4)]
    images += [draw_character(render_texture(5, 3 * n), 20, 30) for n in range(3)]
    clip = make_clip(images, props=[{"_SceneChangePrev": int(n == 4)} for n in range(7)])
    assert are_frames_equal(rnvfi.Interpolate(clip, 1, dedup=True), 3, clip, 3)
