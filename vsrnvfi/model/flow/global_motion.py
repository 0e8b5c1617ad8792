"""The global translation between two frames, by FFT cross-correlation, and its two uses.

It initialises the flow network in a whip pan. And it keeps a fence from jumping a period: a periodic pattern matches
itself at many translations, and is blank or aliased at the coarse levels of a pyramid, so the network may converge on
any of them. Viewers perceive the shortest, which is the one chosen here.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vsrnvfi.ops.filters import apply_box_blur, apply_high_pass
from vsrnvfi.ops.warp import compute_magnitude, compute_valid_mask, resize_flow, resize_tensor, warp_backward

_MIN_PEAK_RATIO = 0.9
"""A correlation peak with this fraction of the highest peak's value is an equally good match."""
_SEARCH_RADIUS = 0.4
"""As a fraction of the frame's height and width."""
_CELL_SIZE = 8


class GlobalTranslation(NamedTuple):
    vectors: Tensor
    """The bidirectional translation (2B, 2, 1, 1), in pixels of the working size."""
    correlation: Tensor
    """The normalised correlation (2B, 1, 1, 1) at the peak."""

    def compute_initial_flow(self, size: torch.Size) -> Tensor:
        """Return the vectors in units of the frame's `size`, or zero if they are short or weakly supported."""
        x, y = self.vectors.unbind(1)
        relative = torch.stack([x / size[1], y / size[0]], 1)
        confidence = (self.correlation * 20 - 1.5).clamp(0, 1)
        return relative * confidence * (compute_magnitude(relative) * 25 - 1).clamp(0, 1)


def estimate_global_translation(lumas: Tensor) -> GlobalTranslation:
    """Return the shortest of the translations that best explain what changes between `lumas` (2B, 1, h, w)."""
    height, width = lumas.shape[-2:]
    change_mask = (torch.sub(*lumas.chunk(2)).abs() * 50).clamp(max=1)
    change_mask = resize_tensor(F.avg_pool2d(change_mask, _CELL_SIZE, ceil_mode=True), (height, width))
    y_window, x_window = (torch.hann_window(extent, device=lumas.device).sqrt() for extent in (height, width))
    detail = apply_high_pass(lumas, 2) * (change_mask * y_window[:, None] * x_window).repeat(2, 1, 1, 1)
    first, second = torch.fft.rfft2(detail * (detail.square().sum((2, 3), keepdim=True) + 1e-8).rsqrt()).chunk(2)
    y_radius, x_radius = (max(0, int(extent * _SEARCH_RADIUS) - 1) for extent in (height, width))
    scores = torch.fft.irfft2(second * first.conj(), (height, width)).roll((y_radius + 1, x_radius + 1), (2, 3))
    scores = scores[..., : 2 * y_radius + 3, : 2 * x_radius + 3]

    centre = scores[..., 1:-1, 1:-1]
    y, x = (torch.arange(-radius, radius + 1.0, device=lumas.device) for radius in (y_radius, x_radius))
    max_score = centre.amax((2, 3), keepdim=True)
    is_peak, components = centre >= _MIN_PEAK_RATIO * max_score, []
    for integer_offset, before, after in (
        (x, scores[..., 1:-1, :-2], scores[..., 1:-1, 2:]),
        (y[:, None], scores[..., :-2, 1:-1], scores[..., 2:, 1:-1]),
    ):
        is_peak &= centre >= before.maximum(after)
        subpixel_offset = (after - before) / (4 * centre - 2 * (before + after)).clamp(min=1e-9)
        components.append(integer_offset + subpixel_offset.clamp(-1, 1))
    candidates = torch.cat(components, 1)
    best_index = compute_magnitude(candidates).masked_fill(~is_peak, torch.inf).flatten(2).argmin(2, keepdim=True)
    vectors = candidates.flatten(2).gather(2, best_index.expand(-1, 2, -1))[..., None]
    correlation = max_score * is_peak.any((2, 3), keepdim=True)
    return GlobalTranslation(torch.cat([vectors, -vectors]), correlation.repeat(2, 1, 1, 1))


def correct_periodic_flow(flow: Tensor, lumas: Tensor, translation: GlobalTranslation) -> tuple[Tensor, Tensor]:
    """Replace `flow` by the translation where that is almost exact, and `flow` is worse or much longer.

    Also returns the fraction (B) of the frame that the translation explains almost exactly.
    """
    size, grid_size = lumas.shape[-2:], flow.shape[-2:]
    with torch.no_grad():
        global_flow, local_flow = translation.vectors.expand(-1, -1, *size), resize_flow(flow, size)
        valid_mask = compute_valid_mask(global_flow)
        errors = [(lumas - warp_backward(lumas, each, swap_source=True)).abs_() for each in (global_flow, local_flow)]
        errors.append(torch.sub(*lumas.chunk(2)).abs_().repeat(2, 1, 1, 1))
        excess_length = (compute_magnitude(local_flow) - compute_magnitude(translation.vectors)).clamp(-1, 2)
        statistics = torch.cat([*errors, excess_length, torch.ones_like(valid_mask)], 1) * valid_mask
        sums, counts = apply_box_blur(F.avg_pool2d(statistics, _CELL_SIZE, ceil_mode=True), 1).split([4, 1], 1)
        global_error, local_error, change, excess_length = (sums / (counts + 1e-6)).split(1, 1)

        is_explained = (3 - 8 * global_error / (change + 1e-6)).clamp(0, 1) * (change * 100 - 1).clamp(0, 1)
        is_better = ((local_error + 1e-3) / (global_error + 1e-3) - 2).clamp(0, 1)
        is_as_good = (4 - 4 * (global_error - 0.1 * change) / (local_error + 0.1 * change + 1e-6)).clamp(0, 1)
        weight = is_explained * torch.maximum(is_better, is_as_good * (excess_length * 2 - 1).clamp(0, 1))
    flow = torch.lerp(flow, translation.vectors * (grid_size[0] / size[0]), resize_tensor(weight, grid_size))
    return flow, is_explained.unflatten(0, (2, -1)).mean((0, 2, 3, 4))
