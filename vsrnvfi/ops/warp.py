"""Backward warping, resizing and flow arithmetic.

A flow has shape (B, 2, H, W): x then y, in pixels of its own grid. A bidirectional batch (2B, ...) holds B tensors of
frame 0 and then B tensors of frame 1.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from vsrnvfi.ops.bilinear import resize_bilinear
from vsrnvfi.ops.constants import cache_tensors, get_constant
from vsrnvfi.ops.kernels import can_use_inference_kernel, launch_kernel


def compute_pixel_centres(count: int, like: Tensor) -> Tensor:
    """Return the centres of `count` pixels, in coordinates where the frame's edges are -1 and 1."""
    return torch.linspace(1 / count - 1, 1 - 1 / count, count, dtype=like.dtype, device=like.device)


@cache_tensors
def _build_grid(height: int, width: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the pixels' centres (2, H, W) and one pixel's size (2, 1, 1), where the frame's edges are -1 and 1."""
    like = torch.empty((), dtype=dtype, device=device)
    axes = (compute_pixel_centres(extent, like) for extent in (width, height))
    pixel_size = torch.stack([torch.full_like(like, 2 / extent) for extent in (width, height)])
    return torch.stack(torch.meshgrid(*axes, indexing="xy")), pixel_size.view(2, 1, 1)


def warp_backward(source: Tensor, flow: Tensor, padding: str = "border", *, swap_source: bool = False) -> Tensor:
    """Apply the paper's φ_B, which is H of equation 18: sample `source` (B, C, H, W) bilinearly along `flow`.

    With `swap_source`, each half of a bidirectional batch samples the other half's source.
    """
    if can_use_inference_kernel(source, flow):
        output = source.new_empty(source.shape)
        return launch_kernel("warp_backward", output, source, flow, padding == "zeros", swap_source)
    return sample_bilinear(swap_directions(source) if swap_source else source, flow, padding)


def sample_bilinear(source: Tensor, flow: Tensor, padding: str = "border") -> Tensor:
    """Define `warp_backward`. K flows at once, of shape (B, K, 2, H, W), give (B, C, K, H, W)."""
    height, width = flow.shape[-2:]
    centres, pixel_size = _build_grid(height, width, flow.dtype, flow.device)
    grid = torch.addcmul(centres, flow, pixel_size).movedim(-3, -1)
    sampled = F.grid_sample(source, grid.flatten(1, -3), padding_mode=padding, align_corners=False)
    return sampled.view(*sampled.shape[:2], *grid.shape[1:-1])


def compute_valid_mask(flow: Tensor) -> Tensor:
    """Return a mask (B, 1, H, W) that is 1 where `flow` stays in the frame, and falls to 0 one pixel outside."""
    centres, pixel_size = _build_grid(flow.shape[-2], flow.shape[-1], flow.dtype, flow.device)
    distance_outside = torch.addcmul(centres, flow.detach(), pixel_size).abs_().sub_(1).div_(pixel_size)
    return (0.5 - distance_outside.amax(1, keepdim=True)).clamp_(0, 1)


def compose_flows(first: Tensor, second: Tensor) -> Tensor:
    """Return the flow a→c, from the flows a→b and b→c."""
    return first + warp_backward(second, first)


def compute_forward_backward_error(flow: Tensor) -> Tensor:
    """Return the displacement (2B, 2, H, W) that remains after following a bidirectional flow there and back."""
    return flow + warp_backward(flow, flow, swap_source=True)


def compute_photometric_error(first: Tensor, second: Tensor, flow: Tensor) -> Tensor:
    """Return the L1 distance (B, 1, H, W) between `first` and `second` warped backward along `flow`."""
    return (first - warp_backward(second, flow)).abs().sum(1, keepdim=True)


def compute_magnitude(vectors: Tensor) -> Tensor:
    """Return the Euclidean norm (B, 1, H, W) over the channels, with a finite gradient at zero."""
    return (vectors.square().sum(1, keepdim=True) + 1e-6).sqrt()


def compute_log_magnitude(vectors: Tensor) -> Tensor:
    """Return log(1 + magnitude), whose range suits a network's input."""
    return compute_magnitude(vectors).log1p()


def downscale_frame(planes: Tensor, size: Sequence[int]) -> Tensor:
    """Resample `planes` (B, C, H, W) to the working `size`, bicubically and with anti-aliasing."""
    if planes.shape[-2:] == tuple(size):
        return planes
    return F.interpolate(planes, tuple(size), mode="bicubic", antialias=True)


def resize_tensor(tensor: Tensor, size: Sequence[int]) -> Tensor:
    """Resample (B, C, H, W) to `size` bilinearly, with anti-aliasing if it shrinks."""
    if tuple(size) == tensor.shape[-2:]:
        return tensor
    if size[0] < tensor.shape[-2] or size[1] < tensor.shape[-1]:
        return F.interpolate(tensor, tuple(size), mode="bilinear", antialias=True)
    return resize_bilinear(tensor, size)


def resize_flow(flow: Tensor, size: Sequence[int]) -> Tensor:
    """Return the same motion on a grid of `size`."""
    factors = get_constant((size[1] / flow.shape[-1], size[0] / flow.shape[-2]), flow)
    return resize_tensor(flow * factors.view(2, 1, 1), size)


def swap_directions(tensor: Tensor) -> Tensor:
    """Swap the halves of a bidirectional batch."""
    return tensor.roll(len(tensor) // 2, 0)
