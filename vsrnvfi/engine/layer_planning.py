"""Plans frames that mix several renders: the samples of an exposure, and regions that repeat at their own cadence.

Everything here is a pure function of the request, the settings and the measurements.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from vsrnvfi.engine.planning import Pair, PairMetrics, Plan, Window, compute_duration, is_last_of_shot, plan_frame
from vsrnvfi.engine.requests import Request
from vsrnvfi.settings import MAX_DUPLICATE_RUN, Settings

_MIN_PART_FRACTION = Fraction(1, 6)
"""A part that is a smaller fraction than this of both its interval and its exposure is joined to the next part."""
_MIN_FRAME_DISTANCE = Fraction(1, 32)
"""A sample keeps this distance from source frames, at which the flows say nothing about acceleration."""
_MIN_REGION_AREA = 64
"""In working pixels. Live action has chance matches of up to about half of this."""


class HeldRun(NamedTuple):
    """Source frames in which a region may repeat. Frame `stop` has its next picture."""

    start: int
    stop: int
    starts_shot: bool = False

    @property
    def frame_indices(self) -> tuple[int, ...]:
        """The frame before the run, the run padded with its last frame, and the frame after it."""
        padded_run = (min(self.start + offset, self.stop - 1) for offset in range(MAX_DUPLICATE_RUN))
        return self.start - (not self.starts_shot), *padded_run, self.stop

    @property
    def outer_pairs(self) -> tuple[Pair, Pair]:
        """The pairs that lead into the run and out of it. The second stands in for a missing first."""
        last_pair = self.stop - 1, self.stop
        return last_pair if self.starts_shot else (self.start - 1, self.start), last_pair

    def list_evidence(self) -> list["HeldRun"]:
        """Return the runs that must have a held region. At a shot's start, only a cadence tells one from a rest."""
        return [self, HeldRun(self.stop, 2 * self.stop - self.start)] if self.starts_shot else [self]


class Sample(NamedTuple):
    """One instant of an output frame."""

    plan: Plan
    regions: tuple[tuple[HeldRun, Plan], ...] = ()
    """What to show in place of `plan` in the held region of each run."""
    weight: float = 1.0
    """The relative duration of its part of the exposure."""


def _move_to_interval(request: Request, index: int) -> Request:
    return replace(request, position=Fraction(2 * index + 1, 2))


def _list_intervals(request: Request, settings: Settings) -> list[int]:
    """Return the first frames of the intervals whose measurements the layers of `request` depend on."""
    first_index = last_index = math.floor(request.position)
    if request.exposure:
        first_index = math.floor(request.exposure.start - request.position + first_index)
        last_index = math.floor(request.exposure.end)
    if settings.has_regional_dedup:
        first_index, last_index = first_index - MAX_DUPLICATE_RUN, last_index + MAX_DUPLICATE_RUN - 1
    return [index for index in range(first_index, last_index + 1) if {index, index + 1} <= request.frames.keys()]


def list_interval_requests(request: Request, settings: Settings) -> list[Request]:
    """Return the requests whose pairs must be measured for a `LayerPlanner`."""
    return [request, *(_move_to_interval(request, index) for index in _list_intervals(request, settings))]


class LayerPlanner:
    """Plans one output frame in two steps, between which the caller measures the runs of `list_held_runs`."""

    def __init__(self, request: Request, settings: Settings, metrics: Mapping[Pair, PairMetrics]) -> None:
        self._request, self._settings, self._metrics = request, settings, metrics
        intervals = _list_intervals(request, settings)

        @cache
        def continues_shot(index: int) -> bool:
            return index in intervals and not is_last_of_shot(_move_to_interval(request, index), settings, metrics)

        self._continues_shot = continues_shot
        self.centre_plan = plan_frame(request, settings, metrics)
        """The plan without blur and regions."""
        self._parts = list(self._split_exposure()) or [(request.position, request.position, request.position)]
        self._candidate_runs = [list(self._find_candidate_runs(position)) for position, _, _ in self._parts]

    def _split_exposure(self) -> Iterator[tuple[Fraction, Fraction, Fraction]]:
        """Yield the exposure's part in each interval: the position in the shot to synthesise, the start and the end."""
        request = self._request
        first = last = index = math.floor(request.position)
        if not request.exposure or not self.centre_plan.has_motion:
            return
        while self._continues_shot(first - 1):
            first -= 1
        while self._continues_shot(last):
            last += 1
        if first == last:
            return
        start, end = (bound - (request.position - index) * (index == last) for bound in request.exposure)
        # The shot's own motion is extrapolated by up to one frame, which keeps the exposure centred.
        start, end = max(start, Fraction(first - 1)), min(end, Fraction(last + 1))
        margin = min(end - start, Fraction(1)) * _MIN_PART_FRACTION
        splits = map(Fraction, range(math.floor(start + margin) + 1, math.ceil(end - margin)))
        for part_start, part_end in pairwise([start, *splits, end]):
            centre = (part_start + part_end) / 2
            interval = min(max(math.floor(centre), first), last - 1)
            t = min(max(centre - interval, _MIN_FRAME_DISTANCE), 1 - _MIN_FRAME_DISTANCE)
            yield interval + t, part_start, part_end

    def _find_candidate_runs(self, position: Fraction) -> Iterator[HeldRun]:
        if not self._settings.has_regional_dedup:
            return

        def has_change(index: int) -> bool:
            return index + 1 in self._request.frames and not self._metrics[index, index + 1].is_duplicate

        for length in range(2, MAX_DUPLICATE_RUN + 1):
            for start in range(math.floor(position) - length + 1, math.ceil(position)):
                if all(map(self._continues_shot, range(start, start + length))):
                    run = HeldRun(start, start + length, not self._continues_shot(start - 1))
                    outer_indices = [pair[0] for item in run.list_evidence() for pair in item.outer_pairs]
                    # If the whole picture repeats, the plan spans the run already.
                    if all(map(has_change, outer_indices)) and any(map(has_change, range(start, run.stop - 1))):
                        yield run

    def list_held_runs(self) -> list[HeldRun]:
        """Return the runs whose areas `plan_samples` needs."""
        return [item for runs in self._candidate_runs for run in runs for item in run.list_evidence()]

    def plan_samples(self, areas: Mapping[HeldRun, float]) -> list[Sample]:
        """Return the samples to average, or none if `centre_plan` is all there is to render."""
        samples = []
        for (position, start, end), runs in zip(self._parts, self._candidate_runs, strict=True):
            request = replace(self._request, position=position)
            held_runs = [run for run in runs if all(areas[item] >= _MIN_REGION_AREA for item in run.list_evidence())]
            plan = plan_frame(request, self._settings, self._metrics) if start < end else self.centre_plan
            offsets = float(start - position), float(end - position)
            regions = tuple((run, _add_sweep(_plan_run(run, request), offsets)) for run in held_runs)
            samples.append(Sample(_add_sweep(plan, offsets), regions, float(end - start) or 1.0))
        has_blur = any(sample.plan.sweep != (0, 0) for sample in samples)
        return samples if has_blur or any(sample.regions for sample in samples) else []


def _plan_run(run: HeldRun, request: Request) -> Plan:
    """Plan uniform motion from the first frame of `run` to the frame after it."""
    index, pair = math.floor(request.position), (run.start, run.stop)
    duration, frame_duration = compute_duration(pair, request), request.durations.get(index, 1.0)
    elapsed_time = compute_duration((run.start, index), request) + float(request.position - index) * frame_duration
    return Plan(index, Window((pair,) * 5), elapsed_time / duration, speed=frame_duration / duration)


def _add_sweep(plan: Plan, offsets: tuple[float, float]) -> Plan:
    """Convert `offsets` from source frames to intervals. A trajectory is not extrapolated past the next interval."""
    start, end = (min(max(offset * plan.speed, -1 - plan.t), 2 - plan.t) for offset in offsets)
    return plan._replace(sweep=(start, end))
