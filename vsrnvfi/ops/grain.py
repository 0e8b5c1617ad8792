"""Adds tiled grain to the parts of a new frame where the source frames have grain."""

import torch
from torch import Tensor

from vsrnvfi.ops.filters import apply_box_blur
from vsrnvfi.ops.kernels import can_use_inference_kernel, launch_kernel

_FULL_STRENGTH_RATIO = 0.7
"""Grain alone gives a mean squared difference of twice its variance. From this multiple on, it is added in full."""


def add_grain(planes: Tensor, first: Tensor, second: Tensor, tile: Tensor, variance: Tensor) -> Tensor:
    """Return `planes` (B, C, H, W) plus the periodic `tile` (B, C, T, T), where T is a power of two.

    The tile fades where the source planes `first` and `second` differ less than grain of `variance` (B, C, 1, 1)
    would make them, and samples that are equal in both stay exact.
    """
    min_energy = variance * _FULL_STRENGTH_RATIO + 1e-20
    if can_use_inference_kernel(planes, first, second, tile):
        return launch_kernel("add_grain", planes.new_empty(planes.shape), planes, first, second, tile, min_energy)
    (height, width), size = planes.shape[-2:], tile.shape[-1]
    energy = (first - second).square_()
    gain = apply_box_blur(energy).div_(min_energy).clamp_(max=1).sqrt_().mul_(energy.sign_())
    return torch.addcmul(planes, tile.repeat(1, 1, -(-height // size), -(-width // size))[..., :height, :width], gain)
