"""Classifies coded frames as progressive, interlaced or telecined, and times the progressive frames that they hold."""

from collections.abc import Sequence
from enum import Enum, IntFlag, auto
from fractions import Fraction
from itertools import groupby, pairwise
from statistics import median_low
from typing import NamedTuple

CYCLE_LENGTH, FILM_CYCLE_LENGTH = 5, 4
"""3:2 pulldown turns each four film frames into five coded frames."""
_MIN_VIDEO_CYCLE_COUNT = 3
"""Fewer cycles without pulldown beside film are an edit in the film, and not video."""
_RECURRENCE_RADIUS, _MIN_RECURRENCE_COUNT = 6, 3
"""A repeated field shows pulldown if, within the radius in cycles, this many cycles have it at the same frame."""
_MAX_FLAG_DISTANCE = 2
"""Soft pulldown sets the repeat flag within this many frames of every film frame."""
_FILM_RATES = Fraction(24000, 1001), Fraction(24), Fraction(25)
_RATE_SPAN, _RATE_TOLERANCE = 60, Fraction(6, 10_000)
"""Over this many frames, millisecond timestamps give a rate to within the tolerance."""
_PULLDOWN_JITTER = Fraction(29, 1000)
"""The largest timestamp error, in seconds, that soft pulldown causes. A lost frame causes two fields, or 33 ms."""


class FrameFlags(IntFlag):
    """What is known about the fields of one coded frame. The first two are tags, and the others are measured."""

    TAGGED_INTERLACED = auto()
    TAGGED_REPEAT = auto()
    MEASURED_TOP_FIRST = auto()
    MEASURED_BOTTOM_FIRST = auto()
    MEASURED_PROGRESSIVE = auto()
    TOP_REPEATED = auto()
    BOTTOM_REPEATED = auto()


_REPEATED_MASK = FrameFlags.TOP_REPEATED.value | FrameFlags.BOTTOM_REPEATED.value


class Cadence(Enum):
    PROGRESSIVE = "progressive"
    INTERLACED = "interlaced"
    SOFT_TELECINE = "soft-telecined"
    HARD_TELECINE = "hard-telecined"


class Section(NamedTuple):
    """Consecutive coded frames with one cadence. Hard telecine starts at a multiple of `CYCLE_LENGTH`."""

    cadence: Cadence
    frames: range


def _get_repeat_pattern(flags: Sequence[int], cycle_index: int) -> list[int]:
    cycle = flags[cycle_index * CYCLE_LENGTH : (cycle_index + 1) * CYCLE_LENGTH] if cycle_index >= 0 else ()
    return [value & _REPEATED_MASK for value in cycle]


def has_regular_pulldown(flags: Sequence[int], cycle_index: int) -> bool:
    """Return whether a cycle repeats a field of each parity, at the same frames as an adjacent cycle does."""
    previous, pattern, following = (_get_repeat_pattern(flags, cycle_index + offset) for offset in (-1, 0, 1))
    has_both_parities = FrameFlags.TOP_REPEATED in pattern and FrameFlags.BOTTOM_REPEATED in pattern
    return has_both_parities and pattern in (previous, following)


def _has_recurring_repeat(flags: Sequence[int], cycle_index: int) -> bool:
    """Return whether a field that this cycle repeats is repeated in nearby cycles too, as in telecined animation."""
    first_index = cycle_index * CYCLE_LENGTH
    for index, repeat in enumerate(_get_repeat_pattern(flags, cycle_index), first_index):
        radius = _RECURRENCE_RADIUS * CYCLE_LENGTH
        nearby = flags[max(index % CYCLE_LENGTH, index - radius) : index + radius + 1 : CYCLE_LENGTH]
        if repeat and sum(value & _REPEATED_MASK == repeat for value in nearby) >= _MIN_RECURRENCE_COUNT:
            return True
    return False


def classify_frames(flags: Sequence[int], boundaries: Sequence[Fraction]) -> list[Section]:
    """Split the coded frames by cadence. `boundaries` has each frame's start time and the last frame's end time."""
    cycle_cadences = _classify_cycles(flags)
    for index, cadence in enumerate(cycle_cadences):
        if cadence is Cadence.HARD_TELECINE:
            cycle = boundaries[index * CYCLE_LENGTH : (index + 1) * CYCLE_LENGTH + 1]
            durations = [end - start for start, end in pairwise(cycle)]
            # Only NTSC video has 3:2 pulldown. And if a frame of the cycle is missing, decimation would drop another.
            if not all(abs(duration * 30 - 1) < Fraction(1, 10) for duration in durations):
                cycle_cadences[index] = Cadence.INTERLACED
    repeat_mask, interlaced_mask = FrameFlags.TAGGED_REPEAT.value, FrameFlags.TAGGED_INTERLACED.value

    def classify(index: int) -> Cadence:
        cadence = cycle_cadences[index // CYCLE_LENGTH]
        if cadence is Cadence.HARD_TELECINE:
            return cadence
        if flags[index] & interlaced_mask and cadence is not Cadence.PROGRESSIVE:
            return Cadence.INTERLACED
        neighbours = flags[max(0, index - _MAX_FLAG_DISTANCE) : index + _MAX_FLAG_DISTANCE + 1]
        return Cadence.SOFT_TELECINE if any(value & repeat_mask for value in neighbours) else Cadence.PROGRESSIVE

    groups = ((cadence, list(indices)) for cadence, indices in groupby(range(len(flags)), classify))
    return [Section(cadence, range(indices[0], indices[-1] + 1)) for cadence, indices in groups]


def _classify_cycles(flags: Sequence[int]) -> list[Cadence]:
    """Return the measured cadence of each cycle. Hard telecine continues through cycles with too little motion."""
    combed_mask = FrameFlags.MEASURED_TOP_FIRST.value | FrameFlags.MEASURED_BOTTOM_FIRST.value

    def measure(cycle_index: int) -> Cadence | None:
        cycle = flags[cycle_index * CYCLE_LENGTH : (cycle_index + 1) * CYCLE_LENGTH]
        if any(value & FrameFlags.TAGGED_REPEAT.value for value in cycle):
            return Cadence.SOFT_TELECINE
        if has_regular_pulldown(flags, cycle_index) or _has_recurring_repeat(flags, cycle_index):
            return Cadence.HARD_TELECINE
        # Pulldown gives two progressive frames in a cycle, and three in which the fields are measured as ordered.
        combed_count = sum(bool(value & combed_mask) for value in cycle)
        progressive_count = sum(bool(value & FrameFlags.MEASURED_PROGRESSIVE.value) for value in cycle)
        if 2 * progressive_count > len(cycle) and not combed_count:
            return Cadence.PROGRESSIVE
        has_repeats = any(_get_repeat_pattern(flags, cycle_index))
        return Cadence.INTERLACED if combed_count >= CYCLE_LENGTH - 1 and not has_repeats else None

    measured = [measure(index) for index in range(-(-len(flags) // CYCLE_LENGTH))]
    current, filled = next(filter(None, measured), None), []
    for cadence in measured:
        current = cadence or current
        # Deinterlacing does little harm to a nearly static progressive frame, but combing that is left shows.
        filled.append(cadence or (current if current is Cadence.HARD_TELECINE else Cadence.INTERLACED))
    runs = [(cadence, len(list(cycles))) for cadence, cycles in groupby(filled)]
    cadences = []
    for index, (cadence, cycle_count) in enumerate(runs):
        neighbours = {other for other, _ in runs[max(0, index - 1) : index] + runs[index + 1 : index + 2]}
        is_edit = cadence is not Cadence.SOFT_TELECINE and cycle_count < _MIN_VIDEO_CYCLE_COUNT
        cadences += [
            Cadence.HARD_TELECINE if is_edit and neighbours == {Cadence.HARD_TELECINE} else cadence
        ] * cycle_count
    return cadences


def compute_frame_times(section: Section, boundaries: Sequence[Fraction], film_frame_count: int) -> list[Fraction]:
    """Return the start times of a section's progressive frames.

    `film_frame_count` is the length of the whole clip after decimation, which decides a last, incomplete cycle.
    """
    times = boundaries[section.frames.start : section.frames.stop + 1]
    if section.cadence is Cadence.INTERLACED:
        return [time for start, end in pairwise(times) for time in (start, (start + end) / 2)]
    if section.cadence is Cadence.SOFT_TELECINE:
        return _remove_pulldown_jitter(times)
    if section.cadence is Cadence.PROGRESSIVE:
        return list(times[:-1])
    film_times = []
    for start in range(0, len(section.frames), CYCLE_LENGTH):
        cycle = times[start : start + CYCLE_LENGTH + 1]
        duration = (cycle[-1] - cycle[0]) / (len(cycle) - 1) * CYCLE_LENGTH / FILM_CYCLE_LENGTH
        film_times += [cycle[0] + index * duration for index in range(FILM_CYCLE_LENGTH)]
    return film_times[: film_frame_count - section.frames.start // CYCLE_LENGTH * FILM_CYCLE_LENGTH]


def _estimate_film_duration(boundaries: Sequence[Fraction]) -> Fraction:
    """Return the duration of a film frame, from spans of many frames so that the pulldown averages out."""
    count = min(_RATE_SPAN, (len(boundaries) - 1) // 2 * 2)
    if count < _RATE_SPAN // 4:
        return 1 / _FILM_RATES[0]
    measured = median_low(boundaries[i + count] - boundaries[i] for i in range(len(boundaries) - count)) / count
    tolerance = _RATE_TOLERANCE if count == _RATE_SPAN else Fraction(1, 50)
    return next((1 / rate for rate in _FILM_RATES if abs(rate * measured - 1) < tolerance), measured)


def _remove_pulldown_jitter(boundaries: Sequence[Fraction]) -> list[Fraction]:
    """Space the frames evenly, except where that would move one further from its timestamp than pulldown does."""
    duration, times = _estimate_film_duration(boundaries), [boundaries[0]]
    for observed, end in pairwise(boundaries[1:]):
        time = times[-1] + duration
        if observed - time > _PULLDOWN_JITTER:  # frames are missing
            time += round((observed - time) / duration) * duration
        times.append(time if abs(time - observed) <= _PULLDOWN_JITTER and time < end else observed)
    return times
