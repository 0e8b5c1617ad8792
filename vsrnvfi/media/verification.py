"""Reads a finished file back, and compares its streams with the plan."""

from collections import Counter
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path

from vsrnvfi.media.ffmpeg import describe_stream, open_input, read_packets, to_fraction
from vsrnvfi.timing.time_map import format_time

_END_TOLERANCE = Fraction(1, 4)
"""Codec priming and padding can move a stream's end by up to this many seconds."""


def find_mismatches(path: Path, frame_count: int, expected_ends: Mapping[int, Fraction | None]) -> list[str]:
    """Describe how the file differs from the plan: the frame count of stream 0, and each stream's end in seconds.

    For a subtitle stream, the expected end is the start of its last packet, and it may last longer.
    """
    packet_counts = Counter[int]()
    ends: dict[int, int] = {}
    with open_input(str(path)) as container:
        streams = container.streams
        for packet in read_packets(container, list(streams)):
            index = packet.stream_index
            packet_counts[index] += not packet.is_discard
            ends[index] = max(ends.get(index, 0), (packet.pts or 0) + (packet.duration or 0))
        mismatches = []
        if packet_counts[0] != frame_count:
            mismatches.append(f"the video has {packet_counts[0]} frames, not {frame_count}")
        # MP4 and MOV omit a stream that has no packets, which lowers the indices of the following streams.
        planned = [end for _, end in sorted(expected_ends.items()) if end is not None]
        written = [s for s in streams if s.type in ("video", "audio", "subtitle") and s.index in ends]
        if len(written) < len(planned):
            return [*mismatches, f"{len(written)} streams have data, not {len(planned)}"]
        for stream, expected_end in zip(written, planned, strict=False):
            end = ends[stream.index] * to_fraction(stream.time_base)
            if end < expected_end - _END_TOLERANCE or (
                end > expected_end + _END_TOLERANCE and stream.type != "subtitle"
            ):
                mismatches.append(
                    f"{describe_stream(stream)} ends at {format_time(end)}, not {format_time(expected_end)}"
                )
    return mismatches
