"""Decides what a position shows: a copy, a blend across a scene change, or motion within a window of one shot.

Everything here is a pure function of the request, the settings and the measurements.
"""

import math
from collections.abc import Mapping
from functools import partial
from itertools import pairwise, repeat
from typing import NamedTuple

from vsrnvfi.engine.detection.duplicates import DUPLICATE_THRESHOLD, find_duplicate_run
from vsrnvfi.engine.detection.scene_changes import MAX_SCENE_CHANGE_MATCH_RATIO, is_scene_change
from vsrnvfi.engine.requests import Request
from vsrnvfi.settings import MAX_DUPLICATE_RUN, SCENE_CHANGE_CONTEXT, Settings

Pair = tuple[int, int]

_MIN_GAP, _MAX_GAP = 0.1, 8.0
"""In intervals. A nearer neighbour adds only noise to a trajectory, and a more distant one is irrelevant."""
_MIN_HOLD_SECONDS = 0.2
_PAIR_RADIUS = 3
"""The number of pairs on each side of an interval that are measured: two for the window, and one as their context."""


class PairMetrics(NamedTuple):
    """The measurements of one pair of frames."""

    max_change: float
    is_identical: bool = False
    match_ratio: float = 1.0
    """This is not measured for duplicates, nor with cuts="ignore"."""

    @property
    def is_duplicate(self) -> bool:
        return self.max_change < DUPLICATE_THRESHOLD

    @property
    def is_continuous(self) -> bool:
        """Whether every plan treats this pair as `CONTINUOUS_MOTION`."""
        return not self.is_duplicate and self.match_ratio >= MAX_SCENE_CHANGE_MATCH_RATIO


CONTINUOUS_MOTION = PairMetrics(math.inf)
"""The metrics that speculation assumes: neither a duplicate nor a scene change."""


class Window(NamedTuple):
    """The five pairs of source frames around an interval.

    A missing pair repeats the next one inwards, so that nothing can leak across a scene change.
    """

    pairs: tuple[Pair, ...]
    gaps: tuple[float, ...] = (0, 0, 0, 0)
    """The durations of the pairs 1, 3, 0 and 4, in intervals, or 0 for a missing pair."""

    @property
    def inner_pair(self) -> Pair:
        return self.pairs[2]

    @property
    def frame_indices(self) -> tuple[int, int, int, int]:
        """The frames at -1, 0, 1 and 2."""
        return self.pairs[1][0], *self.pairs[2], self.pairs[3][1]


class Plan(NamedTuple):
    nearest_index: int
    window: Window | None = None
    """None means a copy of the frame `nearest_index`."""
    t: float = 0.0
    has_motion: bool = True
    """False means a plain blend of the window's inner pair."""
    speed: float = 0.0
    """The change of `t` per source frame."""
    sweep: tuple[float, float] = (0.0, 0.0)
    """The offsets from `t` between which motion blur integrates."""


def list_adjacent_pairs(request: Request) -> list[Pair]:
    return list(pairwise(request.frames))


def list_key_pairs(request: Request, settings: Settings, metrics: Mapping[Pair, PairMetrics]) -> list[Pair]:
    """Return the consecutive pairs of distinct pictures around the position, or none if it lies on one of them.

    With `dedup`, a run of duplicates counts as one picture, and `metrics` must hold the adjacent pairs.
    """
    index, duplicate_indices = math.floor(request.position), set[int]()
    if index not in request.frames:
        return list_adjacent_pairs(request)
    if settings.dedup:
        pairs = (pair for pair in list_adjacent_pairs(request) if not _is_marked(pair, request, settings))
        duplicate_indices = {pair[1] for pair in pairs if metrics[pair].is_duplicate}
    run = find_duplicate_run(index, duplicate_indices)
    if run.stop not in request.frames or (request.position == run.start and not settings.view):
        return []
    if not duplicate_indices:
        return list(
            pairwise(filter(range(index - _PAIR_RADIUS, index + _PAIR_RADIUS + 2).__contains__, request.frames))
        )
    key_indices = [run.start, run.stop]
    for _ in range(_PAIR_RADIUS):
        if (earlier := find_duplicate_run(key_indices[0] - 1, duplicate_indices).start) in request.frames:
            key_indices.insert(0, earlier)
        if (later := find_duplicate_run(key_indices[-1], duplicate_indices).stop) in request.frames:
            key_indices.append(later)
    return list(pairwise(key_indices))


def plan_frame(request: Request, settings: Settings, metrics: Mapping[Pair, PairMetrics]) -> Plan:
    """Plan one output frame. `metrics` must hold the pairs of `list_key_pairs`."""
    index = math.floor(request.position)
    if not (pairs := list_key_pairs(request, settings, metrics)):
        return Plan(index)
    fraction = float(request.position - index)
    nearest_index = index + (fraction > 0.5)
    centre = _find_pair_number(index, pairs)
    first, second = inner_pair = pairs[centre]
    has_scene_change = partial(_has_scene_change, request, settings, metrics, pairs)

    if index not in request.frames:
        fraction_of_pair = (index - first) / (second - first)
        nearest_index = second if fraction_of_pair > 0.5 else first
        if has_scene_change(centre):
            if _is_marked(inner_pair, request, settings):
                return Plan(second if _is_marked((first, index), request, settings) else first)
            if settings.cuts == "hold":
                return Plan(nearest_index)
            return Plan(nearest_index, Window((inner_pair,) * 5), fraction_of_pair, has_motion=False)
    elif has_scene_change(centre):
        if settings.cuts == "hold" or index != second - 1 or not fraction:
            return Plan(index)
        return Plan(nearest_index, Window(((index, second),) * 5), fraction, has_motion=False)
    if metrics[inner_pair].is_identical:
        return Plan(nearest_index)

    hold_time = _compute_hold_time(inner_pair, request)
    motion_time = compute_duration(inner_pair, request) - hold_time
    elapsed_time = compute_duration((first, index), request) + fraction * request.durations.get(index, 1.0)
    t = (elapsed_time - hold_time) / motion_time
    if hold_time:
        held_index = index if index in request.frames else first
        if t <= 0:
            return Plan(held_index)
        nearest_index = second if t > 0.5 else held_index

    def get_gap(number: int) -> float:
        """Return 0 beside a duplicate or a hold, since a curve through one or into one would overshoot."""
        if not 0 <= number < len(pairs) or metrics[inner_pair].is_duplicate or metrics[pairs[number]].is_duplicate:
            return 0.0
        if (hold_time and number < centre) or _compute_hold_time(pairs[number], request) or has_scene_change(number):
            return 0.0
        gap = compute_duration(pairs[number], request) / motion_time
        return gap if _MIN_GAP <= gap <= _MAX_GAP else 0.0

    before, after = get_gap(centre - 1), get_gap(centre + 1)
    gaps = before, after, before and get_gap(centre - 2), after and get_gap(centre + 2)
    earliest, latest = centre - bool(gaps[0]) - bool(gaps[2]), centre + bool(gaps[1]) + bool(gaps[3])
    window_pairs = tuple(pairs[min(max(number, earliest), latest)] for number in range(centre - 2, centre + 3))
    return Plan(nearest_index, Window(window_pairs, gaps), t, speed=request.durations.get(index, 1.0) / motion_time)


def is_last_of_shot(request: Request, settings: Settings, metrics: Mapping[Pair, PairMetrics]) -> bool:
    """Return whether a scene change lies in the interval of the position, as `plan_frame` decides it.

    Raises a KeyError if `metrics` lacks a pair that the answer depends on.
    """
    index = math.floor(request.position)
    if not (pairs := list_key_pairs(request, settings, metrics)):
        return False
    centre = _find_pair_number(index, pairs)
    return index == pairs[centre][1] - 1 and _has_scene_change(request, settings, metrics, pairs, centre)


def _find_pair_number(index: int, pairs: list[Pair]) -> int:
    return next(number for number, pair in enumerate(pairs) if index < pair[1])


def _has_scene_change(
    request: Request, settings: Settings, metrics: Mapping[Pair, PairMetrics], pairs: list[Pair], number: int
) -> bool:
    first, second = pair = pairs[number]
    if _is_marked(pair, request, settings):
        return True
    if metrics[pair].match_ratio >= MAX_SCENE_CHANGE_MATCH_RATIO:
        return False
    neighbours = pairs[max(0, number - SCENE_CHANGE_CONTEXT) : number] + pairs[number + 1 :][:SCENE_CHANGE_CONTEXT]
    # Across absent frames, a pair matches as badly as that many of its neighbours in a row.
    exponent = 1 if first + 1 in request.frames else second - first
    ratios = [metrics[other].match_ratio ** exponent for other in neighbours if not metrics[other].is_duplicate]
    return is_scene_change(metrics[pair].match_ratio, ratios)


def _is_marked(pair: Pair, request: Request, settings: Settings) -> bool:
    return settings.cuts != "ignore" and not request.scene_changes.isdisjoint(range(*pair))


def compute_duration(pair: Pair, request: Request) -> float:
    """Return the time between two frames, in seconds, or in frames if their durations are unknown."""
    return sum(map(request.durations.get, range(*pair), repeat(1.0)))


def _compute_hold_time(pair: Pair, request: Request) -> float:
    """Return for how long the first picture of `pair` is static.

    A variable-rate recording stores no frame while nothing changes, so after a long frame the motion belongs to its
    last nominal period.
    """
    if not request.durations or not request.nominal_duration:
        return 0.0
    longest = max(map(request.durations.__getitem__, range(*pair)))
    is_hold = longest > max(_MIN_HOLD_SECONDS, (MAX_DUPLICATE_RUN + 0.5) * request.nominal_duration)
    return compute_duration(pair, request) - request.nominal_duration if is_hold else 0.0
