"""Focalized motion estimation: equations 2 and 4 to 10.

All batches are bidirectional. Frame 1's half is the mirror image of frame 0's, with time running backwards, and uses
the same weights.
"""

from itertools import zip_longest
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vsrnvfi.model.architecture import Architecture
from vsrnvfi.model.camera.compensation import StabilisedFlows
from vsrnvfi.model.layers import UNet
from vsrnvfi.ops.filters import apply_box_blur, apply_high_pass
from vsrnvfi.ops.splat import splat_sum
from vsrnvfi.ops.trajectory import Trajectory, TrajectoryFlows, fit_cubic, fit_focalized_quadratic
from vsrnvfi.ops.warp import (
    compute_forward_backward_error,
    compute_log_magnitude,
    compute_magnitude,
    compute_photometric_error,
    compute_valid_mask,
    swap_directions,
    warp_backward,
)

_MASKED_LOGIT = -1e4
"""Stands for minus infinity, and keeps gradients finite."""
_FALLBACK_LOGIT = -100.0
"""Is selected only if all alternatives are masked."""

_FIXED_LOGITS = {
    "linear": (_MASKED_LOGIT, 0.0, _MASKED_LOGIT, 0.0),
    "quadratic2": (0.0, 0.0, _MASKED_LOGIT, _FALLBACK_LOGIT),
    "quadratic3": (0.0, 0.0, 0.0, _FALLBACK_LOGIT),
    "cubic": (0.0, 0.0, 0.0, _FALLBACK_LOGIT),
}


class TrajectoryEstimate(NamedTuple):
    """The motion that all new frames of an interval share, on the flow's grid."""

    trajectory: Trajectory
    confidence: Tensor
    """Equation 5's weights (2B, 3, ·, ·) for the flows to the previous, the next and the second next frame."""
    flow_to_next: Tensor
    """The completed flows 0→1 and 1→0, of shape (2B, 2, ·, ·)."""
    refinement_features: Tensor
    """The refinement network's inputs that do not depend on t."""
    importance_prior: Tensor
    """The initial importance logits (2B, 1, ·, ·) for splatting."""


class Motion(NamedTuple):
    """Equation 2's result: the flow (2B, 2, ·, ·) from each source frame to time t, and its importance logits."""

    flow: Tensor
    importance: Tensor


def _compute_acceleration_features(early: Tensor, late: Tensor, flow: Tensor, has_previous: Tensor) -> list[Tensor]:
    """Return five channels that tell oscillation from a dropped frame, given the `early` and `late` accelerations."""
    has_second_next = swap_directions(has_previous)
    cosine = (early * late).sum(1, keepdim=True) / (compute_magnitude(early) * compute_magnitude(late) + 0.01)
    return [
        _compute_tangential_acceleration(early, flow) * has_previous,
        _compute_tangential_acceleration(late, flow) * has_second_next,
        cosine * (has_previous & has_second_next),
    ]


def _compute_tangential_acceleration(acceleration: Tensor, flow: Tensor) -> Tensor:
    """Return (B, 2, ·, ·): the acceleration along `flow` relative to its length, and the mean over moving pixels.

    Where a frame was dropped from the source, all pixels appear to accelerate by the same fraction.
    """
    squared_speed = flow.square().sum(1, keepdim=True)
    relative = F.softsign((acceleration * flow).sum(1, keepdim=True) * 4 / (squared_speed + 0.1))
    motion_mask = squared_speed / (squared_speed + 0.1)
    mean = (relative * motion_mask).mean((2, 3), keepdim=True) / (motion_mask.mean((2, 3), keepdim=True) + 0.01)
    return torch.cat([relative, mean.expand_as(relative)], 1) * 2


class FocalizedMotion(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.variant = architecture.trajectory
        self.has_linear_fallback, self.scales_acceleration = architecture.line, architecture.stretch
        self.first_residual_channel = architecture.context // 2
        in_channels = 3 * (architecture.context // 2 + 3) + 13 + 5 * self.scales_acceleration
        self.confidence = UNet(in_channels, architecture.confidence_widths, 4 + self.scales_acceleration)
        self.confidence.requires_grad_(self.variant == "focalized")
        self.refinement = UNet(2 * architecture.context + 19, architecture.refinement_widths, 4)
        # Equal weights score worse than a straight line, so training starts from the two nearest flows.
        self.prior: Tensor
        prior = _FIXED_LOGITS.get(self.variant, (0.0, 1.0, -4.0, 0.0 if architecture.line else _FALLBACK_LOGIT))
        self.register_buffer("prior", torch.tensor(prior).view(1, 4, 1, 1), persistent=False)

    def fit_trajectory(
        self,
        flows: TrajectoryFlows,
        stabilised: StabilisedFlows | None,
        context: Tensor,
        previous_context: Tensor,
        has_previous: Tensor,
    ) -> TrajectoryEstimate:
        """Apply equations 4 to 9 to `flows`, or to their `stabilised` version if the camera is compensated.

        `context` and `previous_context` are the coarse context of each inner frame and of its outer neighbour, and
        `has_previous` (2B, 1, 1, 1) says whether that neighbour exists.
        """
        to_next, has_second_next = flows.to_next.detach(), swap_directions(has_previous)
        residual = context - warp_backward(context, to_next, swap_source=True)
        consistency_error = compute_forward_backward_error(to_next)
        consistency_features = [
            compute_log_magnitude(consistency_error),
            compute_valid_mask(to_next),
            compute_log_magnitude(to_next) / 2,
        ]

        fitted_flows = flows if stabilised is None else stabilised.flows
        logits, acceleration_scale = self.prior.expand(len(context), -1, *context.shape[-2:]), None
        if self.variant == "focalized":
            contexts = [tensor[:, self.first_residual_channel :] for tensor in (context, previous_context, residual)]
            output = self._predict_confidence(flows, fitted_flows, contexts, has_previous, consistency_features)
            logits = logits + (output[:, :4] if self.has_linear_fallback else F.pad(output[:, :3], (0, 0, 0, 0, 0, 1)))
            acceleration_scale = output[:, 4:].tanh() if self.scales_acceleration else None
        always = torch.ones_like(has_previous)
        logits = logits.masked_fill(~torch.cat([has_previous, always, has_second_next, always], 1), _MASKED_LOGIT)
        trajectory = fit_focalized_quadratic(fitted_flows, logits)
        if acceleration_scale is not None:
            # An oscillation accelerates more between two frames than a parabola through their neighbours does.
            extra_acceleration = trajectory.coefficients[1] * acceleration_scale
            trajectory = trajectory.add(Trajectory((-extra_acceleration, extra_acceleration)))
        if self.variant == "cubic":
            has_both = has_previous & has_second_next
            terms = zip_longest(fit_cubic(fitted_flows).coefficients, trajectory.coefficients, fillvalue=0)
            trajectory = Trajectory(tuple(torch.where(has_both, cubic, quadratic) for cubic, quadratic in terms))
        if stabilised:
            trajectory = trajectory.add(stabilised.camera_trajectory)

        next_error = residual[:, -3:].detach().abs().sum(1, keepdim=True).log1p()
        colours, previous_colours = context[:, -3:].detach(), previous_context[:, -3:].detach()
        previous_error = compute_photometric_error(colours, previous_colours, flows.to_previous.detach()).log1p()
        flow_features = map(F.softsign, (consistency_error, apply_high_pass(to_next, 2), to_next / 4))
        # A pixel is in front if others have the same target, and it matches there while they do not.
        own_values = torch.cat([next_error, torch.ones_like(next_error)], 1)
        splat_collisions = (warp_backward(splat_sum(own_values, to_next), to_next) - own_values).clamp(-1, 3)
        features = [splat_collisions, context[:, :-3], residual, next_error, previous_error * has_previous]
        return TrajectoryEstimate(
            trajectory,
            logits[:, :3].softmax(1),
            flows.to_next,
            torch.cat([*features, *consistency_features, *flow_features], 1),
            (splat_collisions[:, :1].clamp(min=0) - next_error) * 2,
        )

    def _predict_confidence(
        self,
        flows: TrajectoryFlows,
        fitted_flows: TrajectoryFlows,
        contexts: list[Tensor],
        has_previous: Tensor,
        consistency_features: list[Tensor],
    ) -> Tensor:
        """Apply equations 4 and 5: confidence logits from the warping residuals and the agreement of the flows."""
        (context, previous_context, next_residual), has_second_next = contexts, swap_directions(has_previous)
        with torch.no_grad():
            early, late = fitted_flows.compute_accelerations()
            features = []
            for acceleration, flow, exists in (
                (early, flows.to_previous, has_previous),
                (late, flows.to_second_next, has_second_next),
            ):
                magnitudes = map(compute_log_magnitude, (acceleration, apply_high_pass(acceleration, 2)))
                features.append(torch.cat([*magnitudes, compute_valid_mask(flow)], 1) * exists)
            magnitudes = map(compute_log_magnitude, (early - late, apply_box_blur(early + late, 2)))
            features.append(torch.cat(list(magnitudes), 1) * (has_previous & has_second_next))
            exists = torch.cat([has_previous, has_second_next], 1).to(context.dtype)
            features += [exists.expand(-1, -1, *context.shape[-2:]), *consistency_features]
            if self.scales_acceleration:
                features += _compute_acceleration_features(early, late, flows.to_next, has_previous)
        previous = warp_backward(previous_context, flows.to_previous.detach())
        second_next = warp_backward(previous_context, flows.to_second_next.detach(), swap_source=True)
        residuals = (context - previous) * has_previous, next_residual, (context - second_next) * has_second_next
        logits: Tensor = self.confidence(*map(torch.abs, residuals), *features)
        return logits * 2

    def forward(self, estimate: TrajectoryEstimate, t: Tensor) -> Motion:
        """Apply equation 10: evaluate each trajectory at its own frame's time `t` (2B, 1, 1, 1), and refine it."""
        flow, to_next = estimate.trajectory.evaluate(t), estimate.flow_to_next
        # Where the two directions put one point at two positions, the new frame would show a ghost.
        disagreement = to_next + warp_backward(flow, to_next.detach(), swap_source=True) - flow
        time = (t * 2 - 1).expand_as(estimate.importance_prior)
        output = self.refinement(estimate.refinement_features, F.softsign(disagreement.detach()) * 2, time)
        residual, blend_logit, importance = output.split([2, 1, 1], 1)
        envelope = 4 * t * (1 - t)  # The flow is known at both ends of the interval.
        flow = flow + residual * envelope + disagreement * t * (blend_logit - 1).sigmoid()
        return Motion(flow, importance * 4 + estimate.importance_prior)
