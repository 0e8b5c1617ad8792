"""Parses and validates frame rates and rate factors."""

import math
from fractions import Fraction
from numbers import Integral

Number = int | float | Fraction | str

MAX_FACTOR = 10_000
MIN_FACTOR = Fraction(1, 1000)


def parse_fraction(value: Number, name: str) -> Fraction:
    """Return the intended fraction: 0.1 gives 1/10, and 1 / 3 gives 1/3. `name` is the argument's, for the error."""
    try:
        if isinstance(value, bool):
            raise TypeError
        if isinstance(value, Fraction):
            return value
        if isinstance(value, Integral):
            return Fraction(int(value))
        if isinstance(value, str) and "/" in value:
            numerator, denominator = value.split("/")
            return Fraction(int(numerator), int(denominator))
        return Fraction(float(value)).limit_denominator(10**6)
    except (TypeError, ValueError, OverflowError, ZeroDivisionError):
        raise ValueError(f'{name} must be a finite number or a fraction such as "5/2", not {value!r}') from None


def parse_frame_rate(value: Number, name: str = "fps") -> Fraction:
    """Parse a rate in frames per second. Rounded NTSC rates, such as 23.976 or 59.94, give their exact values."""
    rate = parse_fraction(value, name)
    if rate <= 0:
        raise ValueError(f"{name} must be above 0, not {value!r}")
    integer_rate = math.ceil(rate)
    ntsc_rate = Fraction(integer_rate * 1000, 1001)
    if integer_rate % 6 == 0 and any(rate == round(ntsc_rate, digits) for digits in range(2, 7)):
        return ntsc_rate
    return rate


def validate_factor(factor: Fraction, argument: str) -> Fraction:
    """Return `factor` if it is within the limits. `argument` gives the argument's name and value, for the error."""
    if not MIN_FACTOR <= factor <= MAX_FACTOR:
        raise ValueError(f"{argument} is out of range: the rate can change by a factor of {MIN_FACTOR} to {MAX_FACTOR}")
    return factor


def parse_factor(factor: Number) -> Fraction:
    """Parse and validate the argument `factor`, in output frames per source frame."""
    return validate_factor(parse_fraction(factor, "factor"), f"factor={factor!r}")
