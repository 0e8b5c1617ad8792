"""Copies tags, the start timecode and chapters from the source to the output."""

from collections.abc import Mapping
from fractions import Fraction

import av
from av.container import InputContainer, OutputContainer

from vsrnvfi.media.containers import CONTAINERS_BY_MUXER
from vsrnvfi.media.ffmpeg import to_fraction
from vsrnvfi.media.source import InputVideo
from vsrnvfi.timing.time_map import TimeMap, convert_timecode

_STALE_TAG_PREFIXES = (
    *("encoder", "duration", "bps", "number_of_", "_statistics", "timecode", "rotate", "alpha_mode"),
    *("major_brand", "minor_version", "compatible_brands", "vendor_id"),
)


def remove_stale_tags(tags: Mapping[str, str]) -> dict[str, str]:
    """Return `tags` without those that describe the source's encoding."""
    return {key: value for key, value in tags.items() if not key.lower().startswith(_STALE_TAG_PREFIXES)}


def is_metadata_stream(stream: av.stream.Stream, container: InputContainer) -> bool:
    """Return whether `stream` is the timecode or chapter track of an MP4 or MOV file, which the muxer writes again."""
    has_chapters = bool(container.chapters()) and stream.metadata.get("handler_name") == "SubtitleHandler"
    return stream.type == "data" and ("timecode" in stream.metadata or has_chapters)


def copy_metadata(
    source: InputVideo, container: InputContainer, output: OutputContainer, time_map: TimeMap
) -> list[str]:
    """Copy the metadata of `container` to `output`, whose first stream is the video. Returns notes on losses."""
    notes, video = [], output.streams.video[0]
    output.metadata.update(remove_stale_tags(container.metadata))
    video.metadata.update(remove_stale_tags(container.streams[source.stream_index].metadata))
    tags = (item for owner in (*container.streams, container) for item in owner.metadata.items())
    if timecode := next((value for key, value in tags if key.lower() == "timecode"), None):
        coded_rate = (len(source.coded_boundaries) - 1) / source.coded_boundaries[-1] * source.time_scale
        if converted := convert_timecode(timecode, coded_rate, time_map):
            video.metadata["timecode"] = converted
        else:
            notes.append(f"Not kept: the timecode {timecode!r}, which is not HH:MM:SS:FF.")

    chapters: list[av.container.Chapter] = []
    for chapter in container.chapters():
        time_base = to_fraction(chapter["time_base"])
        source_times = (source.clock.get_time(value * time_base) for value in (chapter["start"], chapter["end"]))
        if interval := time_map.get_output_interval(*source_times):
            start, end = (round(time * 1000) for time in interval)
            chapters.append({**chapter, "start": start, "end": max(start, end), "time_base": Fraction(1, 1000)})
    if CONTAINERS_BY_MUXER[output.format.name].has_timestamps:
        output.set_chapters(chapters)
    elif chapters:
        notes.append("Not kept: the chapters.")
    return notes
