"""Maps times on the source's continuous clock to times in the output file."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vsrnvfi.timing.ramp import Ramp

_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+(?:\.\d*)?|\.\d+)s?")
_TIMECODE = re.compile(r"(\d\d):(\d\d):(\d\d)([:;.])(\d+)")


@dataclass(frozen=True)
class TimeMap:
    """The mapping that video, audio, subtitles and chapters share. Times are in seconds."""

    frame_rate: Fraction
    """The output frame rate, in frames per second."""
    frames: range
    """The indices, in the whole job's output, of the frames that this file contains."""
    total_frame_count: int
    """The number of frames in the whole job's output."""
    stretch: Fraction = Fraction(1)
    """The output duration of one second of the source."""
    video_delay: Fraction = Fraction(0)
    """The time of the first frame in the whole job's output. It is above 0 if audio starts before the video."""
    ramp: "Ramp | None" = None
    """The speed keyframes, which apply after `stretch`."""

    @property
    def is_partial(self) -> bool:
        return len(self.frames) < self.total_frame_count

    @property
    def start(self) -> Fraction:
        """The time in the whole job's output at which this file starts."""
        return self.video_delay + self.frames.start / self.frame_rate if self.frames.start else Fraction(0)

    @property
    def first_frame_time(self) -> Fraction:
        """The time of the first frame in this file."""
        return Fraction(0) if self.frames.start else self.video_delay

    @property
    def video_end(self) -> Fraction:
        """The time at which the last frame ends in this file."""
        return self.first_frame_time + len(self.frames) / self.frame_rate

    def get_output_time(self, source_time: Fraction) -> Fraction:
        """Return the time in this file, which may be negative or past its end."""
        time = source_time * self.stretch
        return (self.ramp.get_output_time(time) if self.ramp else time) + self.video_delay - self.start

    def get_source_time(self, output_time: Fraction) -> Fraction:
        """Invert `get_output_time`."""
        time = output_time + self.start - self.video_delay
        return (self.ramp.get_source_time(time) if self.ramp else time) / self.stretch

    def select_frames(self, start: Fraction, end: Fraction) -> range:
        """Return the job's frames that sample the source in [start, end). Adjacent intervals partition them."""
        origin = self.get_output_time(Fraction(0))
        first, stop = (math.ceil((self.get_output_time(time) - origin) * self.frame_rate) for time in (start, end))
        return range(first, min(stop, self.total_frame_count))

    def get_output_interval(self, start: Fraction, end: Fraction) -> tuple[Fraction, Fraction] | None:
        """Map a source interval and clip it to this file. Returns None if the file contains no part of it.

        An empty interval belongs to exactly one file. The job's last file includes all that follows the video.
        """
        start, end = self.get_output_time(start), self.get_output_time(end)
        limit = self.video_end if self.frames.stop < self.total_frame_count else None
        if (start < 0 and end <= 0) or (limit is not None and start >= limit):
            return None
        return max(start, Fraction(0)), end if limit is None else min(end, limit)


def parse_time(text: str, frame_boundaries: Sequence[Fraction], name: str) -> Fraction:
    """Parse a frame number, or a time such as 12.5s or 1:02:03.5, as seconds. `name` is the option's, for the error."""
    if text.isdecimal():
        return frame_boundaries[min(int(text), len(frame_boundaries) - 1)]
    if (seconds := parse_seconds(text)) is None:
        raise ValueError(f"{name} must be a frame number, or a time such as 12.5s or 1:02:03.5, not {text!r}")
    return min(seconds, frame_boundaries[-1])


def parse_seconds(text: str) -> Fraction | None:
    """Parse a time such as 12.5s or 1:02:03.5. Returns None if `text` is not one."""
    if not (match := _TIME.fullmatch(text)):
        return None
    hours, minutes, seconds = (Fraction(part or 0) for part in match.groups())
    return hours * 3600 + minutes * 60 + seconds


def format_time(time: Fraction) -> str:
    """Format seconds as H:MM:SS.mmm, which `parse_time` accepts. A negative time gives 0."""
    minutes, milliseconds = divmod(max(0, round(time * 1000)), 60_000)
    return f"{minutes // 60}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def convert_timecode(timecode: str, source_rate: Fraction, time_map: TimeMap) -> str | None:
    """Return the SMPTE timecode of this file's first frame at the output rate, or None if `timecode` is malformed."""
    if not (match := _TIMECODE.fullmatch(timecode)):
        return None
    base = max(1, round(time_map.frame_rate))
    hours, minutes, seconds, frame = (int(match[group]) for group in (1, 2, 3, 5))
    # Drop-frame counting skips the first frame numbers of each minute except every tenth.
    skipped = base // 15 if match[4] != ":" and base % 30 == 0 and time_map.frame_rate != base else 0
    minutes += hours * 60
    count = (minutes * 60 + seconds) * base + frame * base // max(1, round(source_rate))
    count += time_map.frames.start - skipped * (minutes - minutes // 10)
    ten_minute_count, remainder = divmod(count, 600 * base - 9 * skipped)
    count += skipped * (9 * ten_minute_count + max(0, remainder - skipped) // (60 * base - skipped))
    seconds, frame = divmod(count, base)
    return f"{seconds // 3600 % 24:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{';' if skipped else ':'}{frame:02}"
