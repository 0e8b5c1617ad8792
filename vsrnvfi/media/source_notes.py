"""Describes what a scan found: damage, discontinuities, and metadata that decoding discards."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import pairwise

from vsrnvfi.media.scan import AudioScan, FileScan, VideoScan
from vsrnvfi.timing.time_map import format_time
from vsrnvfi.timing.timestamps import Run, SourceClock

_MAX_LISTED_TIMES = 10
_MERGE_DISTANCE = Fraction(1, 2)
"""Events that are closer than this many seconds are reported once."""
_DURATION_TOLERANCE = Fraction(1, 10)


def describe_timing(
    scan: FileScan, audio_runs: Mapping[int, Sequence[Run]], clock: SourceClock, frame_rate: Fraction, is_uneven: bool
) -> Iterator[str]:
    """Yield notes on discontinuities and damage. `is_uneven` is true if the frames are not evenly spaced."""
    times = clock.frame_times
    jumps = [times[section.first_index] for section, _ in clock.sections[1:]]
    if jumps:
        yield f"The source's timestamps jump at {_format_times(jumps)}. The parts are joined in sync."

    audio_damage = {
        f"Audio track {index}": _locate_audio_damage(
            audio, audio_runs[index], clock.run_times[index], scan.allows_jumps
        )
        for index, audio in scan.audio.items()
        if audio_runs[index]
    }
    video_damage = [times[min(index, len(times) - 1)] for index in scan.video.damaged_indices]
    gaps = [start + 1 / frame_rate for start, end in pairwise(times) if (end - start) * frame_rate > Fraction(7, 4)]
    # A rare gap is a loss in a broadcast, which has a constant rate, and in a file that is damaged elsewhere.
    if (scan.allows_jumps or video_damage or any(audio_damage.values())) and len(gaps) * 20 < len(times):
        video_damage += gaps
    damage = {"The video": video_damage, **audio_damage}
    for subject, damage_times in damage.items():
        # The demuxer flags the packets at a splice although they are intact.
        if reported := [time for time in damage_times if all(abs(time - jump) > _MERGE_DISTANCE for jump in jumps)]:
            yield f"{subject} is damaged at {_format_times(reported)}. All that can be decoded is kept, in sync."

    last_runs = (runs[-1] for runs in (*audio_runs.values(), *scan.subtitle_runs.values()) if runs)
    end = max(run.end for run in (clock.sections[-1][0], *last_runs)) - min(Fraction(0), clock.sections[0][0].start)
    last_duration = scan.video.durations[-1] * scan.video.time_base
    is_truncated = not jumps and (scan.stated_duration or 0) > end + last_duration + _DURATION_TOLERANCE
    if is_truncated and scan.stated_duration:
        stated = format_time(scan.stated_duration)
        yield f"The source is truncated or has lost data: it ends at {format_time(end)}, not at the stated {stated}."
    if is_uneven and not (video_damage or jumps or is_truncated):
        yield f"The source's rate varies around {frame_rate} fps. The output's is constant."


def _locate_audio_damage(
    audio: AudioScan, runs: Sequence[Run], run_times: Sequence[Fraction], includes_gaps: bool
) -> list[Fraction]:
    """Return the times of the damaged frames, and with `includes_gaps` those of the gaps between runs."""
    first_indices, times = [run.first_index for run in runs], []
    for frame_index in audio.damaged_indices:
        run_index = bisect_right(first_indices, max(0, frame_index - 1)) - 1
        first_index = first_indices[run_index]
        times.append(run_times[run_index] + (frame_index - first_index) * Fraction(audio.durations[first_index]))
    ends = (time + run.end - run.start for run, time in zip(runs, run_times, strict=True))
    return times + [end for end, start in zip(ends, run_times[1:], strict=False) if includes_gaps and start > end]


def describe_lost_metadata(video: VideoScan) -> list[str]:
    """Return a note for each kind of data in the video stream that does not reach the output."""
    types = video.side_data_types
    losses = {
        "the alpha of a WebM file": video.has_undecoded_alpha,
        "Dolby Vision metadata": any(name.startswith("DOVI") for name in types),
        "HDR10+ metadata": "DYNAMIC_HDR_PLUS" in types,
        "closed captions": "A53_CC" in types,
        "the ICC profile": "ICC_PROFILE" in types,
        "3D or 360° metadata": bool(types & {"STEREO3D", "SPHERICAL"}),
    }
    return [f"Not kept: {name}." for name, is_present in losses.items() if is_present]


def _format_times(times: Sequence[Fraction]) -> str:
    ordered = sorted(times)
    distinct = [ordered[0], *(later for earlier, later in pairwise(ordered) if later - earlier > _MERGE_DISTANCE)]
    remainder = len(distinct) - _MAX_LISTED_TIMES
    return ", ".join(map(format_time, distinct[:_MAX_LISTED_TIMES])) + f" and {remainder} later times" * (remainder > 0)
