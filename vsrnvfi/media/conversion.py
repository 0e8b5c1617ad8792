"""Converts one source: opens it, renders the segments that are missing, and writes the output."""

import shutil
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from vsrnvfi.engine.device_selection import list_gpus
from vsrnvfi.files import write_atomically
from vsrnvfi.media import fingerprints, script, work_directory, writer
from vsrnvfi.media.destination import PIPE, Destination
from vsrnvfi.media.job import Job, JobOptions
from vsrnvfi.media.reporter import Reporter
from vsrnvfi.media.segments import SegmentStore, render_segments
from vsrnvfi.media.source import InputVideo
from vsrnvfi.media.video_encoder import VideoTrack
from vsrnvfi.media.workers import WorkerPool
from vsrnvfi.settings import PRESET_PASSES

_SEGMENT_SECONDS = 20
"""The estimated work in one segment, which is what an interruption can lose."""
_MIN_SEGMENT_LENGTH, _MAX_SEGMENT_LENGTH = 8, 500
_SPEED_RATIOS = {"cpu": 1, "cuda": 30}
"""The assumed speed of a modest device, as a multiple of two CPU cores'."""
_OTHER_SPEED_RATIO = 6
_SLOW_ENCODERS = "libx265", "libvpx-vp9", "libsvtav1", "gif"


@dataclass(frozen=True)
class Converter:
    """What the files of a batch share."""

    options: JobOptions
    devices: list[str]
    pool: WorkerPool | None
    """None renders in this process."""
    reporter: Reporter

    def convert_file(self, input_path: Path, destination: Destination) -> None:
        """Write `destination`, which has been validated, and reuse the work of an interrupted run."""
        options, reporter = self.options, self.reporter
        with (
            destination.lock(options.start) as directory,
            work_directory.open_work_directory(directory, reporter) as directory,
        ):
            source_path, source_fingerprint = _locate_source(input_path, directory)
            cache_directory = (
                directory
                / f"source-{fingerprints.compute_digest(source_fingerprint, fingerprints.fingerprint_renderer(None))}"
            )
            job = Job(source_path, cache_directory, options, destination.suffix, destination.encoder_options)
            source = job.open_source(reporter)
            video, time_map = job.build_video(source, ["cpu"] if self.pool else self.devices)
            for note in source.notes:
                reporter.print_note(note)
            output = writer.Output(video, time_map, destination, reporter, source)
            if destination.is_pipe:
                output.check()
                output.write_directly()
                return

            fingerprint = fingerprints.compute_digest(
                source_fingerprint,
                script.is_script(source_path) and fingerprints.fingerprint_clip(source.clip),
                fingerprints.fingerprint_renderer(options.weights),
                options.protect and fingerprints.fingerprint_source(options.protect),
                replace(options, protect=None, weights=None),
                video.encoding,
            )
            length = options.segment_frames or self._estimate_segment_length(source, video)
            store = work_directory.open_store(directory, fingerprint, *output.get_segment_layout(length))
            segments = output.list_missing_segments(store)
            output.check(store)
            if work_directory.has_other_segments(store):
                reporter.print_note("Frames that were kept for another source, weights or settings are not used.")
            self._render_segments(job, video, store, segments, length)
            output.write_segments(store)

    def _render_segments(
        self, job: Job, video: VideoTrack, store: SegmentStore, segments: Sequence[range], length: int
    ) -> None:
        total_count = store.frame_count
        if kept_count := total_count - sum(map(len, segments)):
            self.reporter.print_note(f"Resuming with {kept_count} of {total_count} frames finished.")
        with self.reporter.show_progress("Interpolating", total_count) as set_count:
            if self.pool:
                self.pool.render_segments(
                    job, store, segments, self.devices, length, lambda n: set_count(total_count - n)
                )
                return
            with closing(render_segments(video, store, segments)) as frames:
                for count, _ in enumerate(frames, kept_count + 1):
                    set_count(count)

    def _estimate_segment_length(self, source: InputVideo, video: VideoTrack) -> int:
        """Derive the length from the settings, and not from a clock, so that every run encodes the same segments."""
        area, settings = video.clip.width * video.clip.height / (1920 * 1080), self.options.settings
        seconds = area * (0.1 if video.encoding.encoder in _SLOW_ENCODERS else 0.03)
        # On two cores. The network works at a reduced size, whose cost stops growing at a sixteenth of 1080p.
        frame_seconds = (0.03 + 0.5 * min(1, 16 * area) + 0.3 * area) * len(PRESET_PASSES[settings.preset])
        factor = video.frame_rate * (self.options.slow or 1) / source.frame_rate
        new_fraction = 1 if self.options.ramp or settings.dedup else max(0.5, 1 - 1 / factor.numerator)
        frame_seconds *= (3 if settings.shutter_angle else new_fraction) / min(1, max(0.5, float(factor)))
        device_type = self.devices[0].partition(":")[0]
        if device_type == "auto" or device_type.isdecimal():
            device_type = next((device.type for device in list_gpus()), "cpu")
        seconds += frame_seconds / _SPEED_RATIOS.get(device_type, _OTHER_SPEED_RATIO)
        return max(_MIN_SEGMENT_LENGTH, min(_MAX_SEGMENT_LENGTH, round(_SEGMENT_SECONDS / seconds)))


def _locate_source(input_path: Path, directory: Path) -> tuple[Path, str]:
    """Return the source's path and fingerprint. A pipe is first copied into `directory`, since it is read twice."""
    if input_path != PIPE and not input_path.is_fifo():
        return input_path.absolute(), fingerprints.fingerprint_source(input_path)
    path = directory / "input"
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("wb") as file,
        sys.stdin.buffer if input_path == PIPE else input_path.open("rb") as pipe,
    ):
        shutil.copyfileobj(pipe, file)
    if not path.stat().st_size:
        raise ValueError(f"the pipe {input_path} is empty")
    return path, fingerprints.fingerprint_content(path)
