"""The local cost volume of two feature maps, and its soft argmax."""

import torch
import torch.nn.functional as F
from torch import Tensor

from vsrnvfi.ops.kernels import can_use_inference_kernel, launch_kernel

_TILE_SIZE = 4
_DISTANCE_PENALTY = 0.1
"""Multiplies an offset's squared length, which is subtracted from its logit."""


def compute_correlation(first: Tensor, second: Tensor, radius: int) -> Tensor:
    """Return the dot products of each vector of `first` with those around it in `second`, which is zero-padded.

    Takes (B, C, H, W) twice and returns (B, H, W, (2 radius + 1)²), with the offsets in row-major order. Each tile is
    one small matrix product with its neighbourhood, which is faster than one pass over the maps for each offset.
    """
    batch_size, channels, height, width = first.shape
    if can_use_inference_kernel(first, second):
        scores = first.new_empty(batch_size, (2 * radius + 1) ** 2, height, width)
        return launch_kernel("compute_correlation", scores, first, second, radius).permute(0, 2, 3, 1)
    tile = _TILE_SIZE
    row_count, column_count = -(-height // tile), -(-width // tile)
    bottom, right = row_count * tile - height, column_count * tile - width
    span, window = tile + 2 * radius, 2 * radius + 1

    tiles = F.pad(first.permute(0, 2, 3, 1), (0, 0, 0, right, 0, bottom))
    tiles = tiles.reshape(batch_size, row_count, tile, column_count, tile, channels)
    tiles = tiles.transpose(2, 3).reshape(-1, tile**2, channels)
    patches = F.pad(second.permute(0, 2, 3, 1), (0, 0, radius, radius + right, radius, radius + bottom))
    patches = patches.index_select(1, _build_window_indices(row_count, span, tile, first))
    patches = patches.unflatten(1, (row_count, span)).unfold(3, span, tile)
    patches = patches.permute(0, 1, 3, 2, 5, 4).reshape(-1, span**2, channels)

    offsets = _build_window_indices(tile, window, 1, first).view(tile, window)
    indices = (offsets[:, None, :, None] * span + offsets[None, :, None, :]).view(1, tile**2, window**2)
    scores = (tiles @ patches.mT).gather(2, indices.expand(len(tiles), -1, -1))
    scores = scores.view(batch_size, row_count, column_count, tile, tile, -1).transpose(2, 3)
    return scores.reshape(batch_size, row_count * tile, column_count * tile, -1)[:, :height, :width]


def compute_soft_argmax(scores: Tensor, inverse_temperature: Tensor, radius: int) -> Tensor:
    """Return the expected offset (B, 2, H, W) under a softmax of the correlation `scores`, biased to short offsets."""
    if can_use_inference_kernel(scores, inverse_temperature):
        offset = scores.new_empty(len(scores), 2, *scores.shape[1:3])
        return launch_kernel("compute_soft_argmax", offset, scores, inverse_temperature, radius, _DISTANCE_PENALTY)
    steps = torch.arange(-radius, radius + 1, dtype=scores.dtype, device=scores.device)
    offsets = torch.cartesian_prod(steps, steps).flip(1)
    weights = torch.addcmul(offsets.square().sum(1) * -_DISTANCE_PENALTY, scores, inverse_temperature).softmax(-1)
    return (weights @ offsets).permute(0, 3, 1, 2).contiguous()


def _build_window_indices(window_count: int, length: int, stride: int, like: Tensor) -> Tensor:
    """Return the concatenated indices of `window_count` sliding windows."""
    return torch.arange((window_count - 1) * stride + length, device=like.device).unfold(0, length, stride).flatten()
