"""The command `vsrnvfi demo`."""

from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from vsrnvfi.cli import options
from vsrnvfi.cli.progress import ConsoleReporter
from vsrnvfi.timing import timeline
from vsrnvfi.timing.time_map import TimeMap

_SOURCE_RATE, _FACTOR = 8, 6


def write_demo(
    output_path: Annotated[
        Path | None, typer.Argument(metavar="[OUT]", help="The default is vsrnvfi-demo.mp4.")
    ] = None,
    seconds: Annotated[float, typer.Option(min=0.25, max=60, help="The video's duration.")] = 3,
    overwrite: options.Overwrite = False,
    device: options.Device = "auto",
) -> None:
    """Interpolate a generated scene, and write it beside its source and a linear blend."""
    from vsrnvfi import Interpolate
    from vsrnvfi.cli.panels import stack_comparison
    from vsrnvfi.cli.scene import build_scene_clip
    from vsrnvfi.media.codecs import EncoderOptions
    from vsrnvfi.media.destination import Destination
    from vsrnvfi.media.writer import write_clip

    with options.report_media_errors():
        candidates = (Path(f"vsrnvfi-demo{f'-{number}' * (number > 1)}.mp4") for number in count(1))
        output_path = output_path or next(path for path in candidates if overwrite or not path.exists())
        destination = Destination(output_path, EncoderOptions(), overwrite)
        destination.validate(None)
        source = build_scene_clip(round(seconds * _SOURCE_RATE), _SOURCE_RATE)
        interpolated = Interpolate(source, _FACTOR, device=device.split(","))
        positions = timeline.build_factor_timeline(source.num_frames, Fraction(_FACTOR))
        clip = stack_comparison(source, interpolated, positions)
        time_map = TimeMap(interpolated.fps, range(clip.num_frames), clip.num_frames)
        colour_tags = {"_Matrix": 1, "_Primaries": 1, "_Transfer": 1, "_Range": 0}
        write_clip(clip, colour_tags, time_map, destination, ConsoleReporter())
    typer.echo(f"Wrote {output_path}: {_SOURCE_RATE} fps on the left, {_SOURCE_RATE * _FACTOR} fps on the right.")
