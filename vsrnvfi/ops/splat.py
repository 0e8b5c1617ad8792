"""Forward warping: each pixel is distributed bilinearly over the four pixels around its target point."""

from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from vsrnvfi.ops.kernels import can_use_inference_kernel, can_use_kernel, launch_kernel

MAX_IMPORTANCE = 8.0
"""The clamp on importance logits: one layer can outweigh another by e¹⁶, and fp32 sums still hold both."""


class SplatResult(NamedTuple):
    values: Tensor
    """The importance-weighted mean (B, C, H, W) of the values that reach each pixel, or 0 in holes."""
    coverage: Tensor
    """The number (B, 1, H, W) of source pixels that reach each pixel, whatever their importance."""


def splat_sum_in_pytorch(values: Tensor, flow: Tensor) -> Tensor:
    """Define summation splatting of (B, C, H, W) along (B, 2, H, W), the adjoint of zero-padded backward warping."""
    batch_size, channels, height, width = values.shape
    x = flow[:, 0] + torch.arange(width, dtype=flow.dtype, device=flow.device)
    y = flow[:, 1] + torch.arange(height, dtype=flow.dtype, device=flow.device)[:, None]
    # A margin receives what leaves the frame, so that no corner needs a mask.
    x, y = x.nan_to_num(-2).clamp(-2, width) + 2, y.nan_to_num(-2).clamp(-2, height) + 2
    left, top = x.detach().floor(), y.detach().floor()
    x_fraction, y_fraction = (x - left).view(batch_size, 1, -1), (y - top).view(batch_size, 1, -1)
    stride = width + 4
    corner = (top.long() * stride + left.long()).view(batch_size, 1, -1)
    values = values.flatten(2)
    total = values.new_zeros(batch_size, channels, (height + 4) * stride)
    for row, row_weight in ((0, 1 - y_fraction), (stride, y_fraction)):
        for column, column_weight in ((0, 1 - x_fraction), (1, x_fraction)):
            index = (corner + (row + column)).expand_as(values)
            total.scatter_add_(2, index, values * (row_weight * column_weight))
    return total.view(batch_size, channels, height + 4, stride)[..., 2:-2, 2:-2]


class _SplatKernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, flow: Tensor) -> Tensor:
        ctx.save_for_backward(values, flow)
        total = values.new_zeros(values.shape)
        launch_kernel("splat_sum_forward", flow[:, :1], total, values, flow)
        return total

    @staticmethod
    def backward(ctx: Any, total_grad: Tensor) -> tuple[Tensor, Tensor]:
        values, flow = ctx.saved_tensors
        values_grad, flow_grad = values.new_empty(values.shape), flow.new_empty(flow.shape)
        launch_kernel("splat_sum_backward", flow[:, :1], values_grad, flow_grad, total_grad, values, flow)
        return values_grad, flow_grad


def splat_sum(values: Tensor, flow: Tensor) -> Tensor:
    """Compute `splat_sum_in_pytorch`, with its kernel where that is available."""
    if can_use_kernel(values, flow):
        return cast(Tensor, _SplatKernel.apply(values, flow))
    return splat_sum_in_pytorch(values, flow)


def splat_softmax(values: Tensor, flow: Tensor, importance: Tensor) -> SplatResult:
    """Apply the paper's φ_F, which is H⁺ of equation 18. The logits `importance` (B, 1, H, W) resolve collisions."""
    if can_use_inference_kernel(values, flow, importance):
        sums = values.new_zeros(len(values), values.shape[1] + 2, *values.shape[2:])
        launch_kernel("splat_softmax", importance, sums, values, flow, MAX_IMPORTANCE)
    else:
        weight = importance.clamp(-MAX_IMPORTANCE, MAX_IMPORTANCE).exp()
        sums = splat_sum(torch.cat([values * weight, weight, torch.ones_like(weight)], 1), flow)
    weighted_sum, total_weight, coverage = sums.split([values.shape[1], 1, 1], 1)
    # A lower bound leaves every covered pixel exact, where an added epsilon would darken the edges of holes.
    return SplatResult(weighted_sum * total_weight.clamp(min=1e-8).reciprocal(), coverage)
