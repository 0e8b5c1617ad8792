"""The whole algorithm, in stages that a caller can cache: per frame, per pair, per interval and per new frame."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from vsrnvfi.model.architecture import Architecture
from vsrnvfi.model.camera.compensation import OuterFlows, compensate_camera_motion
from vsrnvfi.model.context import Context, ContextNetwork, compute_contrast_gain
from vsrnvfi.model.flow.completion import FlowCompletion, WindowFlows
from vsrnvfi.model.flow.global_motion import correct_periodic_flow, estimate_global_translation
from vsrnvfi.model.flow.pyramid import PyramidFlow
from vsrnvfi.model.flow.raft import RaftFlow
from vsrnvfi.model.fusion import FusionNetwork, apply_static_mask
from vsrnvfi.model.layers import disable_autocast
from vsrnvfi.model.motion import FocalizedMotion, TrajectoryEstimate
from vsrnvfi.model.synthesis import RangeNullSynthesis, Synthesis
from vsrnvfi.ops.colour import convert_rgb_to_luma
from vsrnvfi.ops.convolution import convert_to_half
from vsrnvfi.ops.fusion import mix_fusion_candidates
from vsrnvfi.ops.render import Candidates, WarpParameters, render_candidates
from vsrnvfi.ops.trajectory import TrajectoryFlows
from vsrnvfi.ops.warp import compose_flows, downscale_frame, swap_directions


class MatchingFeatures(NamedTuple):
    pyramid: list[Tensor]
    """The flow network's features, coarsest first."""
    luma: Tensor
    """The contrast-normalised luma (B, 1, h, w)."""


class FrameEncoding(NamedTuple):
    context: Context
    matching_features: MatchingFeatures


class FlowEstimate(NamedTuple):
    flow: Tensor
    """The bidirectional flow (2B, 2, h / 2, w / 2): first to second, then second to first."""
    levels: list[Tensor]
    """The flow network's output at each level, coarsest first."""
    translation_fraction: Tensor
    """The fraction (B) of the frame that one global translation explains almost exactly."""


class PlaneGroup(NamedTuple):
    """Equally sized planes (B, C, H, W) of the frames 0 and 1, with parameters whose base has their channels."""

    first: Tensor
    second: Tensor
    parameters: WarpParameters


class FusionGuide(NamedTuple):
    """What the fusion stage needs to know about the first group of planes."""

    outer_frames: Sequence[Tensor]
    """That group's planes in the frames -1 and 2."""
    gaps: Tensor
    """As for `fit_trajectory`."""
    peak: float = 1.0
    """The nominal range of the samples."""
    is_rgb: bool = False
    """False means that the first plane is luma."""


class FusedFrame(NamedTuple):
    groups: list[Tensor]
    prediction: Tensor
    """The synthesis's prediction for the first group, before fusion."""
    prediction_weight: Tensor
    """The weight (B, 1, H, W) that fusion gave it."""


class Prediction(NamedTuple):
    """The new frame (B, 3, H, W), and the intermediate results that training supervises."""

    frame: Tensor
    unfused_frame: Tensor
    unfused_weight: Tensor
    synthesis: Synthesis
    working_frames: Tensor
    """The frames 0 and 1 at the working size, of shape (2B, 3, h, w)."""
    flow_levels: list[Tensor]
    completed_flows: WindowFlows


class Network(nn.Module):
    """Equations 1 to 18. Frames are luma and two chroma planes, each with a nominal range of 1."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.flow: PyramidFlow | RaftFlow = (
            RaftFlow(architecture.raft_iterations)
            if architecture.flow == "raft"
            else PyramidFlow(architecture.encoder_widths, architecture.flow_widths)
        )
        self.context = ContextNetwork(architecture.context)
        self.motion = FocalizedMotion(architecture)
        self.synthesis = RangeNullSynthesis(architecture)
        self.completion = FlowCompletion(architecture.completion_widths) if architecture.completion_widths else None
        self.fusion = FusionNetwork(architecture.fusion_widths) if architecture.fusion_widths else None
        self.to(memory_format=torch.channels_last)

    @property
    def supports_cuda_graphs(self) -> bool:
        """RAFT builds tensors on the host as it runs, which a CUDA graph cannot capture."""
        return not isinstance(self.flow, RaftFlow)

    def convert_convolutions(self, dtype: torch.dtype) -> "Network":
        """Set the convolutions' dtype for inference, in place. Coordinates, flows, sums and RAFT stay in fp32."""
        for name, module in self.named_modules():
            if isinstance(module, nn.Conv2d) and not name.startswith("flow.raft."):
                if dtype == torch.float16:
                    convert_to_half(module)
                else:
                    module.to(dtype)
        return self

    def encode_frame(self, frame: Tensor, guide: Tensor | None = None) -> FrameEncoding:
        """Encode source frames (B, 3, h, w) at the working size. Motion is estimated on `guide`, if it is given."""
        return FrameEncoding(self.context(frame), self.extract_matching_features(frame if guide is None else guide))

    def extract_matching_features(self, guide: Tensor) -> MatchingFeatures:
        """Return the part of `encode_frame` that `estimate_flow` needs."""
        guide = guide * compute_contrast_gain(guide)
        return MatchingFeatures(self.flow.build_pyramid(guide), guide[:, :1])

    def estimate_flow(self, first: MatchingFeatures, second: MatchingFeatures) -> FlowEstimate:
        """Estimate the flow between pairs of neighbouring frames, in both directions."""
        lumas = torch.cat([first.luma, second.luma])
        with disable_autocast(lumas):
            translation = estimate_global_translation(lumas)
        levels = self.flow(first.pyramid, second.pyramid, translation.compute_initial_flow(lumas.shape[-2:]))
        flow, translation_fraction = correct_periodic_flow(levels[-1], lumas, translation)
        return FlowEstimate(flow, levels, translation_fraction)

    def fit_trajectory(
        self,
        contexts: Sequence[Tensor],
        pair_flows: Sequence[Tensor],
        gaps: Tensor,
        pyramids: Sequence[list[Tensor]] = (),
    ) -> tuple[TrajectoryEstimate, WindowFlows]:
        """Fit the trajectories of intervals. Also returns the completed flows, which training supervises.

        Args:
            contexts: The coarse context of the frames at -1, 0, 1 and 2.
            pair_flows: The bidirectional flows of the five pairs among the frames at -2 to 3, in time order.
            gaps: The durations (B, 4) of the pairs -1→0, 1→2, -2→-1 and 2→3, in intervals. 0 marks a missing
                frame, which then has no influence. The last two pairs only inform the camera's trajectory.
            pyramids: The pyramids of the frames at -1, 0, 1 and 2, which only RAFT needs.
        """
        gaps, outermost_gaps = gaps.T.reshape(2, -1, 1, 1, 1)
        has_outer = gaps > 0
        gaps = gaps.where(has_outer, 1)
        inner_context, outer_context = torch.cat(list(contexts[1:3])), torch.cat(list(contexts[::3]))
        earliest, early, _, late, latest = (flow.chunk(2) for flow in pair_flows)
        flows = WindowFlows(pair_flows[2], torch.cat([early[1], late[0]]), torch.cat([early[0], late[1]]))
        importance = None
        if self.completion:
            flows, importance = self.completion(flows, inner_context[:, -3:], outer_context[:, -3:], gaps, has_outer)
        flows = flows._replace(to_outer=flows.to_outer * has_outer)
        if isinstance(self.flow, RaftFlow):
            direct_flows = [self.flow.estimate_forward_flow(pyramids[a], pyramids[b]) for a, b in ((1, 3), (2, 0))]
            to_second_next = torch.cat(direct_flows) * swap_directions(has_outer)
        else:
            to_second_next = compose_flows(flows.inner, swap_directions(flows.to_outer))
        samples = TrajectoryFlows(flows.to_outer, flows.inner, to_second_next, -gaps, 1 + swap_directions(gaps))
        stabilised = None
        if self.architecture.camera:
            outer_flows = OuterFlows(flows.from_outer, torch.cat([earliest[1], latest[0]]), outermost_gaps)
            stabilised = compensate_camera_motion(samples, outer_flows, has_outer)
        estimate = self.motion.fit_trajectory(samples, stabilised, inner_context, outer_context, has_outer)
        if importance is not None:
            estimate = estimate._replace(importance_prior=estimate.importance_prior + importance)
        return estimate, flows

    def synthesise_frame(self, frames: Tensor, features: Tensor, estimate: TrajectoryEstimate, t: Tensor) -> Synthesis:
        """Synthesise at times `t` (B) in (0, 1), from the context `frames` and `features` (2B, ·, h, w) of 0 and 1."""
        t = torch.cat([t, 1 - t]).view(-1, 1, 1, 1)
        synthesis: Synthesis = self.synthesis(frames, features, estimate.flow_to_next, self.motion(estimate, t), t)
        return synthesis

    def fuse_frame(
        self,
        groups: Sequence[PlaneGroup],
        guide: FusionGuide,
        fusion_features: Tensor,
        t: Tensor,
        static_mask: Tensor | None = None,
    ) -> FusedFrame:
        """Render the new frames at full size. The luma of the first of `groups` decides the weights for all.

        Where `static_mask` (B, 1, H, W) is 1, the two source frames are blended in place.
        """
        t, candidates = t.view(-1, 1, 1, 1), [render_candidates(*group) for group in groups]
        if not self.fusion:
            return FusedFrame([item.prediction for item in candidates], candidates[0].prediction, torch.ones_like(t))
        with torch.no_grad():
            planes = *candidates[0], *guide.outer_frames
            *lumas, before, after = (convert_rgb_to_luma(item) if guide.is_rgb else item[:, :1] for item in planes)
        has_outer = (guide.gaps[:, :2, None, None] > 0).to(t.dtype)
        weights = self.fusion(Candidates(*lumas), (before, after), fusion_features, t, has_outer, guide.peak)
        if static_mask is not None:
            weights = apply_static_mask(weights, static_mask, groups[0].parameters.flows)
        fused_groups = [mix_fusion_candidates(item, weights, t) for item in candidates]
        return FusedFrame(fused_groups, candidates[0].prediction, weights[:, :1])

    def forward(self, frames: Tensor, t: Tensor, gaps: Tensor | None = None, scale: float = 1.0) -> Prediction:
        """Run the five stages on windows (B, N, 3, H, W) of N = 4 or 6 frames, at times `t` (B).

        `gaps` (B, N - 2) is as for `fit_trajectory`, and defaults to a constant rate. `scale` multiplies the working
        size.
        """
        batch_size, frame_count = frames.shape[:2]
        gaps = frames.new_ones(batch_size, frame_count - 2) if gaps is None else gaps
        size = self.architecture.compute_working_size(frames.shape[-2], frames.shape[-1], scale)
        working_frames = [downscale_frame(frame, size) for frame in frames.unbind(1)]
        middle = frame_count // 2

        inner = self.encode_frame(torch.cat(working_frames[middle - 1 : middle + 1]))
        outer_frames = working_frames[: middle - 1] + working_frames[middle + 1 :]
        outer_contexts = self.context(torch.cat(outer_frames[middle - 2 : middle])).coarse.chunk(2)
        inner_features = _split_batch(inner.matching_features, 2)
        inner_flow = self.estimate_flow(*inner_features)
        # Gradients through the outer flows would nearly double the cost of a step, and train the same network.
        with torch.no_grad():
            features = _split_batch(self.extract_matching_features(torch.cat(outer_frames)), frame_count - 2)
            features[middle - 1 : middle - 1] = inner_features
            pairs = [features[index : index + 2] for index in range(frame_count - 1) if index != middle - 1]
            outer_flows = self.estimate_flow(*tree_map(lambda *tensors: torch.cat(tensors), *pairs)).flow
        flows = [flow.flatten(0, 1) for flow in outer_flows.unflatten(0, (2, len(pairs), -1)).unbind(1)]
        flows.insert(middle - 1, inner_flow.flow)
        if frame_count == 4:
            flows, gaps = [flows[0], *flows, flows[-1]], F.pad(gaps, (0, 2))

        contexts = outer_contexts[0], *inner.context.coarse.chunk(2), outer_contexts[1]
        pyramids = [item.pyramid for item in features[middle - 2 : middle + 2]]
        estimate, completed_flows = self.fit_trajectory(contexts, flows, gaps, pyramids)
        synthesis = self.synthesise_frame(inner.context.frame, inner.context.features, estimate, t)
        before, first, second, after = frames[:, middle - 2 : middle + 2].unbind(1)
        group, guide = PlaneGroup(first, second, synthesis.warp_parameters), FusionGuide((before, after), gaps)
        (frame,), unfused_frame, unfused_weight = self.fuse_frame([group], guide, synthesis.fusion_features, t)
        return Prediction(
            frame, unfused_frame, unfused_weight, synthesis, inner.context.frame, inner_flow.levels, completed_flows
        )


def _split_batch(features: MatchingFeatures, count: int) -> list[MatchingFeatures]:
    pyramids = zip(*(level.chunk(count) for level in features.pyramid), strict=True)
    return list(map(MatchingFeatures, map(list, pyramids), features.luma.chunk(count)))
