"""Describes one conversion, and builds its clip and its time map. Any process can build them from the description."""

import math
import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import vapoursynth as vs

from vsrnvfi.media import gif, script
from vsrnvfi.media.codecs import EncoderOptions
from vsrnvfi.media.containers import CONTAINERS
from vsrnvfi.media.deinterlace import FieldOrder
from vsrnvfi.media.reporter import Reporter
from vsrnvfi.media.source import InputVideo, open_video
from vsrnvfi.media.video_encoder import VideoTrack, prepare_video
from vsrnvfi.plugin import filters
from vsrnvfi.settings import Settings
from vsrnvfi.timing.ramp import parse_ramp
from vsrnvfi.timing.replacement import ReplacedFrames
from vsrnvfi.timing.time_map import TimeMap, parse_time

_MAX_PRIMING = Fraction(1, 10)
"""Audio that starts less than this many seconds before the video is codec priming, which does not delay the video."""
_FRAME_RANGE = re.compile(r"(\d+)(?:-(\d+))?")


@dataclass(frozen=True)
class JobOptions:
    """The options of `convert` that decide the output's frames, under the same names."""

    fps: Fraction | None = None
    factor: Fraction | None = None
    slow: Fraction | None = None
    ramp: str | None = None
    start: str | None = None
    end: str | None = None
    fields: FieldOrder = "auto"
    source_fps: Fraction | None = None
    replace: tuple[range, ...] = ()
    loop: bool = False
    settings: Settings = field(default_factory=Settings)
    protect: Path | None = None
    weights: Path | None = None
    segment_frames: int | None = None


@dataclass(frozen=True)
class Job:
    source_path: Path
    cache_directory: Path
    """Holds the source's scan and index."""
    options: JobOptions
    suffix: str
    encoder_options: EncoderOptions

    def open_source(self, reporter: Reporter) -> InputVideo:
        options = self.options
        if script.is_script(self.source_path):
            return script.open_script(self.source_path, options.fields, options.source_fps)
        return open_video(self.source_path, options.fields, options.source_fps, reporter, self.cache_directory)

    def build_video(self, source: InputVideo, devices: list[str]) -> tuple[VideoTrack, TimeMap]:
        """Return the frames to write, which are rendered on `devices` when they are requested, and their times."""
        rate = _choose_rate(source, self.options, self.suffix)
        clip = interpolate_video(source, rate * (self.options.slow or 1), self.options, devices)
        time_map = build_time_map(source, clip.num_frames, rate, self.options)
        if not CONTAINERS[self.suffix].has_timestamps:
            time_map = replace(time_map, video_delay=Fraction(0))
        return prepare_video(clip, source.props, time_map, self.suffix, self.encoder_options), time_map


def parse_frame_ranges(text: str) -> tuple[range, ...]:
    """Parse the value of `--replace`, such as 17,40-42."""
    ranges = []
    for item in map(str.strip, text.split(",")):
        match = _FRAME_RANGE.fullmatch(item)
        if not match or not (frames := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise ValueError(f"--replace has {item!r}, which is not a frame number or a range such as 40-42")
        ranges.append(frames)
    return tuple(ranges)


def interpolate_video(
    source: InputVideo, sampling_rate: Fraction, options: JobOptions, devices: list[str]
) -> vs.VideoNode:
    """Return `sampling_rate` frames for each second of `source`, after any ramp."""
    clip = source.clip if source.alpha is None else source.clip.std.ClipToProp(source.alpha)
    settings, timecodes = options.settings, source.timecodes
    arguments: dict[str, Any] = {"timecodes": timecodes, "preset": settings.preset, "cuts": settings.cuts}
    arguments |= {"protect": _open_mask(options.protect), "device": devices, "weights": options.weights}
    if options.replace:
        clip = filters.ReplaceFrames(clip, _list_replaced_frames(source, options.replace), **arguments)
    arguments |= {"dedup": settings.dedup, "grain": settings.grain, "shutter_angle": settings.shutter_angle}
    if options.ramp:
        positions = filters.compute_ramp_positions(clip, options.ramp, fps=sampling_rate, timecodes=timecodes)
        return filters.Retime(clip, positions, **arguments)
    arguments |= {"fps": sampling_rate} if timecodes else {"factor": sampling_rate / source.frame_rate}
    return filters.Interpolate(clip, loop=options.loop, **arguments)


def build_time_map(source: InputVideo, total_frame_count: int, rate: Fraction, options: JobOptions) -> TimeMap:
    """Build the map for an output of `total_frame_count` frames at `rate`."""
    boundaries, start, end = source.coded_boundaries, options.start, options.end
    start_time = parse_time(start, boundaries, "--start") if start else boundaries[0]
    end_time = parse_time(end, boundaries, "--end") if end else boundaries[-1]
    ramp = parse_ramp(options.ramp) if options.ramp else None
    whole = TimeMap(
        rate, range(total_frame_count), total_frame_count, source.time_scale * (options.slow or 1), ramp=ramp
    )
    frames = whole.select_frames(start_time / source.time_scale, end_time / source.time_scale)
    if not frames:
        extent = f"{len(boundaries) - 1} frames, {float(boundaries[-1]):.3f} s"
        raise ValueError(
            f"no frame lies from --start {start or 0} to --end {end or 'the end'}; the source has {extent}"
        )
    audio_start = min(
        (time for index in source.audio for time in source.clock.run_times[index][:1]), default=Fraction(0)
    )
    video_delay = round(-whole.get_output_time(audio_start), 3) if -audio_start > _MAX_PRIMING else Fraction(0)
    return replace(whole, frames=frames, video_delay=video_delay)


def _choose_rate(source: InputVideo, options: JobOptions, suffix: str) -> Fraction:
    rate = options.fps or source.frame_rate * (options.factor or (1 if options.slow or options.ramp else 2))
    if suffix != ".gif":
        return rate
    if rate > gif.MAX_FRAME_RATE and (options.fps or options.factor):
        raise ValueError(f"a GIF cannot play at {float(rate):g} fps; pass --fps {gif.MAX_FRAME_RATE} or less")
    return min(rate, gif.MAX_FRAME_RATE)


def _list_replaced_frames(source: InputVideo, coded_ranges: tuple[range, ...]) -> frozenset[int]:
    """Return the frames of `source.clip` that overlap the coded frames, which differ if those are made of fields."""
    boundaries, frame_count = source.coded_boundaries, source.clip.num_frames
    indices: list[int] = []
    for frames in coded_ranges:
        if frames.stop >= len(boundaries):
            raise ValueError(f"--replace has {frames[-1]}, but the source's frames are 0 to {len(boundaries) - 2}")
        start, end = boundaries[frames.start], boundaries[frames.stop]
        if frame_count == len(boundaries) - 1:
            indices += frames
        elif source.timecodes:
            indices += range(max(0, bisect_right(source.timecodes, start) - 1), bisect_left(source.timecodes, end))
        else:
            indices += range(math.floor(start * source.frame_rate), math.ceil(end * source.frame_rate))
    return ReplacedFrames([min(index, frame_count - 1) for index in indices], frame_count, "--replace").indices


def _open_mask(path: Path | None) -> vs.VideoNode | None:
    """Open an image or a video as a gray mask."""
    if path is None:
        return None
    mask = vs.core.bs.VideoSource(str(path.absolute()), cachemode=0)
    matrix = 1 if mask.format.color_family == vs.RGB else None
    return mask.resize.Point(format=vs.GRAY8, matrix=matrix, range_s="full")
