"""Atomic file writing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: Path, temporary_directory: Path | None = None) -> Iterator[Path]:
    """Yield an absolute temporary path to write to. It replaces `path` on success, and is deleted on an exception.

    The temporary file is hidden and ends in `.partial`. It is in `temporary_directory`, which must be on the same
    file system, or else beside `path`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = (temporary_directory or path.parent).absolute() / f".vsrnvfi-{os.urandom(4).hex()}.partial"
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
