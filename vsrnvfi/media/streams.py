"""Adds the source's audio, subtitles and attachments to an output, and interleaves them with the video."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import av
from av.container import InputContainer, OutputContainer
from av.subtitles.stream import SubtitleStream

from vsrnvfi.media import audio, metadata
from vsrnvfi.media.containers import CONTAINERS_BY_MUXER
from vsrnvfi.media.ffmpeg import describe_stream, read_packets, to_fraction
from vsrnvfi.media.source import InputVideo
from vsrnvfi.media.subtitles import TEXT_CODECS, SubtitleTrack
from vsrnvfi.media.track import Track, can_copy
from vsrnvfi.timing.time_map import TimeMap

_TRIAL_ENCODED_PACKET_COUNT = 16


def list_auxiliary_streams(source: InputVideo, container: InputContainer) -> list[av.stream.Stream]:
    """Return all streams but the interpolated video and those that only store metadata."""
    others = (stream for stream in container.streams if stream.index != source.stream_index)
    return [stream for stream in others if not metadata.is_metadata_stream(stream, container)]


class StreamRemuxer:
    """Puts every auxiliary stream of `container` through the time map into `output`."""

    def __init__(
        self, source: InputVideo, container: InputContainer, output: OutputContainer, time_map: TimeMap, is_trial: bool
    ) -> None:
        """Add the streams and the metadata to `output`. A trial encodes only the first packets of re-encoded audio."""
        self.notes: list[str] = []
        self.tracks: dict[int, Track] = {}
        """By the source's stream index."""
        self._source, self._output, self._time_map = source, output, time_map
        for stream in list_auxiliary_streams(source, container):
            if track := self._add_stream(stream):
                track.stream.metadata.update(metadata.remove_stale_tags(stream.metadata))
                track.stream.disposition = stream.disposition
                self.tracks[stream.index] = track
        self.notes += metadata.copy_metadata(source, container, output, time_map)
        self._packets = self._generate_packets(container, is_trial)
        self._written_time = Fraction(-1)

    def _add_stream(self, stream: av.stream.Stream) -> Track | None:
        output, time_map, name = self._output, self._time_map, describe_stream(stream)
        run_times = self._source.clock.run_times.get(stream.index, [])
        container = CONTAINERS_BY_MUXER[output.format.name]
        if isinstance(stream, av.AudioStream) and run_times and container.audio_encoder:
            input_audio = self._source.audio[stream.index]
            obstacle = audio.find_copy_obstacle(stream, input_audio, time_map, output.format.name)
            if not obstacle:
                return audio.CopiedAudio(stream, input_audio, run_times[0], output, time_map)
            track = audio.EncodedAudio(stream, input_audio, run_times, output, time_map)
            self.notes.append(f"The {name} {obstacle}, so it is encoded again as {track.stream.name}.")
            return track
        if isinstance(stream, SubtitleStream) and container.subtitle_encoder:
            is_copied, codec = can_copy(stream, output.format.name), stream.cctx and stream.cctx.name
            if is_copied or codec in TEXT_CODECS:
                if not is_copied and codec in ("ass", "ssa"):
                    self.notes.append(f"Not kept: the layout of {name}, which becomes plain timed text.")
                return SubtitleTrack(stream, run_times, output, time_map, is_copied)
        if stream.type == "attachment" and output.format.name == "matroska":
            output.add_stream_from_template(stream).metadata.update(stream.metadata)
        else:
            is_silent = stream.type == "audio" and not run_times
            self.notes.append(f"Not kept: {name}{', which has no decodable audio' * is_silent}.")
        return None

    def _generate_packets(self, container: InputContainer, is_trial: bool) -> Iterator[av.Packet[Any]]:
        # The scan has decoded all audio, so a trial has to prove only the encoder and its first packets.
        remaining_counts = {
            index: _TRIAL_ENCODED_PACKET_COUNT
            for index, track in self.tracks.items()
            if is_trial and isinstance(track, audio.EncodedAudio)
        }
        for packet in read_packets(container, [container.streams[i] for i in self.tracks]) if self.tracks else ():
            index = packet.stream_index
            if index in remaining_counts:
                remaining_counts[index] -= 1
            if remaining_counts.get(index, 0) >= 0:
                yield from self.tracks[index].process_packet(packet)
        for track in self.tracks.values():
            yield from track.flush()

    def write_until(self, time: Fraction | None) -> None:
        """Write packets until one reaches `time` in the output. None writes all that remain."""
        while (time is None or self._written_time < time) and (packet := next(self._packets, None)) is not None:
            self._written_time = (packet.pts or 0) * to_fraction(packet.time_base)
            self._output.mux(packet)
