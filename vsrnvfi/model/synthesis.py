"""Range-nullspace synthesis: equations 3, 17 and 18.

Equation 17 runs at the working size. Splatting blurs, so detail is warped backward instead: the flows are splatted
with everything else, and `ops.render` samples the full-size source frames along them.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vsrnvfi.model.architecture import Architecture
from vsrnvfi.model.context import COLOUR_GAIN
from vsrnvfi.model.despeckle import compute_covered_mask, compute_flow_roughness, fill_cracks, smooth_rough_regions
from vsrnvfi.model.layers import UNet
from vsrnvfi.model.motion import Motion
from vsrnvfi.ops.filters import apply_box_blur, apply_high_pass, compute_lucas_kanade_step
from vsrnvfi.ops.render import WarpParameters
from vsrnvfi.ops.splat import splat_softmax
from vsrnvfi.ops.warp import (
    compute_log_magnitude,
    compute_magnitude,
    compute_valid_mask,
    resize_flow,
    resize_tensor,
    swap_directions,
    warp_backward,
)

_DECORRELATION_ERROR = 0.015
"""The photometric error from which the finest detail of the two warped frames counts as uncorrelated."""


class Synthesis(NamedTuple):
    """How to render a new frame, and the terms of equation 17. All tensors have the working size."""

    warp_parameters: WarpParameters
    blend: Tensor
    """Λ, the weight (B, 1, h, w) of frame 0."""
    residual: Tensor
    """r, the estimate (2B, 3, h, w) of H⁺Υ."""
    range_part: Tensor
    """-R(r), of shape (2B, 3, h, w)."""
    null_part: Tensor
    """N(g), of shape (2B, 3, h, w)."""
    motion: Motion
    fusion_features: Tensor
    """Eight scalar maps (B, 8, h, w) that tell the fusion stage about colour, motion and time."""


class _WarpedFrames(NamedTuple):
    """The two source frames, warped backward to time t, and their comparison."""

    frames: Tensor
    features: Tensor
    alignment_step: Tensor
    """The sub-pixel flow that would align them better."""
    photometric_error: Tensor
    """Their local mean difference. It scales every correction, so pixels on which they agree stay unchanged."""
    valid_mask: Tensor


class _SplattedInputs(NamedTuple):
    """Both source frames, splatted to time t."""

    features: Tensor
    frames: Tensor
    flow_to_source: Tensor
    alternative_flow: Tensor
    """`flow_to_source` as the other source frame's motion implies it."""
    coverage: Tensor
    warped: _WarpedFrames


class _RangeOutput(NamedTuple):
    """The range network's results, which the null network takes."""

    frames: Tensor
    flow_to_source: Tensor
    coverage: Tensor
    residual: Tensor
    hidden: Tensor
    blend_bias: Tensor


def move_batch_to_channels(tensor: Tensor) -> Tensor:
    """Rearrange a bidirectional batch (2B, C, h, w) as (B, 2C, h, w)."""
    return torch.cat(tensor.chunk(2), 1)


def move_channels_to_batch(tensor: Tensor) -> Tensor:
    """Rearrange (B, 2C, h, w) as a bidirectional batch (2B, C, h, w)."""
    return torch.cat(tensor.chunk(2, 1))


def blend_directions(tensor: Tensor, blend: Tensor) -> Tensor:
    """Mix the halves of a bidirectional batch (2B, C, h, w), where `blend` is the weight of frame 0's."""
    first, second = tensor.chunk(2)
    return torch.lerp(second, first, blend)


def _duplicate_batch(tensor: Tensor) -> Tensor:
    return torch.cat([tensor, tensor])


@torch.no_grad()
def _warp_and_compare(frames: Tensor, flow_to_source: Tensor) -> _WarpedFrames:
    warped, valid_mask = warp_backward(frames, flow_to_source), compute_valid_mask(flow_to_source)
    first, second = warped.chunk(2)
    difference = first - second
    step = compute_lucas_kanade_step(first[:, :1], second[:, :1])
    error = apply_box_blur(difference.abs().sum(1, keepdim=True), 2)
    detail = move_batch_to_channels(apply_high_pass(warped[:, :1], 2)) * COLOUR_GAIN
    features = [difference * COLOUR_GAIN, detail, step * 2, (error * 50).log1p(), move_batch_to_channels(valid_mask)]
    return _WarpedFrames(warped, torch.cat(features, 1), step, error, valid_mask)


def _splat_inputs(
    sources: Tensor, context: Tensor, flow_to_next: Tensor, motion: Motion, fills_cracks: bool
) -> _SplattedInputs:
    flow_to_other = resize_flow(flow_to_next, sources.shape[-2:]) - motion.flow
    values, coverage = splat_softmax(torch.cat([context, sources, -motion.flow, flow_to_other], 1), *motion)
    features, values, coverage = values[:, : context.shape[1]], values[:, context.shape[1] :], coverage.detach()
    if fills_cracks:
        values, coverage = fill_cracks(values, coverage)
    frames, flow_to_source, flow_to_other = values.split([3, 2, 2], 1)
    # Holes are filled from the other source frame. Where both have a hole, the unsplatted flow is used.
    coverage = coverage.clamp(max=2)
    is_covered = compute_covered_mask(coverage)
    is_other_covered = swap_directions(is_covered)
    alternative_flow = torch.lerp(-motion.flow, swap_directions(flow_to_other), is_other_covered)
    flow_to_source = torch.lerp(alternative_flow, flow_to_source, is_covered)
    warped = _warp_and_compare(sources, flow_to_source)
    frames = torch.lerp(torch.lerp(warped.frames, swap_directions(frames), is_other_covered), frames, is_covered)
    return _SplattedInputs(move_batch_to_channels(features), frames, flow_to_source, alternative_flow, coverage, warped)


def _project_to_range(tensor: Tensor, motion: Motion) -> Tensor:
    """Apply R of equation 12, which is H⁺H."""
    flow = motion.flow.detach()
    return splat_softmax(warp_backward(tensor, flow), flow, motion.importance.detach()).values


def _encode_coverage_and_time(coverage: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
    """Return the network inputs (B, 2, h, w) for the splats' coverage and (B, 1, h, w) for the time."""
    features = move_batch_to_channels(coverage - 1) * 2
    return features, (t[: len(features)] * 2 - 1).expand_as(features[:, :1])


def _update_flow(flow: Tensor, residual: Tensor, alignment_step: Tensor, step_logit: Tensor, t: Tensor) -> Tensor:
    """Add a network's `residual` (B, 4, h, w) to a bidirectional flow, and its gated share of `alignment_step`."""
    first_time, second_time = t.chunk(2)
    step = _duplicate_batch(alignment_step * (step_logit * 2).sigmoid()) * torch.cat([-first_time, second_time])
    return flow + move_channels_to_batch(residual) * (4 * t * (1 - t)) + step


@torch.no_grad()
def _compute_fusion_features(
    sources: Tensor, flow_to_source: Tensor, warped: _WarpedFrames, roughness: Tensor, blend: Tensor, t: Tensor
) -> Tensor:
    # A sample from a pixel that does not change may be part of an overlay.
    change = (compute_magnitude(torch.sub(*sources.chunk(2))) * 100).log1p() - 1
    source_changes = warp_backward(_duplicate_batch(change), flow_to_source).chunk(2)
    speed = compute_log_magnitude(torch.sub(*flow_to_source.chunk(2)))
    error, roughness = (warped.photometric_error * 100).log1p(), (roughness * 10).log1p()
    return torch.cat([change, *source_changes, speed, error, roughness, blend, t[: len(blend)].expand_as(blend)], 1)


class RangeNullSynthesis(nn.Module):
    """This stage sets the peak GPU memory, so each step is a function, whose temporaries are freed on return."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.variant, self.hidden_channels = architecture.synthesis, architecture.context
        self.sharpening, self.despeckle = architecture.sharpening, architecture.despeckle
        self.range = UNet(2 * architecture.context + 21, architecture.range_widths, self.hidden_channels + 14, stride=2)
        self.null = UNet(self.hidden_channels + 24, architecture.null_widths, 13)

    def forward(self, sources: Tensor, context: Tensor, flow_to_next: Tensor, motion: Motion, t: Tensor) -> Synthesis:
        """Synthesise from bidirectional batches, where `t` (2B, 1, 1, 1) is each source frame's time to the new one."""
        size = sources.shape[-2:]
        motion = Motion(resize_flow(motion.flow, size), resize_tensor(motion.importance, size))
        draft = self._apply_range_network(_splat_inputs(sources, context, flow_to_next, motion, self.despeckle), t)
        range_part = -(draft.residual if self.variant == "unet" else _project_to_range(draft.residual, motion))
        if self.variant == "null":
            range_part = range_part * 0
        warped = _warp_and_compare(sources, draft.flow_to_source)
        g, flow_to_source, blend, detail_gain = self._apply_null_network(draft, range_part, warped, t)
        null_part = g if self.variant == "unet" else g - _project_to_range(g, motion)
        if self.variant == "range":
            null_part = null_part * 0
        # This is equation 17's last two lines, less the part that the backward-warped frames replace.
        base = blend_directions(draft.frames * _duplicate_batch(1 - detail_gain) + range_part + null_part, blend)
        weights = torch.cat([blend, 1 - blend], 1) * detail_gain
        parameters = WarpParameters(move_batch_to_channels(flow_to_source), weights, base)
        roughness = compute_flow_roughness(flow_to_source, blend)
        if self.despeckle:
            parameters = smooth_rough_regions(parameters, warped.frames, roughness, warped.photometric_error)
        fusion_features = _compute_fusion_features(sources, flow_to_source, warped, roughness, blend, t)
        return Synthesis(parameters, blend, draft.residual, range_part, null_part, motion, fusion_features)

    def _apply_range_network(self, inputs: _SplattedInputs, t: Tensor) -> _RangeOutput:
        features, frames, flow, alternative_flow, coverage, warped = inputs
        with torch.no_grad():
            coverage_features, time = _encode_coverage_and_time(coverage, t)
            flow_features = F.softsign(torch.cat([alternative_flow - flow, apply_high_pass(flow, 2)], 1))
            flow_features = move_batch_to_channels(flow_features) * 2
        output = self.range(features, warped.features, coverage_features, flow_features, time)
        outputs = resize_tensor(output, flow.shape[-2:]).split([self.hidden_channels, 6, 4, 2, 1, 1], 1)
        hidden, residual, flow_residual, alternative_logit, step_logit, blend_bias = outputs
        flow = torch.lerp(flow, alternative_flow, (move_channels_to_batch(alternative_logit) * 2 - 2).sigmoid())
        flow = _update_flow(flow, flow_residual * 2, warped.alignment_step, step_logit, t)
        residual = move_channels_to_batch(residual * warped.photometric_error)
        return _RangeOutput(frames, flow, coverage, residual, hidden * 4, blend_bias * 2)

    def _apply_null_network(
        self, draft: _RangeOutput, range_part: Tensor, warped: _WarpedFrames, t: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return equation 17's g, the final flows, Λ, and the gain of the backward-warped detail."""
        splatted = draft.frames.detach()
        output = self.null(
            draft.hidden,
            move_batch_to_channels(range_part) * COLOUR_GAIN,
            move_batch_to_channels(splatted[:, :1] - warped.frames[:, :1]) * COLOUR_GAIN,
            torch.sub(*splatted.chunk(2)) * COLOUR_GAIN,
            warped.features,
            *_encode_coverage_and_time(draft.coverage, t),
        )
        g, flow_residual, step_logit, blend_logit, detail_logit = output.split([6, 4, 1, 1, 1], 1)
        log_prior = ((draft.coverage.clamp(max=1) * warped.valid_mask + 0.02) * (1 - t).clamp(min=1e-6)).log()
        blend = (torch.sub(*log_prior.chunk(2)) + blend_logit * 2 + draft.blend_bias).sigmoid()
        flow = _update_flow(draft.flow_to_source, flow_residual, warped.alignment_step, step_logit, t)
        motion_mask = (compute_magnitude(torch.sub(*flow.detach().chunk(2))) * 4 - 1).clamp(0, 1)
        max_gain = 1 + (warped.photometric_error / _DECORRELATION_ERROR).clamp(max=1) * motion_mask * self.sharpening
        g = move_channels_to_batch(g * warped.photometric_error)
        return g, flow, blend, (detail_logit * 2 + 2).sigmoid() * max_gain
