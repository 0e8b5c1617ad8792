"""Maps output frame indices to source positions, which are measured in source frames."""

import math
import operator
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from vsrnvfi.timing.rates import Number, parse_fraction

MAX_FRAME_COUNT = 2**31 - 1
MAX_EXPOSURE = 32
"""The longest exposure, in source frames. It bounds the frames that one output frame holds in memory."""
_TIME_TOLERANCE = Fraction(1, 10**6)
"""The rounding error of timestamps that were written as decimals, in seconds."""


@dataclass(frozen=True)
class Timeline:
    frame_count: int
    get_position: Callable[[int], Fraction]
    """Returns the source position of an output frame. It may lie past the last source frame."""
    get_nearby_position: Callable[[int, Fraction], Fraction]
    """Returns the source position at an offset from an output frame, in output frames. It may lie outside the clip."""


class Exposure(NamedTuple):
    """The source positions at which the shutter opens and closes."""

    start: Fraction
    end: Fraction


def compute_exposure(timeline: Timeline, index: int, shutter_angle: Fraction) -> Exposure | None:
    """Return the exposure that is centred on output frame `index`, or None if it is empty."""
    if not shutter_angle:
        return None
    position, limit = timeline.get_position(index), Fraction(MAX_EXPOSURE, 2)
    start, end = (timeline.get_nearby_position(index, sign * shutter_angle / 720) for sign in (-1, 1))
    return Exposure(max(start, position - limit), min(end, position + limit)) if start < end else None


def build_factor_timeline(source_frame_count: int, factor: Fraction) -> Timeline:
    """Build the timeline with `factor` output frames per source frame."""
    frame_count = min(math.ceil(source_frame_count * factor), MAX_FRAME_COUNT)
    numerator, denominator = factor.as_integer_ratio()
    return Timeline(
        frame_count,
        lambda index: Fraction(index * denominator, numerator),
        lambda index, offset: (index + offset) / factor,
    )


def fit_rate_to_loop(rate: Fraction, duration: Fraction | int) -> Fraction:
    """Return the lowest sampling rate from `rate` upwards that divides `duration` into equal steps."""
    return Fraction(max(1, math.ceil((duration - _TIME_TOLERANCE) * rate))) / duration


def find_position(frame_boundaries: Sequence[Fraction], time: Fraction) -> Fraction:
    """Return the source position at `time` seconds after the first frame. Outside the clip it is extrapolated."""
    time += frame_boundaries[0]
    index = bisect_right(frame_boundaries, time + _TIME_TOLERANCE, 1, len(frame_boundaries) - 1) - 1
    start, end = frame_boundaries[index], frame_boundaries[index + 1]
    return index + ((time - start) / (end - start) if abs(time - start) > _TIME_TOLERANCE else Fraction(0))


def build_constant_rate_timeline(frame_boundaries: Sequence[Fraction], fps: Fraction) -> Timeline:
    """Resample a variable rate to `fps`. `frame_boundaries` has each frame's start and the clip's end, in seconds."""
    duration = frame_boundaries[-1] - frame_boundaries[0] - _TIME_TOLERANCE
    return Timeline(
        max(1, min(math.ceil(duration * fps), MAX_FRAME_COUNT)),
        lambda index: find_position(frame_boundaries, index / fps),
        lambda index, offset: find_position(frame_boundaries, (index + offset) / fps),
    )


def build_position_timeline(source_frame_count: int, positions: Iterable[Number]) -> Timeline:
    """Build the timeline in which output frame n shows `positions[n]`."""
    parsed_positions, last_index = [], source_frame_count - 1
    for index, value in enumerate(positions):
        parsed_positions.append(parse_fraction(value, f"positions[{index}]"))
        if not 0 <= parsed_positions[-1] <= last_index:
            raise ValueError(f"positions[{index}] is {value!r}, outside the clip's frames 0 to {last_index}")
    if not parsed_positions:
        raise ValueError("positions is empty")

    def get_nearby_position(index: int, offset: Fraction) -> Fraction:
        steps = [abs(b - a) for a, b in pairwise(parsed_positions[max(0, index - 1) : index + 2])] or [Fraction(0)]
        # A step that is more than twice as long as the other is a jump, and not motion.
        speed = min(steps) if max(steps) > 2 * min(steps) else (steps[0] + steps[-1]) / 2
        return parsed_positions[index] + offset * speed

    return Timeline(len(parsed_positions), parsed_positions.__getitem__, get_nearby_position)


def compute_frame_boundaries(
    start_times: Sequence[Fraction], frame_count: int, default_duration: Fraction
) -> list[Fraction]:
    """Return each frame's start time and the clip's end time. A clip with one time lasts `default_duration`."""
    if len(start_times) not in (frame_count, frame_count + 1):
        raise ValueError(f"timecodes has {len(start_times)} times, but the clip has {frame_count} frames")
    for index, (earlier, later) in enumerate(pairwise(start_times), 1):
        if later <= earlier:
            raise ValueError(
                f"timecodes must increase, but frame {index} is at {float(later)} s, after {float(earlier)} s"
            )
    last_duration = start_times[-1] - start_times[-2] if len(start_times) > 1 else default_duration
    return [*start_times, start_times[-1] + last_duration][: frame_count + 1]


def compute_elapsed_time(start: Fraction, end: Fraction, get_duration: Callable[[int], Fraction]) -> Fraction:
    """Return the time between two source positions, in the unit of the frame durations from `get_duration`."""
    indices = range(math.floor(start), math.ceil(end))
    if len(indices) == 1:
        return (end - start) * get_duration(indices[0])
    overlaps = (min(end - index, Fraction(1)) - max(start - index, Fraction(0)) for index in indices)
    return sum(map(operator.mul, overlaps, map(get_duration, indices)), Fraction(0))
