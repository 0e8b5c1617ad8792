"""The distributions of the colours and the motion of graphics."""

import math

import numpy as np
from numpy.random import Generator

from vsrnvfi.training.data.synthetic.canvas import Colour, Points, Times

_SLOW_PROBABILITY = 0.25


def sample_log_uniform(random: Generator, low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))


def sample_black(random: Generator) -> Colour:
    """Return the black of limited-range or of full-range video."""
    return 16 if random.random() < 0.6 else 0, 128, 128


def sample_white(random: Generator) -> Colour:
    return int(random.integers(215, 256)), 128, 128


def sample_colour(random: Generator) -> Colour:
    """Return a colour that is near white, near black or arbitrary."""
    kind = random.random()
    if kind < 0.3:
        return sample_white(random)
    if kind < 0.5:
        return int(random.integers(0, 50)), 128, 128
    u, v = np.clip(random.normal(128, 30, 2), 20, 235).astype(int).tolist()
    return int(random.integers(30, 226)), u, v


def sample_speed(random: Generator, low: float, high: float) -> float:
    """Return a speed in pixels per interval: from `low` to `high`, or sometimes a slow one from 0.1 to 2."""
    return sample_log_uniform(random, 0.1, 2) if random.random() < _SLOW_PROBABILITY else random.uniform(low, high)


def sample_direction(random: Generator) -> complex:
    angle = random.uniform(0, 2 * math.pi)
    return complex(math.cos(angle), math.sin(angle))


def sample_trajectory(random: Generator, times: Times, velocity: complex) -> Points:
    """Return the displacements (5,) from time 0.5 along a line or, for 40% of calls, a slight parabola."""
    acceleration = velocity * complex(*random.normal(0, 0.07, 2)) * (random.random() < 0.4)
    offsets = (times - 0.5).astype(np.complex128)
    return offsets * velocity + offsets * offsets * acceleration
