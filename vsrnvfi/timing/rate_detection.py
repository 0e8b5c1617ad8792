"""Detects a file's frame rate from timestamps that its container has rounded."""

from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise
from statistics import median_low

DEFAULT_FRAME_RATE = Fraction(25)
_INTEGER_RATES = 10, 12, 15, 20, 24, 25, 30, 48, 50, 60, 90, 100, 120, 144, 240
_NTSC_FACTOR = Fraction(1000, 1001)
_STANDARD_RATES = (*map(Fraction, _INTEGER_RATES), *(rate * _NTSC_FACTOR for rate in _INTEGER_RATES if rate % 3 == 0))
_RATE_TOLERANCE = Fraction(1, 5000)
"""The relative error of a rate whose frame duration was rounded to microseconds, with a margin."""
_MIN_NOMINAL_FRACTION = Fraction(1, 6)
"""At least this fraction of the steps between frames have the nominal duration."""
_JITTER = Fraction(1, 1000)
"""The timestamp error, in seconds, that remuxing through a container with millisecond timestamps leaves."""


def round_to_standard_rate(rate: Fraction) -> Fraction:
    """Return the standard rate that `rate` approximates, such as 30 for 1000000/33333, or else `rate`."""
    return next((standard for standard in _STANDARD_RATES if abs(rate / standard - 1) < _RATE_TOLERANCE), rate)


def estimate_nominal_rate(times: Sequence[Fraction], stated_rate: Fraction) -> Fraction:
    """Return the rate that a recorder with these increasing frame times was set to. `stated_rate` is 0 if unknown."""
    if len(times) < 2:
        return stated_rate or DEFAULT_FRAME_RATE
    steps = sorted(later - earlier for earlier, later in pairwise(times))
    # A screen recorder writes frames only when something moves, so most of its steps can be pauses.
    max_step = 2 * steps[int(len(steps) * _MIN_NOMINAL_FRACTION)]
    median_rate = 1 / median_low(step for step in steps if step <= max_step)
    for rate in (round_to_standard_rate(stated_rate), min(_INTEGER_RATES, key=lambda r: abs(r / median_rate - 1))):
        if rate in _STANDARD_RATES and abs(rate / median_rate - 1) < 0.05:
            return Fraction(rate)
    return Fraction(max(1, round(median_rate)))


def snap_to_frame_grid(
    times: Sequence[Fraction], time_base: Fraction, stated_rate: Fraction
) -> tuple[Fraction, list[Fraction]]:
    """Return the frame rate, and `times` without the rounding to `time_base`. `times` increase from 0.

    If the frames lie on the grid of one rate, with or without gaps, each time becomes an exact multiple of the frame
    duration. Otherwise the times are unchanged, and the rate is the nominal one.
    """
    nominal_rate = estimate_nominal_rate(times, stated_rate)
    for rate in filter(None, (stated_rate, nominal_rate, nominal_rate * _NTSC_FACTOR)):
        tolerance = min((2 * time_base + _JITTER) * rate, Fraction(1, 4))
        if all(abs((position := time * rate) - round(position)) <= tolerance for time in times):
            indices = [round(time * rate) for time in times]
            steps = [later - earlier for earlier, later in pairwise(indices)] or [1]
            if min(steps) == 1 and steps.count(1) >= len(steps) * _MIN_NOMINAL_FRACTION:
                return rate, [index / rate for index in indices]
    return nominal_rate, list(times)
