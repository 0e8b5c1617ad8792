"""The full-size fusion stage, which keeps text, bars and thin lines intact where the working size cannot resolve them.

For each pixel it mixes four candidates: the synthesis's prediction, each warped source frame alone, and the unwarped
blend. The mix is convex, so it suits any range and format, and all planes take the weights that luma decides.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vsrnvfi.model.architecture import Widths
from vsrnvfi.model.bars import compute_picture_mask
from vsrnvfi.model.layers import ConvLeakyReLU, UNet, prepare_inputs
from vsrnvfi.ops.bilinear import resize_bilinear
from vsrnvfi.ops.convolution import convolve_leaky_relu
from vsrnvfi.ops.filters import apply_box_blur
from vsrnvfi.ops.fusion import (
    CANDIDATE_COUNT,
    CELL_SIZE,
    HIDDEN_CHANNELS,
    INPUT_CHANNELS,
    compute_fusion_inputs,
    compute_fusion_weights,
)
from vsrnvfi.ops.render import Candidates
from vsrnvfi.ops.warp import compute_magnitude, compute_valid_mask, resize_tensor, swap_directions, warp_backward

COARSE_CHANNELS = 8
_INITIAL_LOGITS = 2.0, -2.0, -2.0, -2.0


class FusionNetwork(nn.Module):
    """A U-Net on cells of 4 x 4 pixels, followed by two per-pixel layers."""

    def __init__(self, widths: Widths) -> None:
        super().__init__()
        self.coarse_encoder = ConvLeakyReLU(COARSE_CHANNELS, widths[0], 1)
        self.unet = UNet(INPUT_CHANNELS, widths, CELL_SIZE**2 * CANDIDATE_COUNT, stride=CELL_SIZE)
        self.hidden_layer = nn.Linear(INPUT_CHANNELS + CANDIDATE_COUNT, HIDDEN_CHANNELS)
        self.output_layer = nn.Linear(HIDDEN_CHANNELS, CANDIDATE_COUNT)
        self.output_layer.bias = nn.Parameter(torch.tensor(_INITIAL_LOGITS))

    def forward(
        self,
        luma: Candidates,
        outer_lumas: Sequence[Tensor],
        coarse_features: Tensor,
        t: Tensor,
        has_outer: Tensor,
        peak: float,
    ) -> Tensor:
        """Return the weights (B, 3, H, W) of the prediction and of the two warped frames.

        `coarse_features` come from the synthesis. The other arguments are those of `compute_fusion_inputs`.
        """
        with torch.no_grad():
            inputs = compute_fusion_inputs(luma, outer_lumas, t, has_outer, peak, self.unet.head.weight.dtype)
            coarse_features = resize_bilinear(coarse_features, [extent // CELL_SIZE for extent in inputs.shape[-2:]])
        hidden = self.unet.compute_features(inputs, self.coarse_encoder(prepare_inputs(self, coarse_features)))
        cell_logits = convolve_leaky_relu(hidden, self.unet.head, negative_slope=1.0)
        weights = compute_fusion_weights(inputs, cell_logits, self.hidden_layer, self.output_layer, not self.training)
        weights = weights[..., : luma.first.shape[-2], : luma.first.shape[-1]]
        return weights if self.training else weights * compute_picture_mask(luma.first, luma.second)


def apply_static_mask(weights: Tensor, mask: Tensor, flows: Tensor) -> Tensor:
    """Make the fusion `weights` select the blend under `mask` (B, 1, H, W), and avoid samples that come from there.

    `flows` (B, 4, h, w) lead from the new frame to the two source frames.
    """
    flows = torch.cat(flows.chunk(2, 1))
    dilated_mask = (apply_box_blur(resize_tensor(mask, flows.shape[-2:])) * 6).clamp(max=1).repeat(2, 1, 1, 1)
    is_masked = warp_backward(dilated_mask, flows) * (compute_magnitude(flows) - 0.5).clamp(0, 1)
    is_only_source = (1 - is_masked) * compute_valid_mask(flows) * swap_directions(is_masked)
    coarse = torch.cat([torch.mul(*(1 - is_masked).chunk(2)), *is_only_source.chunk(2)], 1)
    is_unaffected, single_weights = resize_bilinear(coarse, mask.shape[-2:]).split([1, 2], 1)
    return (weights * is_unaffected + F.pad(single_weights, (0, 0, 0, 0, 1, 0))) * (1 - mask)
