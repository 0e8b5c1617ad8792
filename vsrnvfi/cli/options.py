"""The arguments and options that several commands share."""

from contextlib import AbstractContextManager
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Literal

import typer

from vsrnvfi import settings
from vsrnvfi.console import report_user_errors
from vsrnvfi.timing import rates

_SOURCE, _MOTION = "Source", "Interpolation"

InputPath = Annotated[
    Path, typer.Argument(metavar="IN", help="A video, or an image sequence: a directory or shot_%04d.png.")
]
OutputPath = Annotated[
    Path, typer.Argument(metavar="OUT", help="A file such as out.mp4, or an image sequence: out/%06d.png.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", "-y", help="Replace OUT if it exists.")]

Start = Annotated[
    str | None,
    typer.Option(help="The first source frame, as a number or a time: 12.5s, 1:02:03.", rich_help_panel=_SOURCE),
]
End = Annotated[str | None, typer.Option(help="The end, in the same form; it is exclusive.", rich_help_panel=_SOURCE)]
Fields = Annotated[
    Literal["auto", "progressive", "top", "bottom"],
    typer.Option(
        help="The field order. Any but auto disables telecine and interlace detection.", rich_help_panel=_SOURCE
    ),
]
SourceFps = Annotated[
    str | None, typer.Option(help="Override the source's frame rate, and retime all streams.", rich_help_panel=_SOURCE)
]

Preset = Annotated[
    settings.Preset, typer.Option(help="The trade-off between speed and quality.", rich_help_panel=_MOTION)
]
Cuts = Annotated[settings.Cuts, typer.Option(help="What to show at a scene change.", rich_help_panel=_MOTION)]
Dedup = Annotated[bool, typer.Option("--dedup", help="Spread motion over duplicate frames.", rich_help_panel=_MOTION)]
Protect = Annotated[
    Path | None,
    typer.Option(help="A static mask, as an image or a video: white does not move.", rich_help_panel=_MOTION),
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda:1, or several: cuda:0,cuda:1.", rich_help_panel=_MOTION)]
Weights = Annotated[Path | None, typer.Option(help="A weights file from vsrnvfi.training.", rich_help_panel=_MOTION)]


def report_media_errors() -> AbstractContextManager[None]:
    """Report errors in the user's input, including those from FFmpeg and VapourSynth, in one line."""
    import av
    import vapoursynth as vs

    return report_user_errors(av.FFmpegError, vs.Error)


def parse_factor(value: str, name: str) -> Fraction:
    """Parse and validate the value of the option `name`, such as `--factor`."""
    return rates.validate_factor(rates.parse_fraction(value, name), f"{name} {value}")


def parse_frame_rate(value: str | None, name: str) -> Fraction | None:
    """Parse the value of the option `name`, such as `--fps`, if it was given."""
    return rates.parse_frame_rate(value, name) if value else None
