"""Reads a directory of video files as shots: split at scene changes, with duplicate frames skipped."""

import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from vsrnvfi.console import track_progress

EXTENSIONS = {".mp4", ".mov", ".mkv", ".webm", ".m4v", ".avi", ".ts", ".mts", ".m2ts", ".mxf", ".mpg", ".y4m"}
MIN_SHOT_LENGTH = 7
"""The number of frames that four inputs at a stride of two span."""
_MAX_SHORT_SIDE = 720
_MAX_FRAMES = 16_000
"""The cache limit, about 22 GB at 720p. Of longer footage, evenly spaced segments are kept."""
_SEGMENT_LENGTH = 100
_THUMBNAIL_SIZE = 96, 54


class DataError(ValueError):
    """A directory does not contain the expected data."""


class Shot(NamedTuple):
    name: str
    file: Path
    """The cache file, which holds raw 8-bit 4:2:0 frames."""
    height: int
    width: int
    frame_rate: float
    frame_indices: NDArray[np.intp]
    """The indices of the shot's frames in `file`."""

    def read_planes(self, index: int) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        """Return memory-mapped views of the luma (1, H, W) and the chroma (2, H / 2, W / 2) of frame `index`."""
        area = self.height * self.width
        frame = _map_file(self.file).reshape(-1, area * 3 // 2)[self.frame_indices[index]]
        return frame[:area].reshape(1, self.height, -1), frame[area:].reshape(2, self.height // 2, -1)


@lru_cache(maxsize=192)  # Each mapping holds a file descriptor, and some systems allow only 256.
def _map_file(file: Path) -> NDArray[np.uint8]:
    return np.asarray(np.memmap(file, np.uint8, "r"))


def find_video_files(directory: Path) -> list[Path]:
    files = sorted(p for p in directory.rglob("*") if p.suffix.lower() in EXTENSIONS and not p.name.startswith("."))
    if not files:
        extensions = ", ".join(sorted(EXTENSIONS))
        raise DataError(f"expected video files ({extensions}) in {directory}, but {describe_directory(directory)}")
    return files


def make_no_shots_error(directory: Path) -> DataError:
    return DataError(f"expected a shot of at least {MIN_SHOT_LENGTH} different frames in {directory}, but found none")


def describe_directory(directory: Path) -> str:
    """Describe the entries of `directory` for an error message."""
    if not directory.is_dir():
        return "it is not a directory"
    names = sorted(path.name + "/" * path.is_dir() for path in directory.iterdir())
    return f"found {', '.join(names[:6])}{', …' * (len(names) > 6)}" if names else "it is empty"


@contextmanager
def _open_video(file: Path) -> Iterator[av.container.InputContainer]:
    try:
        with av.open(str(file.absolute())) as container:
            if not container.streams.video:
                raise DataError(f"{file} has no video")
            yield container
    except av.FFmpegError as error:
        raise DataError(f"cannot decode {file}: {error.strerror}") from error


def decode_frames(file: Path) -> Iterator[av.VideoFrame]:
    with _open_video(file) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        yield from container.decode(video=0)


def _estimate_frame_count(file: Path) -> float:
    """Return the number of frames that the container's header implies."""
    with _open_video(file) as container:
        return (container.duration or 0) / av.time_base * float(container.streams.video[0].guessed_rate or 30)


def make_thumbnail(frame: av.VideoFrame) -> NDArray[np.uint8]:
    return frame.reformat(*_THUMBNAIL_SIZE, "gray", interpolation="AREA").to_ndarray().astype(np.uint8)


def split_shots(thumbnails: list[NDArray[np.uint8]]) -> list[NDArray[np.intp]]:
    """Return the frame indices of each shot that has at least MIN_SHOT_LENGTH distinct frames.

    The detector needs no trained network, so that the first one can be trained. It prefers false positives, which
    lose a few samples, to false negatives, which produce wrong targets.
    """
    distinct_indices, changes = [0], []
    for number in range(1, len(thumbnails)):
        change = np.abs(thumbnails[number].astype(np.int16) - thumbnails[distinct_indices[-1]])
        if change.max() > 2:
            distinct_indices.append(number)
            changes.append(float(change.mean()))
    starts = []
    for index, difference in enumerate(changes):
        neighbouring_changes = changes[max(0, index - 3) : index] + changes[index + 1 : index + 4]
        if neighbouring_changes and difference > 2.5 * np.median(neighbouring_changes) + 2:
            starts.append(index + 1)
    return [shot for shot in np.split(np.array(distinct_indices), starts) if len(shot) >= MIN_SHOT_LENGTH]


def read_shots(directory: Path, cache: Path) -> list[Shot]:
    """Decode each file once into `cache`, at no more than 720 lines, so that a crop costs no decoding."""
    files, shots = find_video_files(directory), []
    stride = max(1, math.ceil(sum(map(_estimate_frame_count, files)) / _MAX_FRAMES))
    cache.mkdir(parents=True, exist_ok=True)
    for file in track_progress(files, "Reading videos"):
        name, stat = file.relative_to(directory).as_posix(), file.stat()
        key = hashlib.sha256(f"{name} {stat.st_size} {stat.st_mtime_ns} {stride}".encode()).hexdigest()[:16]
        frames, index = cache / f"{key}.yuv", cache / f"{key}.npz"
        if not index.exists():
            _decode_to_cache(file, frames, index, stride)
        with np.load(index) as stored:
            height, width, frame_rate = stored["format"]
            frame_indices = [stored[entry] for entry in stored.files if entry != "format"]
        shots += [Shot(name, frames, int(height), int(width), float(frame_rate), shot) for shot in frame_indices]
    if not shots:
        raise make_no_shots_error(directory)
    return shots


def _decode_to_cache(file: Path, frames: Path, index: Path, stride: int) -> None:
    """Write one segment in every `stride` of `file` to `frames`, and its format and shots to `index`."""
    thumbnails, times, height, width = [], [], 0, 0
    with frames.open("wb") as raw:
        for number, frame in enumerate(decode_frames(file)):
            times.append(frame.time or 0.0)
            if not height:
                ratio = min(1.0, _MAX_SHORT_SIDE / min(frame.height, frame.width))
                height, width = (max(2, round(side * ratio) // 2 * 2) for side in (frame.height, frame.width))
            if number // _SEGMENT_LENGTH % stride == 0:
                raw.write(frame.reformat(width, height, "yuv420p", interpolation="LANCZOS").to_ndarray().tobytes())
                thumbnails.append(make_thumbnail(frame))
    segment_length = _SEGMENT_LENGTH if stride > 1 else len(thumbnails) + 1
    shots = [
        shot + s
        for s in range(0, len(thumbnails), segment_length)
        for shot in split_shots(thumbnails[s : s + segment_length])
    ]
    frame_rate = (len(times) - 1) / (times[-1] - times[0]) if times and times[-1] > times[0] else 30.0
    partial = index.with_suffix(".partial.npz")
    np.savez(partial, *shots, format=np.array([height, width, frame_rate]))
    partial.replace(index)
