"""The test clips, held in memory so that decoding is not timed."""

from pathlib import Path

import numpy as np
import vapoursynth as vs

from vsrnvfi.cli.scene import build_scene_clip

SIZES = {"480p": (854, 480), "720p": (1280, 720), "1080p": (1920, 1080), "4K": (3840, 2160)}
FORMATS = {"8-bit": vs.YUV420P8, "10-bit": vs.YUV420P10, "float-rgb": vs.RGBS}


def load_clip(path: Path | None, size: str, format_name: str, frame_count: int) -> vs.VideoNode:
    """Return the first frames of the file `path`, or of the demo's scene."""
    clip = vs.core.bs.VideoSource(str(path), cachemode=0) if path else build_scene_clip(frame_count, 24)
    matrix = None if FORMATS[format_name] == vs.RGBS else 1
    clip = extend_clip(clip, frame_count)
    return clip.resize.Lanczos(*SIZES[size], format=FORMATS[format_name], matrix_in=1, matrix=matrix)


def extend_clip(clip: vs.VideoNode, frame_count: int) -> vs.VideoNode:
    """Play `clip` forwards and backwards for `frame_count` frames, so that the motion stays continuous."""
    return ((clip + clip[-2:0:-1]) * frame_count)[:frame_count]


def preload_clip(clip: vs.VideoNode) -> vs.VideoNode:
    """Decode all frames, and return a clip that serves them from memory at 24 fps."""
    frames = list(clip.frames())
    blank = clip.std.BlankClip(fpsnum=24, keep=True)
    return blank.std.ModifyFrame(blank, lambda n, f: frames[n])


def render_clip(clip: vs.VideoNode) -> None:
    """Request every frame of `clip`, and discard it."""
    for _ in clip.frames(close=True):
        pass


def compute_psnr(frames: list[vs.VideoFrame], references: list[vs.VideoFrame]) -> float:
    """Return the mean PSNR of the first plane, in dB. Each frame counts for at most 50 dB."""
    frame_format = frames[0].format
    peak = 1 if frame_format.sample_type == vs.FLOAT else 2**frame_format.bits_per_sample - 1
    errors = (np.square(np.asarray(a[0], np.float32) - b[0]).mean() for a, b in zip(frames, references, strict=True))
    return float(np.mean([-10 * np.log10(max(error / peak**2, 1e-5)) for error in errors]))
