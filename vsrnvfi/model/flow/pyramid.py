"""A small coarse-to-fine flow network.

All levels of an image pyramid share one encoder and one update block, so the network trains on the few levels of a
crop and runs on as many as a frame needs.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vsrnvfi.model.architecture import Widths
from vsrnvfi.model.flow.global_matching import SparseGlobalMatching
from vsrnvfi.model.layers import ConvLeakyReLU, ConvStack, UNet, build_convolution, disable_autocast
from vsrnvfi.ops.candidates import CandidateOffset, compute_candidate_costs, mix_candidates
from vsrnvfi.ops.correlation import compute_correlation, compute_soft_argmax
from vsrnvfi.ops.filters import apply_box_blur, apply_high_pass, downsample_by_two, normalise_contrast
from vsrnvfi.ops.warp import (
    compute_forward_backward_error,
    compute_log_magnitude,
    compute_magnitude,
    compute_valid_mask,
    resize_flow,
    resize_tensor,
    warp_backward,
)

_FEATURE_CHANNELS = 24
_COST_CHANNELS = 8
"""The number of feature channels by which propagation candidates are scored."""
_HIDDEN_CHANNELS = 6
_COLOUR_GAIN = 6.0
_SEARCH_RADIUS = 3
_MAX_COARSEST_EXTENT = 10
"""In flow vectors. With this, the search at the coarsest level spans over a quarter of the frame."""
_MAX_LOCAL_EXTENT = 20
"""In flow vectors. Coarse levels up to this size gain nothing from global matching."""

_FAR_OFFSETS = (0, 0), (2, 2), (2, -2), (-2, 2), (-2, -2), (0, 5), (0, -5), (5, 0), (-5, 0)
_SCORED_CANDIDATES = *(CandidateOffset(*offset) for offset in _FAR_OFFSETS), CandidateOffset(0, 0, has_motion=False)
_ADJACENT_CANDIDATES = tuple(CandidateOffset(*offset) for offset in ((0, 1), (0, -1), (1, 0), (-1, 0)))
_CANDIDATES = _SCORED_CANDIDATES + _ADJACENT_CANDIDATES


class PyramidFlow(nn.Module):
    def __init__(self, encoder_widths: Widths, widths: Widths) -> None:
        super().__init__()
        layers = (
            ConvLeakyReLU(*channels, 4, 2) if index == 1 else ConvLeakyReLU(*channels)
            for index, channels in enumerate(pairwise((3, *encoder_widths)))
        )
        self.encoder = ConvStack(*layers, build_convolution(encoder_widths[-1], _FEATURE_CHANNELS, 1))
        in_channels = (2 * _SEARCH_RADIUS + 1) ** 2 + _FEATURE_CHANNELS + _HIDDEN_CHANNELS + 9
        self.update = UNet(in_channels, widths, 3 + _HIDDEN_CHANNELS + len(_CANDIDATES))
        self.propagation_head = ConvStack(
            ConvLeakyReLU(2 * len(_SCORED_CANDIDATES) + len(_CANDIDATES), 24, 1),
            build_convolution(24, len(_CANDIDATES), 1, gain=0.1),
        )
        self.rescue = SparseGlobalMatching()  # The name is public: `--set frozen=flow.rescue`.
        self.log_inverse_temperatures = nn.Parameter(torch.tensor([2.5, 1.5]))
        self.prior: Tensor
        prior = torch.tensor([2.0] + [-1.0] * (len(_FAR_OFFSETS) - 1) + [-3.0] + [1.0] * len(_ADJACENT_CANDIDATES))
        self.register_buffer("prior", prior.view(1, -1, 1, 1), persistent=False)

    def build_pyramid(self, frame: Tensor) -> list[Tensor]:
        """Return unit-length features and then colours for `frame` (B, 3, h, w), from the coarsest level to h / 2."""
        pyramid = []
        while True:
            features = self.encoder(normalise_contrast(frame) * 1.5)
            features = features / compute_magnitude(features)
            colours = downsample_by_two(frame - frame.mean((2, 3), keepdim=True)) * _COLOUR_GAIN
            pyramid.append(torch.cat([features, colours], 1))
            if max(features.shape[-2:]) <= _MAX_COARSEST_EXTENT:
                return pyramid[::-1]
            frame = resize_tensor(frame, [extent + extent % 2 for extent in features.shape[-2:]])

    def forward(self, first: list[Tensor], second: list[Tensor], initial_flow: Tensor) -> list[Tensor]:
        """Return the bidirectional flow (2B, 2, ·, ·) between two pyramids at each level, coarsest first.

        `initial_flow` (2B, 2, 1, 1) is in units of the frame's width and height.
        """
        flow = initial_flow
        hidden = flow.new_zeros(len(flow), _HIDDEN_CHANNELS, *first[0].shape[-2:])
        flows, (matching_scale, propagation_scale) = [], self.log_inverse_temperatures.exp()
        for level in zip(first, second, strict=True):
            features, colours = torch.cat(level).split([_FEATURE_CHANNELS, 3], 1)
            size = features.shape[-2:]
            flow, hidden = resize_flow(flow.detach(), size), resize_tensor(hidden, size)
            flow, hidden, candidate_logits = self._match_locally(features, flow, hidden, matching_scale)
            flow = self._propagate_flow(features[:, :_COST_CHANNELS], flow, candidate_logits, propagation_scale)
            if max(size) > _MAX_LOCAL_EXTENT or level[0] is first[-1]:
                flow = self.rescue(features, colours, flow)
            flows.append(flow)
        return flows

    def _match_locally(
        self, features: Tensor, flow: Tensor, hidden: Tensor, inverse_temperature: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Move each vector towards the best match near its target. Returns flow, hidden state and candidate logits."""
        with disable_autocast(flow):
            warped = warp_backward(features, flow, "zeros", swap_source=True)
            scores = compute_correlation(features, warped, _SEARCH_RADIUS)
            offset = compute_soft_argmax(scores, inverse_temperature, _SEARCH_RADIUS)
        consistency_error = compute_forward_backward_error(flow)
        output = self.update(
            scores.permute(0, 3, 1, 2) * 2,
            offset,
            apply_high_pass(flow, 2),
            F.softsign(consistency_error),
            compute_log_magnitude(consistency_error),
            compute_valid_mask(flow),
            compute_log_magnitude(flow) / 2,
            hidden,
            features * 3,
        )
        residual, offset_logit, hidden, candidate_logits = output.split([2, 1, _HIDDEN_CHANNELS, len(_CANDIDATES)], 1)
        return torch.addcmul(flow + residual, offset, offset_logit.sigmoid()), hidden, candidate_logits

    def _propagate_flow(
        self, features: Tensor, flow: Tensor, candidate_logits: Tensor, inverse_temperature: Tensor
    ) -> Tensor:
        """Let each pixel take a neighbour's vector, or the zero vector, where that matches better.

        This moves motion boundaries back to the object boundaries that coarser levels could not resolve.
        """
        cost, distance = compute_candidate_costs(features, flow, _SCORED_CANDIDATES)
        cost = (cost + apply_box_blur(cost)) * 1.5
        improvement = cost[:, :1] - cost
        logits = self.propagation_head(cost[:, :1], improvement[:, 1:] * 2, distance, candidate_logits)
        logits = logits + candidate_logits + self.prior
        logits[:, : len(_SCORED_CANDIDATES)].addcmul_(improvement, inverse_temperature)
        return mix_candidates(logits.softmax(1), flow, _CANDIDATES)
