"""Selects an encoder's pixel format, and converts clips to it."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import av
import numpy as np
import vapoursynth as vs
from av.video.reformatter import VideoReformatter

_PACKED_FORMATS = {
    "rgb24",
    "rgba",
    "rgb48be",
    "rgba64be",
    "rgb48le",
    "rgba64le",
    "bgr0",
    "bgra",
    "gray16be",
    "nv12",
    "p010le",
}
"""The formats to which a planar format converts losslessly."""
FLOAT_DEPTH = 32
_SUBSAMPLING_NAMES = {(0, 0): "444", (1, 0): "422", (1, 1): "420", (0, 1): "440", (2, 0): "411", (2, 2): "410"}


class PixelFormat(NamedTuple):
    family: vs.ColorFamily
    bit_depth: int
    subsampling: tuple[int, int]
    """The horizontal and vertical chroma subsampling, as powers of two."""
    has_alpha: bool

    @property
    def is_float(self) -> bool:
        return self.bit_depth == FLOAT_DEPTH

    @property
    def sample_type(self) -> vs.SampleType:
        return vs.FLOAT if self.is_float else vs.INTEGER

    @property
    def planar_name(self) -> str:
        """FFmpeg's name for the planar format with these properties."""
        alpha, depth = "a" * self.has_alpha, f"{'f' * self.is_float}{self.bit_depth}le" * (self.bit_depth > 8)
        if self.family == vs.YUV:
            return f"yuv{alpha}{_SUBSAMPLING_NAMES[self.subsampling]}p{depth}"
        return f"gbr{alpha}p{depth}" if self.family == vs.RGB else f"gray{depth}"


def get_clip_format(clip: vs.VideoNode, has_alpha: bool) -> PixelFormat:
    """Return the format of `clip`. Single-precision float counts as 16 bits."""
    subsampling = clip.format.subsampling_w, clip.format.subsampling_h
    return PixelFormat(clip.format.color_family, min(clip.format.bits_per_sample, 16), subsampling, has_alpha)


def parse_format(name: str) -> PixelFormat | None:
    """Describe FFmpeg's format `name`. Returns None if no clip converts to it losslessly."""
    descriptor = av.VideoFormat(name, 16, 16)
    components = descriptor.components
    family = vs.RGB if descriptor.is_rgb else vs.GRAY if len(components) < 3 else vs.YUV
    shift_x, shift_y = (5 - int(size).bit_length() for size in (descriptor.chroma_width(), descriptor.chroma_height()))
    if not components or (shift_x, shift_y) not in _SUBSAMPLING_NAMES:
        return None
    result = PixelFormat(family, components[0].bits, (shift_x, shift_y), any(part.is_alpha for part in components))
    return result if name in _PACKED_FORMATS or name == result.planar_name else None


def list_planar_formats() -> list[str]:
    """Return the names of the formats that raw video has a tag for, in Y4M and in Matroska."""
    depths, subsamplings = (8, 10, 12, 16), ((0, 0), (1, 0), (1, 1))
    return [PixelFormat(vs.YUV, depth, pair, False).planar_name for depth in depths for pair in subsamplings]


def find_closest_format(
    target: PixelFormat, names: Iterable[str], width: int, height: int
) -> tuple[str, PixelFormat] | None:
    """Return the smallest of the formats in `names` that lose the least of `target` and that suit the frame size."""

    def compute_cost(entry: tuple[str, PixelFormat]) -> tuple[int, ...]:
        family, bit_depth, subsampling, has_alpha = entry[1]
        chroma_loss = sum(max(0, a - b) for a, b in zip(subsampling, target.subsampling, strict=True))
        losses = family == vs.GRAY != target.family, target.has_alpha > has_alpha, max(0, target.bit_depth - bit_depth)
        return *losses, chroma_loss, family != target.family, has_alpha, bit_depth, -sum(subsampling)

    candidates = [
        (name, candidate)
        for name in names
        if (candidate := parse_format(name))
        and not width % 2 ** candidate.subsampling[0]
        and not height % 2 ** candidate.subsampling[1]
    ]
    return min(candidates, key=compute_cost, default=None)


def choose_colour_tags(
    clip: vs.VideoNode, props: dict[str, Any], target: PixelFormat, force_limited_range: bool
) -> dict[str, int]:
    """Return the output's `_Matrix`, `_Range`, `_Primaries` and `_Transfer`: the source's, where `target` allows."""
    tags = {name: int(props.get(name, vs.MATRIX_UNSPECIFIED)) for name in ("_Matrix", "_Primaries", "_Transfer")}
    if target.family == vs.RGB:
        return tags | {"_Matrix": 0, "_Range": 1}
    if target.family != clip.format.color_family:
        return tags | {"_Matrix": 9 if tags["_Primaries"] == 9 else 1, "_Range": 0}
    colour_range = 0 if force_limited_range else int(props.get("_Range", 0))
    return tags | {"_Matrix": tags["_Matrix"] or int(vs.MATRIX_UNSPECIFIED), "_Range": colour_range}


def infer_matrix(clip: vs.VideoNode, props: dict[str, Any]) -> int:
    """Return the colour matrix of a YUV clip. Without a tag, it is the one that players assume at this size."""
    matrix = int(props.get("_Matrix", vs.MATRIX_UNSPECIFIED))
    return matrix if matrix != vs.MATRIX_UNSPECIFIED else 1 if clip.width > 1024 or clip.height > 576 else 6


def convert_clip(clip: vs.VideoNode, props: dict[str, Any], target: PixelFormat, tags: dict[str, int]) -> vs.VideoNode:
    """Convert `clip` to the planar form of `target`. If `target` has alpha, it stays in the `_Alpha` property."""
    format_id = vs.core.query_video_format(target.family, target.sample_type, target.bit_depth, *target.subsampling).id
    matrices = {}
    if tags["_Matrix"] != vs.MATRIX_UNSPECIFIED:
        matrices["matrix"] = tags["_Matrix"]
        if clip.format.color_family != vs.RGB:
            matrices["matrix_in"] = infer_matrix(clip, props)
    has_same_range = int(props.get("_Range", tags["_Range"])) == tags["_Range"]
    if clip.format.id == format_id and has_same_range and len(set(matrices.values())) <= 1:
        return clip
    dither = "ordered" if clip.format.bits_per_sample > target.bit_depth else "none"
    colour_range = "full" if tags["_Range"] else "limited"
    converted = clip.resize.Spline36(format=format_id, range_s=colour_range, dither_type=dither, **matrices)
    if not target.has_alpha:
        return converted
    alpha_format = vs.core.query_video_format(vs.GRAY, target.sample_type, target.bit_depth)
    alpha = clip.std.PropToClip().std.RemoveFrameProps("_Range")
    return converted.std.ClipToProp(alpha.resize.Point(format=alpha_format.id, range_in_s="full", range_s="full"))


def export_frames(clip: vs.VideoNode, pixel_format: PixelFormat, name: str) -> Iterator[av.VideoFrame]:
    """Yield each frame of a clip from `convert_clip`, in FFmpeg's format `name`."""
    plane_order = (1, 2, 0) if pixel_format.family == vs.RGB else range(clip.format.num_planes)
    reformatter = VideoReformatter()
    for source in clip.frames(close=True):
        planes = [np.asarray(source[index]) for index in plane_order]
        if pixel_format.has_alpha and isinstance(alpha := source.props["_Alpha"], vs.VideoFrame):
            planes.append(np.asarray(alpha[0]))
        frame = av.VideoFrame(clip.width, clip.height, pixel_format.planar_name)
        for plane, values in zip(frame.planes, planes, strict=True):
            np.frombuffer(plane, values.dtype).reshape(plane.height, -1)[:, : plane.width] = values
        yield reformatter.reformat(frame, format=name)
