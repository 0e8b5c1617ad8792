"""Digests that change when a source, the weights or a setting does."""

import hashlib
from functools import cache
from pathlib import Path

import av
import vapoursynth as vs

from vsrnvfi.media import image_sequence
from vsrnvfi.model.weights import DEFAULT_WEIGHTS_PATH

_SAMPLE_COUNT, _BLOCK_SIZE = 16, 2**16


def compute_digest(*values: object) -> str:
    """Return a short digest of the representations of `values`."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def fingerprint_content(path: Path) -> str:
    """Read the whole file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def fingerprint_source(path: Path) -> str:
    """Cover each file's size and modification time, and samples of a single file, at a cost independent of its size."""
    if sequence := image_sequence.find_sequence(path):
        files = map(sequence.pattern.get_path, sequence.numbers)
        return compute_digest([(file.name, (status := file.stat()).st_size, status.st_mtime_ns) for file in files])
    status, blocks = path.stat(), []
    with path.open("rb") as file:
        for index in range(_SAMPLE_COUNT):
            file.seek(status.st_size * index // _SAMPLE_COUNT)
            blocks.append(file.read(_BLOCK_SIZE))
    return compute_digest(status.st_size, status.st_mtime_ns, blocks)


def fingerprint_clip(clip: vs.VideoNode) -> str:
    """Cover the format, and evenly spaced frames. It stands for the files and plugins that a script depends on."""
    digest = hashlib.sha256()
    for index in sorted({(clip.num_frames - 1) * step // _SAMPLE_COUNT for step in range(_SAMPLE_COUNT + 1)}):
        with clip.get_frame(index) as frame:
            for plane_index in range(frame.format.num_planes):
                digest.update(bytes(frame[plane_index]))
    return compute_digest(digest.digest(), clip.format.id, clip.width, clip.num_frames, clip.fps)


def fingerprint_renderer(weights: Path | None) -> str:
    """Cover the weights and the versions of the code, which all workers of a job must share."""
    paths = [DEFAULT_WEIGHTS_PATH, *filter(None, [weights])]
    return compute_digest(list(map(fingerprint_content, paths)), _fingerprint_code(), av.__version__)


@cache
def _fingerprint_code() -> str:
    """The version number does not change between the commits that a user can install."""
    return compute_digest([path.read_text("utf-8") for path in sorted(Path(__file__).parents[1].rglob("*.py"))])
