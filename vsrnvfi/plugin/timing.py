"""Derives the output's timing from a filter's arguments and the clip's own timestamps."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path

import vapoursynth as vs

from vsrnvfi.plugin.props import fill_missing_durations, read_duration
from vsrnvfi.settings import validate_choice
from vsrnvfi.timing.ramp import Ramp
from vsrnvfi.timing.rates import Number, parse_factor, parse_fraction, parse_frame_rate, validate_factor
from vsrnvfi.timing.timecodes import read_timecodes
from vsrnvfi.timing.timeline import (
    Timeline,
    build_constant_rate_timeline,
    build_factor_timeline,
    build_position_timeline,
    compute_frame_boundaries,
    find_position,
    fit_rate_to_loop,
)

Timecodes = Iterable[Number] | str | os.PathLike[str]

_MPV_FRAME_COUNT = 2**27 - 1
"""The length of the clip that mpv passes to a script, which stands for an endless one."""


@dataclass(frozen=True)
class OutputTiming:
    timeline: Timeline
    rate: Fraction
    """The output frame rate, in frames per second, or 0 if it is variable."""
    frame_boundaries: Sequence[Fraction] | None = None
    """The source frames' start times and the clip's end time, in seconds, if they are known beforehand."""
    follows_source_durations: bool = False
    """Whether an output frame lasts as long as the part of the source that it covers."""
    assumes_constant_rate: bool = False
    """Whether the source frames count as evenly spaced, whatever their durations say."""
    keeps_timestamps: bool = True
    """Whether a source frame is shown at the time that it had."""
    loop: bool = False
    """Whether the last source frame is followed by the first."""

    @cached_property
    def nominal_duration(self) -> float | None:
        """The source frames' duration at their full rate, in seconds: the lowest decile, if they are known."""
        durations = sorted(float(end) - float(start) for start, end in pairwise(self.frame_boundaries or ()))
        return durations[len(durations) // 10] if durations else None


def build_rate_timing(
    clip: vs.VideoNode, factor: Number | None, fps: Number | None, timecodes: Timecodes | None, loop: bool = False
) -> OutputTiming:
    """Build the timing for the arguments of `Interpolate`."""
    validate_choice("loop", loop, (False, True))

    def fit_rate(rate: Fraction, duration: Fraction | int) -> Fraction:
        return fit_rate_to_loop(rate, duration) if loop else rate

    if factor is not None and fps is not None:
        raise ValueError(f"pass factor or fps, not both (factor={factor!r}, fps={fps!r})")
    if fps is None:
        ratio = parse_factor(2 if factor is None else factor)
        fitted_ratio = fit_rate(ratio, clip.num_frames)
        return OutputTiming(
            build_factor_timeline(clip.num_frames, fitted_ratio),
            clip.fps * ratio,
            _parse_timecodes(clip, timecodes),
            follows_source_durations=fitted_ratio == ratio or not clip.fps,
            loop=loop,
        )

    rate = parse_frame_rate(fps)
    if timecodes is None and clip.fps:
        ratio = validate_factor(rate / clip.fps, f"fps={fps!r}, from the clip's {clip.fps},")
        timeline = build_factor_timeline(clip.num_frames, fit_rate(ratio, clip.num_frames))
        return OutputTiming(timeline, rate, assumes_constant_rate=True, loop=loop)
    boundaries = _parse_timecodes(clip, timecodes) or _read_frame_boundaries(clip, fps)
    mean_rate = clip.num_frames / (boundaries[-1] - boundaries[0])
    validate_factor(rate / mean_rate, f"fps={fps!r}, from the clip's mean {float(mean_rate):.6g},")
    timeline = build_constant_rate_timeline(boundaries, fit_rate(rate, boundaries[-1] - boundaries[0]))
    return OutputTiming(timeline, rate, boundaries, loop=loop)


def build_position_timing(clip: vs.VideoNode, positions: Iterable[Number], timecodes: Timecodes | None) -> OutputTiming:
    """Build the timing for the arguments of `Retime`."""
    if isinstance(positions, str) or not isinstance(positions, Iterable):
        raise ValueError(f"positions must be a sequence of numbers, not {positions!r}")
    timeline = build_position_timeline(clip.num_frames, positions)
    return OutputTiming(timeline, clip.fps, _parse_timecodes(clip, timecodes), keeps_timestamps=False)


def build_replacement_timing(clip: vs.VideoNode, timecodes: Timecodes | None) -> OutputTiming:
    """Build the timing for `ReplaceFrames`, which cannot read the durations of the frames that it replaces."""
    timeline, boundaries = build_factor_timeline(clip.num_frames, Fraction(1)), _parse_timecodes(clip, timecodes)
    return OutputTiming(
        timeline, clip.fps, boundaries, follows_source_durations=bool(boundaries), assumes_constant_rate=True
    )


def list_ramp_positions(
    clip: vs.VideoNode, ramp: Ramp, fps: Number | None, timecodes: Timecodes | None
) -> list[Fraction]:
    """Return the positions for the arguments of `compute_ramp_positions`."""
    if not (rate := clip.fps if fps is None else parse_frame_rate(fps)):
        raise ValueError("clip has a variable rate; pass fps=, or state the rate with clip.std.AssumeFPS")
    if timecodes is None and clip.fps:
        positions = [time * clip.fps for time in ramp.list_source_times(clip.num_frames / clip.fps, rate)]
    else:
        boundaries = _parse_timecodes(clip, timecodes) or _read_frame_boundaries(clip, rate)
        times = ramp.list_source_times(boundaries[-1] - boundaries[0], rate)
        positions = [find_position(boundaries, time) for time in times]
    last_position = Fraction(clip.num_frames - 1)
    return [min(position, last_position) for position in positions]


def extract_durations(clip: vs.VideoNode) -> vs.VideoNode:
    """Return frames of one pixel with the durations of `clip`, so that many can be held at once."""
    blank = clip.std.BlankClip(width=1, height=1, format=vs.GRAY8, keep=True)
    return blank.std.CopyFrameProps(clip, props=["_DurationNum", "_DurationDen"])


def _parse_timecodes(clip: vs.VideoNode, timecodes: Timecodes | None) -> list[Fraction] | None:
    if timecodes is None:
        return None
    if isinstance(timecodes, str | os.PathLike):
        start_times = read_timecodes(Path(timecodes))
    elif isinstance(timecodes, Iterable):
        start_times = [parse_fraction(time, f"timecodes[{index}]") for index, time in enumerate(timecodes)]
    else:
        raise ValueError(f"timecodes must be a sequence of seconds or a file's path, not {timecodes!r}")
    return compute_frame_boundaries(start_times, clip.num_frames, 1 / (clip.fps or Fraction(25)))


def _read_frame_boundaries(clip: vs.VideoNode, fps: Number) -> list[Fraction]:
    advice = "pass factor= or timecodes=, or state the rate with clip.std.AssumeFPS (in mpv, from container_fps)"
    if clip.num_frames >= _MPV_FRAME_COUNT:
        raise ValueError(f"fps={fps!r} needs the source's rate, and this endless clip has none: {advice}")
    stated_durations = [read_duration(frame.props) for frame in extract_durations(clip).frames(close=True)]
    if not (durations := fill_missing_durations(stated_durations)):
        raise ValueError(f"fps={fps!r} needs the source's rate, or durations on its frames: {advice}")
    return list(accumulate(durations, initial=Fraction(0)))
