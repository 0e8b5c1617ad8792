"""Speed keyframes, and the mapping between source time and output time that they define. Times are in seconds."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import NamedTuple

from vsrnvfi.timing.rates import MAX_FACTOR, MIN_FACTOR, parse_fraction
from vsrnvfi.timing.time_map import parse_seconds

_BISECTION_STEP_COUNT = 48


class Keyframe(NamedTuple):
    source_time: Fraction
    speed: Fraction
    """Seconds of the source per second of the output."""


class Ramp:
    """Both clocks start at 0. The speed is constant before the first keyframe and after the last.

    Between keyframes, the speed's reciprocal follows a smoothstep. Its integral, the output time, is then a polynomial.
    """

    def __init__(self, keyframes: Sequence[Keyframe]) -> None:
        """`keyframes` must have increasing times and positive speeds."""
        first = keyframes[0]
        self.keyframes = (*([Keyframe(Fraction(0), first.speed)] if first.source_time else []), *keyframes)
        self._source_times = [keyframe.source_time for keyframe in self.keyframes]
        durations = (
            (end.source_time - start.source_time) * (1 / start.speed + 1 / end.speed) / 2
            for start, end in pairwise(self.keyframes)
        )
        self._output_times = list(accumulate(durations, initial=Fraction(0)))

    def _find_segment(self, times: Sequence[Fraction], time: Fraction) -> tuple[int, Keyframe, Keyframe | None]:
        """Return the index of the keyframe before `time`, that keyframe, and the next one if the speed changes."""
        index = max(0, bisect_right(times, time) - 1)
        start, end = self.keyframes[index], self.keyframes[min(index + 1, len(times) - 1)]
        return index, start, end if time > 0 and end.speed != start.speed else None

    def get_speed(self, source_time: Fraction) -> Fraction:
        _, start, end = self._find_segment(self._source_times, source_time)
        if end is None:
            return start.speed
        x = (source_time - start.source_time) / (end.source_time - start.source_time)
        return 1 / (1 / start.speed + (1 / end.speed - 1 / start.speed) * x**2 * (3 - 2 * x))

    def get_output_time(self, source_time: Fraction) -> Fraction:
        """Return the exact time at which the output shows `source_time`."""
        index, start, end = self._find_segment(self._source_times, source_time)
        elapsed_time = source_time - start.source_time
        if end is None:
            return self._output_times[index] + elapsed_time / start.speed
        duration = end.source_time - start.source_time
        integral = _integrate_smoothstep(elapsed_time / duration, 1 / start.speed, 1 / end.speed)
        return self._output_times[index] + duration * integral

    def get_source_time(self, output_time: Fraction) -> Fraction:
        """Invert `get_output_time`: exactly at keyframes and at a constant speed, and elsewhere to double precision."""
        index, start, end = self._find_segment(self._output_times, output_time)
        elapsed_time = output_time - self._output_times[index]
        if end is None or not elapsed_time:
            return start.source_time + elapsed_time * start.speed
        duration = end.source_time - start.source_time
        target, x = float(elapsed_time / duration), 0.0
        stretches = float(1 / start.speed), float(1 / end.speed)
        for step in range(1, _BISECTION_STEP_COUNT + 1):
            if _integrate_smoothstep(midpoint := x + 0.5**step, *stretches) <= target:
                x = midpoint
        return start.source_time + duration * Fraction(x)

    def list_source_times(self, source_duration: Fraction, frame_rate: Fraction) -> list[Fraction]:
        """Return the source time of each frame of an output at `frame_rate` that covers `source_duration`."""
        frame_count = math.ceil(self.get_output_time(source_duration) * frame_rate)
        return [self.get_source_time(index / frame_rate) for index in range(frame_count)]


def _integrate_smoothstep[T: (Fraction, float)](x: T, start_value: T, end_value: T) -> T:
    """Return the integral from 0 to `x` of the smoothstep from `start_value` at 0 to `end_value` at 1."""
    return start_value * x + (end_value - start_value) * x * x * x * (1 - x / 2)


def parse_ramp(text: str, name: str = "keyframes") -> Ramp:
    """Parse keyframes such as "0s=1,2s=0.25,1:05=1/2". `name` is the argument's, for the error."""
    if not isinstance(text, str) or not text.strip():
        raise ValueError(f'{name} must be text such as "0s=1,2s=0.25,5s=1", not {text!r}')
    keyframes: list[Keyframe] = []
    for item in map(str.strip, text.split(",")):
        time_text, separator, speed_text = map(str.strip, item.partition("="))
        # Elsewhere a bare integer is a frame number, so it is not taken for seconds here.
        if not separator or time_text.isdecimal() or (time := parse_seconds(time_text)) is None:
            raise ValueError(f"{name} has {item!r}, but a keyframe is TIME=SPEED, such as 2s=0.25 or 1:02.5=2")
        speed = parse_fraction(speed_text, f"the speed of {item!r} in {name}")
        if not Fraction(1, MAX_FACTOR) <= speed <= 1 / MIN_FACTOR:
            raise ValueError(f"{name} has {item!r}, but a speed must be from 1/{MAX_FACTOR} to {1 / MIN_FACTOR}")
        if keyframes and time <= keyframes[-1].source_time:
            raise ValueError(
                f"{name} has {item!r} after {float(keyframes[-1].source_time):g}s, but times must increase"
            )
        keyframes.append(Keyframe(time, speed))
    return Ramp(keyframes)
