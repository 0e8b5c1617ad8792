"""Removes the speckle that forward splatting leaves where the flow stretches. It has no trained weights.

Stretched pixels land apart, so the splat alternates between covered pixels and holes. The flows to the source frames
then jump between layers from one pixel to the next, and sampling along them aliases.
"""

import torch
from torch import Tensor

from vsrnvfi.ops.filters import apply_box_blur, apply_high_pass, apply_ramp
from vsrnvfi.ops.render import WarpParameters
from vsrnvfi.ops.warp import compute_magnitude

_COVERAGE_VARIATION_RAMP = 0.05, 0.15
_ROUGHNESS_RAMP = 0.25, 1.0
"""In working pixels. A clean motion boundary is one line of rough pixels, so it stays near the lower limit."""
_MAX_ROUGHNESS = 2.0
_ERROR_RAMP = 0.02, 0.06
"""The photometric error. Where the two warped frames agree, a rough flow does no harm."""
_MAX_SMOOTHING = 0.95
"""Is below 1, so that the warp weights keep their ratio."""


def compute_covered_mask(coverage: Tensor) -> Tensor:
    """Return a mask that is 1 where at least a quarter of a source pixel has landed."""
    return (coverage * 4).clamp(max=1)


def fill_cracks(values: Tensor, coverage: Tensor) -> tuple[Tensor, Tensor]:
    """Average splatted `values` (B, C, h, w) and `coverage` (B, 1, h, w) over their neighbours, beside holes."""
    is_covered = compute_covered_mask(coverage)
    density = apply_box_blur(is_covered)
    is_cracked = apply_ramp(apply_box_blur((is_covered - density).abs()), _COVERAGE_VARIATION_RAMP)
    mean_values = apply_box_blur(values * is_covered) / (density + 1e-4)
    values = values.lerp(mean_values, is_cracked.maximum(1 - is_covered))
    return values, coverage.lerp(apply_box_blur(coverage), is_cracked)


@torch.no_grad()
def compute_flow_roughness(flow_to_source: Tensor, blend: Tensor) -> Tensor:
    """Return the local mean (B, 1, h, w) of a bidirectional flow's high pass. `blend` is the weight of frame 0's."""
    first, second = compute_magnitude(apply_high_pass(flow_to_source)).clamp(max=_MAX_ROUGHNESS).chunk(2)
    return apply_box_blur(second.lerp(first, blend), 2)


def smooth_rough_regions(
    parameters: WarpParameters, warped_frames: Tensor, roughness: Tensor, photometric_error: Tensor
) -> WarpParameters:
    """Replace the prediction by its low pass where the flows are rough and `warped_frames` (2B, 3, h, w) disagree."""
    flows, weights, base = parameters
    mask = apply_ramp(roughness, _ROUGHNESS_RAMP) * apply_ramp(photometric_error, _ERROR_RAMP) * _MAX_SMOOTHING
    first, second = warped_frames.chunk(2)
    prediction = base + first * weights[:, :1] + second * weights[:, 1:]
    return WarpParameters(flows, weights * (1 - mask), base.lerp(apply_box_blur(apply_box_blur(prediction)), mask))
