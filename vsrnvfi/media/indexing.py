"""Opens a scanned video stream with BestSource, as a clip with a constant format."""

import logging
import re
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import vapoursynth as vs

from vsrnvfi.media.scan import VideoScan

_OPTIONS: dict[str, Any] = {"cachesize": 100, "apply_rotation": 0, "exporttimestamps": 1}
"""Frames are read in order and the plugin holds its own window, so a cache above 100 MB would not be used."""
_ALWAYS_CACHE = 4
"""The `cachemode` that reads and writes the index at `cachepath`, however small it is."""
_FIRST_VIDEO_STREAM = -1
_NO_TIMESTAMP = -(2**63)
_PROGRESS_MESSAGE = re.compile(r"index progress (\d+)%")
_ROTATION_FILTERS = {90: "Turn90", 180: "Turn180", 270: "Turn270"}


def prepare_index(url: str, options: Mapping[str, str], directory: Path) -> None:
    """Index the first video stream into `directory` as if it were intact, for `index_video` to reuse if it is."""
    shutil.rmtree(directory, ignore_errors=True)
    with suppress(vs.Error):  # the scan describes the fault
        _open_source(url, options, _FIRST_VIDEO_STREAM, 0, directory, lambda _: None)


def index_video(
    url: str,
    options: Mapping[str, str],
    scan: VideoScan,
    directory: Path | None,
    set_percentage: Callable[[int], None],
) -> vs.VideoNode:
    """Return the frames as they are coded. If they differ from the frames of `scan`, `scan` is aligned to them.

    `directory` has the index from `prepare_index`, or from an earlier call with this `scan`.
    """
    # With frame threading, BestSource stops at the first error, and concealment differs between two decodes.
    thread_counts = [1] if scan.damaged_indices or scan.has_errors else [0, 1]
    for thread_count in thread_counts if scan.decoder_thread_count is None else [scan.decoder_thread_count]:
        if directory and thread_count != (scan.decoder_thread_count or 0):
            shutil.rmtree(directory, ignore_errors=True)
        scan.decoder_thread_count = thread_count
        result = _open_source(url, options, scan.index, thread_count, directory, set_percentage)
        if result["clip"].num_frames == len(scan.timestamps):
            return result["clip"]
    timestamps = result["timestamps"] if result["clip"].num_frames > 1 else [result["timestamps"]]
    scan.align_frames([None if timestamp == _NO_TIMESTAMP else timestamp for timestamp in timestamps])
    return result["clip"]


def _open_source(
    url: str,
    options: Mapping[str, str],
    stream_index: int,
    thread_count: int,
    directory: Path | None,
    set_percentage: Callable[[int], None],
) -> Any:
    def handle_message(_: vs.MessageType, message: str) -> None:
        if match := _PROGRESS_MESSAGE.search(message):
            set_percentage(int(match[1]))

    def is_relevant(record: logging.LogRecord) -> bool:
        return "no return value(s) named" not in record.getMessage()  # BestSource does not declare its timestamps

    logger = logging.getLogger("vapoursynth")
    logger.addFilter(is_relevant)
    arguments: dict[str, Any] = {name: int(value) for name, value in options.items()}
    arguments |= {"cachemode": _ALWAYS_CACHE, "cachepath": str(directory / "index")} if directory else {"cachemode": 0}
    handler = vs.core.add_log_handler(handle_message)
    try:
        return vs.core.bs.VideoSource(url, stream_index, threads=thread_count, **_OPTIONS, **arguments)
    finally:
        vs.core.remove_log_handler(handler)
        logger.removeFilter(is_relevant)


def make_format_constant(clip: vs.VideoNode, coded_size: tuple[int, int]) -> tuple[vs.VideoNode, list[str]]:
    """Convert all frames to the size and format of the first. Returns the clip, and notes on what was changed."""
    if not clip.width or clip.format.color_family == vs.UNDEFINED:
        first_frame = clip.get_frame(0)
        clip = clip.resize.Spline36(first_frame.width, first_frame.height, first_frame.format.id)
        return clip, [f"The source changes its size or format, so all of it is scaled to {clip.width} x {clip.height}."]
    if (clip.width, clip.height) != coded_size:
        return clip, [f"The video is cropped to {clip.width} x {clip.height}, a multiple of its chroma subsampling."]
    return clip, []


def apply_orientation(clip: vs.VideoNode, props: Mapping[str, Any]) -> vs.VideoNode:
    """Flip and rotate the pixels as `props` say, since editors and image formats differ in the tags that they obey."""
    if props.get("FlipVertical"):
        clip = clip.std.FlipVertical()
    rotation_filter = _ROTATION_FILTERS.get(props.get("Rotation", 0) % 360)
    return getattr(clip.std, rotation_filter)() if rotation_filter else clip
