"""Text, lines and particles, at 480 x 270 and 2x.

Two tests have a bound that the shipped weights meet, and a goal that is a known failure in docs/quality.md.
"""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import vsrnvfi as rnvfi
from tests.clips import make_clip, read_luma, render_disc, render_texture

SIZE = 270, 480
WHITE, BLACK = 235 / 255, 16 / 255
CREDITS = ["Directed by Some Body", "Director of Photography", "Music composed by X. Yz", "Visual effects 12345"] * 5


def interpolate_midpoint(images):
    """Return the new frame between the two middle images."""
    return read_luma(rnvfi.Interpolate(make_clip(images)), len(images) - 1)


def assert_above(actual, minimum, goal):
    assert actual > minimum
    if actual <= goal:
        pytest.xfail(f"{actual:.2f} is below the goal of {goal}")


def compute_psnr(actual, expected):
    return -10 * np.log10(np.square(actual - np.rint(expected.clip(0, 1) * 255) / 255).mean() + 1e-9)


def render_background(time):
    return render_texture(0, 12 * time, size=SIZE)


def render_text(lines, font_size, top):
    """Return the glyphs' coverage, anti-aliased by a bicubic filter. `top` may be a multiple of a quarter pixel."""
    image = Image.new("L", (4 * SIZE[1], 4 * SIZE[0]))
    for index, line in enumerate(lines):
        position = 240, round(4 * top) + index * 6 * font_size
        ImageDraw.Draw(image).text(position, line, fill=255, font=ImageFont.load_default(4 * font_size))
    return np.asarray(image.resize(SIZE[::-1], Image.Resampling.BICUBIC)) / 255


def overlay_white(background, coverage):
    return background + (WHITE - background) * coverage


@pytest.mark.parametrize("times", [(-1, 0, 0, 1, 1, 2), (0, 1)])
def test_animation_on_twos_and_a_single_pair_are_as_good_as_animation_on_ones(times):
    on_ones, actual = (
        compute_psnr(interpolate_midpoint(list(map(render_background, each))), render_background(0.5))
        for each in (range(-2, 4), times)
    )
    assert actual > on_ones - 1.5


@pytest.mark.parametrize(("font_size", "speed", "min_psnr"), [(24, 6, 45), (12, 5, 32)])
def test_scrolling_credits_stay_readable(font_size, speed, min_psnr):
    def render_credits(time):
        return overlay_white(BLACK, render_text(CREDITS, font_size, -speed * time))

    assert compute_psnr(interpolate_midpoint(list(map(render_credits, range(6)))), render_credits(2.5)) > min_psnr


def test_edges_along_the_motion_are_not_speckled():
    def render_scene(time):
        return render_background(time) * 0.5 + 0.4 * (np.arange(SIZE[0])[:, None] // 9 % 3 == 0)

    error = interpolate_midpoint(list(map(render_scene, range(6)))) - render_scene(2.5)
    assert (np.abs(error) * 255 > 20).mean() <= 0.0005


@pytest.mark.parametrize("lines", [("The old subtitle", "And a new one here"), ("", "It appears"), ("It vanishes", "")])
def test_a_subtitle_changes_in_place(lines):
    old, new = (render_text([line], 24, 220) for line in lines)
    images = [overlay_white(render_background(n), old if n < 3 else new) for n in range(6)]
    actual, glyphs = interpolate_midpoint(images), np.maximum(old, new) > 0.5
    mixes = [overlay_white(render_background(2.5), old + (new - old) * weight) for weight in (0, 0.5, 1)]
    psnr = max(compute_psnr(actual[glyphs], mix[glyphs]) for mix in [*mixes, (images[2] + images[3]) / 2])
    assert_above(psnr, 26, goal=35)


def test_translucent_text_keeps_its_contrast():
    coverage = render_text(["A translucent watermark"], 24, 120)
    actual = interpolate_midpoint([overlay_white(render_background(n), coverage / 2) for n in range(6)])
    background, glyphs = render_background(2.5), coverage > 0.9
    contrast = (actual - background)[glyphs].mean() / (overlay_white(background, 0.5) - background)[glyphs].mean()
    assert contrast > 0.9


def test_thin_outlines_stay_unbroken():
    rows, columns = np.indices(SIZE)
    circles = np.random.default_rng(0).uniform((60, 50, 15), (400, 220, 60), (7, 3))

    def render_cartoon(time):
        image, is_near_line = np.full(SIZE, 0.75), np.zeros(SIZE, bool)
        for index, (x, y, radius) in enumerate(circles):
            distance = np.hypot(columns - x - 7 * time, rows - y - 3 * time) - radius
            image += (0.5 + 0.05 * index - image) * np.clip(0.5 - distance, 0, 1)
            image += (0.1 - image) * np.clip(1.1 - np.abs(distance), 0, 1)
            is_near_line |= np.abs(distance) < 3
        return image, is_near_line

    actual, (expected, mask) = interpolate_midpoint([render_cartoon(n)[0] for n in range(6)]), render_cartoon(2.5)
    assert_above(compute_psnr(actual[mask], expected[mask]), 26, goal=30)


def test_falling_particles_are_in_place():
    particles = np.random.default_rng(0).uniform((10, 0, 8), (470, 190, 18), (40, 3))
    background = render_background(0) * 0.6

    def render_particles(time, radius):
        return [render_disc(x, y + speed * time, radius, SIZE) for x, y, speed in particles]

    actual = interpolate_midpoint([overlay_white(background, np.max(render_particles(n, 4), 0)) for n in range(6)])
    contrast = (actual - background) / (WHITE - background)
    assert np.mean([contrast[disc == 1].mean() > 0.7 for disc in render_particles(2.5, 3.5)]) >= 0.8
