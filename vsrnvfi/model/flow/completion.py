"""Occlusion-aware flow completion: a pixel that is occluded in one neighbouring frame is usually visible in the other.

Batches of 4B hold the bidirectional flow across the interval, and then the flows to the outer frames.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vsrnvfi.model.architecture import Widths
from vsrnvfi.model.layers import UNet
from vsrnvfi.ops.filters import apply_box_blur, apply_high_pass
from vsrnvfi.ops.splat import splat_softmax
from vsrnvfi.ops.warp import (
    compose_flows,
    compute_log_magnitude,
    compute_photometric_error,
    compute_valid_mask,
    resize_tensor,
    swap_directions,
)

_FEATURES_PER_FLOW = 11


class WindowFlows(NamedTuple):
    """The flows (2B, 2, ·, ·) between neighbours among the frames at -1, 0, 1 and 2."""

    inner: Tensor
    """The flows 0→1 and 1→0."""
    to_outer: Tensor
    """The flows 0→-1 and 1→2."""
    from_outer: Tensor
    """The flows -1→0 and 2→1."""


def _compute_local_mean(tensor: Tensor, weight: Tensor) -> Tensor:
    """Return the weighted mean of `tensor` nearby, or over a wider area where nothing nearby has weight."""
    near_sums = F.avg_pool2d(torch.cat([tensor * weight, weight], 1), 4, ceil_mode=True)
    far_sums = apply_box_blur(F.avg_pool2d(near_sums, 4, ceil_mode=True))
    sums = torch.add(apply_box_blur(near_sums), resize_tensor(far_sums, near_sums.shape[-2:]), alpha=0.1)
    return resize_tensor(sums[:, :-1] / (sums[:, -1:] + 1e-6), tensor.shape[-2:])


class FlowCompletion(nn.Module):
    """Mixes each vector with one extrapolated from its pixel's other flow, and with the negated reverse flow."""

    def __init__(self, widths: Widths) -> None:
        super().__init__()
        self.selection_network = UNet(2 * _FEATURES_PER_FLOW + 2, widths, 5)

    def forward(
        self, flows: WindowFlows, inner_colours: Tensor, outer_colours: Tensor, gaps: Tensor, has_outer: Tensor
    ) -> tuple[WindowFlows, Tensor]:
        """Return the completed flows, and importance logits (2B, 1, ·, ·) that put occluded pixels behind.

        `gaps` (2B, 1, 1, 1) is the time from each inner frame to its outer neighbour, which exists if `has_outer`.
        """
        has_both = torch.cat([has_outer, has_outer])
        flow = torch.cat([flows.inner, flows.to_outer * has_outer])
        with torch.no_grad():
            source = torch.cat([inner_colours, inner_colours])
            target = torch.cat([swap_directions(inner_colours), outer_colours])
            reverse_flow = torch.cat([swap_directions(flows.inner), flows.from_outer * has_outer])
            inconsistency = compute_log_magnitude(compose_flows(flow, reverse_flow))
            valid_mask = compute_valid_mask(flow)
            confidence = valid_mask / (1 + 3 * inconsistency.square())
            # The change of velocity is taken from nearby pixels where both flows are reliable.
            to_next, to_previous = flow.chunk(2)
            backward_velocity = to_previous / gaps
            acceleration = _compute_local_mean(to_next + backward_velocity, torch.mul(*confidence.chunk(2)).square())
            extrapolated = torch.cat([acceleration - backward_velocity, (acceleration - to_next) * gaps])
            extrapolated = extrapolated.where(has_both, flow)
            importance = compute_photometric_error(target, source, reverse_flow).log1p() * -4
            inverted, coverage = splat_softmax(-reverse_flow, reverse_flow, importance)

            coverage, cost = coverage.clamp(max=2), compute_photometric_error(source, target, flow).log1p()
            features = [inconsistency, valid_mask, confidence * 2, coverage - 1]
            for candidate in extrapolated, inverted:
                features.append((cost - compute_photometric_error(source, target, candidate).log1p()) * 2)
                features.append(compute_log_magnitude(candidate - flow))
            features += [cost, compute_log_magnitude(apply_high_pass(flow, 2))]
            features.append(compute_log_magnitude(compose_flows(extrapolated, reverse_flow)))
            inner_features, outer_features = torch.cat(features, 1).chunk(2)
            outer_mask = has_outer.to(source.dtype).expand_as(inner_features[:, :1])
            shared_features = [compute_log_magnitude(acceleration) * has_outer, outer_mask]
            # Before training, a flow is replaced where it is inconsistent and the pixel's other flow is consistent.
            confidence_gain = (swap_directions(confidence) - confidence) * has_both
            prior = torch.cat([confidence_gain * 8, (coverage + 1e-4).log() * 2], 1) - 3.5

        output = self.selection_network(inner_features, outer_features * has_outer, *shared_features) * 4
        inner_logits, outer_logits, importance = output.split([2, 2, 1], 1)
        weights = F.pad(prior + torch.cat([inner_logits, outer_logits]), (0, 0, 0, 0, 1, 0)).softmax(1).split(1, 1)
        inner, to_outer = (flow * weights[0]).addcmul(extrapolated, weights[1]).addcmul(inverted, weights[2]).chunk(2)
        return WindowFlows(inner, to_outer, flows.from_outer), importance
