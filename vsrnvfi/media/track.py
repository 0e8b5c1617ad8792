"""The interface of an audio or subtitle stream's path from the source to the output."""

import io
from collections.abc import Iterator
from fractions import Fraction
from itertools import islice
from typing import Any, Protocol

import av

from vsrnvfi.media.ffmpeg import open_input, read_packets

Packets = Iterator[av.Packet[Any]]

_TRIAL_PACKET_COUNT = 4


class Track(Protocol):
    stream: av.stream.Stream
    """The output stream."""
    expected_end: Fraction | None
    """The time in the output at which the stream must end, in seconds. None if it has no packets."""

    def process_packet(self, packet: av.Packet[Any]) -> Packets:
        """Yield the output's packets for the source's next packet."""

    def flush(self) -> Packets:
        """Yield the packets that remain after the source's last."""


def can_copy(stream: av.stream.Stream, container_format: str) -> bool:
    """Return whether the muxer accepts a copy of `stream`. Some muxers refuse only when they write the trailer."""
    try:
        with open_input(stream.container.name) as source, av.open(io.BytesIO(), "w", container_format) as output:
            copy = output.add_stream_from_template(source.streams[stream.index], opaque=True)
            output.start_encoding()
            # The first packet of a subtitle stream may be at the end of the file.
            packet_count = _TRIAL_PACKET_COUNT if stream.type == "audio" else 0
            for index, packet in enumerate(islice(read_packets(source, [source.streams[stream.index]]), packet_count)):
                packet.pts = packet.dts = index * (packet.duration or 1)
                packet.stream = copy
                output.mux(packet)
    except av.FFmpegError, ValueError:
        return False
    return True
