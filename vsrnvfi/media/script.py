"""Opens the output of a VapourSynth script as an input video."""

import runpy
import sys
import traceback
from contextlib import chdir, redirect_stdout
from fractions import Fraction
from itertools import accumulate
from pathlib import Path

import vapoursynth as vs

from vsrnvfi.media.deinterlace import FieldOrder, make_progressive
from vsrnvfi.media.source import InputVideo
from vsrnvfi.plugin.frames import validate_clip
from vsrnvfi.plugin.props import fill_missing_durations, read_duration
from vsrnvfi.plugin.timing import extract_durations
from vsrnvfi.timing.rate_detection import estimate_nominal_rate
from vsrnvfi.timing.timestamps import SourceClock

_FIELD_ORDERS: dict[object, FieldOrder] = {1: "bottom", 2: "top"}
"""By the value of `_FieldBased`."""


def is_script(path: Path) -> bool:
    return path.suffix.lower() == ".vpy"


def open_script(path: Path, field_order: FieldOrder, source_rate: Fraction | None) -> InputVideo:
    """Run the script, and return its output 0. The other arguments are as for `open_video`."""
    outputs = _run_script(path.absolute())
    if not isinstance(output := outputs.get(0), vs.VideoOutputTuple):
        raise ValueError(f"{path} has no video as output 0; call clip.set_output()")
    clip = validate_clip(output.clip, f"the output of {path}")
    if output.alpha is not None:
        clip = clip.std.ClipToProp(output.alpha)
    props = dict(clip.get_frame(0).props)
    rate = source_rate or clip.fps
    durations = [1 / rate] * clip.num_frames if rate else _read_durations(clip, path)
    boundaries = list(accumulate(durations, initial=Fraction(0)))
    nominal_rate = rate or estimate_nominal_rate(boundaries, Fraction(0))
    if field_order == "auto":
        field_order = _FIELD_ORDERS.get(props.get("_FieldBased"), "progressive")
    video, *alpha = (
        make_progressive(node, bytes(clip.num_frames), boundaries, nominal_rate, field_order)
        for node in (clip.std.RemoveFrameProps("_Alpha"), *([clip.std.PropToClip()] if "_Alpha" in props else []))
    )
    nominal_rate *= video.fields_per_frame
    has_audio = any(isinstance(node, vs.AudioNode) for node in outputs.values())
    return InputVideo(
        path=None,
        stream_index=0,
        clip=video.clip.std.AssumeFPS(fpsnum=nominal_rate.numerator, fpsden=nominal_rate.denominator),
        alpha=alpha[0].clip if alpha else None,
        props=props,
        frame_rate=nominal_rate,
        timecodes=None if rate else [*video.frame_times, boundaries[-1]],
        coded_boundaries=boundaries,
        clock=SourceClock(boundaries[:-1], {}, []),
        time_scale=Fraction(1),
        audio={},
        notes=video.notes + ["Not kept: the script's audio."] * has_audio,
    )


def _run_script(path: Path) -> dict[int, object]:
    """Run the script in its own directory, as vspipe does. What it prints must not reach a piped video."""
    vs.clear_outputs()
    try:
        with chdir(path.parent), redirect_stdout(sys.stderr):
            runpy.run_path(str(path), run_name="__vapoursynth__")
        return dict(vs.get_outputs())
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        location = f", line {frames[-1].lineno}" if frames else ""
        raise ValueError(f"{path}{location}: {type(error).__name__}: {' '.join(str(error).split())}") from error
    finally:
        vs.clear_outputs()


def _read_durations(clip: vs.VideoNode, path: Path) -> list[Fraction]:
    stated_durations = [read_duration(frame.props) for frame in extract_durations(clip).frames(close=True)]
    if not any(stated_durations):
        raise ValueError(f"the output of {path} has no frame rate and no frame durations; pass --source-fps")
    return fill_missing_durations(stated_durations)
