"""The filters that scripts call."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import get_args

import vapoursynth as vs

from vsrnvfi.engine.device_selection import DeviceNames, select_devices
from vsrnvfi.engine.engine import Engine
from vsrnvfi.engine.runtime.devices import WeightsPath
from vsrnvfi.plugin.frames import convert_static_mask, validate_clip
from vsrnvfi.plugin.graph import build_graph
from vsrnvfi.plugin.timing import (
    OutputTiming,
    Timecodes,
    build_position_timing,
    build_rate_timing,
    build_replacement_timing,
    list_ramp_positions,
)
from vsrnvfi.settings import Cuts, Preset, Settings, View, parse_shutter_angle, validate_choice
from vsrnvfi.timing.ramp import parse_ramp
from vsrnvfi.timing.rates import Number
from vsrnvfi.timing.replacement import ReplacedFrames


class ArgumentError(vs.Error, ValueError):  # type: ignore[misc]
    """A filter cannot use one of its arguments."""


def Interpolate(
    clip: vs.VideoNode,
    factor: Number | None = None,
    *,
    fps: Number | None = None,
    timecodes: Timecodes | None = None,
    preset: Preset = "balanced",
    cuts: Cuts = "hold",
    dedup: bool = False,
    loop: bool = False,
    grain: float = 1.0,
    shutter_angle: Number = 0,
    protect: vs.VideoNode | None = None,
    device: DeviceNames = "auto",
    weights: WeightsPath = None,
) -> vs.VideoNode:
    """Change a clip's frame rate, and keep its duration and its format.

        import vapoursynth as vs
        import vsrnvfi as rnvfi

        clip = vs.core.bs.VideoSource("in.mp4")
        rnvfi.Interpolate(clip, fps=60).set_output()

    Args:
        clip: Progressive YUV, RGB or gray of constant size and format; 8 to 16 bits, or float.
        factor: Output frames for each source frame, such as 2, 2.5 or "5/2". 2 if `fps` is not given either.
        fps: A constant output rate instead. Rounded NTSC rates such as 59.94 mean their exact values.
        timecodes: For a variable rate: each source frame's start in seconds, or a v2 timestamp file.
        preset: "fast", "balanced" or "best": less or more work with the same weights.
        cuts: At a cut, "hold" the frame before it, "blend" the two, or "ignore" it and interpolate.
        dedup: Spread the motion evenly over frames, or regions of them, that are shown two to four times.
        grain: The fraction of the source's grain to restore in new frames, from 0 to 1.
        loop: Follow the last frame by the first, for a cycle that repeats without a seam.
        shutter_angle: Motion blur, from 0 to 360 degrees of an output frame's duration.
        protect: A gray static mask, of one frame or as long as the clip. White does not move.
        device: "auto", "cpu", a GPU such as 0 or "cuda:1", or a list of them to share the work.
        weights: A file made by `vsrnvfi.training`, in place of the shipped one.
    """
    with _report_argument_errors("Interpolate"):
        clip = validate_clip(clip, "clip")
        timing = build_rate_timing(clip, factor, fps, timecodes, loop)
        settings = Settings(preset, cuts, dedup, grain=grain, shutter_angle=parse_shutter_angle(shutter_angle))
        return _build_filter("Interpolate", clip, timing, settings, protect, device, weights)


def Retime(
    clip: vs.VideoNode,
    positions: Iterable[Number],
    *,
    timecodes: Timecodes | None = None,
    preset: Preset = "balanced",
    cuts: Cuts = "hold",
    dedup: bool = False,
    grain: float = 1.0,
    shutter_angle: Number = 0,
    protect: vs.VideoNode | None = None,
    device: DeviceNames = "auto",
    weights: WeightsPath = None,
) -> vs.VideoNode:
    """Make slow motion and speed ramps, at the clip's own rate.

        rnvfi.Retime(clip, [n / 4 for n in range(400)])  # the first 100 frames at a quarter of their speed

    Output frame n shows the source at `positions[n]`, counted in frames. The rest is as for `Interpolate`.
    """
    with _report_argument_errors("Retime"):
        clip = validate_clip(clip, "clip")
        timing = build_position_timing(clip, positions, timecodes)
        settings = Settings(preset, cuts, dedup, grain=grain, shutter_angle=parse_shutter_angle(shutter_angle))
        return _build_filter("Retime", clip, timing, settings, protect, device, weights)


def compute_ramp_positions(
    clip: vs.VideoNode, keyframes: str, *, fps: Number | None = None, timecodes: Timecodes | None = None
) -> list[Fraction]:
    """Return the positions with which `Retime` plays all of `clip` at the speeds of `keyframes`.

        rnvfi.Retime(clip, rnvfi.compute_ramp_positions(clip, "0s=1,2s=0.25,5s=1"))

    Args:
        clip: The clip that is to be retimed.
        keyframes: Source times with their speeds. The speed is eased between them, and constant outside them.
        fps: The rate at which the output is to be played, if that is not the clip's.
        timecodes: As for `Interpolate`.
    """
    with _report_argument_errors("compute_ramp_positions"):
        return list_ramp_positions(validate_clip(clip, "clip"), parse_ramp(keyframes), fps, timecodes)


def ReplaceFrames(
    clip: vs.VideoNode,
    frames: Iterable[int],
    *,
    timecodes: Timecodes | None = None,
    preset: Preset = "balanced",
    cuts: Cuts = "hold",
    grain: float = 1.0,
    protect: vs.VideoNode | None = None,
    device: DeviceNames = "auto",
    weights: WeightsPath = None,
) -> vs.VideoNode:
    """Rebuild damaged frames from the nearest intact ones, and pass all others through.

        rnvfi.ReplaceFrames(clip, [17, 40, 41])

    The frames in `frames` are never requested from `clip`. At a cut or at an end of the clip, they repeat the nearest
    intact frame. The rest is as for `Interpolate`.
    """
    with _report_argument_errors("ReplaceFrames"):
        clip = validate_clip(clip, "clip")
        replaced_frames, timing = ReplacedFrames(frames, clip.num_frames), build_replacement_timing(clip, timecodes)
        settings = Settings(preset, cuts, grain=grain)
        return _build_filter("ReplaceFrames", clip, timing, settings, protect, device, weights, replaced_frames)


def Inspect(
    clip: vs.VideoNode,
    factor: Number | None = None,
    view: View = "flow",
    *,
    fps: Number | None = None,
    timecodes: Timecodes | None = None,
    preset: Preset = "balanced",
    cuts: Cuts = "hold",
    dedup: bool = False,
    device: DeviceNames = "auto",
    weights: WeightsPath = None,
) -> vs.VideoNode:
    """Show why a frame of `Interpolate` looks as it does, as an RGB24 clip of the same size and length.

        rnvfi.Inspect(clip, 2, view="confidence").set_output(1)

    `view` is "flow", "confidence", "range", "null" or "blend". Where nothing is interpolated, as at a cut, the
    frame is plain gray. The rest is as for `Interpolate`.
    """
    with _report_argument_errors("Inspect"):
        validate_choice("view", view, get_args(View))
        clip = validate_clip(clip, "clip")
        timing = build_rate_timing(clip, factor, fps, timecodes)
        return _build_filter("Inspect", clip, timing, Settings(preset, cuts, dedup, view), None, device, weights)


@contextmanager
def _report_argument_errors(filter_name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ArgumentError(f"{filter_name}: {error}") from None


def _build_filter(
    name: str,
    clip: vs.VideoNode,
    timing: OutputTiming,
    settings: Settings,
    protect: vs.VideoNode | None,
    device: DeviceNames,
    weights: WeightsPath,
    replaced_frames: ReplacedFrames | None = None,
) -> vs.VideoNode:
    mask = None if protect is None else convert_static_mask(protect, clip)
    return build_graph(name, clip, timing, Engine(settings, select_devices(device), weights), mask, replaced_frames)
