"""The supervised losses on flows (2B, 2, h, w), which hold frame 0's flows and then frame 1's."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vsrnvfi.ops.bilinear import resize_bilinear
from vsrnvfi.ops.warp import compute_magnitude
from vsrnvfi.training.data.flows import GraphicsFlow

_COARSE_LEVEL_WEIGHT = 0.6
_MIN_COVERAGE, _MAX_COVERAGE = 0.02, 0.5
"""Graphics whose mask covers a fraction in this range have the same total weight as half of a dense flow."""


def compute_pyramid_loss(
    levels: list[Tensor], expected: Tensor, graphics: GraphicsFlow | None, graphics_weight: float
) -> Tensor:
    """Return the scalar loss of the pyramid `levels`, coarsest first, against the dense flow `expected`."""
    losses = []
    for flow in levels:
        size = flow.shape[-2], flow.shape[-1]
        penalty = _compute_penalty(flow, resize_bilinear(expected, size) * (size[1] / expected.shape[-1]))
        if graphics:
            penalty = penalty * F.adaptive_avg_pool2d(graphics.background_mask, size)
            penalty = penalty + _compute_graphics_penalty(flow, graphics) * graphics_weight
        losses.append(penalty.mean())
    return losses[-1] + _COARSE_LEVEL_WEIGHT * torch.stack(losses[:-1]).sum() if len(levels) > 1 else losses[0]


def compute_refined_flow_loss(
    flow: Tensor, scene_flow: Tensor | None, graphics: GraphicsFlow | None, graphics_weight: float
) -> Tensor:
    """Return the loss (2B, 1, 1, 1) of each flow. `scene_flow` (2S, 2, h, w) is for the first S samples only."""
    penalty = torch.zeros_like(flow[:, :1])
    if scene_flow is not None:
        scene_count, batch_size = len(scene_flow) // 2, len(flow) // 2
        penalty = _compute_penalty(flow.unflatten(0, (2, -1))[:, :scene_count].flatten(0, 1), scene_flow)
        padding = 0, 0, 0, 0, 0, 0, 0, batch_size - scene_count
        penalty = F.pad(penalty.unflatten(0, (2, -1)), padding).flatten(0, 1)
    if graphics:
        penalty = penalty * graphics.background_mask + _compute_graphics_penalty(flow, graphics) * graphics_weight
    return penalty.mean((2, 3), keepdim=True)


def _compute_penalty(flow: Tensor, expected: Tensor) -> Tensor:
    """Return a concave function of the end-point error, so that nearly correct vectors have the largest gradient."""
    return (compute_magnitude(flow - expected) + 0.05) ** 0.7


def _compute_graphics_penalty(flow: Tensor, graphics: GraphicsFlow) -> Tensor:
    """Return the penalty (2B, 1, h, w) on moving graphics, divided by their coverage so that sparse ones count."""
    expected, mask, size = graphics.flow, graphics.mask, (flow.shape[-2], flow.shape[-1])
    if size != mask.shape[-2:]:
        # The flow is zero outside its mask, so this is the mean over the valid cells.
        mask = F.adaptive_avg_pool2d(mask, size)
        expected = F.adaptive_avg_pool2d(expected, size) * (size[1] / expected.shape[-1] / mask.clamp(min=1e-6))
    coverage = mask.mean((2, 3), keepdim=True).clamp(_MIN_COVERAGE, _MAX_COVERAGE)
    return _compute_penalty(flow, expected) * (mask * (_MAX_COVERAGE / coverage))
