"""Decodes a whole file once, to collect its timestamps, formats and damage before anything is rendered."""

import math
from array import array
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise
from typing import Any, NamedTuple

import av
from av.subtitles.stream import SubtitleStream

from vsrnvfi.media.ffmpeg import open_input, read_packets, to_fraction
from vsrnvfi.media.field_analysis import FieldAnalyser
from vsrnvfi.timing.timestamps import Run, split_into_runs

_MAX_PRIMING = 0.1
"""Up to this many seconds that an edit list discards at the start of audio, or one packet, are codec priming."""
_MAX_SKIPPED_FRAME_COUNT = 64


class _Origin(NamedTuple):
    """The properties of a packet that the decoder passes on to its frame."""

    position: int = 0
    is_corrupt: bool = False
    edit_count: int = 0


class StreamScan:
    """The decoded frames of one stream. Each list has one entry per frame."""

    def __init__(self, stream: av.VideoStream | av.AudioStream) -> None:
        self.index, self.time_base = stream.index, to_fraction(stream.time_base)
        self.positions = array("q")
        """The byte offset of each frame's packet."""
        self.damaged_indices: list[int] = []
        """The frames that are damaged or that follow undecodable data. The frame count stands for the end."""
        self.has_errors = False
        """Whether the demuxer flagged a packet as corrupt, or the decoder rejected one."""
        self.edit_indices: list[int] = []
        """The frames that start an edit list entry inside a group of pictures."""
        self._decoder, self._last_origin, self._origin = stream.cctx, _Origin(), _Origin()
        self._decoder.copy_opaque = True

    def __getstate__(self) -> dict[str, Any]:
        """Store the results, without the decoder's state."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def add_packet(self, packet: av.Packet[Any] | None) -> None:
        """Decode the stream's next packet. None flushes the decoder."""
        if packet is not None:
            edit_count = self._origin.edit_count + (packet.is_discard and packet.is_keyframe)
            packet.opaque = self._origin = _Origin(packet.pos or self._origin.position, packet.is_corrupt, edit_count)
            self.has_errors |= packet.is_corrupt
        try:
            frames = self._decoder.decode(packet)
        except av.FFmpegError:
            self.has_errors = True
            self.damaged_indices.append(len(self.positions))
            return
        for frame in frames:
            origin = frame.opaque if isinstance(frame.opaque, _Origin) else self._origin
            if self.positions and origin.edit_count != self._last_origin.edit_count:
                self.edit_indices.append(len(self.positions))
            self._last_origin = origin
            if origin.is_corrupt or frame.is_corrupt or frame.decode_error_flags:
                self.damaged_indices.append(len(self.positions))
            self.positions.append(origin.position)
            self._add_frame(frame)

    def _add_frame(self, frame: Any) -> None:
        raise NotImplementedError


class VideoScan(StreamScan):
    def __init__(self, stream: av.VideoStream) -> None:
        super().__init__(stream)
        self.stated_rate = to_fraction(stream.guessed_rate)
        self.sample_aspect_ratio = to_fraction(stream.sample_aspect_ratio)
        """The container's ratio if it states one, or else the bitstream's."""
        self.timestamps: list[int | None] = []
        self.durations = array("q")
        self.fields = FieldAnalyser(self.stated_rate)
        self.side_data_types: set[str] = set()
        self.size = 0, 0
        """The width and height of the first frame."""
        self.decoder_thread_count: int | None = None
        """The number of threads with which the index was built, where 0 is automatic. None before indexing."""
        self.has_undecoded_alpha = any(key.lower() == "alpha_mode" for key in stream.metadata)
        self._default_duration = max(1, round(1 / (self.stated_rate or 25) / self.time_base))
        self.decoder_delay = 0
        """How much later than their true times the timestamps are, in units of `time_base`."""
        if stream.container.format.name == "avi":  # it has only decoding timestamps, which reordering delays
            self.decoder_delay = stream.cctx.reorder_depth * self._default_duration

    def align_frames(self, timestamps: Sequence[int | None]) -> None:
        """Adopt the frames of another decoder, which drops or keeps other frames around damage.

        Frames are matched by their `timestamps`. One without a match takes the other properties of its neighbour.
        """
        indices, aligned_timestamps, next_index = [], [], 0
        for timestamp in timestamps:
            window = self.timestamps[next_index : next_index + _MAX_SKIPPED_FRAME_COUNT]
            if window and (timestamp is None or timestamp in window):
                next_index += 1 if timestamp is None else window.index(timestamp) + 1
                timestamp = self.timestamps[next_index - 1]
            indices.append(max(0, next_index - 1))
            aligned_timestamps.append(timestamp)
        mismatches = [
            index for index, (a, b) in enumerate(pairwise([-1, *indices, len(self.timestamps)])) if b != a + 1
        ]
        self.damaged_indices = sorted({*mismatches, *(bisect_left(indices, index) for index in self.damaged_indices)})
        self.edit_indices = [bisect_left(indices, index) for index in self.edit_indices if index <= indices[-1]]
        self.timestamps = aligned_timestamps
        self.positions = array("q", (self.positions[index] for index in indices))
        self.durations = array("q", (self.durations[index] for index in indices))
        self.fields.flags = bytearray(self.fields.flags[index] for index in indices)

    def _add_frame(self, frame: av.VideoFrame) -> None:
        if not self.durations:
            self.size = frame.width, frame.height
            self.has_undecoded_alpha &= not any(component.is_alpha for component in frame.format.components)
        self.side_data_types.update(kind.name for kind in frame.side_data.keys())  # noqa: SIM118
        self.timestamps.append(frame.best_effort_timestamp)
        self.durations.append(frame.duration if frame.duration > 0 else self._default_duration)
        self.fields.add_frame(frame)


class AudioScan(StreamScan):
    def __init__(self, stream: av.AudioStream) -> None:
        super().__init__(stream)
        self.timestamps, self.durations = array("d"), array("d")
        """In seconds. A missing timestamp is NaN."""
        self.formats: dict[tuple[int, str, int], None] = {}
        """Each channel count, layout and sample rate that occurs, in order."""
        self.has_edits = False
        """Whether an edit list discards audio that a copy of the packets would restore."""
        self._discarded_duration, self._follows_edit = 0.0, False

    def add_packet(self, packet: av.Packet[Any] | None) -> None:
        if packet is not None and packet.is_discard:
            duration = (packet.duration or 0) * float(self.time_base)
            self._discarded_duration += math.inf if self.positions else duration
            self._follows_edit = self._discarded_duration > max(_MAX_PRIMING, duration)
        elif packet is not None:
            self.has_edits |= self._follows_edit
        super().add_packet(packet)

    def _add_frame(self, frame: av.AudioFrame) -> None:
        timestamp, time_base = frame.best_effort_timestamp, self.time_base
        self.timestamps.append(
            math.nan if timestamp is None else timestamp * time_base.numerator / time_base.denominator
        )
        self.durations.append(frame.samples / frame.sample_rate)
        self.formats[frame.layout.nb_channels, frame.layout.name, frame.sample_rate] = None

    def compute_runs(self) -> list[Run]:
        """Return the intervals in which the samples are continuous."""
        return split_into_runs(self.timestamps, self.durations, self.positions)


@dataclass
class FileScan:
    video: VideoScan
    audio: dict[int, AudioScan]
    """By stream index."""
    subtitle_runs: dict[int, list[Run]] = field(default_factory=dict)
    """One run for each packet that has a timestamp, by stream index."""
    allows_jumps: bool = False
    """Whether the container format allows timestamp discontinuities."""
    stated_duration: Fraction | None = None
    """The duration in the file's header, in seconds."""


def scan_file(url: str, options: Mapping[str, str], set_percentage: Callable[[int], None]) -> FileScan | None:
    """Scan the first video stream, and all audio and subtitle streams. Returns None if there is no video stream."""
    # Frame threading reports an error late, and loses the frames around it.
    scan = _scan_with_threads(url, options, set_percentage, thread_count=0)
    if scan and scan.video.has_errors:
        return _scan_with_threads(url, options, set_percentage, thread_count=1)
    return scan


def _scan_with_threads(
    url: str, options: Mapping[str, str], set_percentage: Callable[[int], None], thread_count: int
) -> FileScan | None:
    with open_input(url, options) as container:
        streams = container.streams
        video = next((s for s in streams.video if av.stream.Disposition.attached_pic not in s.disposition), None)
        if video is None or video.cctx is None:
            return None
        video.cctx.thread_type, video.cctx.thread_count = "AUTO", thread_count
        # With frame threading, a concealed frame can be returned before its error flags are set, so errors must raise.
        # PyAV suppresses one that occurs during the flush, which then ends early. The index finds those frames missing.
        # A truncated JPEG file would be concealed without any flag.
        if thread_count != 1 or ("start_number" in options and video.cctx.name == "mjpeg"):
            video.cctx.options = {"err_detect": "explode"}
        scan = FileScan(VideoScan(video), {s.index: AudioScan(s) for s in streams.audio if s.cctx})
        scan.subtitle_runs = {stream.index: [] for stream in streams.subtitles}
        scan.allows_jumps = bool(container.format.flags & av.format.Flags.ts_discont.value)
        if container.format.name == "avi":  # its demuxer shortens the duration to match the file's size
            scan.stated_duration = video.frames * scan.video.time_base
        elif container.duration and container.duration_estimation_method == "stream":
            scan.stated_duration = Fraction(container.duration, av.time_base)

        decoders: dict[int, StreamScan] = {video.index: scan.video, **scan.audio}
        file_size, position = container.size, 0
        for packet in read_packets(container, [streams[index] for index in (*decoders, *scan.subtitle_runs)]):
            position = packet.pos or position
            if not isinstance(packet.stream, SubtitleStream):
                decoders[packet.stream_index].add_packet(packet)
            elif packet.pts is not None:
                runs, time_base = scan.subtitle_runs[packet.stream_index], to_fraction(packet.time_base)
                start, end = packet.pts * time_base, (packet.pts + max(0, packet.duration or 0)) * time_base
                runs.append(Run(len(runs), start, end, position, position))
            if scan.video.has_errors and thread_count != 1:
                break
            if file_size and file_size > 0:
                set_percentage(100 * position // file_size)
            elif video.duration:
                set_percentage(100 * len(scan.video.timestamps) // video.duration)
        for decoder in decoders.values():
            decoder.add_packet(None)
    return scan
