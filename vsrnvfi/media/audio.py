"""Copies an audio stream where that is safe, and otherwise decodes it and resamples it onto the time map."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import chain
from typing import Any

import av
import numpy as np
from av.container import OutputContainer
from av.filter import Graph

from vsrnvfi.media.containers import CONTAINERS_BY_MUXER, Container
from vsrnvfi.media.source import InputAudio
from vsrnvfi.media.time_stretch import Samples, TimeStretcher
from vsrnvfi.media.track import Packets, can_copy
from vsrnvfi.timing.time_map import TimeMap

_BIT_RATES_PER_CHANNEL = {"aac": 160_000, "libopus": 96_000}
_AAC_SAMPLE_RATES = 8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000, 64000, 88200, 96000
_MAX_COPY_DRIFT = Fraction(1, 100)
"""A stretch that changes the stream's duration by less than this many seconds needs no resampling."""
_TEMPO_LEAD, _TEMPO_PADDING = Fraction(3, 100), 0.2
"""atempo runs ahead of its input by about the first of these times, and drops less than the second from its end."""
_SAMPLE_FORMAT, _SILENCE_BLOCK_SIZE = "flt", 8192


def find_copy_obstacle(
    stream: av.AudioStream, audio: InputAudio, time_map: TimeMap, container_format: str
) -> str | None:
    """Return why the packets of `stream` cannot be copied, as a predicate for a message, or None if they can."""
    duration = audio.runs[-1].end - audio.runs[0].start
    obstacles = {
        "is stretched": time_map.ramp is not None or abs((time_map.stretch - 1) * duration) > _MAX_COPY_DRIFT,
        "is cut": time_map.is_partial,
        "changes its channels or its sample rate": len(audio.scan.formats) > 1,
        "is cut by an edit list": audio.scan.has_edits,
        "has gaps or overlaps": len(audio.runs) > 1,
        "is damaged": bool(audio.scan.damaged_indices),
    }
    if obstacle := next((text for text, applies in obstacles.items() if applies), None):
        return obstacle
    # The muxer accepts PCM in MP4, but few players decode it.
    is_playable = container_format != "mp4" or not stream.cctx.name.startswith("pcm_")
    can_keep_offset = CONTAINERS_BY_MUXER[container_format].has_timestamps
    return (
        None
        if is_playable and can_keep_offset and can_copy(stream, container_format)
        else "does not suit this container"
    )


class CopiedAudio:
    """Shifts the packets of a stream that has a single run."""

    def __init__(
        self,
        source: av.AudioStream,
        audio: InputAudio,
        start_time: Fraction,
        output: OutputContainer,
        time_map: TimeMap,
    ) -> None:
        (run,) = audio.runs
        output_start = time_map.get_output_time(start_time)
        self.stream: av.stream.Stream = output.add_stream_from_template(source, opaque=True)
        self.expected_end: Fraction | None = output_start + run.end - run.start
        # The source's time base can be as coarse as one packet, as in AVI.
        self._time_base = time_base = Fraction(1, next(iter(audio.scan.formats))[2])
        self.stream.time_base = time_base
        self._offset = round((output_start - run.start) / time_base)
        self._next_timestamp = round(output_start / time_base)
        self._last_timestamp: int | None = None

    def process_packet(self, packet: av.Packet[Any]) -> Packets:
        packet.rescale_ts(av.AVRational(1, self._time_base.denominator))
        timestamp = self._next_timestamp if packet.pts is None else packet.pts + self._offset
        if packet.is_discard and timestamp > 0:
            return
        if self._last_timestamp is not None:  # muxers refuse the repeated timestamps that jitter causes
            timestamp = max(timestamp, self._last_timestamp + 1)
        self._last_timestamp = packet.pts = packet.dts = timestamp
        self._next_timestamp = timestamp + (packet.duration or 0)
        packet.stream = self.stream
        yield packet

    def flush(self) -> Packets:
        yield from ()


class _RunAligner:
    """Converts decoded frames to one format, and puts each run at its time: gaps become silence, overlaps are cut."""

    def __init__(self, run_offsets: dict[int, int], layout: av.AudioLayout, sample_rate: int) -> None:
        """`run_offsets` maps the index of each run's first frame to its position, in samples."""
        self._run_offsets, self._layout, self._sample_rate = run_offsets, layout, sample_rate
        self._resampler: av.AudioResampler | None = None
        self._input_format: tuple[str, str, int] | None = None
        self._frame_count = self._position = self._written_count = 0

    def add_frame(self, frame: av.AudioFrame) -> Iterator[Samples]:
        input_format = frame.format.name, frame.layout.name, frame.sample_rate
        if input_format != self._input_format or self._frame_count in self._run_offsets:
            yield from self.flush()
            self._resampler = av.AudioResampler(_SAMPLE_FORMAT, self._layout, self._sample_rate)
            self._input_format, self._position = input_format, self._run_offsets.get(self._frame_count, self._position)
        self._frame_count += 1
        frame.pts = None
        yield from self._resample(frame)

    def flush(self) -> Iterator[Samples]:
        return self._resample(None)

    def _resample(self, frame: av.AudioFrame | None) -> Iterator[Samples]:
        channel_count = self._layout.nb_channels
        for converted in self._resampler.resample(frame) if self._resampler else ():
            while (gap := self._position - self._written_count) > 0:
                self._written_count += (count := min(gap, _SILENCE_BLOCK_SIZE))
                yield np.zeros((count, channel_count), np.float32)
            samples = converted.to_ndarray().reshape(-1, channel_count)[self._written_count - self._position :]
            self._position += converted.samples
            if len(samples):
                self._written_count += len(samples)
                yield samples.astype(np.float32, copy=False)


class EncodedAudio:
    """Decodes, aligns, stretches, cuts and encodes. It always starts at the source's start, so ranges join exactly."""

    def __init__(
        self,
        source: av.AudioStream,
        audio: InputAudio,
        run_times: Sequence[Fraction],
        output: OutputContainer,
        time_map: TimeMap,
    ) -> None:
        container = CONTAINERS_BY_MUXER[output.format.name]
        encoder = container.audio_encoder
        assert encoder
        layout, sample_rate = _choose_format(audio, container)
        stream = output.add_stream(encoder, sample_rate, layout=layout, time_base=Fraction(1, sample_rate))
        assert isinstance(stream, av.AudioStream)
        if encoder in _BIT_RATES_PER_CHANNEL:
            stream.cctx.bit_rate = _BIT_RATES_PER_CHANNEL[encoder] * layout.nb_channels
        self.stream: av.stream.Stream = stream
        self._decoder, self._encoder = source.cctx, stream

        def get_input_position(output_position: int) -> int:
            time = time_map.get_source_time(Fraction(output_position, sample_rate) - time_map.start)
            return round((time - origin) * sample_rate)

        tempo_stretch = Fraction(1) if time_map.ramp else time_map.stretch
        source_start = time_map.get_source_time(-time_map.start)
        origin = source_start - _TEMPO_LEAD * (1 - 1 / tempo_stretch)
        self._stretcher = time_map.ramp and TimeStretcher(get_input_position, sample_rate, layout.nb_channels)
        runs = list(zip(audio.runs, run_times, strict=True))
        offsets = {run.first_index: round((time - origin) * sample_rate) for run, time in runs}
        self._aligner = _RunAligner(offsets, layout, sample_rate)
        source_end = max(time + run.end - run.start for run, time in runs)
        interval = time_map.get_output_interval(source_start, source_end)
        self._samples = samples = range(*(round((time_map.start + time) * sample_rate) for time in interval or (0, 0)))
        self._graph = _build_filter_graph(layout, sample_rate, tempo_stretch, samples) if samples else None
        self._layout, self._sample_rate, self._filtered_count = layout, sample_rate, 0
        self.expected_end = Fraction(len(samples), sample_rate) if samples else None

    def process_packet(self, packet: av.Packet[Any]) -> Packets:
        return self._decode(packet)

    def flush(self) -> Packets:
        yield from self._decode(None)
        yield from self._stretch(self._aligner.flush())
        if self._stretcher and self._graph:
            yield from self._filter(self._stretcher.flush(self._samples.stop))
        yield from self._encode(None)

    def _decode(self, packet: av.Packet[Any] | None) -> Packets:
        frames = []
        if self._graph:
            with suppress(av.FFmpegError):  # the scan has reported it, and the next run starts after the gap
                frames = self._decoder.decode(packet)
        for frame in frames:
            yield from self._stretch(self._aligner.add_frame(frame))

    def _stretch(self, blocks: Iterator[Samples]) -> Packets:
        return self._filter(
            chain.from_iterable(map(self._stretcher.add_samples, blocks)) if self._stretcher else blocks
        )

    def _filter(self, blocks: Iterator[Samples]) -> Packets:
        for samples in blocks:
            if self._graph is None:
                return
            frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), _SAMPLE_FORMAT, self._layout)
            frame.sample_rate, frame.time_base = self._sample_rate, Fraction(1, self._sample_rate)
            frame.pts = self._filtered_count
            self._filtered_count += len(samples)
            yield from self._encode(frame)

    def _encode(self, frame: av.AudioFrame | None) -> Packets:
        if self._graph is None:
            return
        try:
            self._graph.push(frame)
            while isinstance(filtered := self._graph.pull(), av.AudioFrame):
                yield from self._encoder.encode(filtered)
        except av.BlockingIOError:
            pass
        except av.EOFError:
            self._graph = None
            yield from self._encoder.encode(None)


def _choose_format(audio: InputAudio, container: Container) -> tuple[av.AudioLayout, int]:
    """Return the widest layout and the highest sample rate that occur, in a form that `container` supports."""
    channel_count, layout_name, _ = max(audio.scan.formats)
    sample_rate, encoder = max(rate for *_, rate in audio.scan.formats), container.audio_encoder
    if encoder == "libopus" or container.muxer == "mxf" or (encoder == "aac" and sample_rate not in _AAC_SAMPLE_RATES):
        sample_rate = 48000
    # AAC signals other layouts, such as 5.1(side), in a way that few players support, and Opus has none.
    if encoder in ("aac", "libopus") and ("channels" in layout_name or layout_name == "5.1(side)"):
        layout_name = f"{channel_count}c"
    return av.AudioLayout(layout_name), sample_rate


def _build_filter_graph(layout: av.AudioLayout, sample_rate: int, stretch: Fraction, samples: range) -> Graph:
    """Build the graph that stretches audio at a constant pitch, and keeps the output samples in `samples`."""
    graph = Graph()
    # One atempo filter can at most halve the speed.
    stage_count = max(1, math.ceil(abs(math.log2(stretch)))) if stretch != 1 else 0
    graph.link_nodes(
        graph.add_abuffer(None, sample_rate, _SAMPLE_FORMAT, layout.name, time_base=Fraction(1, sample_rate)),
        graph.add("apad", f"pad_dur={_TEMPO_PADDING}") if stage_count else graph.add("anull"),
        *(graph.add("atempo", f"{max(0.5, float(stretch) ** (-1 / stage_count)):.15f}") for _ in range(stage_count)),
        graph.add("atrim", f"start_sample={samples.start}:end_sample={samples.stop}"),
        graph.add("asetpts", "N/SR/TB"),
        graph.add("abuffersink"),
    ).configure()
    return graph
