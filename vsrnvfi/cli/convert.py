"""The command `vsrnvfi convert`."""

import signal
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vsrnvfi import settings
from vsrnvfi.cli import options
from vsrnvfi.cli.progress import ConsoleReporter
from vsrnvfi.timing.ramp import parse_ramp

if TYPE_CHECKING:
    from vsrnvfi.media.conversion import Converter
    from vsrnvfi.media.destination import Destination

_ENCODING, _MOTION, _WORK = "Encoding", "Interpolation", "Batches and workers"
_PATHS_HELP = (
    "IN is a video, a .vpy script, an image sequence (a directory or shot_%04d.png), or - for a pipe. OUT is an .mp4,"
    " .mov, .mkv, .webm, .mxf, .gif or .y4m file, a sequence (out/%06d.png, .exr or .tif), or -. With"
    " --output-directory, all are inputs, and a directory stands for its videos."
)


def convert_video(
    paths: Annotated[list[Path], typer.Argument(metavar="IN OUT", help=_PATHS_HELP)],
    fps: Annotated[str | None, typer.Option(help="The output frame rate: 60, 59.94, 60000/1001.")] = None,
    factor: Annotated[str | None, typer.Option(help="Or a multiple of the source's rate; 2 by default.")] = None,
    slow: Annotated[str | None, typer.Option(help="The slow-motion factor, at the source's rate or --fps.")] = None,
    ramp: Annotated[str | None, typer.Option(help="Or speeds at source times: 0s=1,2s=0.25,5s=1.")] = None,
    overwrite: options.Overwrite = False,
    start: options.Start = None,
    end: options.End = None,
    fields: options.Fields = "auto",
    source_fps: options.SourceFps = None,
    output_format: Annotated[
        str | None,
        typer.Option("--format", help="The suffix of a pipe or of a batch, such as mov.", rich_help_panel=_ENCODING),
    ] = None,
    codec: Annotated[
        str | None,
        typer.Option(help="h264, hevc, vp9, prores, dnxhr, ffv1, or any FFmpeg encoder.", rich_help_panel=_ENCODING),
    ] = None,
    quality: Annotated[
        str | None,
        typer.Option(help="A CRF such as 18, or a ProRes or DNxHR profile such as lt.", rich_help_panel=_ENCODING),
    ] = None,
    bit_depth: Annotated[
        int | None, typer.Option(help="Bits per sample; the source's by default.", rich_help_panel=_ENCODING)
    ] = None,
    encoder_options: Annotated[
        list[str] | None, typer.Option("--option", help="NAME=VALUE for the encoder.", rich_help_panel=_ENCODING)
    ] = None,
    preset: options.Preset = "balanced",
    cuts: options.Cuts = "hold",
    dedup: options.Dedup = False,
    grain: Annotated[
        float, typer.Option(help="The fraction of the grain to restore in new frames.", rich_help_panel=_MOTION)
    ] = 1,
    shutter_angle: Annotated[
        str, typer.Option(help="Motion blur, in degrees of an output frame: 0 to 360.", rich_help_panel=_MOTION)
    ] = "0",
    loop: Annotated[
        bool, typer.Option("--loop", help="Follow the last frame by the first.", rich_help_panel=_MOTION)
    ] = False,
    replace: Annotated[
        str | None, typer.Option(help="Source frames to rebuild, from 0: 17,40-42.", rich_help_panel=_MOTION)
    ] = None,
    protect: options.Protect = None,
    device: options.Device = "auto",
    weights: options.Weights = None,
    output_directory: Annotated[
        Path | None, typer.Option(help="Convert each input into this directory.", rich_help_panel=_WORK)
    ] = None,
    jobs: Annotated[int, typer.Option(help="Processes, spread over the devices.", rich_help_panel=_WORK)] = 1,
    scheduler: Annotated[
        str | None, typer.Option(help="Render on a Dask cluster: tls://host:8786.", rich_help_panel=_WORK)
    ] = None,
    segment_frames: Annotated[
        int | None, typer.Option(help="Frames per segment, the unit of resuming.", rich_help_panel=_WORK)
    ] = None,
) -> None:
    """Change a video's frame rate or speed, and keep its audio, subtitles, chapters and colour tags.

    After an interruption, the same command resumes.
    """
    from vsrnvfi.media import batch, workers
    from vsrnvfi.media.codecs import EncoderOptions
    from vsrnvfi.media.conversion import Converter
    from vsrnvfi.media.destination import PIPE, Destination, parse_format
    from vsrnvfi.media.job import JobOptions, parse_frame_ranges

    with options.report_media_errors(), _exit_on_termination(), ExitStack() as stack:
        conflicts = {
            "--fps or --factor": fps and factor,
            "--slow or --ramp": slow and ramp,
            "--loop or --ramp": loop and ramp,
            "--jobs or --scheduler": jobs > 1 and scheduler,
            "a pipe as OUT or workers": paths[-1] == PIPE and (jobs > 1 or scheduler),
        }
        if conflict := next((names for names, applies in conflicts.items() if applies), None):
            raise ValueError(f"pass {conflict}, not both")
        for name, count in (("--jobs", jobs), ("--segment-frames", segment_frames), ("--bit-depth", bit_depth)):
            if count is not None and count < 1:
                raise ValueError(f"{name} must be at least 1, not {count}")
        for name, path in (("--weights", weights), ("--protect", protect)):
            if path and not path.is_file():
                raise ValueError(f"{name} {path} is not a file")
        if ramp is not None:
            parse_ramp(ramp, "--ramp")
        job_options = JobOptions(
            fps=options.parse_frame_rate(fps, "--fps"),
            factor=options.parse_factor(factor, "--factor") if factor else None,
            slow=options.parse_factor(slow, "--slow") if slow else None,
            ramp=ramp,
            start=start,
            end=end,
            fields=fields,
            source_fps=options.parse_frame_rate(source_fps, "--source-fps"),
            replace=parse_frame_ranges(replace) if replace is not None else (),
            loop=loop,
            settings=settings.Settings(
                preset,
                cuts,
                dedup,
                grain=grain,
                shutter_angle=settings.parse_shutter_angle(shutter_angle, "--shutter-angle"),
            ),
            protect=protect and protect.absolute(),
            weights=weights and weights.absolute(),
            segment_frames=segment_frames,
        )
        pairs = [option.partition("=") for option in encoder_options or []]
        if not all(separator for _, separator, _ in pairs):
            raise ValueError("each --option must be NAME=VALUE")
        request = EncoderOptions(codec, quality, {name: value for name, _, value in pairs}, bit_depth)
        suffix = parse_format(output_format) if output_format else None
        if output_directory:
            outputs = batch.plan_batch(paths, output_directory, suffix)
        elif len(paths) == 2:
            outputs = {paths[1]: paths[0]}
        else:
            raise ValueError(
                f"pass IN and OUT, or any number of inputs with --output-directory; got {len(paths)} paths"
            )
        files = [(source, Destination(path, request, overwrite, suffix)) for path, source in outputs.items()]
        for source, destination in files:
            destination.validate_encoder() if output_directory else destination.validate(source)

        reporter, devices, pool = ConsoleReporter(), device.split(","), None
        if scheduler is not None:
            pool = stack.enter_context(workers.connect_to_cluster(scheduler, reporter))
        elif jobs > 1:
            pool = stack.enter_context(workers.start_processes(jobs, devices))
        converter = Converter(job_options, devices, pool, reporter)
        if output_directory:
            _convert_batch(converter, files)
        else:
            converter.convert_file(*files[0])


def _convert_batch(converter: Converter, files: list[tuple[Path, Destination]]) -> None:
    """Convert each file that is not finished. Raises a ValueError at the end if any failed."""
    from vsrnvfi.media.batch import is_finished

    skipped_count, failures = 0, []
    for number, (source, destination) in enumerate(files, 1):
        is_skipped = not destination.overwrite and is_finished(destination)
        typer.echo(f"[{number}/{len(files)}] {source} -> {destination.path}{': exists' * is_skipped}", err=True)
        if is_skipped:
            skipped_count += 1
            continue
        try:
            destination.validate(source)
            converter.convert_file(source, destination)
        except BrokenExecutor, CancelledError:  # no later file has workers either
            raise
        except Exception as error:
            typer.echo(f"Error: {source}: {str(error).strip() or repr(error)}", err=True)
            failures.append(str(source))
    converted_count = len(files) - skipped_count - len(failures)
    summary = f"{converted_count} converted, {skipped_count} skipped, {len(failures)} failed"
    if failures:
        raise ValueError(f"{summary}: {', '.join(failures)}")
    typer.echo(f"{summary}.", err=True)


@contextmanager
def _exit_on_termination() -> Iterator[None]:
    """Make SIGTERM unwind the stack as Ctrl-C does, so that workers end and temporary files are deleted."""

    def raise_exit(signal_number: int, _: object) -> None:
        raise SystemExit(128 + signal_number)

    previous_handler = signal.signal(signal.SIGTERM, raise_exit)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
