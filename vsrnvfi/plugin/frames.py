"""Converts between VapourSynth's formats and frames and the engine's."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache

import numpy as np
import vapoursynth as vs
import vsutil

from vsrnvfi.engine.frames import ColourFamily, FrameFormat, HostFrame, validate_size

_FAMILIES: dict[int, ColourFamily] = {vs.YUV: "yuv", vs.RGB: "rgb", vs.GRAY: "gray"}
_CHROMA_SITINGS = {0: (-1, 0), 1: (0, 0), 2: (-1, -1), 3: (0, -1), 4: (-1, 1), 5: (0, 1)}
"""For each `_ChromaLocation`, the direction in x and y from the centre of a block to its chroma sample."""


def validate_clip(clip: object, name: str) -> vs.VideoNode:
    """Return the argument `name` in host memory, or raise a ValueError if its frames cannot be interpolated."""
    if not isinstance(clip, vs.VideoNode):
        raise ValueError(f"{name} must be a video clip, not {clip!r}")
    if not clip.width or not clip.height:
        raise ValueError(f"{name} has a varying size; give it one with resize.Bicubic(width=..., height=...)")
    if clip.format.color_family == vs.UNDEFINED:
        raise ValueError(f"{name} has a varying format; give it one with resize.Bicubic(format=...)")
    if clip.format.sample_type == vs.INTEGER and vsutil.get_depth(clip) > 16:
        raise ValueError(f"{name} is {clip.format.name}, but integers may have at most 16 bits; use float")
    validate_size(clip.width, clip.height, name)
    return clip.std.GPUDownload() if clip.gpu_resident else clip


def get_clip_format(clip: vs.VideoNode) -> FrameFormat:
    """Return the format of `clip`, without what only its frames' properties say."""
    family, is_float = _FAMILIES[clip.format.color_family], clip.format.sample_type == vs.FLOAT
    subsampling = clip.format.subsampling_w, clip.format.subsampling_h
    return FrameFormat(family, clip.height, clip.width, vsutil.get_depth(clip), is_float, subsampling)


@cache
def get_frame_format(clip_format: FrameFormat, chroma_location: int, has_alpha: bool) -> FrameFormat:
    """Complete `clip_format` with one frame's properties."""
    siting = _CHROMA_SITINGS.get(chroma_location, (0, 0))
    x, y = (direction * (2**shift - 1) / 2 for direction, shift in zip(siting, clip_format.subsampling, strict=True))
    return replace(clip_format, chroma_offset=(x, y), has_alpha=has_alpha)


def convert_static_mask(protect: object, clip: vs.VideoNode) -> vs.VideoNode:
    """Validate the argument `protect` against `clip`, and return it as full-range 8-bit gray."""
    mask = validate_clip(protect, "protect")
    if mask.format.color_family != vs.GRAY:
        raise ValueError(f"protect must be a gray clip, not {mask.format.name}")
    if (mask.width, mask.height) != (clip.width, clip.height):
        raise ValueError(f"protect is {mask.width} x {mask.height}, but the clip is {clip.width} x {clip.height}")
    if mask.num_frames not in (1, clip.num_frames):
        raise ValueError(f"protect has {mask.num_frames} frames, but must have 1 or the clip's {clip.num_frames}")
    # A mask is full range unless its frames say otherwise, which resize reads before its own arguments.
    return mask.resize.Point(format=vs.GRAY8, range_in_s="full", range_s="full")


def read_frame(frame: vs.VideoFrame) -> HostFrame:
    """Return views of the memory of `frame`."""
    alpha = frame.props.get("_Alpha")
    return HostFrame(list(map(np.asarray, frame)), np.asarray(alpha[0]) if isinstance(alpha, vs.VideoFrame) else None)


class LazyFrames(Mapping[int, HostFrame]):
    """Reads a frame only when it is needed, since most of a window is on the device already."""

    def __init__(self, frames: Mapping[int, vs.VideoFrame]) -> None:
        self._frames = frames

    def __getitem__(self, index: int) -> HostFrame:
        return read_frame(self._frames[index])

    def __contains__(self, index: object) -> bool:
        return index in self._frames

    def __iter__(self) -> Iterator[int]:
        return iter(self._frames)

    def __len__(self) -> int:
        return len(self._frames)


def write_frame(source: HostFrame, like: vs.VideoFrame) -> vs.VideoFrame:
    """Return a frame with the planes of `source`, and the format and properties of `like`."""
    # Writing to a copy of `like` would first copy its planes too, while holding the GIL.
    frame = vs.core.create_video_frame(like.format, like.width, like.height)
    props = frame.props
    props.update(like.props)
    for index, plane in enumerate(source.planes):
        np.copyto(np.asarray(frame[index]), plane)
    if source.alpha is not None and isinstance(alpha := props.get("_Alpha"), vs.VideoFrame):
        props["_Alpha"] = write_frame(HostFrame([source.alpha]), alpha)
    return frame
