"""The directory beside the output in which a job keeps what it has finished."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vsrnvfi.files import write_atomically
from vsrnvfi.media.reporter import Reporter
from vsrnvfi.media.segments import SegmentStore

_SEGMENT_FILES = "frames-*/[0-9]*"


@contextmanager
def open_work_directory(directory: Path, reporter: Reporter) -> Iterator[Path]:
    """Create `directory`, whose lock the caller holds. It is kept only if the job stops with finished segments."""
    directory.mkdir(exist_ok=True)
    for path in list(directory.rglob(".vsrnvfi-*.partial")):  # left by a killed process
        path.unlink(missing_ok=True)
    try:
        yield directory.absolute()
    except BaseException:
        if any(directory.glob(_SEGMENT_FILES)):
            reporter.print_note(f"The finished frames are kept in {directory}. The same command resumes.")
        else:
            shutil.rmtree(directory, ignore_errors=True)
        raise
    # On Windows, a worker can still have a file open, which is no reason to fail a finished job.
    shutil.rmtree(directory, ignore_errors=True)


def open_store(directory: Path, fingerprint: str, frame_count: int, segment_length: int, suffix: str) -> SegmentStore:
    """Return the segments for `fingerprint`. Those that were begun earlier keep their length."""
    length_path = directory / f"frames-{fingerprint}" / "segment-length"
    if not length_path.exists():
        with write_atomically(length_path) as temporary_path:
            temporary_path.write_text(str(segment_length))
    return SegmentStore(length_path.parent, frame_count, int(length_path.read_text()), suffix)


def has_other_segments(store: SegmentStore) -> bool:
    """Return whether the work directory has segments with another fingerprint."""
    return any(path.parent != store.directory for path in store.directory.parent.glob(_SEGMENT_FILES))
