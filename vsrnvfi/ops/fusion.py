"""The per-pixel arithmetic of the fusion stage: its inputs, its weights and the weighted mix of the candidates."""

from collections.abc import Sequence
from itertools import starmap

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vsrnvfi.ops.bilinear import resize_bilinear
from vsrnvfi.ops.filters import apply_high_pass
from vsrnvfi.ops.kernels import can_use_inference_kernel, launch_kernel
from vsrnvfi.ops.render import Candidates
from vsrnvfi.ops.strips import map_strips

# fusion.cu has the same four constants.
CELL_SIZE = 4
INPUT_CHANNELS = 8
HIDDEN_CHANNELS = 16
CANDIDATE_COUNT = 4

_LINEAR_RANGE = 0.002
"""Inputs are proportional to differences below this fraction of the peak, and to their square root above it."""
_INPUT_GAIN = 4.0
"""Brings a difference of the full range to the limit of a network's input."""
_MIN_WEIGHT, _MIN_STATIC_WEIGHT = 0.02, 0.2
"""Subtracted from sparse weights. The second applies where the source frames are equal, as in a black bar."""


def compute_fusion_inputs(
    luma: Candidates, outer_lumas: Sequence[Tensor], t: Tensor, has_outer: Tensor, peak: float, dtype: torch.dtype
) -> Tensor:
    """Return eight compressed differences (B, 8, H, W), channels-last, and padded to whole cells.

    `outer_lumas` are the frames -1 and 2, `has_outer` (B, 2, 1, 1) is 1 where they exist, and `t` is (B, 1, 1, 1).
    """
    bottom, right = (-extent % CELL_SIZE for extent in luma.first.shape[-2:])
    full_blend = torch.lerp(luma.first, luma.second, t)
    planes = *luma, *outer_lumas, full_blend, apply_high_pass(full_blend)

    def compute_strip(rows: slice) -> list[Tensor]:
        prediction, warped_first, warped_second, first, second, before, after, blend, detail = (
            plane[:, :, rows] for plane in planes
        )
        pairs = [(before, first), (after, second), (first, second), (warped_first, warped_second), (prediction, blend)]
        pairs += [(warped_first, first), (warped_second, second)]
        inputs = torch.cat([*starmap(torch.sub, pairs), detail], 1).clamp_(-peak, peak)
        inputs.mul_(inputs.abs().add_(_LINEAR_RANGE * peak).rsqrt_()).mul_(_INPUT_GAIN / peak**0.5)
        inputs[:, :3].abs_()
        inputs[:, :2].mul_(has_outer).add_(has_outer - 1)
        return [inputs.to(dtype, memory_format=torch.channels_last)]

    (inputs,) = map_strips(compute_strip, full_blend)
    return F.pad(inputs, (0, right, 0, bottom), mode="replicate") if bottom or right else inputs


def compute_fusion_weights(
    inputs: Tensor, cell_logits: Tensor, hidden_layer: nn.Linear, output_layer: nn.Linear, is_sparse: bool
) -> Tensor:
    """Return the fp32 weights (B, 3, H, W) of the first three candidates. The blend takes the remainder.

    `cell_logits` (B, 64, H / 4, W / 4) holds the four logits of each pixel of a cell in turn. Two per-pixel layers
    refine them from `inputs`. `is_sparse` sets small weights to zero, so that a candidate can be selected exactly.
    """
    batch_size, _, height, width = inputs.shape
    min_weights = (_MIN_WEIGHT, _MIN_STATIC_WEIGHT) if is_sparse else (0.0, 0.0)
    parameters = hidden_layer.weight, hidden_layer.bias, output_layer.weight, output_layer.bias
    if can_use_inference_kernel(inputs, cell_logits, dtypes=(torch.float16,)):
        weights = inputs.new_empty(batch_size, CANDIDATE_COUNT - 1, height, width, dtype=torch.float32)
        cell_logits = cell_logits.contiguous(memory_format=torch.channels_last)
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        launch_kernel("compute_fusion_weights", weights[:, :1], inputs, cell_logits, *parameters, *min_weights)
        return weights
    hidden_matrix, output_matrix = (layer.weight.expand(batch_size, -1, -1) for layer in (hidden_layer, output_layer))

    def compute_strip(rows: slice) -> list[Tensor]:
        cells = cell_logits[:, :, rows.start // CELL_SIZE : rows.stop // CELL_SIZE]
        cells = cells.unflatten(1, (CELL_SIZE, CELL_SIZE, CANDIDATE_COUNT)).permute(0, 3, 4, 1, 5, 2)
        features = torch.cat([inputs[:, :, rows].flatten(2), cells.reshape(batch_size, CANDIDATE_COUNT, -1)], 1).float()
        hidden = torch.baddbmm(hidden_layer.bias[:, None], hidden_matrix, features).relu_()
        weights = (features[:, INPUT_CHANNELS:] + output_matrix.bmm(hidden)).add_(output_layer.bias[:, None]).softmax(1)
        if is_sparse:
            # The third input is the difference between the two source frames.
            weights = weights.sub(torch.where(features[:, 2:3] > 0, *min_weights)).relu_()
            weights = weights / weights.sum(1, keepdim=True)
        return [weights[:, :-1].unflatten(2, (-1, width))]

    return map_strips(compute_strip, inputs)[0]


def mix_fusion_candidates(candidates: Candidates, weights: Tensor, t: Tensor) -> Tensor:
    """Return the convex mix (B, C, H, W). `weights` (B, 3, ·, ·) is resampled to the planes' size."""
    if weights.shape[-2:] != candidates.first.shape[-2:]:
        weights = resize_bilinear(weights, candidates.first.shape[-2:])

    def mix_strip(rows: slice) -> list[Tensor]:
        *others, first, second = (planes[:, :, rows] for planes in candidates)
        output = blend = torch.lerp(first, second, t)
        for candidate, weight in zip(others, weights[:, :, rows].split(1, 1), strict=True):
            output = output.addcmul(candidate - blend, weight)
        return [output]

    return map_strips(mix_strip, weights)[0]
