"""Writes a video with the source's other streams. A file gets its name only when it is complete."""

import os
import tempfile
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import av
import vapoursynth as vs

from vsrnvfi.files import write_atomically
from vsrnvfi.media import hdr, hdr_headers, images, packet_files, work_directory
from vsrnvfi.media.destination import Destination
from vsrnvfi.media.ffmpeg import capture_ffmpeg_errors, describe_stream, open_input
from vsrnvfi.media.image_sequence import Pattern
from vsrnvfi.media.reporter import Reporter
from vsrnvfi.media.segments import SegmentStore, render_segments
from vsrnvfi.media.source import InputVideo
from vsrnvfi.media.streams import StreamRemuxer, list_auxiliary_streams
from vsrnvfi.media.verification import find_mismatches
from vsrnvfi.media.video_encoder import VideoTrack, prepare_video
from vsrnvfi.timing.time_map import TimeMap

_MOVING_MARKER = "moving"
"""A file among an image sequence's segments, once these are being moved to their final names."""


class _MuxResult(NamedTuple):
    notes: list[str]
    expected_ends: dict[int, Fraction | None]
    """By the output's stream index."""


def write_clip(
    clip: vs.VideoNode, props: dict[str, Any], time_map: TimeMap, destination: Destination, reporter: Reporter
) -> None:
    """Write the frames of `clip` that `time_map` selects, with no other streams and no way to resume."""
    video = prepare_video(clip, props, time_map, destination.suffix, destination.encoder_options)
    output = Output(video, time_map, destination, reporter, None)
    with (
        destination.lock(None) as work_path,
        tempfile.TemporaryDirectory(prefix=".vsrnvfi-", dir=work_path.parent) as directory,
    ):
        output.check()
        if destination.is_pipe:
            output.write_directly()
            return
        store = work_directory.open_store(Path(directory), "all", *output.get_segment_layout(clip.num_frames))
        with (
            reporter.show_progress("Interpolating", store.frame_count) as set_frame_count,
            closing(render_segments(video, store, store.list_segments())) as frames,
        ):
            for frame_count, _ in enumerate(frames, 1):
                set_frame_count(frame_count)
        output.write_segments(store)


@dataclass(frozen=True)
class Output:
    video: VideoTrack
    time_map: TimeMap
    destination: Destination
    reporter: Reporter
    source: InputVideo | None

    def get_segment_layout(self, segment_length: int) -> tuple[int, int, str]:
        """Return the frame count, the segment length and the suffix for a `SegmentStore`."""
        frame_count = len(self.time_map.frames)
        return (
            (frame_count, 1, self.destination.suffix)
            if self.destination.pattern
            else (frame_count, segment_length, ".packets")
        )

    def list_missing_segments(self, store: SegmentStore) -> list[range]:
        moved_numbers = self._list_moved_numbers(store)
        segments = store.find_pending(store.list_segments())
        return [segment for segment in segments if self.time_map.frames[segment.start] not in moved_numbers]

    def check(self, store: SegmentStore | None = None) -> None:
        """Report all notes, and prove every stream in a trial. This precedes the first rendered frame."""
        video, destination = self.video, self.destination
        notes = list(video.encoding.notes)
        if destination.pattern:
            if not images.is_float_tiff(video):
                video.create_encoder()
            notes += self._check_image_sequence(
                destination.pattern, self._list_moved_numbers(store) if store else set()
            )
        else:
            destination.check_overwrite(destination.path)
            muxer = video.encoding.container.muxer
            with capture_ffmpeg_errors(f"cannot write {video.encoding.encoder} and the other streams into {muxer}"):
                encode = video.create_placeholder().encode_frames
                notes += self._mux_streams(
                    os.devnull, lambda stream: encode(stream, self.time_map.first_frame_time), None
                ).notes
        if not self._can_patch_hdr and hdr.has_static_metadata(video.props) and not video.encoding.has_hdr_in_bitstream:
            notes.append("Not kept: the HDR mastering display and light levels.")
        for note in notes:
            self.reporter.print_note(note)

    def write_directly(self) -> None:
        """Encode to standard output, as the frames are rendered."""
        with self.reporter.show_progress("Interpolating", len(self.time_map.frames)) as set_frame_count:
            start_time = self.time_map.first_frame_time
            self._mux_streams("pipe:1", lambda stream: self.video.encode_frames(stream, start_time), set_frame_count)

    def write_segments(self, store: SegmentStore) -> None:
        """Turn the complete `store` into the output."""
        if self.destination.pattern:
            self._move_images(store, self.destination.pattern)
        else:
            self._join_segments(store)

    @property
    def _can_patch_hdr(self) -> bool:
        return self.video.encoding.container.has_timestamps and not self.destination.is_pipe

    def _list_moved_numbers(self, store: SegmentStore) -> set[int]:
        """Return the images that an interrupted run of this job has already given their final names."""
        if not self.destination.pattern or not (store.directory / _MOVING_MARKER).exists():
            return set()
        absent_numbers = {self.time_map.frames[segment.start] for segment in store.find_pending(store.list_segments())}
        return absent_numbers.intersection(self.destination.pattern.list_numbers())

    def _check_image_sequence(self, pattern: Pattern, moved_numbers: set[int]) -> list[str]:
        time_map, notes, kept_count = self.time_map, [], 0
        for number in pattern.list_numbers():
            # Files that are within the job but outside its range may be another range's output, so they are kept.
            if number < time_map.total_frame_count and number not in time_map.frames:
                kept_count += 1
            elif number not in moved_numbers:
                self.destination.check_overwrite(pattern.get_path(number))
        if kept_count:
            notes.append(f"The {kept_count} existing images outside --start and --end are kept.")
        if self.source and self.source.path:
            with open_input(str(self.source.path)) as container:
                names = map(describe_stream, list_auxiliary_streams(self.source, container))
                notes += (f"Not kept: {name}." for name in (*names, *["the chapters"] * bool(container.chapters())))
        return notes

    def _move_images(self, store: SegmentStore, pattern: Pattern) -> None:
        moved_numbers = self._list_moved_numbers(store)
        self._check_image_sequence(pattern, moved_numbers)  # a job with an overlapping range may have written some
        (store.directory / _MOVING_MARKER).touch()
        for number, segment in zip(self.time_map.frames, store.list_segments(), strict=True):
            if number not in moved_numbers:
                store.get_path(segment).replace(pattern.get_path(number))
        for number in pattern.list_numbers():
            if number >= self.time_map.total_frame_count:
                pattern.get_path(number).unlink(missing_ok=True)

    def _join_segments(self, store: SegmentStore) -> None:
        path, video, time_map = self.destination.path, self.video, self.time_map
        segment_paths = list(map(store.get_path, store.list_segments()))

        def join_packets(stream: av.VideoStream) -> Iterable[av.Packet[Any]]:
            return packet_files.join_packets(segment_paths, stream, video.frame_rate, time_map.first_frame_time)

        with write_atomically(path, store.directory) as temporary_path:
            with self.reporter.show_progress("Joining", store.frame_count) as set_frame_count:
                result = self._mux_streams(str(temporary_path), join_packets, set_frame_count)
            try:
                if self._can_patch_hdr and hdr.has_static_metadata(video.props):
                    patch = (
                        hdr_headers.patch_matroska if video.encoding.container.is_matroska else hdr_headers.patch_mp4
                    )
                    patch(temporary_path, video.props)
                if mismatches := find_mismatches(temporary_path, store.frame_count, result.expected_ends):
                    raise ValueError(f"the output differs from the plan: {'; '.join(mismatches)}")
                self.destination.check_overwrite(path)
            except (ValueError, av.FFmpegError) as error:
                candidates = (path.with_name(f"{path.stem}.unverified-{number}{path.suffix}") for number in count(1))
                kept_path = temporary_path.rename(next(candidate for candidate in candidates if not candidate.exists()))
                raise ValueError(f"{error}. The rendered file is kept as {kept_path}") from error

    def _mux_streams(
        self,
        url: str,
        generate_packets: Callable[[av.VideoStream], Iterable[av.Packet[Any]]],
        set_frame_count: Callable[[int], None] | None,
    ) -> _MuxResult:
        """Write one container. Without `set_frame_count` it is a trial, which skips most of the audio encoding."""
        video, source, time_map, container = self.video, self.source, self.time_map, self.video.encoding.container
        needs_padding = container.is_matroska and self._can_patch_hdr and hdr.has_static_metadata(video.props)
        options = hdr_headers.MATROSKA_OPTIONS if needs_padding else {}
        if container.muxer in ("yuv4mpegpipe", "mxf"):  # for more than 8 bits, and for rates outside broadcasting
            options = {"strict": "unofficial"}
        with ExitStack() as stack:
            source_file = stack.enter_context(open_input(str(source.path))) if source and source.path else None
            output = stack.enter_context(av.open(url, "w", container.muxer, container_options=options))
            stream = output.add_stream(video.encoding.encoder, video.frame_rate)
            assert isinstance(stream, av.VideoStream)
            video.open_encoder(stream.cctx)
            remuxer = None
            if source and source_file:
                remuxer = StreamRemuxer(source, source_file, output, time_map, is_trial=set_frame_count is None)
            if needs_padding:
                stream.metadata["title"] = stream.metadata.get("title", "") + hdr_headers.HEADER_PADDING
            output.start_encoding()

            for index, packet in enumerate(generate_packets(stream)):
                output.mux(packet)
                if remuxer and remuxer.tracks:
                    remuxer.write_until(time_map.first_frame_time + index / video.frame_rate)
                if set_frame_count:
                    set_frame_count(index + 1)
            expected_ends: dict[int, Fraction | None] = {stream.index: time_map.video_end}
            if remuxer:
                remuxer.write_until(None)
                expected_ends |= {track.stream.index: track.expected_end for track in remuxer.tracks.values()}
            return _MuxResult(remuxer.notes if remuxer else [], expected_ends)
