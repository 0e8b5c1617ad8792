"""PatchMatch-style propagation: each pixel scores and mixes the flow vectors of its neighbours."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vsrnvfi.ops.constants import get_constant
from vsrnvfi.ops.kernels import can_use_inference_kernel, launch_kernel
from vsrnvfi.ops.warp import sample_bilinear, swap_directions


class CandidateOffset(NamedTuple):
    """Selects the vector of the neighbour at this offset, in pixels of the flow's grid."""

    dy: int
    dx: int
    has_motion: bool = True
    """False selects the zero vector."""


def _gather_candidates(flow: Tensor, offsets: tuple[CandidateOffset, ...]) -> Tensor:
    """Return the K candidate vectors of each pixel, as (B, K, 2, H, W)."""
    height, width = flow.shape[-2:]
    margin = max(max(abs(dy), abs(dx)) for dy, dx, _ in offsets)
    padded, zero_flow = F.pad(flow, (margin,) * 4, mode="replicate"), torch.zeros_like(flow)
    candidates = [
        padded.narrow(2, margin + dy, height).narrow(3, margin + dx, width) if has_motion else zero_flow
        for dy, dx, has_motion in offsets
    ]
    return torch.stack(candidates, 1)


def compute_candidate_costs(
    features: Tensor, flow: Tensor, offsets: tuple[CandidateOffset, ...]
) -> tuple[Tensor, Tensor]:
    """Return each candidate's squared feature error and its log distance from `flow`, both as (2B, K, H, W)."""
    if can_use_inference_kernel(features, flow):
        cost, distance = flow.new_empty(2, len(flow), len(offsets), *flow.shape[-2:])
        launch_kernel("compute_candidate_costs", cost, distance, features, flow, get_constant(offsets, flow))
        return cost, distance
    with torch.no_grad():
        candidates = _gather_candidates(flow, offsets)
        distance = (candidates - flow[:, None]).abs_().sum(2).log1p_()
        warped = sample_bilinear(swap_directions(features), candidates)
    return F.mse_loss(features[:, :, None].expand_as(warped), warped, reduction="none").sum(1), distance


def mix_candidates(weights: Tensor, flow: Tensor, offsets: tuple[CandidateOffset, ...]) -> Tensor:
    """Return the sum (B, 2, H, W) of the candidate vectors, weighted by `weights` (B, K, H, W)."""
    if can_use_inference_kernel(weights, flow):
        return launch_kernel("mix_candidates", flow.new_empty(flow.shape), weights, flow, get_constant(offsets, flow))
    return (_gather_candidates(flow, offsets) * weights[:, :, None]).sum(1)
