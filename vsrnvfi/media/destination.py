"""Validates an output path, and guards it against overwriting and against a concurrent job."""

import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock

from vsrnvfi.media import codecs, image_sequence
from vsrnvfi.media.containers import CONTAINERS
from vsrnvfi.media.fingerprints import compute_digest

PIPE = Path("-")
_MAX_NAME_BYTES = 200
"""This leaves room for the work directory's suffix within the limit of common file systems."""


def parse_format(name: str) -> str:
    """Return the suffix for the value of `--format`."""
    if (suffix := f".{name.lower().removeprefix('.')}") not in CONTAINERS:
        raise ValueError(f"--format must be one of {', '.join(key[1:] for key in CONTAINERS)}, not {name}")
    return suffix


@dataclass(frozen=True)
class Destination:
    path: Path
    encoder_options: codecs.EncoderOptions
    overwrite: bool
    requested_suffix: str | None = None
    """From `--format`."""

    @property
    def is_pipe(self) -> bool:
        return self.path == PIPE

    @property
    def suffix(self) -> str:
        return self.requested_suffix or ".mkv" if self.is_pipe else self.path.suffix.lower()

    @property
    def pattern(self) -> image_sequence.Pattern | None:
        """The file name pattern if the output is an image sequence."""
        if CONTAINERS[self.suffix].muxer:
            return None
        default = image_sequence.Pattern(self.path.parent, f"{self.path.stem}-", 6, self.path.suffix)
        return image_sequence.parse_pattern(self.path) or default

    def validate_encoder(self) -> None:
        """Raise a ValueError if the format or the encoder cannot be used, whatever the source."""
        if self.suffix not in CONTAINERS:
            raise ValueError(f"{self.path} must end in one of {', '.join(CONTAINERS)}")
        if self.requested_suffix not in (None, self.suffix):
            raise ValueError(f"--format {self.requested_suffix} contradicts the name {self.path}")
        if self.encoder_options.codec:
            codecs.find_encoder(self.suffix, self.encoder_options.codec)

    def validate(self, source: Path | None) -> None:
        """Raise a ValueError for all that can be refused before `source` is read."""
        self.validate_encoder()
        if source == PIPE and sys.stdin.isatty():
            raise ValueError("IN is -, but standard input is a terminal")
        if source and (source == PIPE or source.is_fifo()):
            source = None
        if source:
            image_sequence.find_sequence(source)  # it names a missing source
        if self.is_pipe:
            if not CONTAINERS[self.suffix].is_streamable:
                names = (suffix[1:] for suffix, container in CONTAINERS.items() if container.is_streamable)
                raise ValueError(f"a pipe takes --format {', '.join(names)}, not {self.suffix[1:]}")
            if sys.stdout.isatty():
                raise ValueError("OUT is -, but standard output is a terminal")
        elif self.pattern:
            if source and (sequence := image_sequence.find_sequence(source)):
                first_input, first_output = (p.get_path(sequence.numbers[0]) for p in (sequence.pattern, self.pattern))
                if first_output.exists() and first_output.samefile(first_input):
                    raise ValueError(f"{self.path} names the source's own images")
            elif source and any(self.pattern.get_path(n).samefile(source) for n in self.pattern.list_numbers()):
                raise ValueError(f"{self.path} includes the source itself")
        elif self.path.is_dir():
            raise ValueError(f"{self.path} is a directory")
        elif source and source.exists() and self.path.exists() and self.path.samefile(source):
            raise ValueError(f"{self.path} is the source itself")
        else:
            self.check_overwrite(self.path)

    def check_overwrite(self, path: Path) -> None:
        """Raise a ValueError if `path` exists and may not be replaced."""
        if path.exists() and not self.overwrite and not self.is_pipe:
            raise ValueError(f"{path} exists; pass --overwrite to replace it")

    def get_work_directory(self, start: str | None) -> Path:
        """Return the directory for unfinished work. Each `start`, from `--start`, has its own in an image sequence."""
        name = self.path.name
        if pattern := self.pattern:
            name = f"{pattern.prefix}{'N' * pattern.digit_count}{pattern.suffix}"
            name += f".from-{re.sub(r'[^\w.]', '-', start)}" if start and start != "0" else ""
        return self.path.with_name(
            f"{name if len(bytes(Path(name))) <= _MAX_NAME_BYTES else compute_digest(name)}.vsrnvfi-parts"
        )

    @contextmanager
    def lock(self, start: str | None) -> Iterator[Path]:
        """Refuse other jobs with the same work directory, and yield its path. A pipe's is temporary.

        The operating system releases the lock when the process ends, so a killed job blocks no later one.
        """
        if self.is_pipe:
            with tempfile.TemporaryDirectory(prefix="vsrnvfi-") as temporary_directory:
                yield Path(temporary_directory, "parts")
            return
        directory = self.get_work_directory(start)
        lock_path = directory.with_name(f".vsrnvfi-{compute_digest(directory.name)}.lock")
        lock_path.parent.mkdir(parents=True, exist_ok=True)
        try:
            held_lock = filelock.FileLock(lock_path).acquire(blocking=False)
        except filelock.Timeout:
            raise ValueError(f"another job is writing {self.path}") from None
        with held_lock:
            try:
                yield directory
            finally:
                with suppress(OSError):  # Windows cannot delete an open file, and there filelock deletes it
                    lock_path.unlink()
