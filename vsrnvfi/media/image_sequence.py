"""Image sequences, named by a pattern such as shot_%04d.png."""

import re
from dataclasses import dataclass
from pathlib import Path

_IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".exr", ".dpx", ".bmp", ".tga", ".webp"}
_PLACEHOLDER = re.compile(r"(.*)%(\d{0,2})d(.*)")
_NUMBERED_NAME = re.compile(r"(.*?)(\d+)(\D*\.\w+)")


@dataclass(frozen=True)
class Pattern:
    directory: Path
    prefix: str
    digit_count: int
    suffix: str

    def get_path(self, number: int) -> Path:
        return self.directory / f"{self.prefix}{number:0{self.digit_count}}{self.suffix}"

    def format_for_ffmpeg(self) -> str:
        """Return the pattern for the image2 demuxer, with every literal percent sign escaped."""
        parts = str(self.directory / f"{self.prefix}_")[:-1], self.suffix
        return f"%0{self.digit_count}d".join(part.replace("%", "%%") for part in parts)

    def list_numbers(self) -> list[int]:
        """Return the numbers of the files that exist, in increasing order."""
        names = [path.name for path in self.directory.iterdir()] if self.directory.is_dir() else []
        digits = {name: name.removeprefix(self.prefix).removesuffix(self.suffix) for name in names}
        return sorted(int(n) for name, n in digits.items() if n.isdecimal() and self.get_path(int(n)).name == name)


@dataclass(frozen=True)
class ImageSequence:
    pattern: Pattern
    numbers: range

    def check_not_empty(self) -> None:
        """Raise a ValueError if a file is empty, which FFmpeg would take for the end of the sequence."""
        for path in map(self.pattern.get_path, self.numbers):
            if not path.stat().st_size:
                raise ValueError(f"{path} is empty")

    def check_decoded(self, intact_count: int) -> None:
        """Raise a ValueError that names the first bad file if only the first `intact_count` files were decoded."""
        if intact_count < len(self.numbers):
            raise ValueError(f"{self.pattern.get_path(self.numbers[intact_count])} is truncated or damaged")


def parse_pattern(path: Path) -> Pattern | None:
    """Return the pattern in `path`, or None if its name has no placeholder such as %04d."""
    match = _PLACEHOLDER.fullmatch(path.name)
    return Pattern(path.parent, match[1], max(1, int(match[2] or 1)), match[3]) if match else None


def find_sequence(path: Path) -> ImageSequence | None:
    """Return the sequence that a pattern, a directory or one of its images names. Another file gives None."""
    if path.is_dir():
        files = [f for f in path.iterdir() if f.suffix.lower() in _IMAGE_SUFFIXES and not f.name.startswith(".")]
        pattern = _infer_pattern(files, path)
    elif path.is_file():
        if path.suffix.lower() not in _IMAGE_SUFFIXES or not (match := _NUMBERED_NAME.fullmatch(path.name)):
            return None
        siblings = [
            file
            for file in path.parent.iterdir()
            if (other := _NUMBERED_NAME.fullmatch(file.name)) and other.group(1, 3) == match.group(1, 3)
        ]
        pattern = _infer_pattern(siblings, path.parent)
    elif (parsed := parse_pattern(path)) and parsed.list_numbers():
        pattern = parsed
    else:
        raise ValueError(f"{path} does not exist")
    numbers = pattern.list_numbers()
    for expected, number in enumerate(numbers, numbers[0]):
        if number != expected:
            raise ValueError(f"{pattern.get_path(expected)} is missing from the image sequence")
    return ImageSequence(pattern, range(numbers[0], numbers[-1] + 1))


def _infer_pattern(files: list[Path], directory: Path) -> Pattern:
    matches = [match for file in files if (match := _NUMBERED_NAME.fullmatch(file.name))]
    affixes = {match.group(1, 3) for match in matches}
    if len(affixes) != 1:
        raise ValueError(f"{directory} contains {len(affixes)} image sequences; name one, such as shot_%04d.png")
    prefix, suffix = affixes.pop()
    return Pattern(directory, prefix, min(len(match[2]) for match in matches), suffix)
