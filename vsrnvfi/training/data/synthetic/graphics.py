"""Selects and draws the graphics of a sample. This runs in the loader's worker processes."""

from typing import Literal, NamedTuple

from numpy.random import Generator

from vsrnvfi.training.data.synthetic import shapes, text
from vsrnvfi.training.data.synthetic.canvas import Canvas, Times
from vsrnvfi.training.data.synthetic.distributions import sample_black, sample_colour, sample_white

GraphicsKind = Literal["overlay", "bars", "scrolling_text", "wires", "particles", "ball", "cartoon"]
Background = Literal["moving", "still", "flat"]


class _KindProbabilities(NamedTuple):
    kind: float
    still_background: float
    flat_background: float


_PROBABILITIES: dict[GraphicsKind, _KindProbabilities] = {
    "overlay": _KindProbabilities(0.36, 0.15, 0.04),
    "bars": _KindProbabilities(0.1, 0.0, 0.0),
    "scrolling_text": _KindProbabilities(0.12, 0.1, 0.7),
    "wires": _KindProbabilities(0.12, 0.1, 0.25),
    "particles": _KindProbabilities(0.14, 0.35, 0.2),
    "ball": _KindProbabilities(0.04, 0.8, 0.1),
    "cartoon": _KindProbabilities(0.12, 0.15, 0.6),
}
_DRAW_SHAPES = {
    "wires": shapes.draw_wires,
    "particles": shapes.draw_particles,
    "ball": shapes.draw_ball,
    "cartoon": shapes.draw_cartoon,
}
_EXTRA_BARS_PROBABILITY = 0.06
_EXTRA_OVERLAY_PROBABILITY = 0.12


class GraphicsPlan(NamedTuple):
    """The choices that the rest of a sample depends on."""

    kind: GraphicsKind
    background: Background
    has_bars: bool


def sample_graphics_plan(random: Generator, is_synthetic: bool) -> GraphicsPlan:
    """Choose the graphics of a sample. A synthetic scene is never replaced by a still or a flat background."""
    kinds = list(_PROBABILITIES)
    kind = kinds[random.choice(len(kinds), p=[probabilities.kind for probabilities in _PROBABILITIES.values()])]
    _, still_probability, flat_probability = _PROBABILITIES[kind]
    value = 1.0 if is_synthetic else random.random()
    background: Background = "moving"
    if value < still_probability + flat_probability:
        background = "still" if value < still_probability else "flat"
    return GraphicsPlan(kind, background, kind == "bars" or random.random() < _EXTRA_BARS_PROBABILITY)


def draw_graphics(random: Generator, plan: GraphicsPlan, size: int, times: Times) -> Canvas:
    """Draw the graphics of `plan` at `times`. Their distribution is symmetric under flips and time reversal."""
    canvas = Canvas(size)
    is_white_on_black = plan.kind == "scrolling_text" and plan.background == "flat" and random.random() < 0.7
    if plan.background == "flat":
        colour = sample_black(random) if is_white_on_black else sample_colour(random)
        canvas.fill_rectangle(slice(None), slice(None), colour)
    if plan.kind == "scrolling_text":
        text.draw_scrolling_text(canvas, random, times, sample_white(random) if is_white_on_black else None)
    elif plan.kind in _DRAW_SHAPES:
        _DRAW_SHAPES[plan.kind](canvas, random, times)
    if plan.has_bars:
        _draw_bars(canvas, random)
    if plan.kind == "overlay" or random.random() < _EXTRA_OVERLAY_PROBABILITY:
        text.draw_static_overlay(canvas, random, times)
    return canvas


def _draw_bars(canvas: Canvas, random: Generator) -> None:
    """Draw a letterbox, a pillarbox or both. A crop often contains only one bar of a pair."""
    colour, size = sample_black(random), canvas.size
    for is_horizontal in [(True,), (False,), (True, False)][random.choice(3, p=[0.55, 0.35, 0.1])]:
        thickness = 1 + int(size * 0.35 * random.random() ** 1.5)
        bars = [slice(thickness), slice(size - thickness, size)]
        for bar in bars if random.random() < 0.5 else [bars[random.integers(2)]]:
            rows, columns = (bar, slice(None)) if is_horizontal else (slice(None), bar)
            canvas.fill_rectangle(rows, columns, colour)
