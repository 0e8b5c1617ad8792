"""Readers that list the samples of the public data sets. docs/training.md describes their layouts."""

from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from vsrnvfi.training.data.videos import DataError, describe_directory

SNU_FILM_PARTS = "easy", "medium", "hard", "extreme"


class Sample(NamedTuple):
    inputs: tuple[Path, ...]
    """The four input frames, evenly spaced in time."""
    targets: tuple[Path, ...]
    """The target frames, evenly spaced between the two middle inputs."""
    crop: tuple[int, int] | None = None
    """The height and width of a centre crop."""

    @property
    def times(self) -> list[Fraction]:
        return [Fraction(n + 1, len(self.targets) + 1) for n in range(len(self.targets))]


def _find_root(directory: Path, pattern: str) -> Path:
    """Return the directory that contains `pattern`: `directory` itself, or one up to two levels below it."""
    for depth in range(3):
        for candidate in sorted(directory.glob("*/" * depth)) if depth else [directory]:
            if any(candidate.glob(pattern)):
                return candidate
    raise DataError(f"expected {pattern} in {directory}, but {describe_directory(directory)}")


def _list_image_sequence(directory: Path, suffix: str) -> list[Path]:
    files = [file for file in directory.glob(f"*{suffix}") if file.stem.isdecimal()]
    return sorted(files, key=lambda file: int(file.stem))


def _find_sequences(directory: Path, suffix: str, split: str | None = None) -> list[list[Path]]:
    """Return every image sequence in `directory`, or only those under its `split` subdirectory if it has one."""
    if split and (splits := [path for depth in range(2) for path in directory.glob("*/" * depth + f"{split}/")]):
        directory = splits[0]
    elif split and any(
        path.name in ("train", "test") for depth in range(1, 3) for path in directory.glob("*/" * depth)
    ):
        raise DataError(f"expected a directory named {split} in {directory}, but {describe_directory(directory)}")
    found = [
        frames
        for parent, _, _ in sorted(directory.walk(follow_symlinks=True))
        if (frames := _list_image_sequence(parent, suffix))
    ]
    if not found:
        raise DataError(f"expected <sequence>/<number>{suffix} in {directory}, but {describe_directory(directory)}")
    return found


def _make_sample(frames: Sequence[Path], start: int, gap: int, step: int = 1) -> Sample:
    first = start + gap
    return Sample(tuple(frames[start : start + 3 * gap + 1 : gap]), tuple(frames[first + step : first + gap : step]))


def _check_samples(samples: Iterable[Sample], directory: Path, requirement: str) -> list[Sample]:
    """Return `samples` as a list, or raise a DataError that states `requirement` if a file is missing."""
    samples = list(samples)
    if not samples:
        raise DataError(f"expected {requirement} in {directory}, but found none")
    for file in dict.fromkeys(file for sample in samples for file in (*sample.inputs, *sample.targets)):
        if not file.is_file():
            raise DataError(
                f"expected {file.name} in {file.parent} ({requirement}), but {describe_directory(file.parent)}"
            )
    return samples


def _read_lines(file: Path) -> list[str]:
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise DataError(f"{file} is not UTF-8 text") from None
    return [text.replace("\\", "/") for line in lines if (text := line.strip())]


def read_gopro(directory: Path, split: str | None = "test") -> list[Sample]:
    """List the samples of GoPro, or of Adobe240 if `split` is None."""
    stride = 1 if split == "train" else 8
    sequences = _find_sequences(directory, ".png", split)
    windows = (_make_sample(frames, s, 8) for frames in sequences for s in range(0, len(frames) - 24, stride))
    return _check_samples(windows, directory, "sequences of at least 25 frames")


def read_x4k_test(directory: Path) -> list[Sample]:
    """Pair the clips of the extended test archive (inputs) with those of the ordinary one (targets), by name.

    The extended archive adds 1000 to the frame numbers. The two may be unpacked side by side or into one tree.
    """
    clips = [frames[0].parent for frames in _find_sequences(directory, ".png")]
    target_clips = {clip.name: clip for clip in clips if (clip / "0004.png").is_file()}
    samples = (
        Sample(
            tuple(clip / f"{number:04}.png" for number in (968, 1000, 1032, 1064)),
            tuple(target_clips.get(clip.name, clip) / f"{number:04}.png" for number in range(4, 32, 4)),
        )
        for clip in clips
        if (clip / "1000.png").is_file()
    )
    requirement = "the extended test archive (0968.png to 1064.png) and the ordinary one (0004.png to 0028.png)"
    return _check_samples(samples, directory, requirement)


def read_x4k_training(directory: Path) -> list[Sample]:
    clips = [frames for frames in _find_sequences(directory, ".png", "train") if len(frames) == 65]
    return _check_samples(
        (_make_sample(clip, s, 16, 2) for clip in clips for s in (0, 3, 8, 11, 16)), directory, "clips of 65 frames"
    )


def read_vimeo(directory: Path, split: str = "test") -> list[Sample]:
    root = _find_root(directory, listing := f"sep_{split}list.txt")
    septuplets = (
        [root / "sequences" / name / f"im{n}.png" for n in range(1, 8)] for name in _read_lines(root / listing)
    )
    return _check_samples((_make_sample(frames, 0, 2) for frames in septuplets), root, f"the septuplets of {listing}")


def read_ucf101(directory: Path) -> list[Sample]:
    clips = (file.parent for file in _find_root(directory, "*/framet.png").glob("*/framet.png"))
    ordered = sorted(clips, key=lambda clip: (len(clip.name), clip.name))
    samples = (Sample(tuple(clip / f"frame{n}.png" for n in range(4)), (clip / "framet.png",)) for clip in ordered)
    return _check_samples(samples, directory, "frame0.png to frame3.png and framet.png for each clip")


def read_davis(directory: Path) -> list[Sample]:
    sequences = _find_sequences(
        directory if directory.name == "480p" else _find_root(directory, "JPEGImages/480p") / "JPEGImages/480p", ".jpg"
    )
    windows = (_make_sample(frames, s, 2) for frames in sequences for s in range(0, len(frames) - 6, 2))
    return _check_samples(
        (window._replace(crop=(480, 840)) for window in windows), directory, "sequences of at least 7 frames"
    )


def read_snu_film(directory: Path, part: str) -> list[Sample]:
    listing = _find_root(directory, f"test-{part}.txt") / f"test-{part}.txt"

    def resolve_path(name: str) -> Path:
        """Find a listed file. The lists prefix each path with directories of their authors' machine."""
        parts = PurePosixPath(name).parts
        candidates = (
            root.joinpath(*parts[skip:])
            for root in (listing.parent, listing.parent.parent)
            for skip in range(len(parts))
        )
        if found := next((path for path in candidates if path.is_file()), None):
            return found
        raise DataError(
            f"expected {name}, from {listing.name}, in {listing.parent}, but {describe_directory(listing.parent)}"
        )

    samples = []
    for line in _read_lines(listing):
        if len(names := line.split()) != 3:
            raise DataError(f"expected three image paths on each line of {listing}, but found {line!r}")
        first, middle, second = map(resolve_path, names)
        a, b = int(first.stem), int(second.stem)
        before, after = (first.with_stem(f"{n:0{len(first.stem)}}") for n in (2 * a - b, 2 * b - a))
        if before.is_file() and after.is_file():
            samples.append(Sample((before, first, second, after), (middle,)))
    return _check_samples(samples, directory, f"triplets of {listing.name} with a frame on each side")


Reader = Callable[[Path], list[Sample]]

TRAINING_SETS: dict[str, Reader] = {
    "gopro": partial(read_gopro, split="train"),
    "x4k": read_x4k_training,
    "vimeo": partial(read_vimeo, split="train"),
}

TEST_SETS: dict[str, Reader] = {
    "gopro": read_gopro,
    "adobe240": partial(read_gopro, split=None),
    "x4k": read_x4k_test,
    "vimeo": read_vimeo,
    "ucf101": read_ucf101,
    "davis": read_davis,
    **{f"snu-film {part}": partial(read_snu_film, part=part) for part in SNU_FILM_PARTS},
}
