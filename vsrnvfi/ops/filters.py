"""Small spatial filters on tensors of shape (B, C, H, W). All of them replicate the border."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from vsrnvfi.ops.bilinear import resize_bilinear
from vsrnvfi.ops.kernels import can_use_inference_kernel, launch_kernel

Radius = Literal[1, 2, 3]


def apply_box_blur(tensor: Tensor, radius: Radius = 1) -> Tensor:
    """Return the mean over a square of 2 `radius` + 1 pixels."""
    if can_use_inference_kernel(tensor):
        return launch_kernel("apply_box_blur", tensor.new_empty(tensor.shape), tensor, radius)
    size = 2 * radius + 1
    padded = F.pad(tensor, (radius,) * 4, mode="replicate")
    if tensor.device.type != "cpu":
        return F.avg_pool2d(padded, size, 1)
    # On a CPU, pooling is not vectorised along rows and takes several times as long as shifted sums.
    height, width = tensor.shape[-2:]
    row_sums = padded[..., :height, :] + padded[..., 1 : height + 1, :]
    for shift in range(2, size):
        row_sums += padded[..., shift : height + shift, :]
    total = row_sums[..., :width] + row_sums[..., 1 : width + 1]
    for shift in range(2, size):
        total += row_sums[..., shift : width + shift]
    return total.div_(size * size)


def apply_high_pass(tensor: Tensor, radius: Radius = 1) -> Tensor:
    """Return `tensor` minus its box blur."""
    if can_use_inference_kernel(tensor):
        return launch_kernel("apply_high_pass", tensor.new_empty(tensor.shape), tensor, radius)
    return tensor - apply_box_blur(tensor, radius)


def apply_ramp(tensor: Tensor, limits: tuple[float, float]) -> Tensor:
    """Return a soft threshold that rises linearly from 0 to 1 between `limits`."""
    return ((tensor - limits[0]) / (limits[1] - limits[0])).clamp(0, 1)


def downsample_by_two(tensor: Tensor) -> Tensor:
    """Return the mean of each 2 x 2 block. The height and the width must be even."""
    return resize_bilinear(tensor, [extent // 2 for extent in tensor.shape[-2:]])


def compute_gradient(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """Return the central differences along x and along y."""
    padded = F.pad(tensor / 2, (1, 1, 1, 1), mode="replicate")
    return padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]


def normalise_contrast(frame: Tensor, min_contrast: float = 0.01) -> Tensor:
    """Divide the local detail by the local contrast, which removes gain and offset above `min_contrast`."""
    detail = apply_high_pass(frame, 3)
    return detail * (apply_box_blur(detail.square().sum(1, keepdim=True), 3) + min_contrast**2).rsqrt()


def compute_lucas_kanade_step(first: Tensor, second: Tensor) -> Tensor:
    """Return one damped step (B, 2, H, W), of at most one pixel, between two nearly aligned planes (B, 1, H, W)."""
    dx, dy = compute_gradient((first + second) / 2)
    dt = apply_high_pass(first - second, 3)  # The high pass removes changes of illumination.
    if can_use_inference_kernel(dt):
        return launch_kernel("compute_lucas_kanade_step", dt.new_empty(len(dt), 2, *dt.shape[2:]), dx, dy, dt)
    xx, xy, yy, xt, yt = apply_box_blur(torch.cat([dx * dx, dx * dy, dy * dy, dx * dt, dy * dt], 1), 2).unbind(1)
    damping = (xx + yy) * 0.05 + 1e-5
    xx, yy = xx + damping, yy + damping
    step = torch.stack([yy * xt - xy * yt, xx * yt - xy * xt], 1) / (xx * yy - xy * xy)[:, None]
    return step.clamp_(-1, 1)
