"""Moving shapes: wires, particles and outlined cartoon shapes.

Coverage comes from the signed distance to the edge, so every shape is anti-aliased at its exact sub-pixel position.
"""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from vsrnvfi.training.data.synthetic.canvas import Canvas, Colour, Coverage, Points, Times
from vsrnvfi.training.data.synthetic.distributions import (
    sample_colour,
    sample_direction,
    sample_log_uniform,
    sample_speed,
    sample_trajectory,
)

Distances = NDArray[np.float32]
_MAX_POLYGON_RADIUS = 1.5
"""Every cartoon shape fits within this multiple of its nominal radius."""


def draw_wires(canvas: Canvas, random: Generator, times: Times) -> None:
    """Draw up to eight straight or sagging lines, most of them 1 to 2 pixels wide."""
    size, colour, softness = canvas.size, sample_colour(random), random.uniform(1, 1.6)
    speed = sample_speed(random, 1, 16)
    common_path = sample_trajectory(random, times, speed * sample_direction(random))
    moves_rigidly = random.random() < 0.7
    for _ in range(random.integers(1, 9)):
        path = common_path if moves_rigidly else sample_trajectory(random, times, speed * sample_direction(random))
        positions = _sample_point(random, size) + path
        object_id = canvas.add_object(positions)
        width = random.uniform(1, 2) if random.random() < 0.75 else sample_log_uniform(random, 0.7, 5)
        slope, curvature = random.uniform(-1, 1), random.uniform(-0.3, 0.3) / size * (random.random() < 0.6)
        half_length = size * sample_log_uniform(random, 0.15, 2)

        # The wire is a function of the major axis, so only a narrow band around it needs to be evaluated.
        is_steep = random.random() < 0.5
        origins = (1j * positions.conj() if is_steep else positions)[:, None, None]
        major = np.arange(size)
        along = major - origins.real
        centre = origins.imag + along * (slope + curvature * along)
        band_radius = math.ceil(width + softness) + 1
        minor = np.rint(centre).astype(np.intp) + np.arange(-band_radius, band_radius + 1)[:, None]
        distance = ((minor - centre) / np.hypot(1, slope + 2 * curvature * along)).astype(np.float32)
        coverage = _compute_line_coverage(distance, width, softness)
        coverage *= _compute_fill_coverage((np.abs(along) - half_length).astype(np.float32), softness)
        x, y = (minor, major) if is_steep else (major, minor)
        canvas.paint_pixels(x, y, coverage, colour, object_id)


def draw_particles(canvas: Canvas, random: Generator, times: Times) -> None:
    """Draw many discs, each with its own velocity. Half of the time they fall in about the same direction."""
    speed, direction = sample_speed(random, 8, 20), sample_direction(random)
    angle_range = 0.25 if random.random() < 0.5 else math.pi
    colour = sample_colour(random) if random.random() < 0.7 else None
    diameter, softness = random.uniform(4, 14), random.uniform(1, 2)
    for _ in range(int(sample_log_uniform(random, 5, 50))):
        velocity = direction * speed * random.uniform(0.35, 1) * np.exp(1j * random.uniform(-angle_range, angle_range))
        positions = _sample_point(random, canvas.size) + sample_trajectory(random, times, velocity)
        own_diameter = min(14, max(4, diameter * random.uniform(0.75, 1.25)))
        _draw_disc(canvas, positions, own_diameter, colour or sample_colour(random), softness)


def draw_ball(canvas: Canvas, random: Generator, times: Times) -> None:
    """Draw one small disc that moves one to four times its diameter per interval."""
    diameter = random.uniform(4, 14)
    path = sample_trajectory(random, times, diameter * random.uniform(1, 4) * sample_direction(random))
    centre = _sample_point(random, canvas.size * 0.6) + canvas.size * (0.2 + 0.2j)
    _draw_disc(canvas, centre + path, diameter, sample_colour(random), random.uniform(1, 2))


def draw_cartoon(canvas: Canvas, random: Generator, times: Times) -> None:
    """Draw flat blobs and polygons with dark outlines. A quarter of the drawings are animated on twos."""
    if random.random() < 0.25:
        times = times.clip(0, 1)
    is_linear = times[0] == 0
    speed, softness = sample_speed(random, 1, 20), random.uniform(1, 1.5)
    line_colour, line_width = (int(random.integers(0, 60)), 128, 128), sample_log_uniform(random, 1, 3)
    fill_colours = [sample_colour(random) for _ in range(3)]

    def sample_path() -> Points:
        velocity = speed * sample_direction(random)
        return (
            (times - 0.5).astype(np.complex128) * velocity if is_linear else sample_trajectory(random, times, velocity)
        )

    common_path, moves_rigidly = sample_path(), random.random() < 0.5
    for _ in range(random.integers(2, 8)):
        positions = _sample_point(random, canvas.size) + (common_path if moves_rigidly else sample_path())
        radius = canvas.size * sample_log_uniform(random, 0.03, 0.22)
        angular_speed = 0 if moves_rigidly or is_linear else random.normal(0, min(0.08, 0.2 * speed / radius))
        rotations = sample_direction(random) * np.exp(1j * angular_speed * times)
        object_id = canvas.add_object(positions, rotations)
        x, y, dx, dy = _make_local_grid(positions, radius * _MAX_POLYGON_RADIUS + line_width)
        cos, sin = (part.astype(np.float32)[:, None, None] for part in (rotations.real, rotations.imag))
        sample_distance = _sample_blob_distance if random.random() < 0.6 else _sample_polygon_distance
        distance = sample_distance(random, dx * cos + dy * sin, dy * cos - dx * sin, radius)
        if random.random() < 0.75:
            fill_colour = fill_colours[random.integers(len(fill_colours))]
            canvas.paint_pixels(x, y, _compute_fill_coverage(distance, softness), fill_colour, object_id)
        canvas.paint_pixels(x, y, _compute_line_coverage(distance, line_width, softness), line_colour, object_id)


def _sample_point(random: Generator, size: float) -> complex:
    return complex(random.uniform(0, size), random.uniform(0, size))


def _make_local_grid(
    positions: Points, radius: float
) -> tuple[NDArray[np.intp], NDArray[np.intp], Distances, Distances]:
    """Return the pixels x (5, 1, n) and y (5, n, 1) within `radius` of `positions`, and their offsets from those."""
    offsets, origins = np.arange(-math.ceil(radius + 1), math.ceil(radius + 1) + 1), positions[:, None, None]
    x, y = np.rint(origins.real).astype(np.intp) + offsets, np.rint(origins.imag).astype(np.intp) + offsets[:, None]
    return x, y, (x - origins.real).astype(np.float32), (y - origins.imag).astype(np.float32)


def _draw_disc(canvas: Canvas, positions: Points, diameter: float, colour: Colour, softness: float) -> None:
    x, y, dx, dy = _make_local_grid(positions, (diameter + softness) / 2)
    coverage = _compute_fill_coverage(np.sqrt(dx * dx + dy * dy) - diameter / 2, softness)
    canvas.paint_pixels(x, y, coverage, colour, canvas.add_object(positions))


def _sample_blob_distance(random: Generator, u: Distances, v: Distances, radius: float) -> Distances:
    """Return the approximate signed distance to a circle whose radius varies with two harmonics of the angle."""
    angle = np.arctan2(v, u)
    edge_radius, derivative = np.full_like(u, radius), np.zeros_like(u)
    for frequency in (2, int(random.integers(3, 7))):
        amplitude, phase = radius * random.uniform(0, 0.6) / frequency, angle * frequency + random.uniform(0, 7)
        edge_radius += amplitude * np.sin(phase)
        derivative += amplitude * frequency * np.cos(phase)
    return (np.sqrt(u * u + v * v) - edge_radius) / np.sqrt(1 + np.square(derivative / edge_radius))


def _sample_polygon_distance(random: Generator, u: Distances, v: Distances, radius: float) -> Distances:
    """Return the approximate signed distance to a convex polygon with three to six edges."""
    edge_count = int(random.integers(3, 7))
    distance = np.full_like(u, -radius)
    for index in range(edge_count):
        angle = 2 * math.pi * index / edge_count
        offset = radius * _MAX_POLYGON_RADIUS * math.cos(math.pi / edge_count) * random.uniform(0.35, 0.9)
        np.maximum(distance, u * math.cos(angle) + v * math.sin(angle) - offset, out=distance)
    return distance


def _compute_fill_coverage(distance: Distances, softness: float) -> Coverage:
    """Return the coverage of the region with a negative `distance`, under a box filter `softness` pixels wide."""
    return np.clip(0.5 - distance / softness, 0, 1)


def _compute_line_coverage(distance: Distances, width: float, softness: float) -> Coverage:
    """Return the coverage of a line that is `width` pixels wide, centred where `distance` is 0."""
    coverage = ((width + softness) / 2 - np.abs(distance)) / softness
    return np.clip(coverage, 0, min(1, width / softness))
