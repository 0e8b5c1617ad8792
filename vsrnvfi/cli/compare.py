"""The command `vsrnvfi compare`."""

from dataclasses import replace
from fractions import Fraction
from typing import Annotated

import typer

from vsrnvfi.cli import options
from vsrnvfi.cli.progress import ConsoleReporter
from vsrnvfi.settings import Settings
from vsrnvfi.timing import timeline


def compare_methods(
    input_path: options.InputPath,
    output_path: options.OutputPath,
    factor: Annotated[str, typer.Option(help="Output frames per source frame, and the slow-motion factor.")] = "4",
    overwrite: options.Overwrite = False,
    start: options.Start = None,
    end: options.End = None,
    fields: options.Fields = "auto",
    source_fps: options.SourceFps = None,
    preset: options.Preset = "balanced",
    cuts: options.Cuts = "hold",
    dedup: options.Dedup = False,
    device: options.Device = "auto",
    weights: options.Weights = None,
) -> None:
    """Write the source, a linear blend and the interpolation side by side, in slow motion and without audio."""
    from vsrnvfi.cli.panels import stack_comparison
    from vsrnvfi.media import job
    from vsrnvfi.media.codecs import EncoderOptions
    from vsrnvfi.media.destination import Destination
    from vsrnvfi.media.source import open_video
    from vsrnvfi.media.writer import write_clip

    with options.report_media_errors():
        slow_factor = options.parse_factor(factor, "--factor")
        destination, reporter = Destination(output_path, EncoderOptions(), overwrite), ConsoleReporter()
        destination.validate(input_path)
        source = open_video(input_path, fields, options.parse_frame_rate(source_fps, "--source-fps"), reporter)
        sampling_rate = source.frame_rate * slow_factor
        job_options = job.JobOptions(
            slow=slow_factor, start=start, end=end, settings=Settings(preset, cuts, dedup), weights=weights
        )
        interpolated = job.interpolate_video(source, sampling_rate, job_options, device.split(","))
        positions = (
            timeline.build_constant_rate_timeline(source.timecodes, sampling_rate)
            if source.timecodes
            else timeline.build_factor_timeline(source.clip.num_frames, slow_factor)
        )
        time_map = job.build_time_map(source, interpolated.num_frames, source.frame_rate, job_options)
        props = {name: value for name, value in source.props.items() if name != "_Alpha"}
        clip = stack_comparison(source.clip, interpolated, positions)
        write_clip(clip, props, replace(time_map, video_delay=Fraction(0)), destination, reporter)
