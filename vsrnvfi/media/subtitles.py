"""Retimes a subtitle stream, and converts text that the output container cannot hold as it is."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import av
from av.container import OutputContainer
from av.subtitles.stream import SubtitleStream

from vsrnvfi.media.containers import CONTAINERS_BY_MUXER
from vsrnvfi.media.ffmpeg import to_fraction
from vsrnvfi.media.track import Packets
from vsrnvfi.timing.time_map import TimeMap

TEXT_CODECS = {"subrip", "srt", "ass", "ssa", "mov_text", "webvtt", "text"}


class SubtitleTrack:
    def __init__(
        self,
        source: SubtitleStream,
        packet_times: Sequence[Fraction],
        output: OutputContainer,
        time_map: TimeMap,
        is_copied: bool,
    ) -> None:
        """`packet_times` has the time on the source's clock of each packet that has a timestamp."""
        self._source, self._times, self._time_map, self._is_copied = source, iter(packet_times), time_map, is_copied
        self._time_base = to_fraction(source.time_base)
        self._last_timestamp = 0
        self._container = container = CONTAINERS_BY_MUXER[output.format.name]
        self.expected_end: Fraction | None = None
        # A bitmap subtitle has no duration, and stays until the next. So the last one before the file's start shows.
        self._visible_time = max((time for time in packet_times if time_map.get_output_time(time) <= 0), default=None)
        if is_copied:
            self.stream: av.stream.Stream = output.add_stream_from_template(source, opaque=True)
        else:
            assert container.subtitle_encoder
            self.stream = output.add_stream(container.subtitle_encoder)
            assert isinstance(self.stream, SubtitleStream)
            source.cctx.open(strict=False)
            self.stream.cctx.subtitle_header = source.cctx.subtitle_header
            self.stream.cctx.time_base = Fraction(1, 1000)

    def process_packet(self, packet: av.Packet[Any]) -> Packets:
        if packet.pts is None:
            return
        time, duration = next(self._times), max(0, packet.duration or 0) * self._time_base
        interval = self._time_map.get_output_interval(time, time + duration)
        if interval is None and not duration and time == self._visible_time:
            interval = Fraction(0), Fraction(0)
        if interval is None:
            return
        if not self._is_copied:
            assert isinstance(self.stream, SubtitleStream)
            if not (subtitle := self._source.cctx.decode2(packet)):
                return
            packet = self.stream.cctx.encode_subtitle(subtitle)
        start, end = (round(time / self._time_base) for time in interval)
        # Timestamps must not decrease in Matroska, and must increase in MP4 and MOV.
        start = max(start, self._last_timestamp + (not self._container.is_matroska and self.expected_end is not None))
        packet.stream, packet.time_base = self.stream, self._time_base
        packet.pts, packet.dts, packet.duration = start, start, max(0, end - start)
        self._last_timestamp, self.expected_end = start, start * self._time_base
        yield packet

    def flush(self) -> Packets:
        yield from ()
