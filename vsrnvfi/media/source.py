"""Opens a video file or an image sequence as an upright, progressive clip with known frame times."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import vapoursynth as vs

from vsrnvfi.media import image_sequence, indexing, scan_cache, source_notes
from vsrnvfi.media.deinterlace import FieldOrder, make_progressive
from vsrnvfi.media.reporter import Reporter
from vsrnvfi.media.scan import AudioScan, FileScan, scan_file
from vsrnvfi.timing.cadence import Cadence
from vsrnvfi.timing.rate_detection import round_to_standard_rate, snap_to_frame_grid
from vsrnvfi.timing.timestamps import Run, SourceClock, build_source_clock, close_edit_gaps, fill_missing_timestamps

_IMAGE_SEQUENCE_RATE = Fraction(24)


class InputAudio(NamedTuple):
    scan: AudioScan
    runs: list[Run]


@dataclass(frozen=True)
class InputVideo:
    path: Path | None
    """None for an image sequence or a script, which have no other streams."""
    stream_index: int
    clip: vs.VideoNode
    """The progressive frames, without their alpha."""
    alpha: vs.VideoNode | None
    props: dict[str, Any]
    """The frame properties of the first frame."""
    frame_rate: Fraction
    """The nominal rate of `clip`, in frames per second."""
    timecodes: list[Fraction] | None
    """The start of each frame of `clip` and the end of the last, in seconds. None if `frame_rate` gives them."""
    coded_boundaries: list[Fraction]
    """The same for the frames as they are coded, which `--start` and `--end` count."""
    clock: SourceClock
    """The times of all streams, before `time_scale`."""
    time_scale: Fraction
    """The duration in `clip` of one second of `clock`. It is not 1 if the frame rate was overruled or rounded."""
    audio: dict[int, InputAudio]
    """By stream index."""
    notes: list[str]


def open_video(
    path: Path,
    field_order: FieldOrder = "auto",
    source_rate: Fraction | None = None,
    reporter: Reporter | None = None,
    cache_directory: Path | None = None,
) -> InputVideo:
    """Scan and index `path`. `field_order` overrules the detected cadence, and `source_rate` the frame rate.

    `cache_directory` stores the scan and the index for later calls, and must be specific to the source's content.
    """
    path, reporter, notes = path.absolute(), reporter or Reporter(), []
    sequence = image_sequence.find_sequence(path)
    url = sequence.pattern.format_for_ffmpeg() if sequence else str(path)
    options = {"start_number": str(sequence.numbers.start)} if sequence else {}
    if sequence:
        sequence.check_not_empty()
    scan_path = cache_directory and cache_directory / "scan"
    if not (scan := scan_cache.load_scan(scan_path) if scan_path and scan_path.exists() else None):
        with reporter.show_progress("Scanning", 100) as set_percentage:
            scan = _scan_while_indexing(url, options, cache_directory, set_percentage)
    if sequence:
        sequence.check_decoded(min([*scan.video.damaged_indices, len(scan.video.timestamps)]) if scan else 0)
        if not source_rate:
            source_rate = _IMAGE_SEQUENCE_RATE
            notes.append(f"An image sequence has no frame rate, so {source_rate} fps is assumed; --source-fps sets it.")
    if not scan or not scan.video.timestamps:
        raise ValueError(f"{path} has no video that can be decoded")
    with reporter.show_progress("Indexing", 100) as set_percentage:
        coded_clip = indexing.index_video(url, options, scan.video, cache_directory, set_percentage)
    if scan_path and not scan_path.exists():
        scan_cache.save_scan(scan, scan_path)
    coded_clip, format_notes = indexing.make_format_constant(coded_clip, scan.video.size)
    props = _read_props(coded_clip, scan.video.sample_aspect_ratio)

    audio = {index: InputAudio(stream, stream.compute_runs()) for index, stream in scan.audio.items()}
    audio_runs = {index: stream.runs for index, stream in audio.items()}
    clock = _build_clock(scan, audio_runs)
    coded_rate, times = snap_to_frame_grid(clock.frame_times, scan.video.time_base, scan.video.stated_rate)
    if source_rate and not any(clock.run_times.values()):  # no other stream depends on the original times
        times = [index / coded_rate for index in range(len(times))]
    boundaries = [*times, times[-1] + _get_last_duration(scan, times, coded_rate)]

    flags = scan.video.fields.flags
    video = make_progressive(coded_clip.std.RemoveFrameProps("_Alpha"), flags, boundaries, coded_rate, field_order)
    alpha = None
    if "_Alpha" in props:
        coded_alpha = coded_clip.std.PropToClip().std.CopyFrameProps(coded_clip, props=["TopFieldFirst"])
        alpha = make_progressive(coded_alpha, flags, boundaries, coded_rate, field_order).clip
    is_uneven = not _is_evenly_spaced(boundaries, coded_rate) and all(
        section.cadence is not Cadence.SOFT_TELECINE for section in video.sections
    )
    notes += source_notes.describe_timing(scan, audio_runs, clock, coded_rate, is_uneven)
    notes += [*format_notes, *video.notes, *source_notes.describe_lost_metadata(scan.video)]

    time_scale = video.frame_rate / (source_rate or round_to_standard_rate(video.frame_rate))
    rate = video.frame_rate * video.fields_per_frame
    is_film = video.sections[-1].cadence in (Cadence.SOFT_TELECINE, Cadence.HARD_TELECINE)
    if is_film and len(video.frame_times) > 1:  # pulldown can end a field or two before or after the last film frame
        boundaries[-1] = max(2 * video.frame_times[-1] - video.frame_times[-2], boundaries[-2] + 1 / coded_rate / 4)
    timecodes = [*video.frame_times, boundaries[-1]]
    has_constant_rate = _is_evenly_spaced(timecodes, rate)
    if time_scale != 1:
        rate /= time_scale
        timecodes, boundaries = ([time * time_scale for time in times] for times in (timecodes, boundaries))
    return InputVideo(
        path=None if sequence else path,
        stream_index=scan.video.index,
        clip=indexing.apply_orientation(video.clip, props).std.AssumeFPS(
            fpsnum=rate.numerator, fpsden=rate.denominator
        ),
        alpha=None if alpha is None else indexing.apply_orientation(alpha, props),
        props=props,
        frame_rate=rate,
        timecodes=None if has_constant_rate else timecodes,
        coded_boundaries=boundaries,
        clock=clock,
        time_scale=time_scale,
        audio=audio,
        notes=notes,
    )


def _scan_while_indexing(
    url: str, options: Mapping[str, str], cache_directory: Path | None, set_percentage: Callable[[int], None]
) -> FileScan | None:
    """Overlap the two decodes, since neither fills a machine with many cores."""
    is_cancelled = threading.Event()

    def report_progress(percentage: int) -> None:
        if is_cancelled.is_set():
            raise CancelledError
        set_percentage(percentage)

    with ThreadPoolExecutor(1) as executor:
        try:
            future = executor.submit(scan_file, url, options, report_progress)
            if cache_directory:
                indexing.prepare_index(url, options, cache_directory)
            return future.result()
        finally:
            is_cancelled.set()


def _build_clock(scan: FileScan, audio_runs: dict[int, list[Run]]) -> SourceClock:
    video = scan.video
    filled = fill_missing_timestamps(video.timestamps, video.durations)
    filled = close_edit_gaps(filled, video.durations, video.edit_indices)
    delay = min(video.decoder_delay, max(0, filled[0]))
    timestamps = [(value - delay) * video.time_base for value in filled]
    return build_source_clock(timestamps, video.positions, audio_runs, scan.subtitle_runs, scan.allows_jumps)


def _get_last_duration(scan: FileScan, times: Sequence[Fraction], rate: Fraction) -> Fraction:
    """Return the last frame's duration: the nominal one, unless the file holds that frame for longer."""
    stated_count = round(scan.video.durations[-1] * scan.video.time_base * rate)
    return (stated_count if stated_count > 2 and len(times) > 1 else 1) / rate


def _is_evenly_spaced(times: Sequence[Fraction], rate: Fraction) -> bool:
    duration = 1 / rate
    return all(later - earlier == duration for earlier, later in pairwise(times))


def _read_props(clip: vs.VideoNode, sample_aspect_ratio: Fraction) -> dict[str, Any]:
    """Return the first frame's properties, with the sample aspect ratio that a player shows after rotation."""
    props: dict[str, Any] = dict(clip.get_frame(0).props)
    if sample_aspect_ratio:
        props["_SARNum"], props["_SARDen"] = sample_aspect_ratio.as_integer_ratio()
    if props.get("Rotation", 0) % 180 and "_SARNum" in props:
        props["_SARNum"], props["_SARDen"] = props["_SARDen"], props["_SARNum"]
    return props
