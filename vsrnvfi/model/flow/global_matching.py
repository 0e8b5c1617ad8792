"""Finds small, fast objects, which vanish at the pyramid levels whose search range would cover their motion."""

import torch
from torch import Tensor, nn

from vsrnvfi.model.layers import ConvLeakyReLU, ConvStack, build_convolution, disable_autocast
from vsrnvfi.ops.filters import apply_box_blur, apply_high_pass
from vsrnvfi.ops.warp import (
    compute_forward_backward_error,
    compute_log_magnitude,
    compute_photometric_error,
    compute_valid_mask,
    swap_directions,
)

_PIXELS_PER_QUERY = 12
_MAX_QUERY_COUNT = 1024
_DISTANCE_SIGMA = 20.0
"""The standard deviation of the prior on a match's distance, in pixels of the flow's grid."""


class SparseGlobalMatching(nn.Module):
    """Matches the pixels with the largest error in each of two frames with one another, at any distance."""

    def __init__(self) -> None:
        super().__init__()
        self.log_scales = nn.Parameter(torch.tensor([2.5, 1.5, 1.0]))
        self.confidence_head = ConvStack(ConvLeakyReLU(9, 16), build_convolution(16, 1, 1, gain=0.1))

    def forward(self, features: Tensor, colours: Tensor, flow: Tensor) -> Tensor:
        """Return `flow`, corrected where a global match is better. All tensors are bidirectional batches."""
        with torch.no_grad():
            descriptors = torch.cat([features[:, :8] * 0.7, colours], 1)
            other_descriptors = swap_directions(descriptors)
            old_error = apply_box_blur(compute_photometric_error(descriptors, other_descriptors, flow))
        with disable_autocast(flow):
            cost = old_error * compute_valid_mask(flow)
            correction, support, variance = self._find_matches(features, colours, flow.detach(), cost)
        with torch.no_grad():
            new_flow = flow + correction
            new_error = apply_box_blur(compute_photometric_error(descriptors, other_descriptors, new_flow))
            improvement = 2 * ((old_error + 0.3) / (new_error + 0.3)).log()
            new_inconsistency, old_inconsistency = (
                compute_log_magnitude(compute_forward_backward_error(tensor)) for tensor in (new_flow, flow)
            )
            input_features = [old_error.log1p(), new_error.log1p(), improvement, new_inconsistency, old_inconsistency]
            input_features += [compute_log_magnitude(apply_high_pass(correction)), support, variance]
        logit = self.confidence_head(*input_features, compute_log_magnitude(correction.detach()))
        logit = torch.addcmul(torch.add(-2 - new_inconsistency, logit, alpha=3), improvement, self.log_scales[2].exp())
        return torch.addcmul(flow, correction, logit.sigmoid())

    def _find_matches(
        self, features: Tensor, colours: Tensor, flow: Tensor, cost: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return dense maps of the matches' flow correction, their log density and their log variance."""
        batch_size, _, height, width = flow.shape
        area = height * width
        costs, indices = cost.flatten(1).topk(min(max(area // _PIXELS_PER_QUERY, 4), area, _MAX_QUERY_COUNT))
        # The last pixel to be selected has zero weight, so rounding cannot matter by changing which one that is.
        min_cost = costs[:, -1:]
        sample_weight = ((costs - min_cost) / (0.2 * min_cost + 0.05)).clamp(0, 1)[:, None]

        def gather_pixels(tensor: Tensor) -> Tensor:
            return tensor.flatten(2).gather(2, indices[:, None].expand(-1, tensor.shape[1], -1))

        positions = torch.stack([indices % width, indices // width], 1).to(flow.dtype)
        targets = positions + gather_pixels(flow)
        feature_scale, colour_scale = (self.log_scales[:2] / 2).exp()
        descriptors = torch.cat([gather_pixels(features) * feature_scale, gather_pixels(colours) * colour_scale], 1)
        # The logits are minus half the squared distance between queries and keys, less what a softmax ignores.
        queries = torch.cat([descriptors, targets / _DISTANCE_SIGMA], 1)
        keys = torch.cat([descriptors, positions / _DISTANCE_SIGMA], 1)
        bias = (sample_weight + 1e-9).log() - keys.square().sum(1, keepdim=True) / 2
        attention = torch.baddbmm(swap_directions(bias), queries.mT, swap_directions(keys)).softmax(-1)
        moments = swap_directions(torch.cat([positions, positions.square().sum(1, keepdim=True)], 1)) @ attention.mT
        matches = moments[:, :2]
        variance = (moments[:, 2:] - matches.square().sum(1, keepdim=True)).clamp(min=0)

        weight = sample_weight / (1 + variance).square()
        sparse = torch.cat([(matches - targets) * weight, weight, variance.detach().log1p() * weight], 1)
        dense = sparse.new_zeros(batch_size, 4, area).scatter(2, indices[:, None].expand_as(sparse), sparse)
        correction, support, variance = apply_box_blur(dense.view(batch_size, 4, height, width)).split([2, 1, 1], 1)
        support = support + 1e-4
        return correction / support, support.detach().log() / 3 + 1, (variance / support).detach()
