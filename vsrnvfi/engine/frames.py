"""Frames, their format, and the packed layout in which they are stored on a device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from vsrnvfi.ops.colour import convert_rgb_to_yuv, convert_yuv_to_rgb
from vsrnvfi.ops.warp import downscale_frame

Plane = NDArray[Any]
ColourFamily = Literal["yuv", "rgb", "gray"]

MAX_EXTENT = 16384
ALPHA_GUIDE_WEIGHT = 0.25
"""The networks see alpha added to the colours with this weight, so that a shape that is only in alpha moves."""
_MAX_WORKING_VALUE = 64.0


class HostFrame(NamedTuple):
    """A frame's planes (H, W) as arrays. The engine only reads them, and only until the request's result is ready."""

    planes: Sequence[Plane]
    alpha: Plane | None = None


Frame = HostFrame | Tensor
"""A tensor (C, H, W) is a frame with no subsampling and no alpha, on any device."""


@dataclass(frozen=True)
class FrameFormat:
    """Describes a frame's planes. The model needs no matrix, range or transfer function, so none is guessed."""

    family: ColourFamily
    height: int
    width: int
    bit_depth: int = 8
    is_float: bool = False
    subsampling: tuple[int, int] = (0, 0)
    """The base-2 logarithms of the chroma subsampling factors, in x and y."""
    chroma_offset: tuple[float, float] = (0.0, 0.0)
    """The offset of a chroma sample from the centre of its block, in luma pixels, in x and y."""
    has_alpha: bool = False

    @property
    def dtype(self) -> torch.dtype:
        if self.is_float:
            return torch.float16 if self.bit_depth == 16 else torch.float32
        return torch.uint8 if self.bit_depth == 8 else torch.uint16

    @property
    def nominal_peak(self) -> float:
        """The sample value that the networks see as 1. Deeper integers are 8-bit values with more fraction bits."""
        return 1.0 if self.is_float else 255 * 2.0 ** (self.bit_depth - 8)

    @property
    def max_value(self) -> float:
        """The largest integer sample, which is also opaque alpha."""
        return 1.0 if self.is_float else 2.0**self.bit_depth - 1

    @cached_property
    def group_shapes(self) -> list[tuple[int, int, int]]:
        """The shapes (C, H, W) of the groups of equally sized colour planes, and then of alpha."""
        shapes = [(3 if self.family == "rgb" else 1, self.height, self.width)]
        if self.family == "yuv":
            shapes.append((2, self.height >> self.subsampling[1], self.width >> self.subsampling[0]))
        return shapes + [(1, self.height, self.width)] * self.has_alpha

    @cached_property
    def sample_count(self) -> int:
        """The length of a packed frame, in which the groups follow one another."""
        return sum(map(math.prod, self.group_shapes))

    def split_groups(self, packed: Tensor) -> list[Tensor]:
        """Return views (B, C, H, W) of the groups of packed frames (B, `sample_count`)."""
        groups = packed.split(list(map(math.prod, self.group_shapes)), 1)
        return [group.unflatten(1, shape) for group, shape in zip(groups, self.group_shapes, strict=True)]

    def split_planes(self, packed: Plane) -> HostFrame:
        """Return views of the planes of one packed frame."""
        planes, offset = list[Plane](), 0
        for shape in self.group_shapes:
            planes.extend(packed[offset : (offset := offset + math.prod(shape))].reshape(shape))
        return HostFrame(planes[:-1], planes[-1]) if self.has_alpha else HostFrame(planes)

    def convert_to_working(self, groups: list[Tensor], size: tuple[int, int]) -> Tensor:
        """Return the luma and chroma (B, 3, h, w) that the networks see, at the working `size`."""
        colour_groups = groups[:-1] if self.has_alpha else groups
        frame = torch.cat([downscale_frame(group.float(), size) for group in colour_groups], 1) / self.nominal_peak
        frame = frame.clamp_(-_MAX_WORKING_VALUE, _MAX_WORKING_VALUE)
        return convert_rgb_to_yuv(frame) if self.family == "rgb" else F.pad(frame, (0, 0, 0, 0, 0, 3 - frame.shape[1]))

    def convert_from_working(self, frame: Tensor) -> list[Tensor]:
        """Invert `convert_to_working`, except for the size. Returns one tensor for each group of colour planes."""
        frame = frame * self.nominal_peak
        if self.family == "rgb":
            return [convert_yuv_to_rgb(frame)]
        return [frame[:, :1], frame[:, 1:]] if self.family == "yuv" else [frame[:, :1]]

    def quantise_groups(self, groups: list[Tensor]) -> Tensor:
        """Pack fp32 groups, overwriting them. Only what the dtype cannot hold is clipped, so super-whites survive."""
        packed = groups[0].new_empty(len(groups[0]), self.sample_count, dtype=self.dtype)
        for target, group in zip(self.split_groups(packed), groups, strict=True):
            if self.is_float:
                target.copy_(group.clamp_(torch.finfo(self.dtype).min, torch.finfo(self.dtype).max))
            else:
                target.copy_(group.round_().clamp_(0, self.max_value))
        return packed


def are_frames_equal(first: Frame, second: Frame) -> bool:
    """Return whether two frames of one kind have the same samples."""
    if isinstance(first, Tensor) or isinstance(second, Tensor):
        return torch.equal(first, second)  # type: ignore[arg-type]
    return all(map(np.array_equal, (*first.planes, first.alpha), (*second.planes, second.alpha)))  # type: ignore[arg-type]


def replace_non_finite(frame: Frame) -> Frame | None:
    """Return a float `frame` with its NaN and infinite samples set to 0, or None if it has none."""
    if isinstance(frame, Tensor):
        return None if frame.isfinite().all() else frame.nan_to_num(0, 0, 0)
    if all(np.isfinite(plane).all() for plane in frame.planes):
        return None
    return HostFrame([np.nan_to_num(plane, posinf=0, neginf=0) for plane in frame.planes])


def validate_size(width: int, height: int, name: str) -> None:
    """Raise a ValueError if the frames of the argument `name` are too large."""
    if max(width, height) > MAX_EXTENT:
        raise ValueError(f"{name} is {width} x {height}, past the limit of {MAX_EXTENT} pixels in width and height")
