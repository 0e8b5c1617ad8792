"""Bilinear resampling. It has a kernel because torch's gives one thread a pixel of every channel and sample."""

from collections.abc import Sequence
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from vsrnvfi.ops.kernels import can_use_kernel, launch_kernel


class _BilinearKernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, size: Sequence[int]) -> Tensor:
        ctx.shape = tensor.shape
        return launch_kernel("resize_bilinear", tensor.new_empty(*tensor.shape[:2], *size), tensor)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return torch.ops.aten.upsample_bilinear2d_backward(grad, grad.shape[-2:], ctx.shape, False), None


def resize_bilinear(tensor: Tensor, size: Sequence[int]) -> Tensor:
    """Resample (B, C, H, W) to `size`, without anti-aliasing."""
    if can_use_kernel(tensor):
        return cast(Tensor, _BilinearKernel.apply(tensor, size))
    return F.interpolate(tensor, tuple(size), mode="bilinear")
