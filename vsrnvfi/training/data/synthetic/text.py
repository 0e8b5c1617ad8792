"""Text graphics: static overlays with logos and HUD lines, and scrolling text."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from vsrnvfi.training.data.synthetic.canvas import FRAME_COUNT, Canvas, Colour, Times
from vsrnvfi.training.data.synthetic.distributions import sample_colour, sample_log_uniform, sample_speed

_SUPERSAMPLING = 2
_ALPHABET = list("aabcdeeefghiijklmnnoopqrrssttuvwxyzABCDEFGHIJKLMNOPRSTUWY0123456789.,:!?-%        ")
_STRIP_CHARACTER_COUNT = 160
_FONT_SIZES = 8, 9, 10, 12, 14, 16, 18, 21, 24, 28, 32, 40, 48
_MAX_SCROLLING_FONT_SIZE = 32


class _TextStyle(NamedTuple):
    font_size: int
    stroke_widths: tuple[int, ...]
    """The dilation of each mask in supersampled pixels: the outline's, if there is one, and then the fill's."""
    colours: tuple[Colour, ...]
    """The colour of each mask."""
    orientation: Image.Transpose | None


def draw_static_overlay(canvas: Canvas, random: Generator, times: Times) -> None:
    """Draw static text, logos and HUD lines. 45% of overlays appear, disappear or change between two inputs.

    Across a change between the two middle inputs, the target is the mix of both versions by t.
    """
    style = _sample_style(random, _FONT_SIZES[-1], sample_colour(random), outline_probability=0.45)
    opacity = 1.0 if random.random() < 0.6 else random.uniform(0.3, 0.9)
    page_size, line_spacing = canvas.size * _SUPERSAMPLING, _sample_line_spacing(random, style)
    first_row = int(random.integers(-style.font_size, max(1, page_size - line_spacing)))

    def paint_version(is_shown: list[bool]) -> None:
        rows = [first_row + line * line_spacing for line in range(random.integers(1, 4))]
        masks = _render_page(random, style, page_size, rows)
        if random.random() < 0.45:
            _draw_hud(random, masks, style)
        frame_opacities = np.array(is_shown, np.float32)[:, None, None] * np.float32(opacity / 255)
        for mask, colour in zip(masks, style.colours, strict=True):
            coverage = np.asarray(mask.reduce(_SUPERSAMPLING))
            y, x = np.nonzero(coverage)
            canvas.paint_pixels(x, y, coverage[y, x] * frame_opacities, colour)

    if random.random() >= 0.45:
        paint_version([True] * FRAME_COUNT)
        return
    first_changed_index = int(random.choice([1, 2, 2, 2, 3]))
    is_changed = [index >= first_changed_index for index in range(4)]
    has_old, has_new = [(True, True), (True, False), (False, True)][random.choice(3, p=[0.5, 0.25, 0.25])]
    # Both versions are painted on the target separately, and are then mixed.
    empty_target = canvas.layer[-1].copy()
    if has_old:
        paint_version([*(not value for value in is_changed), True])
    old_target, canvas.layer[-1] = canvas.layer[-1].astype(np.float32), empty_target
    if has_new:
        paint_version([*is_changed, True])
    new_weight = float(np.interp(times[-1], (0, 1), is_changed[1:3]))
    canvas.layer[-1] = old_target + (canvas.layer[-1] - old_target) * new_weight + 0.5


def draw_scrolling_text(canvas: Canvas, random: Generator, times: Times, colour: Colour | None = None) -> None:
    """Draw a page of credits, or a few lines of a ticker, that scroll at a constant speed."""
    style = _sample_style(random, _MAX_SCROLLING_FONT_SIZE, colour or sample_colour(random), outline_probability=0.15)
    is_vertical = random.random() < 0.75
    velocity = sample_speed(random, 1, 12) * (1j if is_vertical else 1) * (-1 if random.random() < 0.5 else 1)
    positions = (times - 0.5).astype(np.complex128) * velocity
    size, margin = canvas.size, math.ceil(np.abs(positions).max()) + 2
    page_size, line_spacing = (size + 2 * margin) * _SUPERSAMPLING, _sample_line_spacing(random, style)
    rows = [row for row in range(0, page_size, line_spacing) if random.random() < (0.85 if is_vertical else 0.4)]
    masks, object_id = _render_page(random, style, page_size, rows), canvas.add_object(positions)

    # Pillow resamples from a box with fractional coordinates, which gives exact sub-pixel positions.
    corners = (complex(margin, margin) - positions) * _SUPERSAMPLING
    boxes = [(c.real, c.imag, c.real + size * _SUPERSAMPLING, c.imag + size * _SUPERSAMPLING) for c in corners]
    pixels = np.arange(size)
    for mask, mask_colour in zip(masks, style.colours, strict=True):
        frames = np.stack([np.asarray(mask.resize((size, size), Image.Resampling.BICUBIC, box)) for box in boxes])
        canvas.paint_pixels(pixels, pixels[:, None], frames * np.float32(1 / 255), mask_colour, object_id)


def _sample_style(random: Generator, max_font_size: int, colour: Colour, outline_probability: float) -> _TextStyle:
    font_size = int(random.choice([size for size in _FONT_SIZES if size <= max_font_size]))
    boldness = int(random.integers(0, 1 + (font_size + 6) // 18))
    # Most text is upright. The rest is mirrored or rotated, as test-time augmentation and portrait video show it.
    orientation = Image.Transpose(int(random.integers(len(Image.Transpose)))) if random.random() < 0.3 else None
    if random.random() >= outline_probability:
        return _TextStyle(font_size, (boldness,), (colour,), orientation)
    outline_colour = 16 if colour[0] > 110 else 235, 128, 128
    return _TextStyle(
        font_size, (boldness + 2 * int(random.integers(1, 3)), boldness), (outline_colour, colour), orientation
    )


def _sample_line_spacing(random: Generator, style: _TextStyle) -> int:
    return round(style.font_size * _SUPERSAMPLING * random.uniform(1.2, 2.2))


@cache
def _render_strip(font_size: int, stroke_width: int) -> Image.Image:
    """Return a long supersampled line of random text. Pages copy parts of it, because rendering glyphs is slow."""
    text = "".join(np.random.default_rng(font_size).choice(_ALPHABET, _STRIP_CHARACTER_COUNT))
    font = ImageFont.load_default(font_size * _SUPERSAMPLING)
    strip = Image.new("L", (math.ceil(font.getlength(text)), round(1.25 * font_size * _SUPERSAMPLING) + 8))
    ImageDraw.Draw(strip).text((0, 4), text, 255, font, stroke_width=stroke_width)
    return strip


def _render_page(random: Generator, style: _TextStyle, page_size: int, rows: list[int]) -> list[Image.Image]:
    """Return the supersampled masks of `style`, with a line of text whose top is at each of `rows`."""
    strips = [_render_strip(style.font_size, stroke_width) for stroke_width in style.stroke_widths]
    masks = [Image.new("L", (page_size, page_size)) for _ in strips]
    for row in rows:
        length = min(int(page_size * random.uniform(0.3, 1.2)), strips[0].width)
        start = int(random.integers(strips[0].width - length + 1))
        column = int((page_size - length) * random.random())
        for mask, strip in zip(masks, strips, strict=True):
            line = strip.crop((start, 0, start + length, strip.height))
            mask.paste(255, (column, row), line)
    return masks if style.orientation is None else [mask.transpose(style.orientation) for mask in masks]


def _draw_hud(random: Generator, masks: list[Image.Image], style: _TextStyle) -> None:
    """Add frames, rings, crosshairs and solid logos to the supersampled `masks`."""
    page_size = masks[0].width
    for _ in range(random.integers(1, 5)):
        x, y = (random.random(2) * page_size).tolist()
        half_width, half_height = (page_size * sample_log_uniform(random, 0.02, 0.25) for _ in "xy")
        kind, thickness = random.choice(["rectangle", "ellipse", "crosshair"]), int(random.integers(2, 7))
        fill = 255 if random.random() < 0.35 else None
        for mask, dilation in zip(masks, style.stroke_widths, strict=True):
            draw, width = ImageDraw.Draw(mask), thickness + 2 * dilation
            dx, dy = half_width + dilation, half_height + dilation
            if kind == "crosshair":
                draw.line((x - dx, y, x + dx, y), 255, width)
                draw.line((x, y - dy, x, y + dy), 255, width)
            else:
                draw_shape = draw.rectangle if kind == "rectangle" else draw.ellipse
                draw_shape((x - dx, y - dy, x + dx, y + dy), fill, 255, width)
