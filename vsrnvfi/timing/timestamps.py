"""Maps the timestamps of all of a file's streams onto one continuous clock, on which the first frame is at 0.

A discontinuity splits the video into sections, and each section has one offset. Every run of another stream takes
the offset of the section that it is multiplexed with, so that the streams stay synchronised.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, pairwise
from statistics import median_low
from typing import NamedTuple

_MAX_BACKWARD_STEP, _MAX_FORWARD_STEP = Fraction(1, 10), Fraction(10)
"""Larger timestamp steps, in seconds, are discontinuities. These are the thresholds of FFmpeg's command line."""
_MAX_AUDIO_OVERLAP = Fraction(1, 10)
"""At a discontinuity, an audio overlap up to this many seconds is codec padding. A longer one delays the video."""
_MAX_STREAM_DISTANCE = 60
"""A run that is more seconds than this from all video has a discontinuity of its own."""
_AUDIO_TOLERANCE, _MAX_AUDIO_JITTER = 0.015, 0.1
"""A persistent deviation of audio timestamps above the first, or a single one above the second, starts a run."""
_JITTER_FRAME_COUNT = 8
_MAX_REORDER_DEPTH = 16
_EDIT_TOLERANCE = 0.1
"""The rounding error of the step at an edit, in frames."""


class Run(NamedTuple):
    """Consecutive frames or packets of one stream whose timestamps are continuous."""

    first_index: int
    start: Fraction
    """The timestamp of the run's start, in seconds."""
    end: Fraction
    first_position: int
    """The byte offset of the run's first packet."""
    last_position: int


@dataclass(frozen=True)
class SourceClock:
    """The time of every frame and run on the continuous clock, in seconds."""

    frame_times: list[Fraction]
    """Strictly increasing from 0."""
    run_times: dict[int, list[Fraction]]
    """The start of each run, by stream index."""
    sections: list[tuple[Run, Fraction]]
    """Each section of the video, with the offset from its timestamps to the continuous clock."""

    def get_time(self, timestamp: Fraction) -> Fraction:
        """Map a timestamp that has no byte offset, such as a chapter's, by the first section that is nearest."""
        section = min(self.sections, key=lambda entry: _compute_distance(entry[0], timestamp, timestamp))
        return timestamp + section[1]


def split_into_runs(timestamps: Sequence[float], durations: Sequence[float], positions: Sequence[int]) -> list[Run]:
    """Split audio frames wherever their timestamps depart from their sample count. A missing timestamp is NaN."""
    if not timestamps:
        return []

    def is_displaced(index: int, expected: float) -> bool:
        if abs(timestamps[index] - expected) > _MAX_AUDIO_JITTER:
            return True
        for later in range(index, min(index + _JITTER_FRAME_COUNT, len(timestamps))):
            if not abs(timestamps[later] - expected) > _AUDIO_TOLERANCE:
                return False
            expected += durations[later]
        return index + 1 < len(timestamps)

    runs, first_index = [], 0
    start = end = 0.0 if math.isnan(timestamps[0]) else timestamps[0]
    for index in range(len(timestamps) + 1):
        if index == len(timestamps) or is_displaced(index, end):
            runs.append(Run(first_index, Fraction(start), Fraction(end), positions[first_index], positions[index - 1]))
            if index == len(timestamps):
                break
            first_index, start, end = index, timestamps[index], timestamps[index]
        end += durations[index]
    return runs


def fill_missing_timestamps(timestamps: Sequence[int | None], durations: Sequence[int]) -> list[int]:
    """Extrapolate each missing timestamp from the previous frame, or backwards from the first that has one."""
    first_known = next((index for index, timestamp in enumerate(timestamps) if timestamp is not None), 0)
    expected = (timestamps[first_known] or 0) - sum(durations[:first_known])
    filled = []
    for timestamp, duration in zip(timestamps, durations, strict=True):
        filled.append(expected if timestamp is None else timestamp)
        expected = filled[-1] + duration
    return filled


def close_edit_gaps(timestamps: Sequence[int], durations: Sequence[int], edit_indices: Iterable[int]) -> list[int]:
    """Shift each edit by whole frames, so that it starts within one frame of the previous edit's last frame.

    FFmpeg's MP4 demuxer times an edit by its first frame in decoding order, which B-frames make a few frames wrong.
    """
    corrections = [0] * len(timestamps)
    for index in edit_indices:
        step, duration = timestamps[index] - timestamps[index - 1], durations[index - 1]
        error_count = math.ceil(step / duration - _EDIT_TOLERANCE) - 1
        corrections[index] = error_count * duration if abs(error_count) <= _MAX_REORDER_DEPTH else 0
    return [timestamp - error for timestamp, error in zip(timestamps, accumulate(corrections), strict=True)]


def build_source_clock(
    frame_timestamps: Sequence[Fraction],
    frame_positions: Sequence[int],
    audio_runs: Mapping[int, Sequence[Run]],
    subtitle_runs: Mapping[int, Sequence[Run]],
    allows_jumps: bool,
) -> SourceClock:
    """Build the clock from the video frames, in presentation order, and the other streams' runs by stream index.

    `allows_jumps` is true for formats such as MPEG-TS, in which a long forward step is not elapsed time.
    """
    steps = [later - earlier for earlier, later in pairwise(frame_timestamps) if later > earlier]
    frame_duration = median_low(steps or [Fraction(1, 25)])
    del steps
    timestamps = _replace_outliers(frame_timestamps, frame_duration)
    all_audio_runs = [run for runs in audio_runs.values() for run in runs]
    sections = _split_into_sections(timestamps, frame_positions, frame_duration, all_audio_runs, allows_jumps)
    all_runs = {**audio_runs, **subtitle_runs}
    section_indices = {stream: [_find_section(run, sections) for run in runs] for stream, runs in all_runs.items()}

    def is_attached(run: Run, section: Run) -> bool:
        return not allows_jumps or _compute_distance(section, run.start, run.end) <= _MAX_STREAM_DISTANCE

    # For each audio stream, how far it starts before each section and ends after it.
    overhangs: list[dict[int, tuple[Fraction, Fraction]]] = [{} for _ in sections]
    for stream, runs in audio_runs.items():
        for run, index in zip(runs, section_indices[stream], strict=True):
            if is_attached(run, sections[index]):
                head = overhangs[index].get(stream, (sections[index].start - run.start,))[0]
                overhangs[index][stream] = head, run.end - sections[index].end

    offsets = [-sections[0].start]
    for (previous, section), (tails, heads) in zip(pairwise(sections), pairwise(overhangs), strict=True):
        overlap = max((tails[stream][1] + heads[stream][0] for stream in tails.keys() & heads), default=0)
        delay = math.ceil(overlap / frame_duration) * frame_duration if overlap > _MAX_AUDIO_OVERLAP else 0
        offsets.append(previous.end + offsets[-1] + delay - section.start)

    frame_times: list[Fraction] = []
    stop_indices = [section.first_index for section in sections[1:]] + [len(timestamps)]
    for section, stop_index, offset in zip(sections, stop_indices, offsets, strict=True):
        for timestamp in timestamps[section.first_index : stop_index]:
            time = timestamp + offset
            frame_times.append(
                frame_times[-1] + frame_duration / 4 if frame_times and time <= frame_times[-1] else time
            )

    run_times: dict[int, list[Fraction]] = {}
    for stream, runs in all_runs.items():
        run_times[stream], previous_end = [], Fraction(0)
        for run, index in zip(runs, section_indices[stream], strict=True):
            time = run.start + offsets[index] if is_attached(run, sections[index]) else previous_end
            run_times[stream].append(time)
            previous_end = time + run.end - run.start
    return SourceClock(frame_times, run_times, list(zip(sections, offsets, strict=True)))


def _replace_outliers(timestamps: Sequence[Fraction], frame_duration: Fraction) -> list[Fraction]:
    """Move each timestamp that is out of order between two ordered neighbours to just after the previous one."""
    result = list(timestamps)
    for index in range(1, len(result) - 1):
        previous, current, following = result[index - 1 : index + 2]
        if not previous < current <= following and previous < following:
            result[index] = min(previous + frame_duration, (previous + following) / 2)
    return result


def _split_into_sections(
    timestamps: Sequence[Fraction],
    positions: Sequence[int],
    frame_duration: Fraction,
    audio_runs: Iterable[Run],
    allows_jumps: bool,
) -> list[Run]:
    def is_discontinuity(index: int) -> bool:
        step = timestamps[index] - timestamps[index - 1]
        if step <= _MAX_FORWARD_STEP or not allows_jumps:
            return step < -_MAX_BACKWARD_STEP
        # Audio that continues through the gap shows that the time did elapse.
        return not any(
            run.start <= timestamps[index] - step / 2 <= run.end
            and run.first_position <= positions[index]
            and run.last_position >= positions[index - 1]
            for run in audio_runs
        )

    boundaries = [0, *filter(is_discontinuity, range(1, len(timestamps))), len(timestamps)]
    return [
        Run(
            first,
            timestamps[first],
            timestamps[stop - 1] + frame_duration,
            min(positions[first:stop]),
            max(positions[first:stop]),
        )
        for first, stop in pairwise(boundaries)
    ]


def _compute_distance(section: Run, start: Fraction, end: Fraction) -> Fraction:
    return max(section.start - end, start - section.end, Fraction(0))


def _find_section(run: Run, sections: Sequence[Run]) -> int:
    """Return the index of the section that `run` is multiplexed with."""

    def compute_cost(index: int) -> tuple[bool, int, Fraction]:
        section = sections[index]
        is_distant = _compute_distance(section, run.start, run.end) > _MAX_FORWARD_STEP
        overlap = min(run.last_position, section.last_position) - max(run.first_position, section.first_position)
        if overlap >= 0:
            return is_distant, -1 - overlap, Fraction(0)
        # A run that lies between two sections in the file either ends the first or starts the second.
        if run.first_position > section.last_position:
            is_adjacent = index + 1 == len(sections) or run.first_position <= sections[index + 1].last_position
            return is_distant, not is_adjacent, abs(run.start - section.end)
        is_adjacent = index == 0 or run.last_position >= sections[index - 1].first_position
        return is_distant, not is_adjacent, abs(run.end - section.start)

    return min(range(len(sections)), key=compute_cost) if len(sections) > 1 else 0
