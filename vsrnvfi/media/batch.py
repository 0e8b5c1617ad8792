"""Pairs the sources of a batch with their outputs."""

from collections.abc import Sequence
from pathlib import Path

from vsrnvfi.media import image_sequence
from vsrnvfi.media.containers import CONTAINERS
from vsrnvfi.media.destination import PIPE, Destination

_VIDEO_SUFFIXES = {
    *(".3gp", ".asf", ".avi", ".dv", ".flv", ".gif", ".m2t", ".m2ts", ".m2v", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg"),
    *(".mpg", ".mts", ".mxf", ".nut", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m"),
}
"""A script is not among them, so that none runs unless it is named."""


def plan_batch(paths: Sequence[Path], output_directory: Path, suffix: str | None) -> dict[Path, Path]:
    """Return the source of each output path. `suffix` is that of `--format`."""
    if output_directory.exists() and not output_directory.is_dir():
        raise ValueError(f"--output-directory {output_directory} is not a directory")
    if PIPE in paths:
        raise ValueError("--output-directory takes no pipe as a source; use `convert - OUT`")
    sources = {source.resolve(): source for path in paths for source in _list_videos(path) or [path]}
    outputs: dict[Path, Path] = {}
    sources_by_name: dict[str, Path] = {}
    for source in sources.values():
        output = output_directory / _choose_output_name(source, suffix)
        # Many file systems ignore case.
        if (other := sources_by_name.setdefault(str(output).casefold(), source)) != source:
            raise ValueError(f"{other} and {source} would both become {output}; rename one")
        if output.resolve() in sources:
            raise ValueError(f"{output} is a source itself; choose another --output-directory")
        outputs[output] = source
    return outputs


def is_finished(destination: Destination) -> bool:
    """Return whether an earlier run has completed `destination`."""
    if pattern := destination.pattern:
        return bool(pattern.list_numbers()) and not destination.get_work_directory(None).exists()
    return destination.path.is_file()


def _list_videos(path: Path) -> list[Path]:
    files = sorted(path.iterdir()) if path.is_dir() else []
    return [f for f in files if f.suffix.lower() in _VIDEO_SUFFIXES and not f.name.startswith(".") and f.is_file()]


def _choose_output_name(source: Path, suffix: str | None) -> str:
    is_sequence = source.is_dir() or (not source.exists() and image_sequence.parse_pattern(source))
    stem = (source if source.is_dir() else source.parent).resolve().name if is_sequence else source.stem
    own_suffix = source.suffix.lower()
    suffix = suffix or (own_suffix if own_suffix in CONTAINERS.keys() & _VIDEO_SUFFIXES else ".mp4")
    return f"{stem}{suffix}" if CONTAINERS[suffix].muxer else f"{stem}/%06d{suffix}"
