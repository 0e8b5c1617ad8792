"""Divides a video into segments, and renders each into a file that exists only when it is complete."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from os import process_cpu_count
from pathlib import Path

import av

from vsrnvfi.files import write_atomically
from vsrnvfi.media import images, packet_files
from vsrnvfi.media.video_encoder import VideoTrack

_FrameWriter = Callable[[av.VideoFrame], None]
_MAX_IMAGE_THREAD_COUNT = 8


@dataclass(frozen=True)
class SegmentStore:
    """The segments of one video. Frame indices count from the first frame that is written."""

    directory: Path
    frame_count: int
    segment_length: int
    """In frames. It is 1 for an image sequence, whose segments are its images."""
    suffix: str

    def list_segments(self) -> list[range]:
        frames = range(self.frame_count)
        return [frames[start : start + self.segment_length] for start in frames[:: self.segment_length]]

    def get_name(self, segment: range) -> str:
        return f"{segment.start:09}{self.suffix}"

    def get_path(self, segment: range) -> Path:
        return self.directory / self.get_name(segment)

    def find_pending(self, segments: Sequence[range]) -> list[range]:
        """Return those of `segments` that have no file. Listing the directory refreshes a network client's cache."""
        names = {path.name for path in self.directory.iterdir()}
        return [segment for segment in segments if self.get_name(segment) not in names]


def group_consecutive(segments: Sequence[range]) -> list[list[range]]:
    """Split `segments` into runs that have no gap."""
    runs: list[list[range]] = []
    for segment in segments:
        if not runs or runs[-1][-1].stop != segment.start:
            runs.append([])
        runs[-1].append(segment)
    return runs


def render_segments(video: VideoTrack, store: SegmentStore, segments: Sequence[range]) -> Generator[None]:
    """Render and encode `segments`, and yield after each frame.

    Frames are requested ahead across the boundaries, and other threads drain each segment's encoder, so that the
    device does not wait between segments.
    """
    is_image = not video.encoding.container.muxer
    open_segment = _open_image if is_image else _open_packet_file
    thread_count = min(process_cpu_count() or 1, _MAX_IMAGE_THREAD_COUNT) if is_image else 1
    closing_segments = deque[Future[None]]()
    with ThreadPoolExecutor(thread_count) as executor:
        for run in group_consecutive(segments):
            with closing(video.render_frames(range(run[0].start, run[-1].stop))) as frames:
                for segment in run:
                    with ExitStack() as stack:
                        write_frame = stack.enter_context(open_segment(store.get_path(segment), video))
                        for index, frame in enumerate(islice(frames, len(segment))):
                            frame.pts = index * video.frame_duration
                            write_frame(frame)
                            yield
                        closing_segments.append(executor.submit(stack.pop_all().close))
                    while closing_segments and (len(closing_segments) > thread_count or closing_segments[0].done()):
                        closing_segments.popleft().result()
        for future in closing_segments:
            future.result()


@contextmanager
def _open_image(path: Path, video: VideoTrack) -> Iterator[_FrameWriter]:
    frames: list[av.VideoFrame] = []
    yield frames.append
    with write_atomically(path) as temporary_path:
        images.write_image(temporary_path, frames[0], video)


@contextmanager
def _open_packet_file(path: Path, video: VideoTrack) -> Iterator[_FrameWriter]:
    encoder = video.create_encoder()
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        packet_files.write_extradata(file, encoder)
        yield lambda frame: packet_files.write_packets(file, encoder.encode(frame), video.frame_duration)
        packet_files.write_packets(file, encoder.encode(None), video.frame_duration)
